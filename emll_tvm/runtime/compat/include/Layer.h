/* EMLL's fully connected layer, under its own name. */
#ifndef EMLL_COMPAT_LAYER_H
#define EMLL_COMPAT_LAYER_H

#include "emll_compat.h"

#ifdef __cplusplus
extern "C" {
#endif

/* output[M, N] = src[M, K] * weight[K, N] + bias[N]. Each matrix is row-major, unless its `trans_`
 * flag is set. `bias` may be NULL. Threads and the result are as in Gemm.h. */
int fc(const float *src, const float *weight, const float *bias, float *output, int M, int K, int N,
       int trans_src, int trans_weight, int num_threads);

#ifdef __cplusplus
}
#endif
#endif
