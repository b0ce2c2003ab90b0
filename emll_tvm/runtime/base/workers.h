/* The threads and the scratch memory that calls run on. */
#ifndef EMLL_WORKERS_H
#define EMLL_WORKERS_H

#include <stdatomic.h>
#include <stdbool.h>

#include "affinity.h"

enum { EMLL_MAX_THREADS = 256, EMLL_CACHE_LINE = 64 };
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

/* `execution` may be NULL in all of these. */
emll_status emll_check_execution(const emll_execution *execution);
int emll_thread_limit(const emll_workers *workers, const emll_execution *execution);

/* Runs `work` on up to `threads` threads. If it fails, nothing has run. */
emll_status emll_run(emll_workers *workers, const emll_execution *execution, int threads,
                     bool needs_scratch, emll_work *work, void *job);
void emll_stop_workers(emll_workers *workers);

/* Memory that starts on a cache line, or NULL. */
void *emll_allocate(size_t bytes);

#endif
