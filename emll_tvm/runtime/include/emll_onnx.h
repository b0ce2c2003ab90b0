/* ONNX's QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear, for float32. */
#ifndef EMLL_ONNX_H
#define EMLL_ONNX_H

#include "emll.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Tensors are dense and row-major. As in ONNX, the scales' shape gives the granularity:
 *
 *                block_size   scale_count
 *   per tensor   any          1; `axis` is not read
 *   per axis     0            shape[axis]
 *   blocked      above 0      that of x's shape with ceil(shape[axis] / block_size) at `axis`
 *
 * A scale may be any float. y must not overlap an input, though it may be an s32 x itself.
 */
typedef struct emll_onnx_linear_desc {
  uint32_t struct_size;
  emll_type type; /* of the integers: s8, u8, s16 or u16, or s32 to dequantize */
  int32_t rank;
  int32_t axis;         /* a negative one counts from the end */
  const int64_t *shape; /* of x and y */
  int64_t block_size;
  int64_t scale_count;
  const void *x;
  const float *scale;
  const void *zero_point; /* of `type`, one for each scale; NULL for zeros, as s32's must be */
  void *y;
  const emll_execution *execution;
} emll_onnx_linear_desc;

/* Per tensor, with ONNX's defaults. */
static inline void emll_onnx_linear_desc_init(emll_onnx_linear_desc *linear) {
  EMLL_CLEAR_(linear);
  linear->type = EMLL_U8;
  linear->axis = 1;
  linear->scale_count = 1;
}

/* y = saturate(round(x / scale) + zero_point), with ties to even. A NaN gives the zero point. */
EMLL_API emll_status emll_onnx_quantize_linear(emll_context *context,
                                               const emll_onnx_linear_desc *linear);

/* y = (x - zero_point) * scale */
EMLL_API emll_status emll_onnx_dequantize_linear(emll_context *context,
                                                 const emll_onnx_linear_desc *linear);

typedef struct emll_onnx_dynamic_desc {
  uint32_t struct_size;
  uint32_t reserved;
  int64_t count;
  const float *x;
  uint8_t *y;
  float *y_scale;        /* receives one value */
  uint8_t *y_zero_point; /* receives one value */
  const emll_execution *execution;
} emll_onnx_dynamic_desc;

static inline void emll_onnx_dynamic_desc_init(emll_onnx_dynamic_desc *dynamic) {
  EMLL_CLEAR_(dynamic);
}

/* Spreads the range of 0 and x's finite values over 0 to 255, and quantizes x. Where that would
 * make the scale 0, as it does for zeros or no values, the scale is 1 and the zero point 0.
 * The three outputs must not overlap. */
EMLL_API emll_status emll_onnx_dynamic_quantize_linear(emll_context *context,
                                                       const emll_onnx_dynamic_desc *dynamic);

#ifdef __cplusplus
}
#endif
#endif
