/* How unpacked operands reach the kernels. */
#pragma once

#include "scratch.h"

typedef struct {
  bool transposed, direct;
} emll_route;

/* If the rows of a end within a step of K, up to this many are all copied. Of a taller, dense a,
 * only the last strip is copied. */
enum { EMLL_MOST_COPIED_ROWS = 32 };

/* `direct` may be NULL. */
emll_route emll_choose_route(const emll_problem *problem, const emll_variant *direct,
                             bool may_transpose);

/* Whether tiles read a row-major b where it lies. With more strips, packing pays. It does so at
 * once if the tiles have to zip b's bytes, or if all its rows share a set of L1. */
static inline bool suits_in_place(const emll_variant *variant, int64_t m, int64_t n,
                                  int64_t row_bytes) {
  int64_t strips = variant->path->depth > 1 || !(row_bytes & (l1_way_bytes(variant) - 1)) ? 1 : 3;
  return m <= strips * EMLL_IN_PLACE_ROWS && n >= variant->path->columns &&
         variant->tiles[EMLL_KEEP_SUMS][EMLL_IN_PLACE_TILE];
}
