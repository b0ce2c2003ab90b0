/* EMLL's bias of a matrix by a constant and two vectors. */
#include "base/map.h"
#include "base/status.h"
#include "emll_layers.h"

enum { CONSTANT, ROW_SCALE, COLUMN_SCALE };

static emll_status read_scalar(const char *name, double value, emll_type type,
                               emll_constant *scalar) {
  if (is_float(type)) {
    scalar->real = (float)value;
    return EMLL_OK;
  }
  EMLL_REQUIRE(value >= INT32_MIN && value <= INT32_MAX && value == (int32_t)value,
               "%s is %g, but an s32 bias needs a whole number of 32 bits", name, value);
  scalar->whole = (int32_t)value;
  return EMLL_OK;
}

emll_status emll_layers_bias(emll_context *context, const emll_layers_bias_desc *bias) {
  static const union {
    int32_t whole;
    float real;
    uint16_t half;
  } zero;
  EMLL_TRY(emll_check_struct("bias", bias, sizeof *bias));
  emll_type type = bias->type;
  EMLL_REQUIRE(is_float(type) || type == EMLL_S32, "type must be s32, f32 or f16");
  bool by_column = bias->per_column && bias->column_scale != 0;
  bool by_row = bias->per_row && bias->row_scale != 0;
  const char *name = by_column ? "layers_bias" : "layers_row_bias";
  emll_map_call call = {"bias",     name,          type,
                        bias->rows, bias->columns, .execution = bias->execution};
  call.operands[0] = (emll_operand){bias->output, bias->columns};
  call.operands[1] = (emll_operand){bias->input, bias->columns};
  if (by_column) call.operands[2].data = bias->per_column;
  call.operands[2 + by_column] = (emll_operand){by_row ? bias->per_row : &zero, by_row};

  /* A term that is absent becomes -0.0, the only addend that changes no float. */
  double constant = by_row || bias->constant != 0 ? bias->constant : -0.0;
  emll_constant *scalars = call.constants;
  EMLL_TRY(read_scalar("constant", constant, type, &scalars[CONSTANT]));
  EMLL_TRY(read_scalar("row_scale", by_row ? bias->row_scale : -1, type, &scalars[ROW_SCALE]));
  EMLL_TRY(read_scalar("column_scale", bias->column_scale, type, &scalars[COLUMN_SCALE]));
  bool idle = !by_column && !by_row && constant == 0 && bias->input == bias->output;
  return idle ? emll_check_map(context, &call) : emll_run_map(context, &call);
}
