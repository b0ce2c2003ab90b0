/* What the files of libemll_compat share.
 *
 * They call only the public interface. In a program that also links libemll.so, one of the two
 * runtimes then serves every call, and emll_last_error() sees every failure.
 */
#pragma once

#include "emll_layers.h"

#pragma GCC visibility push(default)
#include "include/Gemm.h"
#include "include/Layer.h"
#include "include/Quant.h"
#pragma GCC visibility pop

/* NULL if it cannot be created, and emll_last_error() then says why. */
emll_context *emll_compat_context(void);

/* EMLL runs all but its products on the calling thread alone. */
extern const emll_execution emll_compat_serial;

int emll_compat_gemm(emll_type type, int a_rowmajor, int b_rowmajor, const void *a, const void *b,
                     void *c, uint32_t m, uint32_t n, uint32_t k, double beta, uint32_t threads);
void emll_compat_bias(emll_type type, void *dst, double b0, const void *v1, double s1,
                      const void *v2, double s2, uint32_t dim1, uint32_t dim2);
