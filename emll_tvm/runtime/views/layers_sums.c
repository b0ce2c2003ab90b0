/* EMLL's sums. */
#include "base/map.h"
#include "base/status.h"
#include "emll_layers.h"

emll_status emll_layers_sum(emll_context *context, const emll_layers_sum_desc *sum) {
  EMLL_REQUIRE(context, "context is NULL");
  EMLL_TRY(emll_check_struct("sum", sum, sizeof *sum));
  EMLL_TRY(emll_require_operator(context, "sum"));
  EMLL_REQUIRE(sum->axis == 0 || sum->axis == 1, "axis is %d; it can be 0 or 1", sum->axis);
  EMLL_REQUIRE(sum->rows >= 0 && sum->columns >= 0, "sum: a size is negative");
  int64_t count = sum->axis ? sum->rows : sum->columns, elements;
  if (!count) return EMLL_OK;
  EMLL_REQUIRE(!__builtin_mul_overflow(sum->rows, sum->columns, &elements) &&
                   elements < PTRDIFF_MAX && count <= PTRDIFF_MAX / size_of(EMLL_S32),
               "sum: an argument is larger than the address space");
  EMLL_REQUIRE(sum->input || !elements, "input is NULL");
  EMLL_REQUIRE(sum->sums && (uintptr_t)sum->sums % sizeof *sum->sums == 0,
               "sums is NULL, or not aligned for its type");
  EMLL_REQUIRE(
      !overlaps(sum->sums, (uint64_t)count * sizeof *sum->sums, sum->input, (uint64_t)elements),
      "sums overlaps input");
  EMLL_TRY(emll_require_cpu(context, "sum"));
  const emll_table *table = context->kernels.table;
  emll_arguments with = {.a_stride = sum->columns, .rows = sum->rows, .columns = sum->columns};
  emll_kernel *kernel = (sum->axis ? table->sum_rows : table->sum_columns)[EMLL_U8];
  kernel(&with, sum->input, NULL, sum->sums, NULL, NULL);
  return EMLL_OK;
}

emll_status emll_layers_sum_squares(emll_context *context,
                                    const emll_layers_sum_squares_desc *sums) {
  EMLL_TRY(emll_check_struct("sums", sums, sizeof *sums));
  int32_t sum = 0;
  int64_t squares = 0;
  emll_map_call call = {"sum",       "layers_sum_squares",
                        EMLL_S16,    1,
                        sums->count, .operands = {{&sum, 0}, {&squares, 0}, {sums->input, 0}}};
  EMLL_TRY(emll_run_map(context, &call));
  if (sums->sum) *sums->sum = sum;
  if (sums->sum_of_squares) *sums->sum_of_squares = squares;
  return EMLL_OK;
}
