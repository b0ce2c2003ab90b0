#include "recipes.h"

#include "cpu.h"
#include "status.h"

int emll_recipe_of_part(const emll_table *table, uint32_t part) {
  for (int recipe = 0; recipe < table->recipe_count; recipe++)
    for (const uint32_t *known = table->recipes[recipe].parts; *known; known++)
      if (*known == part) return recipe;
  return table->recipe_count == 1 ? 0 : EMLL_UNKNOWN_CORE;
}

emll_status emll_require_features(const emll_table *table, uint32_t features, const char *why) {
  char missing[64];
  emll_name_features(table->features & ~features, missing, sizeof missing);
  if (!missing[0]) return EMLL_OK;
  return emll_fail(EMLL_WRONG_CPU, "this pack was built for %s and needs %s, which %s",
                   table->device, missing, why);
}
