/* emll_requantize: a GEMM's output stage, on its own. */
#include "requantize.h"

#include "base/map.h"
#include "gemm/wide.h"

/* Whether a sum and its bias might together exceed int32. */
static emll_status may_wrap(emll_context *context, const emll_matrix *sums, int64_t rows,
                            int64_t columns, const int32_t *bias, bool *wraps) {
  int64_t room = INT32_MAX - (int64_t)emll_largest_magnitude(bias, columns, 0, NULL);
  if (sums->stride == columns && rows * columns <= EMLL_MAX_EXTENT) columns *= rows, rows = 1;
  for (int64_t row = 0; row < rows && !*wraps; row++) {
    int32_t range[2];
    const char *values = sums->data + offset_in(sums, 0, row, 0);
    EMLL_TRY(emll_find_range(context, "requantize", EMLL_S32, values, columns, range));
    *wraps = range[0] < -room || range[1] > room;
  }
  return EMLL_OK;
}

emll_status emll_requantize(emll_context *context, const emll_requantize_desc *stage) {
  return emll_run_output_stage(context, stage, false);
}

emll_status emll_run_output_stage(emll_context *context, const emll_requantize_desc *stage,
                                  bool wraps_around) {
  EMLL_REQUIRE(context, "context is NULL");
  EMLL_TRY(emll_check_struct("stage", stage, sizeof *stage));
  EMLL_TRY(emll_require_operator(context, "requantize"));
  if (!EMLL_INTEGER_RESULTS) return emll_refuse_integers();
  EMLL_TRY(emll_require_cpu(context, "separate output stage"));
  int64_t rows = stage->rows, columns = stage->columns;
  EMLL_TRY(emll_check_extent("rows", rows));
  EMLL_TRY(emll_check_extent("columns", columns));
  emll_matrix sums, c;
  EMLL_TRY(emll_read_matrix("sums", stage->sums, &stage->sums_layout, rows, columns, 1, &sums));
  EMLL_TRY(emll_read_matrix("c", stage->c, &stage->c_layout, rows, columns, 1, &c));
  EMLL_REQUIRE(sums.type == EMLL_S32 && !sums.zero_point, "sums must be s32, with no zero point");
  EMLL_REQUIRE(is_byte(c.type) || c.type == EMLL_S16, "c is %s; it can be s8, u8 or s16",
               name_of(c.type));
  EMLL_REQUIRE(sums.order == EMLL_ROW_MAJOR && c.order == EMLL_ROW_MAJOR,
               "sums and c must be row-major");
  EMLL_REQUIRE(!((uintptr_t)stage->bias & 3), "bias is not aligned for its type");
  emll_epilogue_data data = {.bias = stage->bias ? stage->bias : emll_zeros,
                             .bias_step = stage->bias != NULL};
  emll_repeated_factor room;
  emll_epilogue epilogue;
  EMLL_TRY(
      emll_read_integer_limits(c.type, c.zero_point, stage->clamp_min, stage->clamp_max, &data));
  EMLL_TRY(emll_read_requantization(&stage->requantization, c.type, columns, EMLL_SHORT_VECTOR,
                                    &room, &data, &epilogue));
  if (!rows || !columns) return EMLL_OK;
  EMLL_REQUIRE(sums.data && c.data, "sums or c is NULL");
  EMLL_REQUIRE(!overlaps(c.data, c.dense_bytes, sums.data, sums.dense_bytes), "c overlaps sums");
  const emll_table *table = context->kernels.table;
  emll_kernel *wide = wide_stage_for(table, c.type, stage->requantization.rounding);
  bool is_wide = false;
  if (wide && stage->bias && !wraps_around)
    EMLL_TRY(may_wrap(context, &sums, rows, columns, stage->bias, &is_wide));
  if (is_wide) {
    region given = {sums.data, sums.stride};
    emll_requantize_wide(table, wide, &data, stage->bias, given, &c, c.data, rows, columns);
    return EMLL_OK;
  }
  emll_arguments with = {.a_stride = sums.stride,
                         .c_stride = c.stride,
                         .rows = rows,
                         .columns = columns,
                         .epilogue = &data};
  table->stages[EMLL_S32][size_of(c.type)][epilogue](&with, sums.data, NULL, c.data, NULL, NULL);
  return EMLL_OK;
}
