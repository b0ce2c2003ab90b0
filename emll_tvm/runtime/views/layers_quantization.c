/* EMLL's dynamic quantization: each call derives its scale from a range. */
#include <float.h>

#include "base/map.h"
#include "base/status.h"
#include "emll_layers.h"

enum { STAGED_ELEMENTS = 1024 };

static bool is_unsigned(emll_type type) { return type == EMLL_U8 || type == EMLL_U16; }
static bool is_quantized(emll_type type) {
  return is_unsigned(type) || type == EMLL_S8 || type == EMLL_S16;
}

static emll_map_call call_for(const char *operator_name, const char *name,
                              const emll_layers_convert_desc *convert) {
  emll_map_call call = {operator_name, name, convert->output_type, 1, convert->count};
  call.operands[0].data = convert->output, call.operands[1].data = convert->input;
  call.execution = convert->execution;
  return call;
}

/* EMLL can narrow in place, but our kernels cannot. So in that case, each piece of the result is
 * written to the stack first. */
static emll_status narrow(emll_context *context, const emll_layers_convert_desc *convert,
                          emll_map_call *call) {
  if (convert->output != convert->input || convert->count <= 0) return emll_run_map(context, call);
  uint16_t staged[STAGED_ELEMENTS];
  char *data = convert->output;
  int64_t input_size = size_of(convert->input_type), output_size = size_of(convert->output_type);
  EMLL_REQUIRE(convert->count <= PTRDIFF_MAX / input_size,
               "%s: an input is larger than the address space", call->operator_name);
  call->operands[0].data = staged;
  for (int64_t done = 0; done < convert->count; done += STAGED_ELEMENTS) {
    call->columns = smaller(STAGED_ELEMENTS, convert->count - done);
    call->operands[1].data = data + done * input_size;
    EMLL_TRY(emll_run_map(context, call));
    memcpy(data + done * output_size, staged, (size_t)(call->columns * output_size));
  }
  return EMLL_OK;
}

static bool has_range(const emll_layers_convert_desc *convert) {
  return -FLT_MAX <= convert->low && convert->low <= convert->high && convert->high <= FLT_MAX;
}

/* Below this, the kernels' factor 1 / scale would be infinite. */
static float invertible(float scale) { return scale > 0x1p-128f ? scale : FLT_MIN; }

/* A scale of 0 stands for a range that holds nothing but 0. */
static emll_layers_scaling scaling_of(float low, float high, emll_type type) {
  float top = (float)emll_types[type].highest, step = 1 / top;
  if (!is_unsigned(type)) {
    float above = high * step, below = low * (-1 / (top + 1));
    float scale = above > below ? above : below;
    return (emll_layers_scaling){scale == 0 ? 0 : invertible(scale), 0};
  }
  if (low == high) return (emll_layers_scaling){0, 0};
  float width = high - low;
  float scale = invertible(width <= FLT_MAX ? width * step : high * step - low * step);
  float zero_point = -low / scale + 0.5f;
  return (emll_layers_scaling){scale, (int32_t)(zero_point < top ? zero_point : top)};
}

emll_status emll_layers_quantize(emll_context *context, const emll_layers_convert_desc *convert,
                                 emll_layers_scaling *scaling) {
  EMLL_TRY(emll_check_struct("convert", convert, sizeof *convert));
  EMLL_REQUIRE(convert->input_type == EMLL_F32 && is_quantized(convert->output_type),
               "quantize takes f32 to u8, u16, s8 or s16");
  EMLL_REQUIRE(scaling || !convert->count, "a pointer for the scale or the zero point is NULL");
  float range[2];
  if (has_range(convert)) {
    range[0] = convert->low < 0 ? (float)convert->low : 0;
    range[1] = convert->high > 0 ? (float)convert->high : 0;
  } else {
    EMLL_TRY(emll_find_range(context, "quantize", EMLL_F32, convert->input, convert->count, range));
  }
  emll_layers_scaling found = scaling_of(range[0], range[1], convert->output_type);
  emll_map_call call = call_for("quantize", "layers_quantize", convert);
  call.constants[0].real = found.scale == 0 ? 0 : 1 / found.scale;
  call.constants[1].real = (float)found.zero_point + 0.5f;
  if (found.scale == 0) found.scale = 1;
  EMLL_TRY(narrow(context, convert, &call));
  if (convert->count) *scaling = found;
  return EMLL_OK;
}

static emll_status integer_range(emll_context *context, const emll_layers_convert_desc *convert,
                                 int64_t *low, int64_t *high) {
  emll_type type = convert->input_type;
  if (has_range(convert)) {
    EMLL_REQUIRE(
        convert->low >= emll_types[type].lowest && convert->high <= emll_types[type].highest &&
            convert->low == (int32_t)convert->low && convert->high == (int32_t)convert->high,
        "the range is %g to %g, which are not both values of %s", convert->low, convert->high,
        name_of(type));
    *low = smaller((int64_t)convert->low, 0), *high = larger((int64_t)convert->high, 0);
    return EMLL_OK;
  }
  union {
    int32_t s32[2];
    int16_t s16[2];
  } range;
  EMLL_TRY(emll_find_range(context, "requantize", type, convert->input, convert->count, &range));
  *low = type == EMLL_S32 ? range.s32[0] : range.s16[0];
  *high = type == EMLL_S32 ? range.s32[1] : range.s16[1];
  return EMLL_OK;
}

/* Sets the kernel's shift, multiplier and zero point, for a range that holds more than 0. */
static emll_layers_scaling rescale(const emll_layers_convert_desc *convert, int64_t low,
                                   int64_t high, emll_constant *constants) {
  bool asymmetric = is_unsigned(convert->output_type);
  int input_bits = 8 * (int)size_of(convert->input_type);
  int fraction_bits = 2 * input_bits - 8 * (int)size_of(convert->output_type) - 2 - asymmetric;
  int64_t top = emll_types[convert->output_type].highest;
  int64_t reach = larger(high, -low), width = asymmetric ? high - low : reach;
  /* The most negative input leaves no room to shift; the multiplier is then halved instead. */
  int64_t shift = larger(input_bits - 1 - (64 - __builtin_clzll((uint64_t)reach)), 0);
  int64_t divisor = width << shift;
  int64_t multiplier = ((top << fraction_bits) + (divisor - 1) / 2) / divisor;
  int64_t zero_point = (((-low << shift) * multiplier >> (fraction_bits - 1)) + 1) >> 1;
  constants[0].whole = (int32_t)shift;
  constants[1].whole = (int32_t)multiplier;
  constants[2].whole = asymmetric ? (int32_t)smaller(zero_point, top) : 0;
  return (emll_layers_scaling){convert->input_scale * (float)width * (1 / (float)top),
                               constants[2].whole};
}

emll_status emll_layers_requantize(emll_context *context, const emll_layers_convert_desc *convert,
                                   emll_layers_scaling *scaling) {
  EMLL_TRY(emll_check_struct("convert", convert, sizeof *convert));
  bool wide = convert->input_type == EMLL_S32;
  EMLL_REQUIRE(wide ? is_quantized(convert->output_type)
                    : convert->input_type == EMLL_S16 && is_byte(convert->output_type),
               "requantize takes s32 to u8, u16, s8 or s16, and s16 to u8 or s8");
  EMLL_REQUIRE(scaling || !convert->count, "a pointer for the scale or the zero point is NULL");
  int64_t low = 0, high = 0;
  EMLL_TRY(integer_range(context, convert, &low, &high));
  emll_map_call call =
      call_for("requantize", wide ? "layers_requantize_32" : "layers_requantize_16", convert);
  emll_layers_scaling found = {convert->input_scale, 0}; /* and a multiplier of 0 */
  if (found.scale != 0 && low < high) found = rescale(convert, low, high, call.constants);
  EMLL_TRY(narrow(context, convert, &call));
  if (convert->count) *scaling = found;
  return EMLL_OK;
}

emll_status emll_layers_dequantize(emll_context *context, const emll_layers_convert_desc *convert) {
  EMLL_TRY(emll_check_struct("convert", convert, sizeof *convert));
  EMLL_REQUIRE(convert->input_type == EMLL_S32 && convert->output_type == EMLL_F32,
               "dequantize takes s32 to f32");
  emll_map_call call = call_for("dequantize", "layers_dequantize", convert);
  call.constants[0].real = convert->input_scale;
  return emll_run_map(context, &call);
}
