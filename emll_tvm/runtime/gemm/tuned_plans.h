/* The plans that the tuner found, for fully connected layers of given shapes. */
#ifndef EMLL_TUNED_PLANS_H
#define EMLL_TUNED_PLANS_H

#include "gemm.h"

static inline bool is_layer(const emll_problem *p) {
  return p->batch == 1 && p->a.order == EMLL_ROW_MAJOR && p->c.order == EMLL_ROW_MAJOR &&
         (p->weights || p->b.order == EMLL_COLUMN_MAJOR || p->k == 1);
}

/* The plan for the calling thread's core with the most threads that the call allows, or NULL. */
const emll_tuned_plan *emll_find_tuned_plan(const emll_context *context,
                                            const emll_problem *problem);

/* Leaves only the table's plan of this number in force, so that the tuner can time it. */
enum { EMLL_ALL_PLANS = -1, EMLL_NO_PLANS = -2 };
void emll_restrict_plans(emll_context *context, int32_t plan);

#endif
