/* A caller's matrix, once its layout has been checked. */
#ifndef EMLL_MATRIX_H
#define EMLL_MATRIX_H

#include "types.h"

/* Far beyond any memory, and low enough that no product of two extents overflows. */
#define EMLL_MAX_EXTENT INT64_C(0x7fffffff)

typedef struct {
  char *data;
  emll_type type;
  emll_order order;
  int64_t stride, batch_stride;
  int32_t zero_point;
} emll_matrix;

emll_status emll_check_extent(const char *name, int64_t extent);

/* `name` is the field that holds `data`. */
emll_status emll_read_matrix(const char *name, const void *data, const emll_layout *layout,
                             int64_t rows, int64_t columns, int64_t batch, emll_matrix *matrix);

static inline char *element_at(const emll_matrix *matrix, int64_t batch, int64_t row,
                               int64_t column) {
  int64_t within = matrix->order == EMLL_ROW_MAJOR ? row * matrix->stride + column
                                                   : column * matrix->stride + row;
  return matrix->data + (batch * matrix->batch_stride + within) * size_of(matrix->type);
}

/* The bytes from `data` on that have no gap: all of a dense operand, but only the first line or
 * matrix of another, whose gaps may hold a second operand. */
static inline uint64_t dense_bytes(const emll_matrix *matrix, int64_t rows, int64_t columns,
                                   int64_t batch) {
  int64_t length = matrix->order == EMLL_ROW_MAJOR ? columns : rows, count = rows * columns;
  if (count && matrix->stride != length) count = length;
  else if (matrix->batch_stride == count) count *= batch;
  return (uint64_t)(count * size_of(matrix->type));
}

static inline emll_matrix transposed(emll_matrix matrix) {
  matrix.order = matrix.order == EMLL_ROW_MAJOR ? EMLL_COLUMN_MAJOR : EMLL_ROW_MAJOR;
  return matrix;
}

#endif
