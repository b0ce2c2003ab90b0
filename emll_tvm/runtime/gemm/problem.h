/* A checked product. It passes through these files:
 *
 *   descriptor.c  checks the descriptor, and reduces it to an emll_problem through simplify.h
 *   route.c       chooses which operand is packed, if either
 *   plan.c        chooses block sizes and threads, within those of a tuned plan if there is one
 *   blocks.c      walks the blocks, and starts their sums
 *   packing.c     moves a block's operands into the scratch
 *   tiles.c       covers each block with tiles
 *   calls.h       calls each kernel, or has script.c record the call for a prepared product
 */
#pragma once

#include "base/context.h"
#include "base/matrix.h"
#include "base/requantization.h"
#include "weights.h"

/* It points into itself, so it must not be moved. */
typedef struct {
  int64_t m, n, k, batch;
  emll_matrix a, b, c;
  const emll_weights *weights; /* or NULL */
  const emll_table *table;
  const emll_product_facts *product;
  const emll_variant *variant;
  const emll_tuned_plan *tuned; /* or NULL */
  int thread_limit;
  emll_type sum_type;   /* of what the tiles store if an output stage follows */
  const char *bias;     /* that the sums start from, or NULL */
  const char *row_bias; /* the same, if the problem is transposed */
  const int32_t *b_zero_points;
  uint32_t a_zero_point; /* as the kernels see it, less what packed weights have folded in */
  bool subtracts_zero_points;
  bool is_wide;       /* see wide.h. The bias is then in `data`, or in the weights */
  bool adds_zero_row; /* a gets a further row of its zero point, whose sums are that one's term */
  bool sums_packed_b; /* a's zero point meets the sums of b's columns once they are packed */
  bool is_packed; /* the caller passes no b. Even so, a route may read the weights as a matrix */
  bool reads_c, scales; /* the second is set if alpha or beta has an effect */
  bool transposed;      /* everything here describes c' = b' * a' */
  bool b_in_place;      /* b is row-major, and the tiles read it where it lies */
  bool is_padded;       /* tiles may read beyond the last column of the bias and the factors */

  emll_epilogue epilogue;      /* that the descriptor asks for */
  emll_epilogue tile_epilogue; /* that the tiles apply to the last block of K */
  emll_kernel *stage;          /* applies the epilogue if the tiles do not; or NULL */
  const emll_epilogue_data *tile_data;
  emll_epilogue_data data, dequantizing;
  emll_repeated_factor factor;
  int32_t same_b_zero_point[EMLL_SHORT_VECTOR];
} emll_problem;

/* Where a run finds the descriptor's matrices. */
typedef struct {
  const char *a, *b;
  char *c;
} emll_operands;

static inline bool is_empty(const emll_problem *p) { return !p->m || !p->n || !p->batch; }

static inline bool is_wide(const emll_problem *p) { return EMLL_INTEGER_RESULTS && p->is_wide; }

static inline bool requantizes(const emll_problem *p) {
  return !is_float(p->c.type) && p->c.type != EMLL_S32;
}

static inline bool has_b_zero_point(const emll_problem *p) {
  return p->b.zero_point || p->b_zero_points;
}

/* The columns of a column-major b that packing transposes as one square of vectors. */
static inline int64_t packed_together(const emll_path *layout, int64_t size) {
  return smaller(in_units(16, layout->depth * size), layout->columns);
}

/* Packing may give a another signedness. That moves its values, and so its zero point. */
static inline uint32_t packed_zero_point(emll_type a, int32_t zero_point, emll_type packed) {
  int32_t moved = is_byte(a) ? emll_types[packed].lowest - emll_types[a].lowest : 0;
  return (uint32_t)zero_point + (uint32_t)moved;
}
