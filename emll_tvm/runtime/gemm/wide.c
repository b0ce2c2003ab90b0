#include "wide.h"

EMLL_SMALL void emll_start_wide(emll_recorder *recorder, const emll_table *table,
                                const int32_t *bias, region totals, int64_t rows, int64_t columns) {
  emll_arguments with = {.b_stride = bias != NULL, .c_stride = totals.stride};
  with.rows = rows, with.columns = columns;
  call(recorder, table->add_wide, &with, bias ? bias : emll_zeros, NULL, totals.data, emll_zeros,
       NULL);
}

EMLL_SMALL void emll_add_wide_sums(emll_recorder *recorder, const emll_table *table, region sums,
                                   region totals, int64_t rows, int64_t columns) {
  emll_arguments with = {sums.stride, 1, totals.stride, totals.stride, .d_step = 1};
  with.rows = rows, with.columns = columns;
  call(recorder, table->add_wide, &with, sums.data, NULL, totals.data, totals.data, NULL);
}

EMLL_SMALL void emll_requantize_wide(const emll_table *table, emll_kernel *stage,
                                     const emll_epilogue_data *data, const int32_t *bias,
                                     region sums, const emll_matrix *c, char *c_data, int64_t rows,
                                     int64_t columns) {
  enum { PIECE = 256 };
  int64_t room[PIECE], width = c->order == EMLL_ROW_MAJOR ? PIECE : 1;
  region totals = {(char *)room};
  for (int64_t row = 0; row < rows; row++) {
    for (int64_t first = 0; first < columns; first += width) {
      emll_arguments with = {.first_column = first, .rows = 1, .epilogue = data};
      with.columns = smaller(width, columns - first);
      region piece = {sums.data + (row * sums.stride + first) * (int64_t)sizeof(int32_t)};
      emll_start_wide(NULL, table, bias ? bias + first : NULL, totals, 1, with.columns);
      emll_add_wide_sums(NULL, table, piece, totals, 1, with.columns);
      stage(&with, room, NULL, c_data + offset_in(c, 0, row, first), NULL, NULL);
    }
  }
}
