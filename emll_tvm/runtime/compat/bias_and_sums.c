#include "compat.h"

void emll_compat_bias(emll_type type, void *dst, double b0, const void *v1, double s1,
                      const void *v2, double s2, uint32_t dim1, uint32_t dim2) {
  emll_context *context = emll_compat_context();
  emll_layers_bias_desc bias = {sizeof bias, type, dim2, dim1, dst, dst,
                                v1,          v2,   b0,   s1,   s2,  &emll_compat_serial};
  if (context) emll_layers_bias(context, &bias);
}

void bias_int32_t(int32_t *dst, int32_t b0, const int32_t *v1, int32_t s1, const int32_t *v2,
                  int32_t s2, uint32_t dim1, uint32_t dim2) {
  emll_compat_bias(EMLL_S32, dst, b0, v1, s1, v2, s2, dim1, dim2);
}

void bias_float(float *dst, float b0, const float *v1, float s1, const float *v2, float s2,
                uint32_t dim1, uint32_t dim2) {
  emll_compat_bias(EMLL_F32, dst, b0, v1, s1, v2, s2, dim1, dim2);
}

void u8u32_sum(const uint8_t *src, uint32_t *dst, uint32_t dim1, uint32_t dim2, uint8_t direction) {
  emll_context *context = emll_compat_context();
  emll_layers_sum_desc sum = {sizeof sum, direction != 0, dim2, dim1, src, dst};
  if (context) emll_layers_sum(context, &sum);
}

void s16_sumsquare(const int16_t *dat, int32_t *sum, int64_t *sumsquare, uint32_t size) {
  emll_context *context = emll_compat_context();
  emll_layers_sum_squares_desc sums = {sizeof sums, .count = size, dat, sum, sumsquare};
  if (context) emll_layers_sum_squares(context, &sums);
}
