/* Matches a kernel table with a CPU. */
#pragma once

#include "kernel_table.h"

/* The number of the recipe for a core's ID, or EMLL_UNKNOWN_CORE. */
int emll_recipe_of_part(const emll_table *table, uint32_t part, uint32_t features);

/* `why` ends the message, after "which". */
emll_status emll_require_features(const emll_table *table, uint32_t features, const char *why);
