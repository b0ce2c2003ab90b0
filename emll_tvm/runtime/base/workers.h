/* The threads and the scratch memory that calls run on. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

#include "affinity.h"

/* A caller's scratch may start anywhere, and loses up to a cache line to alignment. */
enum { EMLL_USABLE_SCRATCH = EMLL_SCRATCH_BYTES - EMLL_CACHE_LINE };

/* Runs on each thread that takes part, and claims pieces of `job` until none is left. So it must
 * be able to finish the job alone. */
typedef void emll_work(void *job, void *scratch);

typedef struct {
  int threads;
  bool confined; /* to `cpus` */
  emll_cpu_mask cpus;
  _Atomic(struct emll_pool *) pool;                /* started by the first call that needs it */
  _Atomic(void *) spare_scratch[EMLL_MAX_THREADS]; /* kept from one call for the next */
} emll_workers;

/* `execution` may be NULL in all of these but the second. */
emll_status emll_check_execution(const emll_execution *execution);
int emll_execution_limit(const emll_workers *workers, const emll_execution *execution);
emll_status emll_run_team(emll_workers *workers, const emll_execution *execution, int threads,
                          bool needs_scratch, emll_work *work, void *job);

static inline int emll_thread_limit(const emll_workers *workers, const emll_execution *execution) {
  return execution ? emll_execution_limit(workers, execution) : workers->threads;
}

/* Starts the workers' threads, unless they are running. */
emll_status emll_pool_of(emll_workers *workers, struct emll_pool **pool);

/* Memory that starts on a cache line, or NULL. */
void *emll_allocate(size_t bytes);

static inline void *borrow_scratch(emll_workers *workers, int number) {
  void *spare = atomic_exchange(&workers->spare_scratch[number], NULL);
  return spare ? spare : emll_allocate(EMLL_USABLE_SCRATCH);
}

static inline void keep_scratch(emll_workers *workers, int number, void *scratch) {
  void *displaced = atomic_exchange(&workers->spare_scratch[number], scratch);
  if (displaced) free(displaced);
}

/* Runs `work` on up to `threads` threads. If it fails, nothing has run. */
static inline emll_status emll_run(emll_workers *workers, const emll_execution *execution,
                                   int threads, bool needs_scratch, emll_work *work, void *job) {
  /* A small call would notice the cost of a team. */
  bool alone = threads == 1 && !(execution && needs_scratch) && !workers->confined;
  void *scratch = alone && needs_scratch ? borrow_scratch(workers, 0) : NULL;
  if (!alone || (needs_scratch && !scratch))
    return emll_run_team(workers, execution, threads, needs_scratch, work, job);
  work(job, scratch);
  if (needs_scratch) keep_scratch(workers, 0, scratch);
  return EMLL_OK;
}

void emll_stop_workers(emll_workers *workers);
