/* A plan cuts a product into blocks that fit the caches and a thread's scratch memory. */
#pragma once

#include "route.h"
#include "scratch.h"

emll_plan emll_make_plan(const emll_problem *problem);

/* The kernels for a core of this recipe, which may be EMLL_CURRENT_CORE. */
static inline const emll_variant *variant_for(const emll_context *context, int recipe,
                                              const emll_problem *problem) {
  const emll_path *path = problem->variant->path;
  recipe = recipe_for(context, recipe);
  if (problem->tuned && problem->tuned->recipe == recipe) return problem->variant;
  return context->variants[recipe][path->product][path->kind];
}
