/* A thread, and the block of the result that it is working on. */
#ifndef EMLL_BLOCK_H
#define EMLL_BLOCK_H

#include "gemm.h"

/* Memory as a kernel takes it. The stride is in elements. */
typedef struct {
  char *data;
  int64_t stride;
} region;

/* The operand that a part of the scratch was last filled from. */
typedef struct {
  const char *source;
  int64_t rows, columns;
} held;

/* Notes what is about to be packed, and tells whether it is new. */
static inline bool replace(held *kept, const char *source, int64_t rows, int64_t columns) {
  bool same = kept->source == source && kept->rows == rows && kept->columns == columns;
  *kept = (held){source, rows, columns};
  return !same;
}

typedef struct {
  const emll_problem *p;
  const emll_plan *plan;
  const emll_table *table;
  const emll_path *path;
  const emll_variant *variant;
  emll_gemm_scratch *scratch;
  held packed_a, packed_b;
  int64_t batch, row, column, rows, columns;
  int64_t steps;
  region a, b, start;
  int64_t start_step;
} block;

/* c = start + a * b, through the fused stage if asked. A `padded` c has room for whole panels. */
void emll_multiply_block(const block *w, bool fused, region c, bool padded);

/* The same for a dynamic product, whose operands it fetches too. */
void emll_run_dynamic_block(block *w);

emll_lookahead emll_look_ahead(const block *w, int64_t tiles, int64_t steps_per_prefetch);

/* `columns` is at least 1, and `size` is that of an element. */
void emll_copy_rows(region from, region to, int64_t rows, int64_t columns, int64_t size);

#endif
