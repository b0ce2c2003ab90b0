/* EMLL's arithmetic, with a context and a status. Gemm.h, Layer.h and Quant.h have its own names.
 *
 * Matrices are dense. An input or output without elements may be NULL.
 */
#ifndef EMLL_LAYERS_H
#define EMLL_LAYERS_H

#include "emll.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Products ---- */

typedef struct emll_layers_product_desc {
  uint32_t struct_size;
  emll_type type; /* of a and b */
  emll_order a_order, b_order;
  int64_t m, n, k;
  const void *a;
  const void *b;
  void *c;
  const float *bias; /* of emll_layers_fc; may be NULL */
  double beta;       /* of emll_layers_gemm */
  const emll_execution *execution;
} emll_layers_product_desc;

static inline void emll_layers_product_desc_init(emll_layers_product_desc *product) {
  EMLL_CLEAR_(product);
  product->type = EMLL_F32;
}

/* c[m, n] = a[m, k] * b[k, n] + beta * c, where c is column-major, and is not read if beta is 0.
 * f32 gives f32. f16 gives f16 and sums in f16, which needs the CPU feature fp16. Each 256 terms
 * are summed on their own, and then added to c.
 * s8 gives int32_t and u8 gives uint32_t, modulo 2^32. */
EMLL_API emll_status emll_layers_gemm(emll_context *context,
                                      const emll_layers_product_desc *product);

/* c[m, n] = a[m, k] * b[k, n] + bias[n], in f32, where c is row-major. */
EMLL_API emll_status emll_layers_fc(emll_context *context, const emll_layers_product_desc *product);

/* ---- Bias and sums ---- */

/* output[i, j] = input[i, j] + (constant + per_row[i] * row_scale) + per_column[j] * column_scale
 *
 * s32 wraps around. Floats fuse the last product with its sum; f16 is computed in f32 and rounded
 * once. A vector that is NULL, or whose scale is 0, is not read. */
typedef struct emll_layers_bias_desc {
  uint32_t struct_size;
  emll_type type; /* of all four arrays: s32, f32 or f16 */
  int64_t rows, columns;
  const void *input;
  void *output; /* may be `input` */
  const void *per_column;
  const void *per_row;
  double constant, column_scale, row_scale; /* whole numbers for s32 */
  const emll_execution *execution;
} emll_layers_bias_desc;

static inline void emll_layers_bias_desc_init(emll_layers_bias_desc *bias) {
  EMLL_CLEAR_(bias);
  bias->column_scale = bias->row_scale = 1;
}

EMLL_API emll_status emll_layers_bias(emll_context *context, const emll_layers_bias_desc *bias);

typedef struct emll_layers_sum_desc {
  uint32_t struct_size;
  int32_t axis; /* 0 gives a sum for each column, 1 for each row */
  int64_t rows, columns;
  const uint8_t *input;
  uint32_t *sums; /* modulo 2^32 */
} emll_layers_sum_desc;

static inline void emll_layers_sum_desc_init(emll_layers_sum_desc *sum) { EMLL_CLEAR_(sum); }

EMLL_API emll_status emll_layers_sum(emll_context *context, const emll_layers_sum_desc *sum);

typedef struct emll_layers_sum_squares_desc {
  uint32_t struct_size;
  uint32_t reserved;
  int64_t count;
  const int16_t *input;
  int32_t *sum;            /* modulo 2^32; may be NULL */
  int64_t *sum_of_squares; /* may be NULL */
} emll_layers_sum_squares_desc;

static inline void emll_layers_sum_squares_desc_init(emll_layers_sum_squares_desc *sums) {
  EMLL_CLEAR_(sums);
}

EMLL_API emll_status emll_layers_sum_squares(emll_context *context,
                                             const emll_layers_sum_squares_desc *sums);

/* ---- Quantization ---- */

/* An unsigned output is asymmetric and a signed one is symmetric. The range is widened to hold 0,
 * and values beyond it saturate. Unless it is finite with low <= high, the input is scanned. */
typedef struct emll_layers_convert_desc {
  uint32_t struct_size;
  emll_type input_type, output_type;
  float input_scale; /* of an integer input */
  int64_t count;
  const void *input;
  void *output; /* may be `input` */
  double low, high;
  const emll_execution *execution;
} emll_layers_convert_desc;

static inline void emll_layers_convert_desc_init(emll_layers_convert_desc *convert) {
  EMLL_CLEAR_(convert);
  convert->input_scale = 1;
  convert->low = HUGE_VAL;
  convert->high = -HUGE_VAL;
}

/* An output q stands for scale * (q - zero_point). It is not written if `count` is 0. */
typedef struct emll_layers_scaling {
  float scale;
  int32_t zero_point;
} emll_layers_scaling;

/* f32 to u8, u16, s8 or s16. A scan skips NaN, which gives 0, and infinities, which saturate. */
EMLL_API emll_status emll_layers_quantize(emll_context *context,
                                          const emll_layers_convert_desc *convert,
                                          emll_layers_scaling *scaling);

/* s32 to u8, u16, s8 or s16, and s16 to u8 or s8. */
EMLL_API emll_status emll_layers_requantize(emll_context *context,
                                            const emll_layers_convert_desc *convert,
                                            emll_layers_scaling *scaling);

/* s32 to f32: input * input_scale. It has no use for the range. */
EMLL_API emll_status emll_layers_dequantize(emll_context *context,
                                            const emll_layers_convert_desc *convert);

#ifdef __cplusplus
}
#endif
#endif
