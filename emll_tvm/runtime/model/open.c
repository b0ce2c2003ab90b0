#include <limits.h>
#include <stdio.h>

#include "base/recipes.h"
#include "base/status.h"
#include "base/thread_pool.h"
#include "model.h"

enum { USUAL_ARENAS_BYTES = 256 << 20 };

/* The linker gathers here the table of each model that a program was linked with. */
extern const emll_table *const __start_emll_models[] __attribute__((weak, visibility("hidden")));
extern const emll_table *const __stop_emll_models[] __attribute__((weak, visibility("hidden")));

static bool is_in_pack(const char *folder, const char *name, char *path) {
  return folder && snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX &&
         !access(path, F_OK);
}

static emll_status read_header(const emll_model_desc *desc, emll_model *model, uint64_t *print) {
  char file[PATH_MAX];
  const char *path = is_in_pack(desc->path, "model.weights", file) ? file : desc->path;
  if (path != file && is_in_pack(path, "manifest.json", file))
    return emll_fail(EMLL_BAD_FILE, "the pack %s has no model.weights", path);
  EMLL_TRY(emll_open_mapping(path, desc->memory, desc->size, desc->flags & EMLL_COPY_WEIGHTS,
                             &model->weights));
  emll_model_header header = {0};
  if (model->weights.size >= sizeof header) memcpy(&header, model->weights.data, sizeof header);
  if (memcmp(header.magic, EMLL_MODEL_MAGIC, sizeof header.magic))
    return emll_fail(EMLL_BAD_FILE, "%s is not a model's weights", path ? path : "the memory");
  if (header.version != EMLL_MODEL_VERSION)
    return emll_fail(EMLL_BAD_FILE, "the model has version %u, and this runtime opens version %d",
                     header.version, EMLL_MODEL_VERSION);
  *print = header.fingerprint;
  return EMLL_OK;
}

static bool use_table(emll_model *model, const emll_table *table, uint64_t fingerprint) {
  if (table->version != EMLL_TABLE_VERSION || !table->program ||
      table->program->fingerprint != fingerprint)
    return false;
  model->kernels.table = table, model->program = table->program;
  return true;
}

static emll_status find_program(const emll_model_desc *desc, emll_model *model, uint64_t print) {
  if (use_table(model, model->context->kernels.table, print)) return EMLL_OK;
  for (const emll_table *const *it = __start_emll_models; it < __stop_emll_models; it++)
    if (use_table(model, *it, print)) return EMLL_OK;
  char beside[PATH_MAX];
  bool in_pack = !desc->kernels && is_in_pack(desc->path, "lib/libemll_kernels.so", beside);
  if (desc->kernels || in_pack) {
    if (!emll_loads_libraries)
      return emll_fail(EMLL_BAD_PACK, "libemll.a loads no kernels: link this model's lib/model.o");
    EMLL_TRY(emll_open_kernels(in_pack ? beside : desc->kernels, &model->kernels));
    if (use_table(model, model->kernels.table, print)) return EMLL_OK;
  }
  return emll_fail(EMLL_BAD_PACK,
                   "these weights belong to other kernels: use the libemll_kernels.so of the pack "
                   "that they came in");
}

static emll_status choose_route(emll_model *model) {
  const emll_context *context = model->context;
  const emll_table *table = model->kernels.table;
  EMLL_TRY(emll_require_features(table, context->features, "this CPU or context lacks"));
  model->route = model->program->routes; /* the last needs only the table's features */
  while (model->route->features & ~context->features) model->route++;
  bool shares_table = table == context->kernels.table;
  emll_cpu cpu;
  if (!shares_table) emll_detect_cpu(&cpu);
  for (int n = 0; n < context->cpu_count; n++) {
    int recipe = shares_table
                     ? context->recipe_of_cpu[n]
                     : emll_recipe_of_part(table, cpu.parts[n], cpu.features | context->features);
    model->recipe_of_cpu[n] = (uint8_t)smaller(recipe, table->recipe_count);
    model->mixed_cores |= model->recipe_of_cpu[n] != model->recipe_of_cpu[0];
  }
  return EMLL_OK;
}

static emll_status set_memory_aside(emll_model *model, int32_t runs) {
  const emll_program *program = model->program;
  emll_workers *workers = &model->context->workers;
  uint64_t bytes = scratch_offset(model->route, workers->threads) + EMLL_CACHE_LINE;
  for (int n = program->input_count; n < port_count(program); n++)
    bytes += whole_lines(program->ports[n].most_bytes);
  int64_t usual = smaller(emll_count_cpus(&workers->cpus), (int64_t)(USUAL_ARENAS_BYTES / bytes));
  for (int64_t n = runs ? runs : smaller(larger(usual, 1), EMLL_MAX_THREADS); n > 0; n--) {
    char *workspace = bytes <= PTRDIFF_MAX ? emll_allocate((size_t)bytes) : NULL;
    if (!workspace)
      return emll_fail(EMLL_OUT_OF_RESOURCES, "out of memory for an arena of %llu bytes",
                       (unsigned long long)bytes);
    model->workspaces[model->runs++].memory = workspace;
  }
  emll_pool *pool;
  return workers->threads > 1 ? emll_pool_of(workers, &pool) : EMLL_OK;
}

static emll_status set_up(const emll_model_desc *desc, emll_model *model) {
  uint64_t fingerprint = 0;
  EMLL_TRY(read_header(desc, model, &fingerprint));
  EMLL_TRY(find_program(desc, model, fingerprint));
  if (model->weights.size < model->program->weights_bytes)
    return emll_fail(EMLL_BAD_FILE, "the model's weights are cut short, at %zu of %llu bytes",
                     model->weights.size, (unsigned long long)model->program->weights_bytes);
  if (model->weights.data[model->program->weights_bytes - 1] != '\n')
    return emll_fail(EMLL_BAD_FILE, "the model's weights end in zeros: copy the file again");
  EMLL_TRY(choose_route(model));
  return set_memory_aside(model, desc->runs);
}

emll_status emll_open_model(emll_context *context, const emll_model_desc *desc, emll_model **made) {
  EMLL_REQUIRE(context && made, "context or model is NULL");
  EMLL_TRY(emll_check_struct("desc", desc, sizeof *desc));
  EMLL_TRY(emll_require_cpu(context, "models"));
  EMLL_REQUIRE(desc->flags <= EMLL_COPY_WEIGHTS, "flags has an unknown bit set");
  EMLL_REQUIRE(!desc->path != !desc->memory, "set either path or memory");
  EMLL_REQUIRE(desc->runs >= 0 && desc->runs <= EMLL_MAX_THREADS, "runs is %d; it can be 0 to %d",
               desc->runs, EMLL_MAX_THREADS);
  emll_model *model = calloc(1, sizeof *model);
  if (!model) return emll_fail(EMLL_OUT_OF_RESOURCES, "out of memory for a model");
  model->context = context, model->process = getpid();
  pthread_mutex_init(&model->lock, NULL);
  pthread_cond_init(&model->freed, NULL);
  emll_status status = set_up(desc, model);
  if (status == EMLL_OK) *made = model;
  else emll_close_model(model);
  return status;
}

void emll_close_model(emll_model *model) {
  if (!model) return;
  for (int n = 0; n < model->runs; n++) free(model->workspaces[n].memory);
  if (model->kernels.library) emll_close_kernels(&model->kernels);
  emll_close_mapping(&model->weights);
  if (model->process == getpid()) {
    pthread_cond_destroy(&model->freed);
    pthread_mutex_destroy(&model->lock);
  }
  free(model);
}

emll_status emll_get_model_info(const emll_model *model, emll_model_info *target) {
  EMLL_REQUIRE(model, "model is NULL");
  const emll_program *program = model->program;
  emll_model_info info = {.runs = model->runs,
                          .input_count = program->input_count,
                          .output_count = program->output_count,
                          .inputs = program->ports,
                          .outputs = program->ports + program->input_count,
                          .arena_bytes = model->route->arena_bytes};
  return emll_write_struct("info", target, &info, sizeof info);
}
