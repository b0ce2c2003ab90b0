/* Creates and destroys a context, and chooses its kernels for the CPU. */
#include <stdlib.h>

#include "base/context.h"
#include "base/matrix_units.h"
#include "base/quota.h"
#include "base/recipes.h"
#include "base/status.h"
#include "gpu/gpu.h"
#include "weight_cache.h"

static emll_status recipe_of_name(const emll_table *table, const char *name, int *recipe) {
  char known[256] = "";
  for (*recipe = 0; *recipe < table->recipe_count; ++*recipe) {
    if (!strcmp(table->recipes[*recipe].name, name)) return EMLL_OK;
    emll_append_name(known, sizeof known, table->recipes[*recipe].name);
  }
  return emll_fail(EMLL_INVALID_ARGUMENT, "this pack has no recipe '%s', only %s", name, known);
}

static emll_status choose_recipes(emll_context *context, const emll_cpu *cpu, const char *name) {
  const emll_table *table = context->kernels.table;
  int named = 0;
  if (name) EMLL_TRY(recipe_of_name(table, name, &named));
  context->cpu_count = cpu->count;
  for (int n = 0; n < cpu->count; n++) {
    context->recipe_of_cpu[n] =
        (uint8_t)(name ? named : emll_recipe_of_part(table, cpu->parts[n], cpu->features));
    context->mixed_cores |= context->recipe_of_cpu[n] != context->recipe_of_cpu[0];
  }
  return EMLL_OK;
}

static void choose_variants(emll_context *context) {
  const emll_table *table = context->kernels.table;
  const emll_path *best[EMLL_PRODUCTS][EMLL_KINDS_OF_PATH] = {0};
  for (const emll_path *path = table->paths; path < table->paths + table->path_count; path++)
    if (!(path->features & ~context->features) &&
        (!on_matrix_unit(path) || path->layout == best[path->product][EMLL_BY_PANELS]))
      best[path->product][path->kind] = path;
  for (int n = 0; n < table->variant_count; n++) {
    const emll_variant *variant = &table->variants[n];
    const emll_path *path = variant->path;
    if (path != best[path->product][path->kind]) continue;
    for (int recipe = 0; recipe <= EMLL_UNKNOWN_CORE; recipe++) {
      const emll_variant **chosen = &context->variants[recipe][path->product][path->kind];
      /* A recipe that lacks the path borrows it. An in-order one does so from its own kind. */
      bool suits_better = *chosen && (*chosen)->recipe != recipe && recipe < table->recipe_count &&
                          table->recipes[recipe].in_order &&
                          table->recipes[variant->recipe].in_order;
      if (!*chosen || variant->recipe == recipe || suits_better) *chosen = variant;
    }
  }
}

static void choose_cpus(emll_context *context, const emll_cpu *cpu, const emll_options *options) {
  emll_workers *workers = &context->workers;
  workers->cpus = emll_permitted_cpus();
  workers->confined = options->cores == EMLL_BIG_CORES && emll_keep_big_cores(cpu, &workers->cpus);
  workers->threads = options->threads;
  if (!options->threads)
    workers->threads = (int)larger(smaller(emll_count_cpus(&workers->cpus), emll_cpu_quota()), 1);
  if (EMLL_MATRIX_UNIT && context->features & EMLL_FEATURE_SME2)
    context->matrix_units = emll_count_matrix_units(cpu, &workers->cpus);
  int first = 0;
  while (workers->confined && first + 1 < cpu->count && !has_cpu(&workers->cpus, first)) first++;
  context->planning_recipe = context->recipe_of_cpu[first];
}

static emll_status set_up(emll_context *context, const emll_options *options) {
  emll_cpu cpu;
  emll_detect_cpu(&cpu);
  uint32_t disabled = 0;
  EMLL_TRY(emll_parse_features("EMLL_ENABLE", getenv("EMLL_ENABLE"), &cpu.features));
  EMLL_TRY(emll_parse_features("disable", options->disable, &disabled));
  EMLL_TRY(emll_parse_features("EMLL_DISABLE", getenv("EMLL_DISABLE"), &disabled));
  /* On a GPU, dotprod is the GPU's, and may be disabled even if the CPU's kernels need theirs. */
  context->features = options->gpu ? cpu.features : cpu.features & ~disabled;
  EMLL_TRY(emll_require_features(context->kernels.table, cpu.features, "this CPU lacks"));
  EMLL_TRY(emll_require_features(context->kernels.table, context->features, "you have disabled"));
  EMLL_TRY(choose_recipes(context, &cpu, options->recipe));
  choose_variants(context);
  choose_cpus(context, &cpu, options);
  emll_restrict_plans(context, EMLL_ALL_PLANS);
  if (!options->gpu) return EMLL_OK;
  EMLL_REQUIRE(options->gpu == EMLL_GPU_OPENCL, "gpu is %d, which names none", options->gpu);
  if (EMLL_OPENCL && context->kernels.table->gpu)
    return emll_open_gpu(context->kernels.table, !(disabled & EMLL_FEATURE_DOTPROD), &context->gpu);
  return emll_fail(EMLL_UNSUPPORTED, "this pack has no GPU kernels: build it with --gpu opencl");
}

emll_status emll_create(const emll_options *options, emll_context **created) {
  emll_options defaults;
  emll_options_init(&defaults);
  if (!options) options = &defaults;
  EMLL_TRY(emll_check_struct("options", options, sizeof *options));
  EMLL_REQUIRE(created, "context is NULL");
  EMLL_REQUIRE((unsigned)options->cores <= EMLL_BIG_CORES, "cores is %d, which names none",
               options->cores);
  EMLL_REQUIRE(options->threads >= 0 && options->threads <= EMLL_MAX_THREADS,
               "threads is %d; it can be 1 to %d, or 0 for every CPU", options->threads,
               EMLL_MAX_THREADS);
  emll_kernels kernels;
  EMLL_TRY(emll_open_kernels(options->kernels, &kernels));
  struct {
    emll_context context;
    emll_weight_cache cache;
  } *both = calloc(1, sizeof *both);
  if (!both) {
    emll_close_kernels(&kernels);
    return emll_fail(EMLL_OUT_OF_RESOURCES, "out of memory for a context");
  }
  emll_context *context = &both->context;
  context->kernels = kernels, context->weight_cache = &both->cache;
  emll_limit_cache(context->weight_cache, EMLL_DEFAULT_CACHE_LIMIT);
  emll_status status = set_up(context, options);
  if (status == EMLL_OK) *created = context;
  else emll_destroy(context);
  return status;
}

void emll_destroy(emll_context *context) {
  if (!context) return;
  emll_stop_workers(&context->workers);
  emll_clear_cache(context->weight_cache, NULL);
  if (on_gpu(context)) emll_close_gpu(context->gpu);
  emll_close_kernels(&context->kernels);
  free(context);
}

emll_status emll_get_info(emll_context *context, emll_info *target) {
  EMLL_REQUIRE(context, "context is NULL");
  emll_info info = {.threads = context->workers.threads};
  emll_name_features(context->features, info.features, sizeof info.features);
  for (int recipe = 0; recipe <= EMLL_UNKNOWN_CORE; recipe++) {
    if (!memchr(context->recipe_of_cpu, recipe, (size_t)context->cpu_count)) continue;
    bool known = recipe != EMLL_UNKNOWN_CORE;
    emll_append_name(info.recipes, sizeof info.recipes,
                     known ? context->kernels.table->recipes[recipe].name : "generic");
  }
  if (on_gpu(context)) emll_describe_gpu(context->gpu, &info);
  return emll_write_struct("info", target, &info, sizeof info);
}
