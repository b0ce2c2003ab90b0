#include "tuned_plans.h"

static const emll_tuned_plan *first_with_weights(const emll_context *context, int64_t n,
                                                 int64_t k) {
  const emll_tuned_plan *first = context->tuned;
  for (int32_t count = context->tuned_count; count;) {
    const emll_tuned_plan *middle = first + count / 2;
    bool before = middle->n < n || (middle->n == n && middle->k < k);
    if (before) first = middle + 1, count -= count / 2 + 1;
    else count /= 2;
  }
  return first;
}

/* The pack may run with other features than it was tuned with, and so on other paths. */
static bool has_path(const emll_context *context, const emll_problem *p, const emll_path *path) {
  const emll_variant *usual =
      path->direct ? other_variant(context, path->product, EMLL_DIRECT) : p->variant;
  return usual && usual->path == path && path->product == p->variant->path->product;
}

/* b's zero points give each row a start of its own, and a's may add a row to a packed a. */
static bool suits_fixed_kernels(const emll_problem *p) {
  return p->a.stride == p->k && !has_b_zero_point(p) && (p->weights || !p->a.zero_point);
}

static bool suits(const emll_context *context, int recipe, const emll_problem *p,
                  const emll_tuned_plan *plan) {
  return plan->m == p->m && plan->a_type == p->a.type && plan->c_type == p->c.type &&
         plan->packed == (p->weights != NULL) && plan->thread_limit <= p->thread_limit &&
         has_path(context, p, plan->variant->path) && is_layer(p) &&
         (!plan->fixed || suits_fixed_kernels(p)) && plan->recipe == recipe_for(context, recipe);
}

const emll_tuned_plan *emll_find_tuned_plan(const emll_context *context, int recipe,
                                            const emll_problem *p) {
  const emll_tuned_plan *plan = first_with_weights(context, p->n, p->k), *best = NULL;
  const emll_tuned_plan *end = context->tuned + context->tuned_count;
  for (; plan < end && plan->n == p->n && plan->k == p->k; plan++)
    if (suits(context, recipe, p, plan) && (!best || plan->thread_limit > best->thread_limit))
      best = plan;
  return best;
}
