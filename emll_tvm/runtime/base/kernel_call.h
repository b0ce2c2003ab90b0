/* How the runtime calls the kernels of a product. They all have one type, so that a prepared call
 * can keep a list of them. The compiler reads the structs here to find each kernel's arguments.
 *
 *   kernel                  computes                        of the arguments, it reads
 *   GEMM tiles              c = epilogue(d + a * b)         strips, panels, steps, pace
 *   the same on the matrix unit, with scratch at `next`     rows, columns, panels, steps
 *   output stage            c = epilogue(a), with old c d   rows, columns
 *   pack, transpose, copy   c = a, in another layout        rows, columns
 *   sum rows or columns     c = initial + sums of a         rows, columns, initial
 *   subtract outer product  c[i, j] = d[i, j] - a[i] * b[j] rows, columns
 *   add wide                c = d + a, with c and d int64    rows, columns
 *   quantize rows           c = a in 8 bits, and d          rows, columns, initial
 *   quantize weights        c, and the epilogue's arrays    rows, columns
 *   import weights          the same, from MatMulNBits      rows, columns, steps
 *
 * For a dynamic product, d holds emll_row_factors: packing writes them, and the tiles read them.
 * Its `initial` is the start_factor of spec/products.py.
 */
#pragma once

#include <stdint.h>

typedef union {
  float real;
  int32_t whole;
} emll_constant;

/* What epilogues read. A `step` is 1 for an array with a value for each column. It is 0 for an
 * array of equal values, as long as a tile is wide, that serves every column. */
typedef struct {
  emll_constant low, high; /* of the clamp, less the result's zero point */
  int32_t zero_point, offset;
  emll_constant alpha, beta;
  const int32_t *multipliers, *shifts;
  int64_t channel_step;
  const void *bias;
  int64_t bias_step;
  const void *column_sums, *scales, *zero_points; /* the sections of quantized weights */
} emll_epilogue_data;

/* How a row of floats was quantized. */
typedef struct {
  float scale, inverse;
  int32_t zero_point, unused;
} emll_row_factors;

/* Strides count elements. */
typedef struct {
  int64_t a_stride, b_stride, c_stride, d_stride;
  int64_t d_step;
  int64_t first_column; /* of the call, in the epilogue's arrays */
  int64_t rows, columns;
  int64_t strips, panels, steps;
  int64_t pace; /* the bytes by which tiles move their prefetches on, starting from `next` */
  int64_t initial;
  const emll_epilogue_data *epilogue;
} emll_arguments;

typedef void emll_kernel(const emll_arguments *arguments, const void *a, const void *b, void *c,
                         void *d, const void *next);
