/* Each step is cut into a lane for each thread, and each lane into a few shares. A thread waits
 * until all earlier steps are done, takes the shares of its own lane, and then helps in the others.
 * So threads are woken once for a run, and a slow core takes fewer shares. A lane is the same part
 * of every step, so a thread mostly reads rows that it wrote itself, from its own cache.
 */
#include "steps.h"

#include <sched.h>

#include "base/status.h"

enum {
  CYCLES_IN_SHARE = 1 << 14, /* fewer do not repay moving their data between cores */
  SHARES_IN_LANE = 4,
  POLLS_BEFORE_YIELD = 1 << 10
};

/* Shares are numbered on through the program, with SHARES_IN_LANE numbers for each step. */
typedef struct {
  _Alignas(EMLL_CACHE_LINE) _Atomic(int32_t) next;
} lane;

typedef struct {
  const emll_model_run *run;
  const emll_watcher *watcher;
  lane *lanes;
  _Atomic(int) joined;
  _Atomic(const char *) failure;
  _Alignas(EMLL_CACHE_LINE) _Atomic(int32_t) done; /* shares */
} job;

typedef struct {
  int32_t lanes, each;
} cut;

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

static cut cut_of(const emll_model_run *run, const emll_model_step *step, int64_t units) {
  if (run->threads == 1 || step->guard) return (cut){1, 1};
  int64_t worthwhile = run->model->program->size(step->cycles, run->symbols) / CYCLES_IN_SHARE;
  int32_t most = (int32_t)larger(smaller(smaller(worthwhile, units), INT32_MAX), 1);
  int32_t lanes = (int32_t)smaller(most, run->threads);
  /* Threads that share a unit would only take turns on it. */
  if (step->on_matrix_unit) lanes = (int32_t)smaller(lanes, run->model->context->matrix_units);
  return (cut){lanes, lanes > 1 ? (int32_t)smaller(most / lanes, SHARES_IN_LANE) : 1};
}

/* One of the `count` shares from the number `first` on, or -1 if all are taken. */
static int32_t claim(lane *in, int32_t first, int32_t count) {
  for (int32_t next = atomic_load(&in->next); next < first + count;) {
    int32_t share = (int32_t)larger(next - first, 0);
    if (atomic_compare_exchange_weak(&in->next, &next, first + share + 1)) return share;
  }
  return -1;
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

/* The first thread to join has lane 0, and so all steps that are not shared. It could finish alone.
 */
static void work(void *argument, void *unused) {
  (void)unused;
  job *shared = argument;
  const emll_model_run *run = shared->run;
  const emll_route *route = run->model->route;
  int32_t own = atomic_fetch_add(&shared->joined, 1), before = 0;
  char *scratch = run->workspace + scratch_offset(route, own);
  for (int32_t number = 0; number < route->step_count; number++) {
    const emll_model_step *step = &route->steps[number];
    if (step->on_neon && run->model->program->size(step->too_few_rows, run->symbols))
      step = step->on_neon;
    int64_t units = run->model->program->size(step->units, run->symbols);
    cut by = cut_of(run, step, units);
    int32_t shares = by.lanes * by.each;
    const char *result = address_of(run, step->buffers[0]);
    if (own < by.lanes) wait_for(shared, before);
    for (int32_t n = 0; own < by.lanes && n < by.lanes; n++) {
      int32_t in = own + n - (own + n < by.lanes ? 0 : by.lanes), share;
      while ((share = claim(&shared->lanes[in], number * SHARES_IN_LANE, by.each)) >= 0) {
        share += in * by.each;
        if (!atomic_load(&shared->failure))
          call_kernel(run, step, units * share / shares, units * (share + 1) / shares, scratch);
        if (step->guard && !atomic_load(&shared->failure) && *result)
          atomic_store(&shared->failure, step->guard);
        atomic_fetch_add(&shared->done, 1);
      }
    }
    before += shares;
    if (shared->watcher && !own) { /* which counts as one more share */
      wait_for(shared, before);
      shared->watcher->after_step(shared->watcher->user, number, result);
      atomic_fetch_add(&shared->done, 1);
    }
    before += shared->watcher != NULL;
  }
}

emll_status emll_run_steps(const emll_model_run *run, const emll_watcher *watcher) {
  lane lanes[run->threads];
  for (int n = 0; n < run->threads; n++) atomic_init(&lanes[n].next, 0);
  job shared = {run, watcher, lanes};
  EMLL_TRY(emll_run(&run->model->context->workers, NULL, run->threads, false, work, &shared));
  const char *failure = atomic_load(&shared.failure);
  return failure ? emll_fail(EMLL_INVALID_ARGUMENT, "%s", failure) : EMLL_OK;
}
