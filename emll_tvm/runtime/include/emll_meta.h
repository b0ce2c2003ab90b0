/* TensorFlow's meta kernels (tensorflow::meta), with their arithmetic.
 *
 * No lock serializes the calls. To run one on threads or scratch of your own, set its `execution`.
 */
#ifndef EMLL_META_H
#define EMLL_META_H

#include "emll.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Settings. Each context has its own, and only this header's functions heed them. ---- */

typedef struct emll_meta_settings {
  uint32_t struct_size;
  int32_t enabled; /* while it is 0, every kernel below gives EMLL_UNSUPPORTED */
  int32_t threads; /* at most this many, where a call's `execution` names no number; 0 for all of
                      the context's, or of a lent pool's */
} emll_meta_settings;

/* The settings of a new context. */
static inline void emll_meta_settings_init(emll_meta_settings *settings) {
  EMLL_CLEAR_(settings);
  settings->enabled = 1;
}

/* Set `settings->struct_size` first. */
EMLL_API emll_status emll_meta_get_settings(emll_context *context, emll_meta_settings *settings);
EMLL_API emll_status emll_meta_set_settings(emll_context *context,
                                            const emll_meta_settings *settings);

/* EMLL_OK if the kernels are enabled and the context runs all six, or else EMLL_UNSUPPORTED. */
EMLL_API emll_status emll_meta_check_support(emll_context *context);

/* ---- GEMM ---- */

/* c[i * ldc + j] = the sum over l of (a(i, l) + a_added_offset) * (b(l, j) + b_added_offset)
 *
 * An offset is minus a zero point, and may be any int32. Sums wrap modulo 2^32.
 * c must not overlap a or b.
 */
typedef struct emll_meta_gemm_desc {
  uint32_t struct_size;
  uint32_t reserved;
  int64_t m, n, k;
  const uint8_t *a; /* a(i, l) is a[i * lda + l], or a[l * lda + i] if transposed */
  const uint8_t *b; /* b(l, j) is b[l * ldb + j], or b[j * ldb + l] if transposed */
  int32_t *c;
  int64_t lda, ldb, ldc; /* in elements; 0 for a dense matrix */
  int32_t transpose_a, transpose_b;
  int32_t a_added_offset, b_added_offset;
  const emll_execution *execution;
} emll_meta_gemm_desc;

static inline void emll_meta_gemm_desc_init(emll_meta_gemm_desc *gemm) { EMLL_CLEAR_(gemm); }

EMLL_API emll_status emll_meta_gemm(emll_context *context, const emll_meta_gemm_desc *gemm);

/* ---- Element-wise kernels ---- */

/* What the lowest and the highest integer stand for; max - min must be finite and at least 0.
 * With b bits, step = (max - min) / (2^b - 1), and `inverse` is its reciprocal, or 0 if it is 0. */
typedef struct emll_meta_range {
  float min, max;
} emll_meta_range;

/* Each function reads the ranges of its integer tensors, and the fields named after it. */
typedef struct emll_meta_transform_desc {
  uint32_t struct_size;
  uint8_t clamp_min, clamp_max;
  uint8_t reserved[2];
  int64_t count;
  const void *input;
  void *output; /* only a clamp's may be the input; no other overlap is accepted */
  const uint8_t *bias;
  int64_t bias_count; /* the length of a row of the input, so it divides `count` */
  emll_meta_range input_range, output_range, bias_range;
  const emll_execution *execution;
} emll_meta_transform_desc;

static inline void emll_meta_transform_desc_init(emll_meta_transform_desc *transform) {
  EMLL_CLEAR_(transform);
  transform->clamp_max = UINT8_MAX;
}

/* Below, each operation rounds to float32, and trunc saturates and makes 0 of NaN. */

/* f32 to u8: trunc((x - min) * inverse + 0.5) */
EMLL_API emll_status emll_meta_quantize(emll_context *context,
                                        const emll_meta_transform_desc *transform);

/* u8 to f32: x * step + min */
EMLL_API emll_status emll_meta_dequantize(emll_context *context,
                                          const emll_meta_transform_desc *transform);

/* s32 to u8: trunc(((x + 2^31) * input step + (input min - output min)) * output inverse + 0.5) */
EMLL_API emll_status emll_meta_requantize(emll_context *context,
                                          const emll_meta_transform_desc *transform);

/* u8 and u8 to s32: trunc((dequantized x + dequantized bias - output min) * inverse - 2^31) */
EMLL_API emll_status emll_meta_bias_add(emll_context *context,
                                        const emll_meta_transform_desc *transform);

/* u8 to u8, with no ranges: min(max(x, clamp_min), clamp_max) */
EMLL_API emll_status emll_meta_clamp(emll_context *context,
                                     const emll_meta_transform_desc *transform);

#ifdef __cplusplus
}
#endif
#endif
