/* How unpacked operands reach the kernels. */
#pragma once

#include "problem.h"

typedef struct {
  bool transposed, direct;
} emll_route;

/* If the rows of a end within a step of K, up to this many are all copied. Of a taller, dense a,
 * only the last strip is copied. */
enum { EMLL_MOST_COPIED_ROWS = 32 };

/* Rows of a multiple of this length may share a set of L1, on one core or another. */
enum { EMLL_COLLIDING_BYTES = 8192 };

/* `direct` may be NULL. */
emll_route emll_choose_route(const emll_problem *problem, const emll_variant *direct,
                             bool may_transpose);

/* Whether tiles read a row-major b where it lies. With more strips, packing pays. It does so at
 * once if the tiles have to zip b's bytes, or if all its rows share a set of L1. `m` includes the
 * row for a's zero point. The last part of a step is packed anyway, which a short K does not repay.
 */
static inline bool suits_in_place(const emll_problem *p, int64_t m, int64_t n, bool rows_collide) {
  enum { SHORT_K = 64 };
  const emll_variant *variant = p->variant;
  int64_t step = variant->path->depth;
  int64_t strips = step > 1 || rows_collide ? 1 : 3;
  return m <= strips * EMLL_IN_PLACE_ROWS && n >= variant->path->columns &&
         !(p->k < SHORT_K && p->k & (step - 1)) &&
         variant->tiles[EMLL_KEEP_SUMS][EMLL_IN_PLACE_TILE];
}
