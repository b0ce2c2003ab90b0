/* A context: the kernels chosen for each core, and the workers that run them. */
#pragma once

#include <stdbool.h>

#include "cpu.h"
#include "loader.h"
#include "workers.h"

typedef struct emll_gpu emll_gpu;

struct emll_context {
  emll_kernels kernels;
  emll_gpu *gpu; /* or NULL */
  emll_workers workers;
  struct emll_weight_cache *weight_cache;
  uint32_t features;
  bool mixed_cores;
  int cpu_count, planning_recipe;
  int matrix_units; /* that its threads can use */
  uint8_t recipe_of_cpu[EMLL_MAX_CPUS];
  /* All of a product's variants share one path, and so one layout. NULL if it has no path. */
  const emll_variant *variants[EMLL_MAX_RECIPES + 1][EMLL_PRODUCTS][EMLL_KINDS_OF_PATH];
  const emll_tuned_plan *tuned; /* those in force */
  int32_t tuned_count;
  uint64_t tuned_shapes;     /* the `shape_bit` of each, so that most calls need not search them */
  _Atomic(bool) meta_is_off; /* these two are emll_meta_settings */
  _Atomic(int32_t) meta_threads;
};

/* Only a pack built with --gpu holds the GPU's code. This is a macro, so that even an unoptimized
 * build without that code names none of it. */
#ifndef EMLL_OPENCL
#define EMLL_OPENCL 0
#endif
#define on_gpu(holder) (EMLL_OPENCL && (holder)->gpu)

static inline uint64_t shape_bit(int64_t m, int64_t n, int64_t k) {
  return UINT64_C(1) << ((uint32_t)(m + 3 * n + 7 * k) * 0x9e3779b9u >> 26);
}

/* Leaves only the table's plan of this number in force, so that the tuner can time it. */
enum { EMLL_ALL_PLANS = -1, EMLL_NO_PLANS = -2 };
void emll_restrict_plans(emll_context *context, int32_t plan);

/* Fails, naming the operator, if `build --ops` left it out. */
emll_status emll_require_operator(const emll_context *context, const char *name);

/* A trimmed pack of float layers has no code for them, even if it is given other kernels. */
#define emll_refuse_integers() emll_fail(EMLL_UNSUPPORTED, "this pack's runtime gives only floats")

/* Fails if the context runs on a GPU, where nothing falls back to the CPU. */
emll_status emll_require_cpu(const emll_context *context, const char *name);

/* Blocks follow the first CPU in use: on a phone the smallest, whose blocks fit every cache. */
static inline const emll_variant *planning_variant(const emll_context *context,
                                                   emll_product product) {
  return context->variants[context->planning_recipe][product][EMLL_BY_PANELS];
}

/* Other kinds of path add in another order. So whether they run follows the device's last CPU, on a
 * phone the largest, whichever are in use. */
static inline const emll_variant *other_variant(const emll_context *context, emll_product product,
                                                int kind) {
  return context->variants[context->recipe_of_cpu[context->cpu_count - 1]][product][kind];
}

/* Stands for the recipe of whichever core a thread is on when the recipe is needed. */
enum { EMLL_CURRENT_CORE = -1 };

static inline int recipe_for(const emll_context *context, int wanted) {
  if (wanted != EMLL_CURRENT_CORE) return wanted;
  int cpu = context->mixed_cores ? emll_current_cpu() : 0;
  return cpu >= 0 && cpu < context->cpu_count ? context->recipe_of_cpu[cpu] : EMLL_UNKNOWN_CORE;
}
