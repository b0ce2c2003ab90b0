/* A context: the kernels chosen for each core, and the workers that run them. */
#ifndef EMLL_CONTEXT_H
#define EMLL_CONTEXT_H

#include <stdbool.h>

#include "cpu.h"
#include "front/weight_cache.h"
#include "loader.h"
#include "workers.h"

typedef struct emll_gpu emll_gpu;

struct emll_context {
  emll_kernels kernels;
  emll_gpu *gpu; /* or NULL */
  emll_workers workers;
  emll_weight_cache weight_cache;
  uint32_t features;
  bool mixed_cores;
  int cpu_count, planning_recipe;
  uint8_t recipe_of_cpu[EMLL_MAX_CPUS];
  /* All of a product's variants share one path, and so one layout. NULL if it has no path. */
  const emll_variant *variants[EMLL_MAX_RECIPES + 1][EMLL_PRODUCTS][2]; /* [..][..][direct] */
  const emll_tuned_plan *tuned;                                         /* those in force */
  int32_t tuned_count;
  _Atomic(bool) meta_is_off; /* these two are emll_meta_settings */
  _Atomic(int32_t) meta_threads;
};

/* Fails, naming the operator, if `build --ops` left it out. */
emll_status emll_require_operator(const emll_context *context, const char *name);

/* Fails if the context runs on a GPU, where nothing falls back to the CPU. */
emll_status emll_require_cpu(const emll_context *context, const char *name);

/* Blocks follow the first CPU in use: on a phone the smallest, whose blocks fit every cache. */
static inline const emll_variant *planning_variant(const emll_context *context,
                                                   emll_product product) {
  return context->variants[context->planning_recipe][product][false];
}

/* Direct kernels add in another order. So whether they run follows the device's last CPU, on a
 * phone the largest, whichever are in use. */
static inline const emll_variant *direct_variant(const emll_context *context,
                                                 emll_product product) {
  return context->variants[context->recipe_of_cpu[context->cpu_count - 1]][product][true];
}

/* Of the core that the calling thread is on now. */
static inline int local_recipe(const emll_context *context) {
  int cpu = context->mixed_cores ? emll_current_cpu() : 0;
  return cpu >= 0 && cpu < context->cpu_count ? context->recipe_of_cpu[cpu] : EMLL_UNKNOWN_CORE;
}

#endif
