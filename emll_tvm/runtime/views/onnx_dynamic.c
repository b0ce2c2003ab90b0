/* DynamicQuantizeLinear: QuantizeLinear, with a scale and a zero point that suit the values. */
#include <float.h>

#include "base/map.h"
#include "base/status.h"
#include "emll_onnx.h"

static float scale_for(float lowest, float highest) {
  float width = highest - lowest;
  float scale = width <= FLT_MAX ? width / UINT8_MAX : highest / UINT8_MAX - lowest / UINT8_MAX;
  return scale > 0 ? scale : 1;
}

/* `value` is at least 0. Floats from 2^23 up have no fraction, so adding 2^23 rounds it. */
static uint8_t nearest_even_byte(float value) {
  float shifted = value + 0x1p23f;
  return value < UINT8_MAX ? (uint8_t)(shifted - 0x1p23f) : UINT8_MAX;
}

emll_status emll_onnx_dynamic_quantize_linear(emll_context *context,
                                              const emll_onnx_dynamic_desc *dynamic) {
  EMLL_TRY(emll_check_struct("dynamic", dynamic, sizeof *dynamic));
  EMLL_REQUIRE(dynamic->count >= 0, "count is negative");
  EMLL_REQUIRE(dynamic->y_scale && dynamic->y_zero_point, "y_scale or y_zero_point is NULL");
  EMLL_REQUIRE((uintptr_t)dynamic->y_scale % sizeof(float) == 0,
               "y_scale is not aligned for its type");
  uint64_t y_bytes = dynamic->y ? (uint64_t)dynamic->count : 0;
  EMLL_REQUIRE(!overlaps(dynamic->y, y_bytes, dynamic->y_scale, sizeof(float)) &&
                   !overlaps(dynamic->y, y_bytes, dynamic->y_zero_point, 1) &&
                   !overlaps(dynamic->y_scale, sizeof(float), dynamic->y_zero_point, 1),
               "y, y_scale and y_zero_point overlap");
  float range[2];
  EMLL_TRY(emll_find_range(context, "quantize", EMLL_F32, dynamic->x, dynamic->count, range));
  float scale = scale_for(range[0], range[1]);
  uint8_t zero_point = nearest_even_byte(-range[0] / scale);

  emll_onnx_linear_desc linear;
  emll_onnx_linear_desc_init(&linear);
  linear.rank = 1, linear.shape = &dynamic->count;
  linear.x = dynamic->x, linear.y = dynamic->y;
  linear.scale = &scale, linear.zero_point = &zero_point;
  linear.execution = dynamic->execution;
  EMLL_TRY(emll_onnx_quantize_linear(context, &linear));
  *dynamic->y_scale = scale, *dynamic->y_zero_point = zero_point;
  return EMLL_OK;
}
