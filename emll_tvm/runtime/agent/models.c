#include "models.h"

#include "base/status.h"
#include "model/run.h"

enum { FEWEST_RUNS = 5 };
static const double sampling_time = 1; /* second */

static void copy_result(void *user, int32_t step, const char *result) {
  emll_trace *left = user;
  memcpy(left->results, result, (size_t)left->bytes[step]);
  left->results += left->bytes[step];
}

emll_status emll_trace_model(emll_model *model, const emll_run_desc *run, const emll_trace *trace) {
  emll_trace left = *trace;
  return emll_run_watched(model, run, &(emll_watcher){copy_result, &left});
}

typedef struct {
  double (*clock)(void);
  double last, *steps;
} stopwatch;

static void note_time(void *user, int32_t step, const char *result) {
  (void)result;
  stopwatch *watch = user;
  double now = watch->clock(), taken = now - watch->last;
  if (!watch->steps[step] || taken < watch->steps[step]) watch->steps[step] = taken;
  watch->last = now;
}

emll_status emll_time_steps(emll_model *model, const emll_run_desc *run, double (*clock)(void),
                            double *steps) {
  stopwatch watch = {clock, clock(), steps};
  return emll_run_watched(model, run, &(emll_watcher){note_time, &watch});
}

static emll_status take_samples(emll_model *model, const emll_run_desc *run, emll_trial *trial,
                                double *steps) {
  EMLL_TRY(emll_run_model(model, run));
  double start = emll_seconds();
  for (trial->count = 0; trial->count < EMLL_MAX_SAMPLES; trial->count++) {
    if (trial->count >= FEWEST_RUNS && emll_seconds() - start > sampling_time) break;
    EMLL_TRY(emll_time_steps(model, run, emll_seconds, steps));
    double before = emll_seconds();
    EMLL_TRY(emll_run_model(model, run));
    trial->samples[trial->count] = emll_seconds() - before;
  }
  return EMLL_OK;
}

emll_status emll_time_model(emll_model *model, const emll_run_desc *run, emll_trial *trial,
                            double *steps) {
  emll_limit_time(trial);
  emll_status status = trial->modelled ? emll_count_model_cycles(model, run, steps)
                                       : take_samples(model, run, trial, steps);
  emll_limit_time(NULL);
  return status;
}
