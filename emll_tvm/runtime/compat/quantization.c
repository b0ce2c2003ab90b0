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

void quantize_asymmetric_f32_u8(const float *in, uint8_t *out, uint8_t *zero_point, float *scale,
                                uint32_t size, float lo, float hi) {
  narrow(EMLL_F32, in, EMLL_U8, out, scale, zero_point, size, lo, hi);
}

void quantize_asymmetric_f32_u16(const float *in, uint16_t *out, uint16_t *zero_point, float *scale,
                                 uint32_t size, float lo, float hi) {
  narrow(EMLL_F32, in, EMLL_U16, out, scale, zero_point, size, lo, hi);
}

void quantize_symmetric_f32_s8(const float *in, int8_t *out, float *scale, uint32_t size, float lo,
                               float hi) {
  narrow(EMLL_F32, in, EMLL_S8, out, scale, NULL, size, lo, hi);
}

void quantize_symmetric_f32_s16(const float *in, int16_t *out, float *scale, uint32_t size,
                                float lo, float hi) {
  narrow(EMLL_F32, in, EMLL_S16, out, scale, NULL, size, lo, hi);
}

void requantize_asymmetric_32to8(const int32_t *in, uint8_t *out, float *scale, uint8_t *zero_point,
                                 uint32_t size, int32_t lo, int32_t hi) {
  narrow(EMLL_S32, in, EMLL_U8, out, scale, zero_point, size, lo, hi);
}

void requantize_asymmetric_32to16(const int32_t *in, uint16_t *out, float *scale,
                                  uint16_t *zero_point, uint32_t size, int32_t lo, int32_t hi) {
  narrow(EMLL_S32, in, EMLL_U16, out, scale, zero_point, size, lo, hi);
}

void requantize_asymmetric_16to8(const int16_t *in, uint8_t *out, float *scale, uint8_t *zero_point,
                                 uint32_t size, int16_t lo, int16_t hi) {
  narrow(EMLL_S16, in, EMLL_U8, out, scale, zero_point, size, lo, hi);
}

void requantize_symmetric_32to8(const int32_t *in, int8_t *out, float *scale, uint32_t size,
                                int32_t lo, int32_t hi) {
  narrow(EMLL_S32, in, EMLL_S8, out, scale, NULL, size, lo, hi);
}

void requantize_symmetric_32to16(const int32_t *in, int16_t *out, float *scale, uint32_t size,
                                 int32_t lo, int32_t hi) {
  narrow(EMLL_S32, in, EMLL_S16, out, scale, NULL, size, lo, hi);
}

void requantize_symmetric_16to8(const int16_t *in, int8_t *out, float *scale, uint32_t size,
                                int16_t lo, int16_t hi) {
  narrow(EMLL_S16, in, EMLL_S8, out, scale, NULL, size, lo, hi);
}
