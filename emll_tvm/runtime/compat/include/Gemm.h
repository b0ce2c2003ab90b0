/* EMLL's matrix products, under its own names. */
#ifndef EMLL_COMPAT_GEMM_H
#define EMLL_COMPAT_GEMM_H

#include "emll_compat.h"

#ifdef __cplusplus
extern "C" {
#endif

/* C[M, N] = A[M, K] * B[K, N] + beta * C, where C is column-major, and is not read if beta is 0.
 *
 * `num_threads` is an upper bound, or 0 for none. These return 0, or 1 for an invalid argument, or
 * 2 if the pack or the CPU cannot run the call. */
int sgemm(int a_rowmajor, int b_rowmajor, const float *A, const float *B, float *C, uint32_t M,
          uint32_t N, uint32_t K, float beta, uint32_t num_threads);

/* Both are exact modulo 2^32. */
int s8s32gemm(int a_rowmajor, int b_rowmajor, const int8_t *A, const int8_t *B, int32_t *C,
              uint32_t M, uint32_t N, uint32_t K, int32_t beta, uint32_t num_threads);
int u8u32gemm(int a_rowmajor, int b_rowmajor, const uint8_t *A, const uint8_t *B, uint32_t *C,
              uint32_t M, uint32_t N, uint32_t K, uint32_t beta, uint32_t num_threads);

#ifdef EMLL_HAS_FLOAT16
/* Sums in fp16, so it returns 2 on a CPU without fp16 arithmetic. */
int hgemm(int a_rowmajor, int b_rowmajor, const float16_t *A, const float16_t *B, float16_t *C,
          uint32_t M, uint32_t N, uint32_t K, float16_t beta, uint32_t num_threads);
#endif

#ifdef __cplusplus
}
#endif
#endif
