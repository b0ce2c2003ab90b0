/* Which CPUs threads run on. Nothing is pinned unless the caller asked for the big cores. */
#pragma once

#include <limits.h>

#include "cpu.h"

/* As Linux takes it. Each libc has a cpu_set_t of its own size. */
enum { EMLL_MASK_CPUS = 1024, EMLL_WORD_BITS = CHAR_BIT * sizeof(long) };
typedef struct {
  unsigned long words[EMLL_MASK_CPUS / EMLL_WORD_BITS];
} emll_cpu_mask;

static inline bool has_cpu(const emll_cpu_mask *mask, int cpu) {
  return cpu >= 0 && cpu < EMLL_MASK_CPUS &&
         mask->words[cpu / EMLL_WORD_BITS] >> cpu % EMLL_WORD_BITS & 1;
}

int emll_count_cpus(const emll_cpu_mask *mask);

/* Those that the calling thread may use, and the one that it is on now (-1 if unknown). */
emll_cpu_mask emll_permitted_cpus(void);
int emll_current_cpu(void);

/* Takes the slowest kind of core out of `mask`, and says whether there was another kind. */
bool emll_keep_big_cores(const emll_cpu *cpu, emll_cpu_mask *mask);

/* Confines the calling thread to those of `wanted` that it may use, if there are any. Says whether
 * it did; `emll_set_cpus(before)` then undoes it. */
bool emll_confine(const emll_cpu_mask *wanted, emll_cpu_mask *before);
void emll_set_cpus(const emll_cpu_mask *mask);
