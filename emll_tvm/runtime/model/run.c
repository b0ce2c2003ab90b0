#include "run.h"

#include "base/status.h"
#include "ports.h"

/* The one that was freed last, so that a single caller touches only one. */
static char *take_workspace(emll_model *model) {
  pthread_mutex_lock(&model->lock);
  while (!model->free_count) pthread_cond_wait(&model->freed, &model->lock);
  char *workspace = model->workspaces[--model->free_count];
  pthread_mutex_unlock(&model->lock);
  return workspace;
}

static void free_workspace(emll_model *model, char *workspace) {
  pthread_mutex_lock(&model->lock);
  model->workspaces[model->free_count++] = workspace;
  pthread_mutex_unlock(&model->lock);
  pthread_cond_signal(&model->freed);
}

emll_status emll_run_watched(emll_model *model, const emll_run_desc *desc,
                             const emll_watcher *watcher) {
  EMLL_REQUIRE(model, "model is NULL");
  const emll_program *program = model->program;
  char *ports[port_count(program)];
  emll_model_run run = {model, model->context->workers.threads, .ports = ports};
  EMLL_TRY(emll_match_tensors(desc, &run));
  EMLL_REQUIRE(desc->threads >= 0, "threads is negative");
  run.workspace = take_workspace(model);
  char *spare = run.workspace + scratch_offset(model->route, run.threads);
  for (int n = program->input_count; n < port_count(program); n++)
    if (!ports[n]) ports[n] = spare, spare += whole_lines(program->ports[n].most_bytes);
  if (desc->threads) run.threads = (int)smaller(run.threads, desc->threads);
  emll_status status = emll_run_steps(&run, watcher);
  free_workspace(model, run.workspace);
  if (status == EMLL_OK) emll_describe_outputs(desc, &run, false);
  return status;
}

emll_status emll_run_model(emll_model *model, const emll_run_desc *desc) {
  return emll_run_watched(model, desc, NULL);
}

emll_status emll_shape_outputs(const emll_model *model, const emll_run_desc *desc) {
  EMLL_REQUIRE(model, "model is NULL");
  emll_model_run run = {model};
  EMLL_TRY(emll_match_tensors(desc, &run));
  emll_describe_outputs(desc, &run, true);
  return EMLL_OK;
}
