/* ACL's output stages, as roundings of emll.h. */
#include <stdlib.h>

#include "acl.h"
#include "base/matrix.h"
#include "base/status.h"
#include "front/requantize.h"

enum { MOST_RIGHT_SHIFT = 31, MOST_LEFT_SHIFT = 30 };

static emll_status read_integer_factors(const emll_acl_output_stage *stage, int64_t columns,
                                        emll_requantization *how) {
  EMLL_REQUIRE(!stage->multipliers == !stage->right_shifts,
               "multipliers and right_shifts go together");
  bool per_channel = stage->multipliers, floors = stage->kind == EMLL_ACL_QUANTIZE_DOWN;
  const int32_t *multipliers = per_channel ? stage->multipliers : &stage->multiplier;
  const int32_t *shifts = per_channel ? stage->right_shifts : &stage->right_shift;
  int32_t lowest = floors ? 0 : -MOST_LEFT_SHIFT;
  for (int64_t n = 0; n < (per_channel ? columns : 1); n++) {
    EMLL_REQUIRE(floors || multipliers[n] >= 0, "a multiplier is %d; it cannot be negative",
                 multipliers[n]);
    EMLL_REQUIRE(shifts[n] >= lowest && shifts[n] <= MOST_RIGHT_SHIFT,
                 "a right_shift is %d; this stage takes %d to %d", shifts[n], lowest,
                 MOST_RIGHT_SHIFT);
  }
  how->rounding = floors ? EMLL_ROUND_FLOOR : EMLL_ROUND_DOUBLE;
  if (!per_channel) how->multiplier = stage->multiplier, how->shift = -stage->right_shift;
  return EMLL_OK;
}

emll_status emll_acl_read_stage(const emll_acl_output_stage *stage, emll_acl_type c_type,
                                int64_t columns, emll_requantization *how, emll_layout *c_layout) {
  const char *name = emll_acl_type_name(c_type);
  emll_type type = c_layout->type = emll_acl_storage(c_type);
  EMLL_REQUIRE((unsigned)stage->kind <= EMLL_ACL_QUANTIZE_DOWN_FLOAT,
               "stage.kind is %d, which names no stage", stage->kind);
  EMLL_REQUIRE(stage->min_bound <= stage->max_bound, "min_bound is %d, which is above max_bound %d",
               stage->min_bound, stage->max_bound);
  if (stage->kind == EMLL_ACL_NO_STAGE) {
    EMLL_REQUIRE(c_type == EMLL_ACL_S32, "c is %s, but with no stage it must be S32", name);
    return EMLL_OK;
  }
  bool fixed_point = stage->kind == EMLL_ACL_QUANTIZE_DOWN_FIXEDPOINT;
  int32_t offset = stage->result_offset;
  EMLL_REQUIRE(is_asymmetric(c_type) || (fixed_point && c_type == EMLL_ACL_QSYMM16),
               "c is %s, which this stage cannot give", name);
  EMLL_REQUIRE(c_type != EMLL_ACL_QSYMM16 || !offset, "QSYMM16 takes no result_offset");
  if (fixed_point) {
    EMLL_REQUIRE(offset >= emll_types[type].lowest && offset <= emll_types[type].highest,
                 "result_offset is %d, which is outside %s", offset, name);
    c_layout->zero_point = offset;
  } else {
    how->offset = offset;
  }
  if (stage->kind != EMLL_ACL_QUANTIZE_DOWN_FLOAT) return read_integer_factors(stage, columns, how);
  how->rounding = EMLL_ROUND_FLOAT_AWAY;
  how->scale = stage->real_multiplier, how->scales = stage->real_multipliers;
  return EMLL_OK;
}

uint64_t emll_acl_channel_bytes(const emll_acl_output_stage *stage, int64_t columns) {
  bool shifts =
      stage->kind == EMLL_ACL_QUANTIZE_DOWN || stage->kind == EMLL_ACL_QUANTIZE_DOWN_FIXEDPOINT;
  return shifts && stage->right_shifts ? ((uint64_t)columns + 1) * sizeof(int32_t) : 0;
}

emll_status emll_acl_set_channels(const emll_acl_output_stage *stage, int64_t columns, void *lent,
                                  void **allocated, emll_requantization *how) {
  uint64_t bytes = emll_acl_channel_bytes(stage, columns);
  *allocated = NULL;
  if (!bytes) return EMLL_OK;
  char *memory = lent ? lent : (*allocated = malloc((size_t)bytes));
  if (!memory) return emll_fail(EMLL_OUT_OF_RESOURCES, "out of memory for the shifts");
  int32_t *left_shifts = (int32_t *)(memory + (-(uintptr_t)memory & (sizeof(int32_t) - 1)));
  for (int64_t n = 0; n < columns; n++) left_shifts[n] = -stage->right_shifts[n];
  how->multipliers = stage->multipliers, how->shifts = left_shifts;
  return EMLL_OK;
}

emll_status emll_acl_quantize_down(emll_context *context, const emll_acl_quantize_down_desc *desc) {
  EMLL_TRY(emll_check_struct("desc", desc, sizeof *desc));
  EMLL_TRY(emll_check_extent("columns", desc->columns));
  const emll_acl_output_stage *stage = &desc->stage;
  EMLL_REQUIRE(stage->kind != EMLL_ACL_NO_STAGE, "stage.kind is not set");
  emll_requantize_desc core;
  emll_requantize_desc_init(&core);
  core.rows = desc->rows, core.columns = desc->columns;
  core.sums = desc->sums, core.bias = desc->bias, core.c = desc->c;
  core.sums_layout.stride = desc->sums_stride, core.c_layout.stride = desc->c_stride;
  core.clamp_min = stage->min_bound, core.clamp_max = stage->max_bound;
  EMLL_TRY(
      emll_acl_read_stage(stage, desc->c_type, core.columns, &core.requantization, &core.c_layout));
  void *allocated;
  EMLL_TRY(emll_acl_set_channels(stage, core.columns, NULL, &allocated, &core.requantization));
  emll_status status = emll_run_output_stage(context, &core, true);
  free(allocated);
  return status;
}
