#include "recipes.h"

#include "cpu.h"
#include "status.h"

static bool lists(const emll_recipe *recipe, uint32_t part) {
  const uint32_t *known = recipe->parts;
  while (*known && *known != part) known++;
  return *known;
}

/* Of those that can run: the one that lists the core, or else the last one for its kind of core.
 * recipe_for in compiler/devices.py follows the same rule. */
int emll_recipe_of_part(const emll_table *table, uint32_t part, uint32_t features) {
  emll_design design = emll_design_of(part);
  int best = table->recipe_count == 1 ? 0 : EMLL_UNKNOWN_CORE, best_fit = 0;
  for (int n = 0; n < table->recipe_count; n++) {
    const emll_recipe *recipe = &table->recipes[n];
    bool is_listed = lists(recipe, part);
    if (recipe->is_for_unit || recipe->features & ~features || !(design || is_listed)) continue;
    int fit = 2 * is_listed + (recipe->in_order == (design == EMLL_LITTLE_CORE));
    if (fit >= best_fit) best = n, best_fit = fit;
  }
  return best;
}

emll_status emll_require_features(const emll_table *table, uint32_t features, const char *why) {
  char missing[64];
  emll_name_features(table->features & ~features, missing, sizeof missing);
  if (!missing[0]) return EMLL_OK;
  return emll_fail(EMLL_WRONG_CPU, "this pack was built for %s and needs %s, which %s",
                   table->device, missing, why);
}
