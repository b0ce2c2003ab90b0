#include "matrix.h"

#include <stddef.h>

#include "status.h"

emll_status emll_read_matrix(const char *name, const void *data, const emll_layout *layout,
                             int64_t rows, int64_t columns, int64_t batch, emll_matrix *matrix) {
  EMLL_REQUIRE(is_type(layout->type), "%s_layout.type is %d, which names no type", name,
               layout->type);
  EMLL_REQUIRE((unsigned)layout->order <= EMLL_COLUMN_MAJOR,
               "%s_layout.order is %d, which names no order", name, layout->order);
  bool by_rows = layout->order == EMLL_ROW_MAJOR;
  int64_t lines = by_rows ? rows : columns, length = by_rows ? columns : rows;
  int64_t stride = layout->stride ? layout->stride : length, size = size_of(layout->type);
  EMLL_REQUIRE(stride >= length, "%s_layout.stride is %lld, but a %s has %lld elements", name,
               (long long)stride, by_rows ? "row" : "column", (long long)length);
  EMLL_REQUIRE(layout->batch_stride >= 0, "%s_layout.batch_stride is negative", name);
  bool empty = !rows || !columns || !batch; /* numpy calls such an array aligned, wherever it is */
  EMLL_REQUIRE(empty || !((uintptr_t)data & (uintptr_t)(size - 1)), "%s is not aligned for %s",
               name, name_of(layout->type));
  double span =
      (double)stride * (double)lines + (double)layout->batch_stride * (double)larger(batch - 1, 0);
  EMLL_REQUIRE(span * (double)size < (double)PTRDIFF_MAX,
               "%s is larger than the address space: check its extents and strides", name);
  int64_t count = rows * columns;
  if (count && stride != length) count = length;
  else if (layout->batch_stride == count) count *= batch;
  *matrix = (emll_matrix){(char *)data,         layout->type,       layout->order,           stride,
                          layout->batch_stride, layout->zero_point, (uint64_t)(count * size)};
  return EMLL_OK;
}
