#include "workers.h"

#include <stdlib.h>

#include "float_mode.h"
#include "status.h"
#include "thread_pool.h"
#include "types.h"

typedef struct {
  const emll_workers *workers;
  emll_work *work;
  void *job;
  int threads;
  uintptr_t float_mode; /* the caller's, so that a result does not depend on who computes it */
  _Atomic(int) joined;
  void *scratch[EMLL_MAX_THREADS];
} team;

static const emll_execution defaults;

void *emll_allocate(size_t bytes) {
  void *memory;
  return posix_memalign(&memory, EMLL_CACHE_LINE, bytes) ? NULL : memory;
}

emll_status emll_check_execution(const emll_execution *execution) {
  if (!execution) return EMLL_OK;
  const emll_thread_pool *pool = execution->pool;
  EMLL_REQUIRE(execution->threads >= 0, "threads is negative");
  EMLL_REQUIRE(!pool || (pool->run && pool->threads > 0), "the lent pool needs run and threads");
  EMLL_REQUIRE(!execution->scratch || execution->scratch_size >= EMLL_SCRATCH_BYTES,
               "the scratch has %llu bytes, and a thread needs %d",
               (unsigned long long)execution->scratch_size, EMLL_SCRATCH_BYTES);
  return EMLL_OK;
}

int emll_execution_limit(const emll_workers *workers, const emll_execution *execution) {
  int64_t limit =
      execution->pool ? smaller(execution->pool->threads, EMLL_MAX_THREADS) : workers->threads;
  if (execution->threads) limit = smaller(limit, execution->threads);
  if (execution->scratch)
    limit = smaller(limit, (int64_t)(execution->scratch_size / EMLL_SCRATCH_BYTES));
  return (int)limit;
}

/* Every thread gets back the CPUs that it had: it may be the caller, or one that was lent. */
static void take_part(const team *all, int number) {
  const emll_workers *workers = all->workers;
  emll_cpu_mask before;
  bool strayed = workers->confined && !has_cpu(&workers->cpus, emll_current_cpu());
  bool moved = strayed && emll_confine(&workers->cpus, &before);
  all->work(all->job, all->scratch[number]);
  if (moved) emll_set_cpus(&before);
}

static void join(void *argument) {
  team *all = argument;
  int number = atomic_fetch_add(&all->joined, 1);
  if (number >= all->threads) return;
  uintptr_t own = float_mode();
  if (own != all->float_mode) set_float_mode(all->float_mode);
  take_part(all, number);
  if (own != all->float_mode) set_float_mode(own);
}

static void *take_scratch(emll_workers *workers, const emll_execution *execution, int number) {
  if (execution->scratch) {
    char *own = (char *)execution->scratch + (size_t)number * EMLL_SCRATCH_BYTES;
    return own + (-(uintptr_t)own & (EMLL_CACHE_LINE - 1));
  }
  return borrow_scratch(workers, number);
}

emll_status emll_pool_of(emll_workers *workers, emll_pool **pool) {
  const emll_cpu_mask *cpus = workers->confined ? &workers->cpus : NULL;
  return emll_running_pool(&workers->pool, workers->threads - 1, cpus, pool);
}

emll_status emll_run_team(emll_workers *workers, const emll_execution *execution, int threads,
                          bool needs_scratch, emll_work *work, void *job) {
  if (!execution) execution = &defaults;
  emll_pool *pool = NULL;
  if (threads > 1 && !execution->pool) EMLL_TRY(emll_pool_of(workers, &pool));
  team all;
  all.workers = workers, all.work = work, all.job = job, all.threads = threads;
  all.float_mode = float_mode();
  atomic_init(&all.joined, 0);
  int ready = 0;
  for (; ready < threads; ready++) {
    all.scratch[ready] = needs_scratch ? take_scratch(workers, execution, ready) : NULL;
    if (needs_scratch && !all.scratch[ready]) break;
  }

  if (ready == threads) {
    if (threads == 1) take_part(&all, 0);
    else if (pool) emll_share(pool, threads - 1, join, &all);
    else execution->pool->run(execution->pool->user, join, &all, threads);
  }
  for (int n = 0; needs_scratch && !execution->scratch && n < ready; n++)
    keep_scratch(workers, n, all.scratch[n]);
  return ready == threads ? EMLL_OK : emll_fail(EMLL_OUT_OF_RESOURCES, "out of memory for scratch");
}

void emll_stop_workers(emll_workers *workers) {
  emll_pool *pool = atomic_load(&workers->pool);
  if (pool) emll_free_pool(pool);
  for (int n = 0; n < EMLL_MAX_THREADS; n++) free(atomic_load(&workers->spare_scratch[n]));
}
