#include <stdbool.h>

#include "compat.h"

/* The zero point has the output's type, and only an unsigned output has one. */
static void narrow(emll_type from, const void *in, emll_type to, void *out, float *scale,
                   void *zero_point, uint32_t size, double lo, double hi) {
  emll_context *context = emll_compat_context();
  if (!context) return;
  bool rescales = from != EMLL_F32;
  bool writable = scale && (zero_point || to == EMLL_S8 || to == EMLL_S16);
  float input_scale = rescales && scale && size ? *scale : 1;
  emll_layers_convert_desc convert = {
      sizeof convert, from, to, input_scale, size, in, out, lo, hi, &emll_compat_serial};
  emll_layers_scaling found, *scaling = writable ? &found : NULL;
  emll_status status = rescales ? emll_layers_requantize(context, &convert, scaling)
                                : emll_layers_quantize(context, &convert, scaling);
  if (status != EMLL_OK || !size) return;
  *scale = found.scale;
  if (to == EMLL_U8) *(uint8_t *)zero_point = (uint8_t)found.zero_point;
  if (to == EMLL_U16) *(uint16_t *)zero_point = (uint16_t)found.zero_point;
}

void dequantize_symmetric_f32_s32(const int32_t *src, float *dst, float scale, uint32_t size) {
  emll_context *context = emll_compat_context();
  emll_layers_convert_desc convert = {
      sizeof convert, EMLL_S32, EMLL_F32, scale, size, src, dst, .execution = &emll_compat_serial};
  if (context) emll_layers_dequantize(context, &convert);
}

/* EMLL's ten narrowing functions have three signatures. Its asymmetric quantizers take the zero
 * point before the scale, and its asymmetric requantizers take it after. */
#define SYMMETRIC(name, from, in_t, to, out_t)                                           \
  void name(const in_t *in, out_t *out, float *scale, uint32_t size, in_t lo, in_t hi) { \
    narrow(from, in, to, out, scale, NULL, size, lo, hi);                                \
  }
#define QUANTIZE_ASYMMETRIC(name, to, out_t)                                                 \
  void name(const float *in, out_t *out, out_t *zero, float *scale, uint32_t size, float lo, \
            float hi) {                                                                      \
    narrow(EMLL_F32, in, to, out, scale, zero, size, lo, hi);                                \
  }
#define REQUANTIZE_ASYMMETRIC(name, from, in_t, to, out_t)                                 \
  void name(const in_t *in, out_t *out, float *scale, out_t *zero, uint32_t size, in_t lo, \
            in_t hi) {                                                                     \
    narrow(from, in, to, out, scale, zero, size, lo, hi);                                  \
  }

QUANTIZE_ASYMMETRIC(quantize_asymmetric_f32_u8, EMLL_U8, uint8_t)
QUANTIZE_ASYMMETRIC(quantize_asymmetric_f32_u16, EMLL_U16, uint16_t)
SYMMETRIC(quantize_symmetric_f32_s8, EMLL_F32, float, EMLL_S8, int8_t)
SYMMETRIC(quantize_symmetric_f32_s16, EMLL_F32, float, EMLL_S16, int16_t)
REQUANTIZE_ASYMMETRIC(requantize_asymmetric_32to8, EMLL_S32, int32_t, EMLL_U8, uint8_t)
REQUANTIZE_ASYMMETRIC(requantize_asymmetric_32to16, EMLL_S32, int32_t, EMLL_U16, uint16_t)
REQUANTIZE_ASYMMETRIC(requantize_asymmetric_16to8, EMLL_S16, int16_t, EMLL_U8, uint8_t)
SYMMETRIC(requantize_symmetric_32to8, EMLL_S32, int32_t, EMLL_S8, int8_t)
SYMMETRIC(requantize_symmetric_32to16, EMLL_S32, int32_t, EMLL_S16, int16_t)
SYMMETRIC(requantize_symmetric_16to8, EMLL_S16, int16_t, EMLL_S8, int8_t)
