/* The C interface of an emll-tvm kernel pack.
 *
 * Every function that can fail returns a status, and then has changed none of its outputs.
 * Structs that begin with `struct_size` grow at their end in later releases: fill them through
 * their `_init` function, then set what you need.
 */
#ifndef EMLL_H
#define EMLL_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#define EMLL_API __attribute__((visibility("default")))
/* For the `_init` functions alone. */
#define EMLL_CLEAR_(desc) (memset(desc, 0, sizeof *(desc)), (desc)->struct_size = sizeof *(desc))

typedef enum emll_status {
  EMLL_OK = 0,
  EMLL_INVALID_ARGUMENT = 1,
  EMLL_UNSUPPORTED = 2,      /* the pack, or this CPU, has no kernel for the call */
  EMLL_OUT_OF_RESOURCES = 3, /* memory or threads */
  EMLL_BAD_PACK = 4,         /* the kernels are missing, damaged or of another version */
  EMLL_WRONG_CPU = 5,
  EMLL_BAD_FILE = 6 /* a file of weights cannot be read or written */
} emll_status;

/* Why the calling thread's last failed call failed. Valid until its next failure. */
EMLL_API const char *emll_last_error(void);

/* ---- Contexts ---- */

/* The kernels chosen for this CPU, a thread pool and scratch memory. Threads may share one. */
typedef struct emll_context emll_context;

typedef enum emll_cores {
  EMLL_ALL_CORES = 0,
  EMLL_BIG_CORES = 1 /* all but the slowest kind; a caller is moved to them during a call */
} emll_cores;

typedef enum emll_gpu_api {
  EMLL_NO_GPU = 0,
  EMLL_GPU_OPENCL = 1 /* the first GPU, or else the first OpenCL device; see emll_info.gpu */
} emll_gpu_api;

typedef struct emll_options {
  uint32_t struct_size;
  int32_t threads;     /* the most that one call uses; 0 for every CPU that the caller may use */
  const char *kernels; /* the path of libemll_kernels.so; NULL for the one beside libemll.so.
                          libemll.a holds its own kernels, and needs NULL */
  const char *recipe;  /* use this recipe on every core; NULL to identify the cores */
  const char *disable; /* CPU features to leave unused, such as "dotprod,i8mm" */
  emll_cores cores;
  emll_gpu_api gpu; /* such a context offers only products of 8-bit matrices */
} emll_options;

static inline void emll_options_init(emll_options *options) { EMLL_CLEAR_(options); }

/* `options` may be NULL. */
EMLL_API emll_status emll_create(const emll_options *options, emll_context **context);
EMLL_API void emll_destroy(emll_context *context);

typedef struct emll_info {
  uint32_t struct_size;
  int32_t threads;
  char features[64]; /* those in use, separated by commas */
  char recipes[128]; /* those in use, separated by commas; "generic" for an unknown core */
  char gpu[64];      /* the OpenCL device's name, or empty. `features` are then the device's */
} emll_info;

/* Set `info->struct_size` first. */
EMLL_API emll_status emll_get_info(emll_context *context, emll_info *info);

/* ---- How a call runs ---- */

/* Threads of your own, which a call borrows in place of the context's. */
typedef struct emll_thread_pool {
  void *user;
  /* Calls task(argument) `count` times, on any threads, and returns when all have returned. */
  void (*run)(void *user, void (*task)(void *), void *argument, int32_t count);
  int32_t threads;
  int32_t reserved[3];
} emll_thread_pool;

/* What a GEMM needs for each of its threads. */
#define EMLL_SCRATCH_BYTES (2 << 20)

/* Descriptors point to one of these, or hold NULL. Zero is the default of each field. */
typedef struct emll_execution {
  const emll_thread_pool *pool;
  void *scratch;         /* in place of the context's: no call then allocates any */
  uint64_t scratch_size; /* a thread for each EMLL_SCRATCH_BYTES of it */
  int32_t threads;       /* at most this many; it cannot raise the context's or the pool's number */
  int32_t reserved[5];
} emll_execution;

/* ---- GEMM ---- */

typedef enum emll_type {
  EMLL_DEFAULT_TYPE = 0,
  EMLL_F32 = 1,
  EMLL_F16 = 2,
  EMLL_S8 = 3,
  EMLL_U8 = 4,
  EMLL_S16 = 5,
  EMLL_S32 = 6,
  EMLL_U16 = 7,
  /* Only a model's tensors have these. A bool is a byte that is 0 or 1. */
  EMLL_S64 = 32,
  EMLL_U32 = 33,
  EMLL_U64 = 34,
  EMLL_F64 = 35,
  EMLL_BOOL = 36
} emll_type;

typedef enum emll_order { EMLL_ROW_MAJOR = 0, EMLL_COLUMN_MAJOR = 1 } emll_order;

typedef struct emll_layout {
  emll_type type;
  emll_order order;
  int64_t stride;       /* elements from a row, or column, to the next; 0 for a dense matrix */
  int64_t batch_stride; /* elements from a matrix to the next; 0 shares an input among all */
  int32_t zero_point;   /* subtracted from an input, added to a requantized result */
  int32_t reserved[3];
} emll_layout;

typedef enum emll_rounding {
  EMLL_ROUND_SINGLE = 0,    /* once, ties up: ruy */
  EMLL_ROUND_DOUBLE = 1,    /* twice: gemmlowp, and TFLite's reference kernels */
  EMLL_ROUND_FLOAT = 2,     /* a float32 product, ties to even: ONNX, XNNPACK */
  EMLL_ROUND_FLOOR = 3,     /* ((sum + offset) * multiplier) >> -shift, in int32: ACL */
  EMLL_ROUND_FLOAT_AWAY = 4 /* sum * scale + offset in float32, ties away from 0: ACL */
} emll_rounding;

/* The factor from int32 sums to an 8-bit or 16-bit result. The float roundings use `scale`. The
 * first two use multiplier * 2^(shift - 31), with multiplier >= 0 and shift from -31 to 30. */
typedef struct emll_requantization {
  emll_rounding rounding;
  int32_t multiplier;
  int32_t shift;
  float scale;
  /* One value for each column of c, in place of the above. */
  const int32_t *multipliers;
  const int32_t *shifts;
  const float *scales;
  int32_t offset; /* of the last two roundings */
  int32_t reserved[3];
} emll_requantization;

/* The multiplier and shift nearest to a factor from 0 to 2^30, as TFLite computes them. */
EMLL_API emll_status emll_quantize_multiplier(double factor, int32_t *multiplier, int32_t *shift);

typedef struct emll_weights emll_weights;

enum {
  EMLL_WRAP_AROUND = 1, /* accept any K and zero points, and let int32 sums wrap modulo 2^32 */
  EMLL_PACK_BIAS = 2    /* see emll_pack_weights */
};

/* For float results. Each is computed in f32, within 2^-21 * max(1, |its exact value|). */
typedef enum emll_activation {
  EMLL_NO_ACTIVATION = 0,
  EMLL_GELU = 1,      /* x * (1 + erf(x / sqrt(2))) / 2 */
  EMLL_SILU = 2,      /* x / (1 + exp(-x)) */
  EMLL_SIGMOID = 3,   /* 1 / (1 + exp(-x)) */
  EMLL_HARD_SWISH = 4 /* x * min(max(x + 3, 0), 6) / 6 */
} emll_activation;

/* c[m, n] = clamp(activation(alpha * a[m, k] * b[k, n] + beta * c + bias[n]))
 *
 *   a, b        sums         c             bias
 *   f32         f32          f32           f32
 *   f16         f32          f16 or f32    c's type
 *   f16         f16          f16           f16
 *   s8 or u8    s32          s32           s32       alpha and beta are whole numbers
 *   s8 or u8    s32          s8, u8, s16   s32       requantized; alpha is 1 and beta 0
 *   s16, s8     s32          as above      s32       no zero points; an s32 result wraps around
 *
 * c must not overlap an input. It is not read when beta is 0.
 */
typedef struct emll_gemm_desc {
  uint32_t struct_size;
  uint32_t flags;
  int64_t m, n, k, batch;
  const void *a;
  const void *b;
  void *c;
  const emll_weights *packed_b; /* in place of b; of b_layout, only the zero point is read */
  const void *bias;             /* may be NULL */
  const int32_t *b_zero_points; /* one for each column, in place of b_layout.zero_point */
  emll_layout a_layout, b_layout, c_layout;
  double alpha, beta;
  double clamp_min, clamp_max; /* as stored in c, so after its zero point. NaN passes through */
  emll_requantization requantization;
  emll_type sum_type; /* EMLL_F16 makes an f16 product sum in f16: faster, and less accurate */
  int32_t reserved;
  const emll_execution *execution;
  int64_t activation; /* an emll_activation. Its 64 bits make the struct grow on every CPU */
} emll_gemm_desc;

static inline void emll_gemm_desc_init(emll_gemm_desc *gemm) {
  EMLL_CLEAR_(gemm);
  gemm->batch = 1;
  gemm->alpha = 1;
  gemm->clamp_min = -HUGE_VAL;
  gemm->clamp_max = HUGE_VAL;
}

EMLL_API emll_status emll_gemm(emll_context *context, const emll_gemm_desc *gemm);

/* A product that has been checked and planned once, for operands that come later. */
typedef struct emll_prepared emll_prepared;

/* It ignores a, b and c, and copies the descriptor, its execution and its per-column arrays. The
 * context and `packed_b` must outlive every run. */
EMLL_API emll_status emll_prepare_gemm(emll_context *context, const emll_gemm_desc *gemm,
                                       emll_prepared **prepared);

/* Gives the same bits as emll_gemm. b is NULL if the weights are packed. Several threads may run
 * one prepared call at once, unless its execution lends a scratch, which serves one at a time. */
EMLL_API emll_status emll_run_prepared(const emll_prepared *prepared, const void *a, const void *b,
                                       void *c);
EMLL_API void emll_free_prepared(emll_prepared *prepared);

/* Copies b into the kernels' layout. It reads flags, n, k, b, b_layout, sum_type and a's type.
 *
 * With the flag EMLL_PACK_BIAS it copies the bias too, for c's type, and folds in a's zero point.
 * That saves each call a pass over the columns. Such a call leaves `bias` NULL and alpha 1. */
EMLL_API emll_status emll_pack_weights(emll_context *context, const emll_gemm_desc *gemm,
                                       emll_weights **weights);
EMLL_API void emll_free_weights(emll_weights *weights);

#define EMLL_MAX_QUANTIZED_K 65536

/* Which values of a share a scale, when they are quantized to 8 bits. */
typedef enum emll_input_scales {
  EMLL_SCALE_ROWS,
  EMLL_SCALE_BLOCKS /* each 32 values of a row, or each 16 if the weights' blocks are that short */
} emll_input_scales;

/* Weights for a layer that takes and gives floats. Pass them to emll_gemm as `packed_b`, with a
 * row-major f32 a and c and, if you like, an activation and a clamp. Each call quantizes a. */
typedef struct emll_quantized_weights_desc {
  uint32_t struct_size;
  int32_t bits; /* 8, with a scale for each output; or 4, with one for each 32 weights */
  int64_t n, k;
  const float *weights; /* [n, k] */
  const float *bias;    /* may be NULL */
  /* In place of `weights`: the inputs of ONNX Runtime's MatMulNBits, which are not rounded again.
   * With 8 bits and a block_size of 0, `values` are int8_t [n, k], and `scales` are [n]. */
  const uint8_t *values;      /* [n, blocks, block_size * bits / 8] */
  const float *scales;        /* [n, blocks] */
  const uint8_t *zero_points; /* [n, (blocks * bits + 7) / 8]; NULL if all are 8, or 128 */
  int32_t block_size;         /* a multiple of 16 */
  int32_t reserved;
  int32_t input_scales; /* an emll_input_scales */
  /* EMLL_F16 rounds the scales of 4-bit blocks to 16 bits. Left at 0, scales take 16 bits only if
   * that changes none of them. */
  int32_t scale_type;
} emll_quantized_weights_desc;

static inline void emll_quantized_weights_desc_init(emll_quantized_weights_desc *weights) {
  EMLL_CLEAR_(weights);
  weights->bits = 8;
}

EMLL_API emll_status emll_pack_quantized_weights(emll_context *context,
                                                 const emll_quantized_weights_desc *desc,
                                                 emll_weights **weights);

typedef struct emll_gemm_plan {
  uint32_t struct_size;
  int32_t threads;
  int64_t block_rows, block_columns, block_depth;
  int32_t packs_a, packs_b;
  char kernel[96];    /* for the first strip of rows and a whole panel of columns */
  char origin[64];    /* where the plan came from */
  int32_t transposed; /* c' = b' * a' is computed, and all of the above describe that */
  int32_t reserved;
  char path[32]; /* as recipes name it; empty on a GPU */
} emll_gemm_plan;

/* How `gemm` would run. Its a, b and c may be NULL. Set `plan->struct_size` first. */
EMLL_API emll_status emll_plan_gemm(emll_context *context, const emll_gemm_desc *gemm,
                                    emll_gemm_plan *plan);

/* ---- A GEMM's output stage, on its own ---- */

/* c = clamp(requantized(sums + bias[column])). Both are row-major; c is s8, u8 or s16. */
typedef struct emll_requantize_desc {
  uint32_t struct_size;
  uint32_t reserved;
  int64_t rows, columns;
  const int32_t *sums;
  const int32_t *bias; /* may be NULL */
  void *c;
  emll_layout sums_layout, c_layout;
  double clamp_min, clamp_max;
  emll_requantization requantization;
} emll_requantize_desc;

static inline void emll_requantize_desc_init(emll_requantize_desc *stage) {
  EMLL_CLEAR_(stage);
  stage->sums_layout.type = EMLL_S32;
  stage->clamp_min = -HUGE_VAL;
  stage->clamp_max = HUGE_VAL;
}

EMLL_API emll_status emll_requantize(emll_context *context, const emll_requantize_desc *stage);

#ifdef __cplusplus
}
#endif
#endif
