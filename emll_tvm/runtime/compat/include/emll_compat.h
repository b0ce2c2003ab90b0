/* What Gemm.h, Layer.h and Quant.h share. Link with -lemll_compat.
 *
 * The first call creates one context, which all threads share. A call that fails changes no
 * output, and emll_last_error() then says why. A void function gives no other sign of failure.
 */
#ifndef EMLL_COMPAT_H
#define EMLL_COMPAT_H

#include <stdint.h>

#ifdef __aarch64__
#include <arm_neon.h>
#define EMLL_HAS_FLOAT16 1
#else
typedef float float32_t;
#ifdef __FLT16_MAX__
__extension__ typedef _Float16 float16_t;
#define EMLL_HAS_FLOAT16 1
#endif
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Why the calling thread's last failed call failed. It is empty until one has. */
const char *emll_last_error(void);

#ifdef __cplusplus
}
#endif
#endif
