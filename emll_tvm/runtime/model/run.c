#include "run.h"

#include <sched.h>

#include "base/status.h"
#include "ports.h"

/* The first that is free, so that a single caller touches only one. To a forked child, those that
 * its parent was running in are free too. */
static emll_workspace *claim_workspace(emll_model *model, pid_t self) {
  for (emll_workspace *it = model->workspaces; it < model->workspaces + model->runs; it++)
    if (atomic_exchange(&it->user, self) != self) return it;
  return NULL;
}

static emll_workspace *take_workspace(emll_model *model, pid_t self) {
  emll_workspace *taken;
  if (self != model->process) {
    while (!(taken = claim_workspace(model, self))) sched_yield();
    return taken;
  }
  pthread_mutex_lock(&model->lock);
  while (!(taken = claim_workspace(model, self))) pthread_cond_wait(&model->freed, &model->lock);
  pthread_mutex_unlock(&model->lock);
  return taken;
}

static void free_workspace(emll_model *model, emll_workspace *workspace) {
  if (atomic_exchange(&workspace->user, 0) != model->process) return;
  pthread_mutex_lock(&model->lock);
  pthread_cond_signal(&model->freed);
  pthread_mutex_unlock(&model->lock);
}

emll_status emll_run_watched(emll_model *model, const emll_run_desc *desc,
                             const emll_watcher *watcher) {
  EMLL_REQUIRE(model, "model is NULL");
  const emll_program *program = model->program;
  char *ports[port_count(program)];
  emll_model_run run = {model, model->context->workers.threads, .ports = ports};
  EMLL_TRY(emll_match_tensors(desc, &run));
  EMLL_REQUIRE(desc->threads >= 0, "threads is negative");
  emll_workspace *workspace = take_workspace(model, getpid());
  run.workspace = workspace->memory;
  char *spare = run.workspace + scratch_offset(model->route, run.threads);
  for (int n = program->input_count; n < port_count(program); n++)
    if (!ports[n]) ports[n] = spare, spare += whole_lines(program->ports[n].most_bytes);
  if (desc->threads) run.threads = (int)smaller(run.threads, desc->threads);
  emll_status status = emll_run_steps(&run, watcher);
  free_workspace(model, workspace);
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
