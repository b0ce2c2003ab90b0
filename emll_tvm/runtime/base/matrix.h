/* A caller's matrix, once its layout has been checked. */
#pragma once

#include "status.h"
#include "types.h"

typedef struct {
  char *data;
  emll_type type;
  emll_order order;
  int64_t stride, batch_stride;
  int32_t zero_point;
  /* From `data` on, without a gap: all of a dense operand, but only the first line or matrix of
   * another, whose gaps may hold a second operand. */
  uint64_t dense_bytes;
} emll_matrix;

static inline emll_status emll_check_extent(const char *name, int64_t extent) {
  EMLL_REQUIRE(extent >= 0 && extent <= EMLL_MAX_EXTENT, "%s is %lld; it can be 0 to 2^31 - 1",
               name, (long long)extent);
  return EMLL_OK;
}

/* `name` is the field that holds `data`. */
emll_status emll_read_matrix(const char *name, const void *data, const emll_layout *layout,
                             int64_t rows, int64_t columns, int64_t batch, emll_matrix *matrix);

/* The same, with a short way for a valid matrix without strides, as most small ones are. */
INLINE emll_status read_matrix_quickly(const char *name, const void *data,
                                       const emll_layout *layout, int64_t rows, int64_t columns,
                                       int64_t batch, emll_matrix *matrix) {
  emll_type type = layout->type;
  emll_order order = layout->order;
  if (__builtin_expect(!is_type(type) || (unsigned)order > EMLL_COLUMN_MAJOR ||
                           layout->stride | layout->batch_stride || (uintptr_t)data & 3 ||
                           rows * columns > PTRDIFF_MAX / 8,
                       0))
    return emll_read_matrix(name, data, layout, rows, columns, batch, matrix);
  int64_t stride = order == EMLL_ROW_MAJOR ? columns : rows;
  uint64_t bytes = (uint64_t)(rows * columns * size_of(type));
  *matrix = (emll_matrix){(char *)data, type, order, stride, 0, layout->zero_point, bytes};
  return EMLL_OK;
}

/* The bytes from a matrix's first element to another. */
static inline int64_t offset_in(const emll_matrix *matrix, int64_t batch, int64_t row,
                                int64_t column) {
  int64_t within = matrix->order == EMLL_ROW_MAJOR ? row * matrix->stride + column
                                                   : column * matrix->stride + row;
  return (batch * matrix->batch_stride + within) * size_of(matrix->type);
}

static inline emll_matrix transposed(emll_matrix matrix) {
  matrix.order = matrix.order == EMLL_ROW_MAJOR ? EMLL_COLUMN_MAJOR : EMLL_ROW_MAJOR;
  return matrix;
}
