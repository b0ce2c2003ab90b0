/* What the CPU can do, and which cores it has. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "types.h"

enum { EMLL_MAX_CPUS = 256 };

typedef struct {
  uint32_t features;             /* that every core has */
  int count;                     /* of the entries in `parts`; at least 1 */
  uint32_t parts[EMLL_MAX_CPUS]; /* by CPU number, as in emll_recipe; 0 where unknown */
} emll_cpu;

void emll_detect_cpu(emll_cpu *cpu);

typedef enum { EMLL_UNKNOWN_DESIGN, EMLL_LITTLE_CORE, EMLL_BIG_CORE } emll_design;
emll_design emll_design_of(uint32_t part);

/* Between a set of features and their names, separated by commas. `source` is for the message. */
emll_status emll_parse_features(const char *source, const char *names, uint32_t *features);
void emll_name_features(uint32_t features, char *names, size_t size);

/* Adds a name to a list that is separated by commas. */
void emll_append_name(char *names, size_t size, const char *name);
