/* How unpacked operands reach the kernels. */
#pragma once

#include "problem.h"

typedef struct {
  bool transposed, direct;
} emll_route;

/* If the rows of a end within a step of K, up to this many are all copied. Of a taller, dense a,
 * only the last strip is copied. */
enum { EMLL_MOST_COPIED_ROWS = 32 };

/* `direct` may be NULL. */
emll_route emll_choose_route(const emll_problem *problem, const emll_variant *direct,
                             bool may_transpose);
