/* What a kernel library offers the runtime. compiler/table.py writes the table. */
#pragma once

#include "kernel_call.h"
#include "types.h"

/* Raise it in a release that changes this file: a runtime loads only a table of its own version. */
#define EMLL_TABLE_VERSION 2

enum { EMLL_UNKNOWN_CORE = EMLL_MAX_RECIPES, EMLL_MAX_CONSTANTS = 16 };

/* The numbers of the epilogues in spec/epilogues.py. */
typedef enum {
  EMLL_KEEP_SUMS,
  EMLL_SCALE_DOWN,
  EMLL_CLAMP,                                      /* plus an emll_activation */
  EMLL_REQUANTIZE = EMLL_CLAMP + EMLL_ACTIVATIONS, /* plus an emll_rounding */
  EMLL_EPILOGUES = EMLL_REQUANTIZE + EMLL_ROUNDINGS
} emll_epilogue;

typedef enum {
  EMLL_PANEL_TILE,     /* a whole panel wide */
  EMLL_EDGE_TILE,      /* one vector wide, for the columns after the last whole panel */
  EMLL_WIDE_EDGE_TILE, /* two vectors wide */
  /* One row by two runs of `panels` panels. The strides of c and d lead to the second run. */
  EMLL_TWIN_TILE,
  /* Reads a row-major b where it lies, and prefetches beyond all that it reads: `pace` bytes
   * into L2, and on an in-order core `next` bytes into L1. */
  EMLL_IN_PLACE_TILE,
  EMLL_TILE_FORMS
} emll_tile_form;

/* The kernels with one epilogue, by form and then by rows - 1. Either level may hold NULL, and
 * the second ends with the tallest. */
typedef emll_kernel *const *const *emll_tiles;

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

/* A product may have a path of each kind. */
enum { EMLL_BY_PANELS, EMLL_DIRECT, EMLL_ON_MATRIX_UNIT, EMLL_KINDS_OF_PATH };

/* An instruction, and the layouts that it fixes. */
typedef struct emll_path {
  const char *name;
  int32_t kind;
  /* Itself, except on the matrix unit: then the NEON path, two of whose panels a tile reads. */
  const struct emll_path *layout;
  emll_product product;
  uint32_t features;
  int32_t columns, depth, row_group;
  int32_t k_per_step;           /* the values of K in each of a kernel's `steps` */
  int32_t edge_columns;         /* of an edge tile; 0 if there are none */
  int32_t direct;               /* it reads a column-major b where it lies */
  int32_t a_size;               /* bytes in an element of a, as the kernels read it */
  emll_type a_bytes_type;       /* the signedness that an 8-bit a takes on as it is packed */
  int32_t block_header;         /* bytes before each block of a, which hold its sums and scales */
  emll_kernel *pack_weights[2]; /* by b's order */
  emll_kernel *pack_rows[EMLL_TYPES];             /* by a's type; NULL if it needs no change */
  emll_kernel *quantize_weights, *import_weights; /* of dynamic products */
} emll_path;

#define on_matrix_unit(path) \
  (EMLL_MATRIX_UNIT && __builtin_expect((path)->kind == EMLL_ON_MATRIX_UNIT, 0))

/* One recipe's kernels for a path. All variants of a path have the same epilogues. */
typedef struct {
  const emll_path *path;
  const char *settings, *in_place_settings; /* as the names of the kernels end */
  int32_t recipe;                           /* an index into the table's recipes */
  int32_t rows;                             /* of the tallest tile of a whole panel */
  int32_t up_to;      /* of a direct path: the rows at which, with a long K, packing is as fast */
  int32_t least_work; /* on the matrix unit: the multiplies that repay changing the mode */
  int32_t steps_per_prefetch, steps_per_edge_prefetch; /* 0 if the kernels do not look ahead */
  int32_t tile_bytes, weights_bytes;
  emll_tiles tiles[EMLL_EPILOGUES]; /* NULL where only an output stage applies that epilogue */
} emll_variant;

/* The tuner's choice for one layer on one kind of core. Its block is an upper limit. */
typedef struct {
  int32_t n, k, m; /* the table is sorted by the first two */
  int32_t recipe;  /* an index into the table's recipes, or EMLL_UNKNOWN_CORE */
  int32_t thread_limit;
  uint8_t a_type, c_type, packed, pack_a, transposed;
  uint8_t fixed;  /* its kernels take all of K, a dense a, and one start for all rows */
  uint8_t narrow; /* it runs whole panels as two edge tiles */
  int32_t rows, columns, depth, threads;
  const emll_variant *variant;
  const char *origin;
} emll_tuned_plan;

typedef struct {
  const char *name;
  const uint32_t *parts; /* implementer << 12 | part number, of each core; ends with 0 */
  uint32_t features;
  uint8_t in_order, is_for_unit; /* the second serves no core, but the matrix unit beside them */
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

  emll_kernel *transpose[5]; /* by bytes in an element */
  emll_kernel *sum_rows[EMLL_TYPES], *sum_columns[EMLL_TYPES], *subtract_outer_product;
  /* By the sums' type, the bytes in a result, and the epilogue. Before a clamp or an activation,
   * a stage applies alpha, beta and a bias. Before a requantization, it adds a bias. */
  emll_kernel *const *stages[EMLL_TYPES][5];
  /* For totals that need 64 bits. The stages are by the bytes in a result less 1, and the rounding.
   */
  emll_kernel *add_wide, *wide_stages[2][EMLL_ROUNDINGS];
  const struct emll_gpu_table *gpu;   /* NULL unless the pack was built with --gpu */
  const struct emll_program *program; /* NULL unless it was compiled from a model */
} emll_table;
