/* These are in a file of their own, so that a static program that does not call them links none of
 * the compiler's fp16 routines. */
#include "compat.h"

#ifdef EMLL_HAS_FLOAT16
int hgemm(int a_rowmajor, int b_rowmajor, const float16_t *A, const float16_t *B, float16_t *C,
          uint32_t M, uint32_t N, uint32_t K, float16_t beta, uint32_t num_threads) {
  return emll_compat_gemm(EMLL_F16, a_rowmajor, b_rowmajor, A, B, C, M, N, K, beta, num_threads);
}

void bias_float16_t(float16_t *dst, float16_t b0, const float16_t *v1, float16_t s1,
                    const float16_t *v2, float16_t s2, uint32_t dim1, uint32_t dim2) {
  emll_compat_bias(EMLL_F16, dst, b0, v1, s1, v2, s2, dim1, dim2);
}
#endif
