#include "matrix_units.h"

#include <stdio.h>

/* Linux shows each core's register SMIDR_EL1. Cores that share a unit have one affinity there. */
int emll_count_matrix_units(const emll_cpu *cpu, const emll_cpu_mask *cpus) {
  enum { SHARING_AT = 13, NOT_STATED = 0, NOT_SHARED = 2 };
  uint64_t shared[EMLL_MAX_CPUS];
  int shared_count = 0, own_count = 0;
  for (int n = 0; n < cpu->count; n++) {
    char path[96];
    snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/regs/identification/smidr_el1", n);
    FILE *file = has_cpu(cpus, n) ? fopen(path, "re") : NULL;
    if (!file) continue;
    unsigned long long id;
    bool is_known = fscanf(file, "%llx", &id) == 1;
    fclose(file);
    if (!is_known) continue;
    uint64_t affinity = id & 0xfffff00000fff, sharing = id >> SHARING_AT & 3;
    if (sharing == NOT_SHARED || (sharing == NOT_STATED && !affinity)) {
      own_count++;
      continue;
    }
    int known = 0;
    while (known < shared_count && shared[known] != affinity) known++;
    if (known == shared_count) shared[shared_count++] = affinity;
  }
  return (int)larger(shared_count + own_count, 1);
}
