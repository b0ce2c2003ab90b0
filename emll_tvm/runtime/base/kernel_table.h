/* What a kernel library offers the runtime. The compiler generates the table, and declares each
 * kernel from its TVM signature, so the C compiler checks it against these types.
 *
 * Strides count elements. A `step` is 1 for an array with a value per column, or 0 for one
 * of EMLL_MAX_COLUMNS equal values that serves every column.
 */
#ifndef EMLL_KERNEL_TABLE_H
#define EMLL_KERNEL_TABLE_H

#include "emll.h"

/* Raise it in a release that changes this file: a runtime loads only a table of its own version. */
#define EMLL_TABLE_VERSION 1

enum { EMLL_MAX_ROWS = 8, EMLL_MAX_COLUMNS = 64, EMLL_MAX_RECIPES = 32 };
enum { EMLL_INT4_BLOCK = 32, EMLL_INT4_COLUMNS = 8 };
enum { EMLL_IN_PLACE_ROWS = 4 };
enum { EMLL_UNKNOWN_CORE = EMLL_MAX_RECIPES };
enum { EMLL_TYPES = EMLL_U16 + 1, EMLL_ROUNDINGS = EMLL_ROUND_FLOAT_AWAY + 1 };
enum { EMLL_SHORT_VECTOR = 16 }; /* the columns that an output stage reads at a time */
enum { EMLL_MAX_OPERANDS = 6, EMLL_MAX_CONSTANTS = 16 };

typedef union {
  float real;
  int32_t whole;
} emll_constant;

enum {
  EMLL_FEATURE_FP16 = 1 << 0,
  EMLL_FEATURE_DOTPROD = 1 << 1,
  EMLL_FEATURE_I8MM = 1 << 2,
  EMLL_FEATURE_AVX2 = 1 << 3,
  EMLL_FEATURE_AVX512 = 1 << 4,
  EMLL_FEATURE_VFPV4 = 1 << 5,
  EMLL_FEATURE_NEON = 1 << 6, /* of ARMv7, where it is optional */
};

typedef enum {
  EMLL_PRODUCT_F32,
  EMLL_PRODUCT_F16_F32,
  EMLL_PRODUCT_F16,
  EMLL_PRODUCT_S8,
  EMLL_PRODUCT_U8,
  EMLL_PRODUCT_S16_S8,
  EMLL_PRODUCT_F32_S8, /* these two are dynamic: each row of a is quantized as it is packed */
  EMLL_PRODUCT_F32_S4,
  EMLL_PRODUCTS
} emll_product;

/* Memory that a GEMM kernel prefetches while it multiplies, `pace` bytes further each time. */
typedef struct {
  uintptr_t next, pace;
} emll_lookahead;

/* c = start + a * b over `strips` tiles down and `panels` across. A fused kernel then clamps to
 * float limits {min, max}, or requantizes as below, with single rounding and negative shifts. */
typedef void emll_gemm_kernel(const void *a, int64_t a_stride, const void *b, int64_t b_stride,
                              int64_t steps, int64_t strips, int64_t panels, void *c,
                              int64_t c_stride, const void *start, int64_t start_stride,
                              int64_t start_step, const void *limits, const void *multipliers,
                              const void *shifts, int64_t channel_step, void *ahead);

/* Quantizes float rows of a into the path's layout, and gives each one's factors. */
typedef void emll_quantize_kernel(const void *source, int64_t source_stride, void *target,
                                  int64_t target_stride, int64_t rows, int64_t columns,
                                  void *scales, void *inverses, void *zero_points);

/* c = clamp(a * b + bias) in floats, for quantized rows and the sections of emll_weights. The
 * `steps` of int4 are blocks. */
typedef void emll_dynamic_kernel(const void *a, int64_t a_stride, const void *b, int64_t b_stride,
                                 int64_t steps, int64_t strips, int64_t panels, void *c,
                                 int64_t c_stride, const void *row_scales,
                                 const void *row_zero_points, const void *column_sums,
                                 const void *scales, const void *zero_points, const void *bias,
                                 const void *limits, const void *zeros, void *ahead);

/* Quantizes dense float weights [n, k]. */
typedef void emll_weights_kernel(const void *source, int64_t n, int64_t k, void *values,
                                 void *scales, void *zero_points);

/* From the form of MatMulNBits, whose blocks are `ratio` of ours, to dense bytes [n, stored depth]
 * and three sections of emll_weights. A byte holds `per_byte` zero points; beyond two, they repeat
 * the upper one. */
typedef void emll_import_kernel(const void *source, int64_t n, int64_t k, const void *source_scales,
                                const void *source_zeros, int64_t source_blocks, int64_t ratio,
                                int64_t zeros_stride, int64_t per_byte, void *values, void *scales,
                                void *zero_points, void *column_sums);

typedef void emll_move_kernel(const void *source, int64_t source_stride, void *target,
                              int64_t target_stride, int64_t rows, int64_t columns);

typedef void emll_sum_kernel(const void *source, int64_t source_stride, void *sums, int64_t rows,
                             int64_t columns, int64_t initial);

/* limits: int32 {min - zero point, max - zero point, zero point, offset}. */
typedef void emll_requantize_kernel(const void *sums, int64_t sums_stride, void *c,
                                    int64_t c_stride, int64_t rows, int64_t columns,
                                    const void *limits, const void *multipliers, const void *shifts,
                                    int64_t channel_step, const void *bias, int64_t bias_step);

/* c = clamp(factors[0] * sums + factors[1] * old + bias). Limits and factors are float or int32. */
typedef void emll_blend_kernel(const void *sums, int64_t sums_stride, void *c, int64_t c_stride,
                               int64_t rows, int64_t columns, const void *limits,
                               const void *factors, const void *old, int64_t old_stride,
                               int64_t old_step, const void *bias, int64_t bias_step);

/* start[i, j] = base[j] - per_column[j] * per_row[i] */
typedef void emll_outer_product_kernel(void *start, int64_t start_stride, int64_t rows,
                                       int64_t columns, const void *base, int64_t base_step,
                                       const void *per_column, int64_t column_step,
                                       const void *per_row);

typedef void emll_map_kernel(int64_t rows, int64_t columns, const void *constants, void *data0,
                             int64_t stride0, void *data1, int64_t stride1, void *data2,
                             int64_t stride2, void *data3, int64_t stride3, void *data4,
                             int64_t stride4, void *data5, int64_t stride5);

/* An element-wise kernel or a reduction; see map.h. */
typedef struct {
  const char *name;
  uint32_t features;
  uint8_t reduces, outputs, matrices, operands; /* each count includes those before it */
  uint8_t sizes[EMLL_MAX_OPERANDS];
  emll_map_kernel *kernel;
} emll_map;

/* An instruction, and the layouts that it fixes. */
typedef struct {
  const char *name;
  emll_product product;
  uint32_t features;
  int32_t columns, depth, row_group;
  int32_t edge_columns; /* of the tiles for a last, narrower panel; 0 if there are none */
  int32_t direct;       /* reads a column-major b where it lies, and has no fused kernels */
  int32_t a_size;       /* bytes in an element of a, as the kernels read it */
  emll_move_kernel *pack_weights[2];       /* by b's order */
  emll_move_kernel *pack_rows[EMLL_TYPES]; /* by a's type; NULL if it needs no change */
  emll_quantize_kernel *quantize_rows;     /* of a dynamic product */
  /* Of int4, which may keep each block's sum in `block_header` bytes before it. */
  int32_t block_header;
  emll_move_kernel *sum_blocks;
} emll_path;

/* One recipe's kernels for a path. */
typedef struct {
  const emll_path *path;
  const char *settings, *in_place_settings;
  int32_t recipe; /* an index into the table's recipes */
  int32_t rows;
  int32_t up_to; /* of a direct path: the rows at which, with a long K, packing is as fast */
  int32_t steps_per_prefetch, steps_per_edge_prefetch; /* 0 if the kernels do not look ahead */
  int32_t tile_bytes, weights_bytes;
  emll_gemm_kernel *kernels[2][EMLL_MAX_ROWS]; /* [fused][rows - 1] */
  emll_gemm_kernel
      *edges[2][4][2]; /* [fused][log2(rows)][vectors - 1]; the wide ones may be NULL */
  /* By fused, or NULL. One row by 2 * `panels` panels; `c_stride` and `start_stride` lead from
   * the first half of the columns to the second. */
  emll_gemm_kernel *twins[2];
  /* By rows - 1, or NULL. These read a row-major b where it lies, and are not fused. They prefetch
   * `ahead.pace` bytes beyond all that they read of it. */
  emll_gemm_kernel *in_place[EMLL_IN_PLACE_ROWS];
  emll_dynamic_kernel *dynamic[EMLL_MAX_ROWS]; /* by rows - 1; a dynamic product has no others */
} emll_variant;

/* The tuner's choice for one layer on one kind of core. Its block is an upper limit. */
typedef struct {
  int32_t n, k, m; /* the table is sorted by the first two */
  int32_t recipe;  /* an index into the table's recipes, or EMLL_UNKNOWN_CORE */
  int32_t thread_limit;
  uint8_t a_type, c_type, packed, pack_a;
  int32_t rows, columns, depth, threads;
  const emll_variant *variant;
  const char *origin;
} emll_tuned_plan;

typedef struct {
  const char *name;
  const uint32_t *parts; /* implementer << 12 | part number, of each core; ends with 0 */
} emll_recipe;

typedef struct {
  uint32_t version;  /* first in every version */
  uint32_t features; /* that the CPU must have */
  const char *device;
  const char *operators; /* separated by commas */
  int32_t path_count, recipe_count, variant_count, tuned_count;
  const emll_path *paths; /* of two for one product, the later is faster */
  const emll_recipe *recipes;
  const emll_variant *variants; /* of those for one path, the first suits an unknown core */
  const emll_tuned_plan *tuned;

  /* By key, each ending with zeros. Of two with one name, the first is faster. */
  const emll_map *maps[EMLL_TYPES];

  emll_move_kernel *transpose[5]; /* by bytes in an element */
  emll_sum_kernel *sum_rows[EMLL_TYPES], *sum_columns[EMLL_TYPES];
  emll_outer_product_kernel *subtract_outer_product;
  emll_requantize_kernel *requantize[EMLL_ROUNDINGS][3]; /* by bytes in a result */
  emll_blend_kernel *blend[EMLL_TYPES][EMLL_TYPES];      /* [sums][result] */
  emll_weights_kernel *quantize_int8, *quantize_int4;
  emll_import_kernel *import_int4;
  const struct emll_gpu_table *gpu; /* NULL unless the pack was built with --gpu */
} emll_table;

#endif
