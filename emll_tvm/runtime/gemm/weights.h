/* Weights in the kernels' layout. */
#pragma once

#include "base/context.h"
#include "base/types.h"

/* Only the panels depend on the device. A value for each column is padded with zeros to a multiple
 * of EMLL_MAX_COLUMNS. One for each block lies as [n / 8][block][n % 8]. The layout of
 * weights in blocks is explained in kernels/compute/scale_blocks.py. */
typedef enum {
  EMLL_PANELS,      /* [panel][step][column][depth] of the weights' type */
  EMLL_COLUMN_SUMS, /* int32 for 8-bit weights; with scales for blocks, floats of what they stand
                       for */
  EMLL_START,       /* the bias in the sums' type, less a_zero_point's term; floats if dynamic */
  EMLL_SCALES,      /* of a dynamic product: for each block, or else floats for each column */
  EMLL_ZERO_POINTS, /* bytes, for each block */
  EMLL_SECTIONS
} emll_section;

/* A sum times a larger scale than this could overflow before the input's scale brings it back. */
#define EMLL_LARGEST_SCALE 0x1p95f
#define EMLL_SHRINKING 0x1p-33f

struct emll_weights {
  /* The path's name and what it fixes, so that weights can outlive their context. */
  char layout[32];
  int32_t columns, depth;
  emll_product product;
  emll_type type;
  int64_t k, n, panel_stride;
  bool has_start;
  uint32_t a_zero_point;                     /* as the kernels see it */
  uint32_t negated_zero_point, largest_bias; /* of integers; see emll_note_bias */
  bool is_shrunk;                            /* the scales and the bias are times EMLL_SHRINKING */
  char *sections[EMLL_SECTIONS];             /* each on a cache line; NULL if it has no bytes */
  /* Weights on a GPU have no section but a plain int32 bias as their start. */
  emll_gpu *gpu;
  struct emll_gpu_operand *operand;
};

/* The elements that the panels have for each column, before padding to whole steps. */
static inline int64_t stored_depth(emll_product product, int64_t k) {
  const emll_scale_blocks *blocks = &emll_products[product].blocks;
  return blocks->bits ? round_up(k, blocks->size) * blocks->bits >> 3 : k;
}

/* The columns that share each byte of the panels. */
static inline int64_t columns_in_byte(emll_product product) {
  return emll_products[product].blocks.bits == 4 ? 2 : 1;
}

/* Packing leaves the columns beyond the last one as they were. */
static inline void clear_last_panel(char *panels, int64_t panel_bytes, int64_t n, int64_t width) {
  if (n & (width - 1)) memset(panels + in_units(n, width) * panel_bytes, 0, (size_t)panel_bytes);
}

/* Everything but the sections. */
emll_weights emll_describe_weights(const emll_path *path, int64_t k, int64_t n, bool has_start);
uint64_t emll_section_bytes(const emll_weights *weights, emll_section section);

/* One allocation of emll_weights_bytes holds the struct and its sections, cleared where packing
 * does not write. */
uint64_t emll_weights_bytes(const emll_weights *described);
emll_status emll_new_weights(const emll_weights *described, emll_weights **weights);

/* Call it once the sections are filled. */
void emll_note_bias(emll_weights *weights);

/* Those of quantized weights, as kernels take them. */
static inline emll_epilogue_data sections_of(const emll_weights *weights) {
  char *const *at = weights->sections;
  return (emll_epilogue_data){
      .bias = at[EMLL_START], 1, at[EMLL_COLUMN_SUMS], at[EMLL_SCALES], at[EMLL_ZERO_POINTS]};
}
