/* emll_requantize: a GEMM's output stage, on its own. */
#include "base/context.h"
#include "base/matrix.h"
#include "base/requantization.h"
#include "base/status.h"

emll_status emll_requantize(emll_context *context, const emll_requantize_desc *stage) {
  EMLL_REQUIRE(context, "context is NULL");
  EMLL_TRY(emll_check_struct("stage", stage, sizeof *stage));
  EMLL_TRY(emll_require_operator(context, "requantize"));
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
  emll_arguments with = {.a_stride = sums.stride,
                         .c_stride = c.stride,
                         .rows = rows,
                         .columns = columns,
                         .epilogue = &data};
  context->kernels.table->stages[EMLL_S32][size_of(c.type)][epilogue](&with, sums.data, NULL,
                                                                      c.data, NULL, NULL);
  return EMLL_OK;
}
