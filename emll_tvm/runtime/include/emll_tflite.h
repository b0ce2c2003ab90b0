/* TFLite's cpu_backend_gemm. Fields have TFLite's names; emll.h has emll_quantize_multiplier. */
#ifndef EMLL_TFLITE_H
#define EMLL_TFLITE_H

#include "emll.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A policy other than NEVER_CACHE promises that the matrix neither changes nor moves until the
 * cache is cleared or the context is destroyed. Only the lhs is ever cached. */
typedef enum emll_tflite_cache_policy {
  EMLL_TFLITE_NEVER_CACHE = 0,
  EMLL_TFLITE_CACHE_IF_LARGE_SPEEDUP = 1,
  EMLL_TFLITE_ALWAYS_CACHE = 2
} emll_tflite_cache_policy;

/* Describes a dense matrix. */
typedef struct emll_tflite_matrix_params {
  emll_type type;
  emll_order order;
  int32_t rows, cols;
  int32_t zero_point; /* subtracted from lhs and rhs, added to dst; within the type */
  emll_tflite_cache_policy cache_policy;
  int32_t reserved[2];
} emll_tflite_matrix_params;

/* dst[i, j] = clamp(scaled(sum over k of lhs[i, k] * rhs[k, j] + bias[i]))
 *
 *   lhs        rhs        dst           bias
 *   f32        f32        f32           f32     no multiplier and no zero points
 *   s8 or u8   s8 or u8   s8, u8, s16   s32     one multiplier, or one for each row
 *   s8 or u8   s8 or u8   s32           s32     no multiplier or dst zero point; clamp is ignored
 *   s8         s16        as above      s32     no zero points
 *
 * With an s16 rhs, sums wrap around modulo 2^32. With 8 bits, a depth at which they could is
 * refused. dst must not overlap an input.
 */
typedef struct emll_tflite_gemm_desc {
  uint32_t struct_size;
  emll_rounding rounding; /* EMLL_ROUND_SINGLE, EMLL_ROUND_DOUBLE or EMLL_ROUND_FLOAT */
  emll_tflite_matrix_params lhs_params, rhs_params, dst_params;
  const void *lhs_data;
  const void *rhs_data;
  void *dst_data;
  const void *bias; /* may be NULL */
  /* The factor is multiplier_fixedpoint * 2^(multiplier_exponent - 31), with an exponent from -31
   * to 30. Set both numbers or both arrays, which have an entry for each row of dst. */
  int32_t multiplier_fixedpoint, multiplier_exponent;
  const int32_t *multiplier_fixedpoint_perchannel;
  const int32_t *multiplier_exponent_perchannel;
  /* EMLL_ROUND_FLOAT takes one of these instead. */
  const float *scale_perchannel;
  float scale;
  int32_t reserved;
  double clamp_min, clamp_max; /* as stored in dst, so after its zero point */
  const void *cache_key;       /* if set, it stands for the address of an lhs that moves */
  const emll_execution *execution;
} emll_tflite_gemm_desc;

/* All three matrices start as column-major, as in TFLite. */
static inline void emll_tflite_gemm_desc_init(emll_tflite_gemm_desc *gemm) {
  EMLL_CLEAR_(gemm);
  gemm->lhs_params.order = gemm->rhs_params.order = gemm->dst_params.order = EMLL_COLUMN_MAJOR;
  gemm->clamp_min = -HUGE_VAL;
  gemm->clamp_max = HUGE_VAL;
}

EMLL_API emll_status emll_tflite_gemm(emll_context *context, const emll_tflite_gemm_desc *gemm);

/* ---- The cache ----
 *
 * A context keeps packed copies of marked matrices, by address, shape, order and type. Beyond its
 * limit, or 4096 entries, it drops the least recently used; an entry in use is freed when its call
 * ends. Threads may call all of these functions at once.
 */

/* Drops the entries with this address or cache_key, or all for NULL. Call it before a marked matrix
 * is changed or freed. */
EMLL_API emll_status emll_tflite_clear_cache(emll_context *context, const void *key);

/* NULL restores the initial limit, which is 256 MiB. */
EMLL_API emll_status emll_tflite_set_cache_limit(emll_context *context, const uint64_t *bytes);

typedef struct emll_tflite_cache_info {
  uint32_t struct_size;
  uint32_t entries;
  uint64_t bytes, limit;
} emll_tflite_cache_info;

/* Set `info->struct_size` first. */
EMLL_API emll_status emll_tflite_get_cache_info(emll_context *context,
                                                emll_tflite_cache_info *info);

#ifdef __cplusplus
}
#endif
#endif
