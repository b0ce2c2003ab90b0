/* The plans that the tuner found, for fully connected layers of given shapes. */
#pragma once

#include "problem.h"

static inline bool is_layer(const emll_problem *p) {
  return p->batch == 1 && p->a.order == EMLL_ROW_MAJOR && p->c.order == EMLL_ROW_MAJOR &&
         (p->weights || p->b.order == EMLL_COLUMN_MAJOR || p->k == 1);
}

/* The plan for a core of this recipe with the most threads that the call allows, or NULL. */
const emll_tuned_plan *emll_find_tuned_plan(const emll_context *context, int recipe,
                                            const emll_problem *problem);
