/* The threads and the scratch memory that calls run on. */
#ifndef EMLL_WORKERS_H
#define EMLL_WORKERS_H

#include <stdatomic.h>

#include "emll.h"

enum { EMLL_SCRATCH_BYTES = 2 << 20, EMLL_MAX_THREADS = 256, EMLL_CACHE_LINE = 64 };

/* Runs on each thread that takes part, and claims pieces of `job` until none is left. So it must
 * be able to finish the job alone. */
typedef void emll_work(void *job, void *scratch);

typedef struct {
  int threads;
  _Atomic(struct emll_pool *) pool; /* started by the first call that needs it */
  _Atomic(void *) spare_scratch;    /* a caller's, kept for the next */
} emll_workers;

/* Runs `work` on the caller and up to `threads - 1` others. If it fails, nothing has run. */
emll_status emll_run(emll_workers *workers, int threads, emll_work *work, void *job);
void emll_stop_workers(emll_workers *workers);

/* Memory that starts on a cache line, or NULL. */
void *emll_allocate(size_t bytes);

#endif
