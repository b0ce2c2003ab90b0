#include "affinity.h"

#include <sched.h>
#include <stdio.h>

int emll_count_cpus(const emll_cpu_mask *mask) {
  int count = 0;
  for (int cpu = 0; cpu < EMLL_MASK_CPUS; cpu++) count += has_cpu(mask, cpu);
  return count;
}

emll_cpu_mask emll_permitted_cpus(void) {
  emll_cpu_mask mask = {{0}};
  sched_getaffinity(0, sizeof mask, (cpu_set_t *)&mask);
  return mask;
}

void emll_set_cpus(const emll_cpu_mask *mask) {
  sched_setaffinity(0, sizeof *mask, (const cpu_set_t *)mask);
}

int emll_current_cpu(void) { return sched_getcpu(); }

bool emll_confine(const emll_cpu_mask *wanted, emll_cpu_mask *before) {
  emll_cpu_mask both = *before = emll_permitted_cpus();
  unsigned long any = 0;
  for (size_t n = 0; n < sizeof both.words / sizeof *both.words; n++)
    any |= both.words[n] &= wanted->words[n];
  if (any) emll_set_cpus(&both);
  return any;
}

static uint32_t read_number(int cpu, const char *name) {
  char path[96];
  snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/%s", cpu, name);
  FILE *file = fopen(path, "re");
  unsigned number = 0;
  if (file && fscanf(file, "%u", &number) != 1) number = 0;
  if (file) fclose(file);
  return number;
}

static emll_design design_of(const emll_cpu *cpu, int number) {
  return emll_design_of(number < cpu->count ? cpu->parts[number] : 0);
}

/* Of a core, by one of three signs, the best first; 0 if unknown. Clock speed alone can mislead. */
enum { CAPACITY, DESIGN, CLOCK, SIGNS };
static uint32_t strength(const emll_cpu *cpu, int number, int sign) {
  if (sign != DESIGN)
    return read_number(number, sign == CAPACITY ? "cpu_capacity" : "cpufreq/cpuinfo_max_freq");
  if (number >= cpu->count || !cpu->parts[number]) return 0;
  return design_of(cpu, number) == EMLL_LITTLE_CORE ? 1 : 2;
}

/* The slowest kind is the chip's, so that a caller who has left it out already loses no more. A
 * sign that is missing for one of the caller's cores shows nothing. */
static emll_cpu_mask big_cores_by(int sign, const emll_cpu *cpu, const emll_cpu_mask *permitted) {
  emll_cpu_mask big = {{0}};
  uint32_t strengths[EMLL_MAX_CPUS], weakest = UINT32_MAX, strongest = 0;
  for (int n = 0; n < EMLL_MAX_CPUS; n++) {
    strengths[n] = n < cpu->count || has_cpu(permitted, n) ? strength(cpu, n, sign) : 0;
    if (!strengths[n] && has_cpu(permitted, n)) return big;
    if (strengths[n] && strengths[n] < weakest) weakest = strengths[n];
    if (strengths[n] > strongest) strongest = strengths[n];
  }
  for (int n = 0; n < EMLL_MAX_CPUS && weakest < strongest; n++) {
    /* Some chips have no little cores, and then even their slowest kind is big. */
    emll_design design = design_of(cpu, n);
    bool is_big = sign == CAPACITY ? design != EMLL_LITTLE_CORE && 5 * weakest >= 2 * strongest
                                   : design == EMLL_BIG_CORE;
    if (has_cpu(permitted, n) && (is_big || strengths[n] > weakest))
      big.words[n / EMLL_WORD_BITS] |= 1ul << n % EMLL_WORD_BITS;
  }
  return big;
}

bool emll_keep_big_cores(const emll_cpu *cpu, emll_cpu_mask *mask) {
  for (int sign = 0; sign < SIGNS; sign++) {
    emll_cpu_mask big = big_cores_by(sign, cpu, mask);
    if (emll_count_cpus(&big)) {
      *mask = big;
      return true;
    }
  }
  return false;
}
