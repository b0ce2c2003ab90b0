/* EMLL's element-wise functions, under its own names. emll_layers.h has their arithmetic. */
#ifndef EMLL_COMPAT_QUANT_H
#define EMLL_COMPAT_QUANT_H

#include "emll_compat.h"

#ifdef __cplusplus
extern "C" {
#endif

/* dst[x * dim1 + y] += b0 + v1[y] * s1 + v2[x] * s2. Either vector may be NULL. */
void bias_int32_t(int32_t *dst, int32_t b0, const int32_t *v1, int32_t s1, const int32_t *v2,
                  int32_t s2, uint32_t dim1, uint32_t dim2);
void bias_float(float *dst, float b0, const float *v1, float s1, const float *v2, float s2,
                uint32_t dim1, uint32_t dim2);
#ifdef EMLL_HAS_FLOAT16
void bias_float16_t(float16_t *dst, float16_t b0, const float16_t *v1, float16_t s1,
                    const float16_t *v2, float16_t s2, uint32_t dim1, uint32_t dim2);
#endif

/* Of src[x * dim1 + y], direction 0 gives a sum for each y, and any other a sum for each x. */
void u8u32_sum(const uint8_t *src, uint32_t *dst, uint32_t dim1, uint32_t dim2, uint8_t direction);

/* Either result may be NULL. */
void s16_sumsquare(const int16_t *dat, int32_t *sum, int64_t *sumsquare, uint32_t size);

/* An output q stands for *scale * (q - *zero_point). `lo` and `hi` give the range of the input;
 * if lo > hi, the input is scanned for it. If `size` is 0, nothing is written. */
void quantize_asymmetric_f32_u8(const float *in, uint8_t *out, uint8_t *zero_point, float *scale,
                                uint32_t size, float lo, float hi);
void quantize_asymmetric_f32_u16(const float *in, uint16_t *out, uint16_t *zero_point, float *scale,
                                 uint32_t size, float lo, float hi);
void quantize_symmetric_f32_s8(const float *in, int8_t *out, float *scale, uint32_t size, float lo,
                               float hi);
void quantize_symmetric_f32_s16(const float *in, int16_t *out, float *scale, uint32_t size,
                                float lo, float hi);

void dequantize_symmetric_f32_s32(const int32_t *src, float *dst, float scale, uint32_t size);

/* As above, but *scale first holds the scale of the input, and comes before `zero_point`. */
void requantize_asymmetric_32to8(const int32_t *in, uint8_t *out, float *scale, uint8_t *zero_point,
                                 uint32_t size, int32_t lo, int32_t hi);
void requantize_asymmetric_32to16(const int32_t *in, uint16_t *out, float *scale,
                                  uint16_t *zero_point, uint32_t size, int32_t lo, int32_t hi);
void requantize_asymmetric_16to8(const int16_t *in, uint8_t *out, float *scale, uint8_t *zero_point,
                                 uint32_t size, int16_t lo, int16_t hi);
void requantize_symmetric_32to8(const int32_t *in, int8_t *out, float *scale, uint32_t size,
                                int32_t lo, int32_t hi);
void requantize_symmetric_32to16(const int32_t *in, int16_t *out, float *scale, uint32_t size,
                                 int32_t lo, int32_t hi);
void requantize_symmetric_16to8(const int16_t *in, int8_t *out, float *scale, uint32_t size,
                                int16_t lo, int16_t hi);

#ifdef __cplusplus
}
#endif
#endif
