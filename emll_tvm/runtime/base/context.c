#include "context.h"

#include "status.h"

emll_status emll_require_operator(const emll_context *context, const char *name) {
  size_t length = strlen(name);
  const char *all = context->kernels.table->operators;
  for (const char *at = all; (at = strstr(at, name)); at += length)
    if ((at == all || at[-1] == ',') && (!at[length] || at[length] == ',')) return EMLL_OK;
  return emll_fail(EMLL_UNSUPPORTED, "this pack was built without %s: add it to --ops", name);
}

emll_status emll_require_cpu(const emll_context *context, const char *name) {
  if (!on_gpu(context)) return EMLL_OK;
  return emll_fail(EMLL_UNSUPPORTED,
                   "this context runs on the GPU, which has no %s: use another for it", name);
}

void emll_restrict_plans(emll_context *context, int32_t plan) {
  const emll_table *table = context->kernels.table;
  bool one = plan >= 0 && plan < table->tuned_count;
  context->tuned = table->tuned + (one ? plan : 0);
  context->tuned_count = plan == EMLL_ALL_PLANS ? table->tuned_count : one;
  context->tuned_shapes = 0;
  for (const emll_tuned_plan *it = context->tuned; it < context->tuned + context->tuned_count; it++)
    context->tuned_shapes |= shape_bit(it->m, it->n, it->k);
}
