/* Each step is cut into shares, which are numbered on through the whole program. A thread claims
 * the next number, and waits until the shares of all earlier steps are done. So threads are woken
 * once for a run, a slow core takes fewer shares, and any one thread could finish alone.
 */
#include "steps.h"

#include <sched.h>

#include "base/status.h"

enum {
  CYCLES_IN_SHARE = 1 << 14, /* fewer do not repay moving their data between cores */
  SHARES_PER_THREAD = 3,
  POLLS_BEFORE_YIELD = 1 << 10
};

typedef struct {
  const emll_model_run *run;
  const emll_watcher *watcher;
  _Atomic(int) joined;
  _Atomic(const char *) failure;
  _Alignas(EMLL_CACHE_LINE) _Atomic(int32_t) claimed;
  _Alignas(EMLL_CACHE_LINE) _Atomic(int32_t) done;
} job;

static char *address_of(const emll_model_run *run, emll_buffer buffer) {
  switch (buffer.home) {
    case EMLL_IN_ARENA:
      return run->workspace + buffer.at;
    case EMLL_IN_WEIGHTS:
      return (char *)run->model->weights.data + buffer.at;
    case EMLL_IN_INPUT:
      return run->ports[buffer.at];
    default:
      return run->ports[(uint64_t)run->model->program->input_count + buffer.at];
  }
}

static int32_t shares_of(const emll_model_run *run, const emll_model_step *step, int64_t units) {
  if (run->threads == 1 || step->guard) return 1;
  int64_t worthwhile = run->model->program->size(step->cycles, run->symbols) / CYCLES_IN_SHARE;
  return (int32_t)larger(smaller(smaller(worthwhile, units), run->threads * SHARES_PER_THREAD), 1);
}

static void call_kernel(const emll_model_run *run, const emll_model_step *step, int64_t first,
                        int64_t end, char *scratch) {
  const emll_model *model = run->model;
  char *buffers[step->buffer_count];
  for (int n = 0; n < step->buffer_count; n++) buffers[n] = address_of(run, step->buffers[n]);
  int cpu = model->mixed_cores ? emll_current_cpu() : 0;
  bool is_known = cpu >= 0 && cpu < model->context->cpu_count;
  int recipe = is_known ? model->recipe_of_cpu[cpu] : model->kernels.table->recipe_count;
  if (first < end) step->kernels[recipe](run->symbols, buffers, first, end, scratch);
}

static void wait_for(job *shared, int32_t shares) {
  for (int polls = 0; atomic_load(&shared->done) < shares; polls += polls < POLLS_BEFORE_YIELD)
    if (polls == POLLS_BEFORE_YIELD) sched_yield();
}

static void work(void *argument, void *unused) {
  (void)unused;
  job *shared = argument;
  const emll_model_run *run = shared->run;
  const emll_route *route = run->model->route;
  char *scratch = run->workspace + scratch_offset(route, atomic_fetch_add(&shared->joined, 1));
  int32_t mine = atomic_fetch_add(&shared->claimed, 1), before = 0;
  for (const emll_model_step *step = route->steps; step < route->steps + route->step_count;
       step++) {
    int64_t units = run->model->program->size(step->units, run->symbols);
    int32_t shares = shares_of(run, step, units);
    const char *result = address_of(run, step->buffers[0]);
    /* A watcher has a share of its own, after the step's. */
    for (int32_t end = before + shares + !!shared->watcher; mine < end;) {
      int32_t share = mine - before;
      wait_for(shared, share < shares ? before : mine);
      if (share == shares) {
        shared->watcher->after_step(shared->watcher->user, (int32_t)(step - route->steps), result);
      } else if (!atomic_load(&shared->failure)) {
        call_kernel(run, step, units * share / shares, units * (share + 1) / shares, scratch);
        if (step->guard && *result) atomic_store(&shared->failure, step->guard);
      }
      atomic_fetch_add(&shared->done, 1);
      mine = atomic_fetch_add(&shared->claimed, 1);
    }
    before += shares + !!shared->watcher;
  }
}

emll_status emll_run_steps(const emll_model_run *run, const emll_watcher *watcher) {
  job shared = {run, watcher};
  EMLL_TRY(emll_run(&run->model->context->workers, NULL, run->threads, false, work, &shared));
  const char *failure = atomic_load(&shared.failure);
  return failure ? emll_fail(EMLL_INVALID_ARGUMENT, "%s", failure) : EMLL_OK;
}
