/* Arm Compute Library's GEMMLowp and AddMulAdd, with ACL's conventions: GEMMLowp ADDS its offsets,
 * and a positive shift is to the RIGHT. Matrices are row-major. The rules of emll.h hold here too.
 */
#ifndef EMLL_ACL_H
#define EMLL_ACL_H

#include "emll.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum emll_acl_type {
  EMLL_ACL_F32 = 1,
  EMLL_ACL_F16 = 2,
  EMLL_ACL_S32 = 3,
  EMLL_ACL_QASYMM8 = 4,            /* uint8_t */
  EMLL_ACL_QASYMM8_SIGNED = 5,     /* int8_t */
  EMLL_ACL_QSYMM8 = 6,             /* int8_t, with no offset */
  EMLL_ACL_QSYMM8_PER_CHANNEL = 7, /* the same; the output stage holds its scales */
  EMLL_ACL_QSYMM16 = 8             /* int16_t, with no offset */
} emll_acl_type;

/* ---- Output stages ---- */

/* What becomes of x, an int32 sum with its bias. */
typedef enum emll_acl_stage_kind {
  EMLL_ACL_NO_STAGE = 0,
  /* ((x + result_offset) * multiplier) >> right_shift, wrapping in int32, and not rounded */
  EMLL_ACL_QUANTIZE_DOWN = 1,
  /* x * multiplier / 2^(31 + right_shift), rounded twice as gemmlowp does, + result_offset */
  EMLL_ACL_QUANTIZE_DOWN_FIXEDPOINT = 2,
  /* x * real_multiplier + result_offset in float32, with ties rounded away from 0 */
  EMLL_ACL_QUANTIZE_DOWN_FLOAT = 3
} emll_acl_stage_kind;

/* Each kind reads only the fields in its formula. A result saturates, and is then clamped.
 *
 *   kind         right_shift   result_offset          results
 *   DOWN         0 to 31       any                    QASYMM8, QASYMM8_SIGNED
 *   FIXEDPOINT   -30 to 31     within c's type        the same, and QSYMM16 with no offset
 *   FLOAT                      any                    QASYMM8, QASYMM8_SIGNED
 */
typedef struct emll_acl_output_stage {
  emll_acl_stage_kind kind;
  int32_t result_offset;
  int32_t multiplier; /* only QUANTIZE_DOWN takes a negative one */
  int32_t right_shift;
  float real_multiplier; /* finite, and not negative */
  int32_t min_bound, max_bound;
  int32_t reserved[3];
  /* One value for each column of c, in place of the above. The first two go together. */
  const int32_t *multipliers;
  const int32_t *right_shifts;
  const float *real_multipliers;
} emll_acl_output_stage;

/* A stage on its own: c = stage(sums + bias[column]). */
typedef struct emll_acl_quantize_down_desc {
  uint32_t struct_size;
  emll_acl_type c_type;
  int64_t rows, columns;
  const int32_t *sums;
  const int32_t *bias; /* may be NULL */
  void *c;
  int64_t sums_stride, c_stride; /* elements from a row to the next; 0 if dense */
  emll_acl_output_stage stage;
} emll_acl_quantize_down_desc;

static inline void emll_acl_quantize_down_desc_init(emll_acl_quantize_down_desc *desc) {
  EMLL_CLEAR_(desc);
  desc->stage.min_bound = INT32_MIN;
  desc->stage.max_bound = INT32_MAX;
}

EMLL_API emll_status emll_acl_quantize_down(emll_context *context,
                                            const emll_acl_quantize_down_desc *desc);

/* ---- GEMMLowp ---- */

/* c[m, n] = stage((a[m, k] + a_added_offset) * (b[k, n] + b_added_offset) + bias[n])
 *
 *   a                b
 *   QASYMM8          QASYMM8, QSYMM8 or QSYMM8_PER_CHANNEL
 *   QASYMM8_SIGNED   QASYMM8_SIGNED, QSYMM8 or QSYMM8_PER_CHANNEL
 *
 * c is S32 with no stage, and otherwise has a's type, or is QSYMM16. It must not overlap an input.
 * Sums wrap modulo 2^32.
 */
typedef struct emll_acl_gemmlowp_desc {
  uint32_t struct_size;
  emll_acl_type a_type, b_type, c_type;
  int64_t m, n, k, batch;
  const void *a;
  const void *b;
  void *c;
  const emll_weights *prepared_b;         /* in place of b */
  const int32_t *bias;                    /* may be NULL */
  int32_t a_added_offset, b_added_offset; /* MINUS the zero points */
  int32_t b_is_batched;                   /* 0 if the whole batch shares one b */
  int32_t reserved;
  /* Elements from a row to the next, and from a matrix to the next; 0 if dense. */
  int64_t a_stride, b_stride, c_stride;
  int64_t a_batch_stride, b_batch_stride, c_batch_stride;
  emll_acl_output_stage stage;
  const emll_execution *execution; /* threads, and scratch of your own */
} emll_acl_gemmlowp_desc;

static inline void emll_acl_gemmlowp_desc_init(emll_acl_gemmlowp_desc *desc) {
  EMLL_CLEAR_(desc);
  desc->batch = 1;
  desc->stage.min_bound = INT32_MIN;
  desc->stage.max_bound = INT32_MAX;
}

/* Whether `run` would accept the descriptor. Its a, b and c may be NULL, and are not read. */
EMLL_API emll_status emll_acl_gemmlowp_validate(emll_context *context,
                                                const emll_acl_gemmlowp_desc *desc);

/* The scratch with which `run` uses every thread that it can, and allocates no memory for its work.
 * It needs no alignment. The descriptor is read as by `validate`, apart from its scratch. */
EMLL_API emll_status emll_acl_gemmlowp_scratch_size(emll_context *context,
                                                    const emll_acl_gemmlowp_desc *desc,
                                                    uint64_t *bytes);

/* Packs a shared b and sums its columns, for `prepared_b`. It reads n, k, b, b_type, b_stride and
 * b_is_batched. b may then be freed. Free the result with emll_free_weights. */
EMLL_API emll_status emll_acl_gemmlowp_prepare(emll_context *context,
                                               const emll_acl_gemmlowp_desc *desc,
                                               emll_weights **prepared_b);

EMLL_API emll_status emll_acl_gemmlowp_run(emll_context *context,
                                           const emll_acl_gemmlowp_desc *desc);

/* ---- AddMulAdd ---- */

typedef enum emll_acl_activation {
  EMLL_ACL_IDENTITY = 0,
  EMLL_ACL_RELU = 1,           /* from 0 up */
  EMLL_ACL_BOUNDED_RELU = 2,   /* 0 to upper_bound */
  EMLL_ACL_LU_BOUNDED_RELU = 3 /* lower_bound to upper_bound */
} emll_acl_activation;

/* real = (stored - zero_point) * scale. The scale is from FLT_MIN to FLT_MAX. */
typedef struct emll_acl_quantization {
  float scale;
  int32_t zero_point;
} emll_acl_quantization;

/* sum = x1 + x2;  out = activation(sum * mul[channel] + add[channel]), with a fused multiply-add.
 *
 * All six tensors have one type: F32, F16, QASYMM8 or QASYMM8_SIGNED. A quantized `out` comes from
 * the sum before that is quantized. For floats, a bound that the activation lacks is the largest
 * finite value, and NaN passes through. `out` may be x1 or x2; nothing else may overlap an output.
 */
typedef struct emll_acl_add_mul_add_desc {
  uint32_t struct_size;
  emll_acl_type type;
  int64_t rows, channels;
  const void *x1, *x2;   /* [rows, channels] */
  const void *mul, *add; /* [channels] */
  void *sum;             /* may be NULL */
  void *out;
  int64_t x1_stride, x2_stride, sum_stride, out_stride; /* as in GEMMLowp */
  /* Read for the quantized types only. */
  emll_acl_quantization x1_quantization, x2_quantization, mul_quantization, add_quantization,
      sum_quantization, out_quantization;
  emll_acl_activation activation;
  float upper_bound, lower_bound; /* ACL's a and b: real values, not stored ones */
  int32_t reserved;
  const emll_execution *execution;
} emll_acl_add_mul_add_desc;

static inline void emll_acl_add_mul_add_desc_init(emll_acl_add_mul_add_desc *desc) {
  EMLL_CLEAR_(desc);
}

EMLL_API emll_status emll_acl_add_mul_add(emll_context *context,
                                          const emll_acl_add_mul_add_desc *desc);

#ifdef __cplusplus
}
#endif
#endif
