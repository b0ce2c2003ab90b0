#include "timing.h"

#include <signal.h>
#include <time.h>
#include <unistd.h>

#include "base/status.h"
#include "gpu/gpu.h"

enum { FEWEST_SAMPLES = 3 }; /* as in stopwatch.py */
/* In seconds. A sample is long enough that reading the clock does not count. */
static const double warm_up_time = 5e-3, sample_time = 4e-4, sampling_time = 25e-3;

emll_status emll_pin(const uint8_t *wanted) {
  emll_cpu_mask mask = {{0}}, before;
  for (int cpu = 0; cpu < EMLL_MASK_CPUS; cpu++)
    if (wanted[cpu]) mask.words[cpu / EMLL_WORD_BITS] |= 1ul << cpu % EMLL_WORD_BITS;
  EMLL_REQUIRE(emll_confine(&mask, &before),
               "the cluster's CPUs are offline, or closed to the agent: wake the device");
  return EMLL_OK;
}

static void end_hung_call(int number) {
  static const char message[] = "a call ran past its time limit\n";
  ssize_t written = write(STDERR_FILENO, message, sizeof message - 1);
  (void)number, (void)written;
  _exit(0); /* any other status stops a TVM RPC server for good */
}

void emll_limit_time(const emll_trial *trial) {
  signal(SIGALRM, end_hung_call);
  alarm(trial ? (unsigned)trial->limit_seconds : 0);
}

double emll_seconds(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static emll_status time_calls(const emll_prepared *prepared, const emll_gemm_desc *gemm,
                              const emll_trial *trial, int64_t calls, double *seconds) {
  alarm((unsigned)trial->limit_seconds);
  double start = emll_seconds();
  for (int64_t n = 0; n < calls; n++)
    EMLL_TRY(emll_run_prepared(prepared, gemm->a, gemm->b, gemm->c));
  *seconds = emll_seconds() - start;
  return EMLL_OK;
}

static emll_status take_samples(emll_context *context, const emll_prepared *prepared,
                                const emll_gemm_desc *gemm, emll_trial *trial) {
  int64_t calls = 1;
  double seconds = 0;
  if (context->gpu) EMLL_TRY(time_calls(prepared, gemm, trial, 1, &seconds)); /* which compiles */
  for (double start = emll_seconds(); emll_seconds() - start < warm_up_time;) {
    EMLL_TRY(time_calls(prepared, gemm, trial, calls, &seconds));
    if (seconds < sample_time) calls *= 2;
  }
  double start = emll_seconds();
  for (trial->count = 0; trial->count < EMLL_MAX_SAMPLES; trial->count++) {
    if (trial->count >= FEWEST_SAMPLES && emll_seconds() - start > sampling_time) break;
    EMLL_TRY(time_calls(prepared, gemm, trial, calls, &seconds));
    trial->samples[trial->count] = seconds / (double)calls;
  }
  return EMLL_OK;
}

static emll_status measure(emll_context *context, const emll_gemm_desc *gemm, emll_trial *trial) {
  emll_prepared *prepared;
  EMLL_TRY(emll_prepare_gemm(context, gemm, &prepared));
  emll_status status = take_samples(context, prepared, gemm, trial);
  emll_free_prepared(prepared);
  return status;
}

static void restrict_plans(emll_context *context, int32_t plan) {
  if (on_gpu(context)) emll_restrict_gpu_plans(context->gpu, plan);
  else emll_restrict_plans(context, plan);
}

emll_status emll_time_gemm(emll_context *context, const emll_gemm_desc *gemm, emll_trial *trial) {
  restrict_plans(context, trial->plan);
  if (trial->recipe) {
    context->planning_recipe = trial->recipe - 1;
    memset(context->recipe_of_cpu, context->planning_recipe, sizeof context->recipe_of_cpu);
  }
  emll_limit_time(trial);
  trial->count = 1;
  emll_status status = trial->modelled ? emll_model_gemm(context, gemm, trial->samples)
                                       : measure(context, gemm, trial);
  emll_limit_time(NULL);
  return status;
}

emll_status emll_plan_choice(emll_context *context, const emll_gemm_desc *gemm, const int32_t *plan,
                             emll_gemm_plan *found) {
  restrict_plans(context, *plan);
  return emll_plan_gemm(context, gemm, found);
}
