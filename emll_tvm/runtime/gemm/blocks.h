/* Walks a planned product's blocks, to run its kernels or to record their calls. */
#pragma once

#include "plan.h"
#include "script.h"

typedef struct {
  const emll_context *context;
  const emll_problem *problem;
  const emll_plan *plan;
  int recipe; /* whose kernels to call; it may be EMLL_CURRENT_CORE */
} emll_planned;

emll_status emll_run_blocks(emll_context *context, const emll_problem *problem,
                            const emll_plan *plan, emll_operands operands,
                            const emll_execution *execution);

/* Its job is an emll_planned with one thread, whose problem `is_padded`. */
emll_walk emll_walk_blocks;
