#include "workers.h"

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

#include "status.h"

typedef struct {
  struct emll_pool *pool;
  pthread_t thread;
  void *scratch;
} helper;

typedef struct emll_pool {
  pid_t process;
  pthread_mutex_t lock;
  pthread_cond_t posted, finished;
  emll_work *work; /* set while a caller has the pool */
  void *job;
  int wanted, working; /* helpers that may yet join the job, and that are in it */
  bool stopping;
  int count;
  helper helpers[];
} emll_pool;

void *emll_allocate(size_t bytes) {
  void *memory;
  return posix_memalign(&memory, EMLL_CACHE_LINE, bytes) ? NULL : memory;
}

static emll_status no_scratch(void) {
  return emll_fail(EMLL_OUT_OF_RESOURCES, "out of memory for a thread's scratch");
}

static void *help(void *argument) {
  helper *self = argument;
  emll_pool *pool = self->pool;
  pthread_mutex_lock(&pool->lock);
  while (!pool->stopping) {
    if (!pool->wanted) {
      pthread_cond_wait(&pool->posted, &pool->lock);
      continue;
    }
    pool->wanted--, pool->working++;
    pthread_mutex_unlock(&pool->lock);
    pool->work(pool->job, self->scratch);
    pthread_mutex_lock(&pool->lock);
    if (!--pool->working) pthread_cond_signal(&pool->finished);
  }
  pthread_mutex_unlock(&pool->lock);
  return NULL;
}

static void free_pool(emll_pool *pool) {
  /* A forked child has the pool's memory but none of its threads, and the lock may be held. */
  if (pool->process == getpid()) {
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->posted);
    pthread_mutex_unlock(&pool->lock);
    for (int n = 0; n < pool->count; n++) pthread_join(pool->helpers[n].thread, NULL);
    pthread_cond_destroy(&pool->posted);
    pthread_cond_destroy(&pool->finished);
    pthread_mutex_destroy(&pool->lock);
  }
  for (int n = 0; n < pool->count; n++) free(pool->helpers[n].scratch);
  free(pool);
}

static emll_status add_helper(emll_pool *pool) {
  helper *added = &pool->helpers[pool->count];
  added->pool = pool;
  if (!(added->scratch = emll_allocate(EMLL_SCRATCH_BYTES))) return no_scratch();
  /* The application's signals belong to its own threads. Faults stay with whoever causes them. */
  sigset_t blocked, before;
  sigfillset(&blocked);
  sigdelset(&blocked, SIGSEGV), sigdelset(&blocked, SIGBUS), sigdelset(&blocked, SIGILL);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  int error = pthread_create(&added->thread, NULL, help, added);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (error) {
    free(added->scratch);
    return emll_fail(EMLL_OUT_OF_RESOURCES, "cannot start a thread: %s", strerror(error));
  }
  pool->count++;
  return EMLL_OK;
}

static emll_status start_pool(int helpers, emll_pool **started) {
  emll_pool *pool = calloc(1, sizeof *pool + (size_t)helpers * sizeof(helper));
  if (!pool) return emll_fail(EMLL_OUT_OF_RESOURCES, "out of memory for the thread pool");
  pool->process = getpid();
  pthread_mutex_init(&pool->lock, NULL);
  pthread_cond_init(&pool->posted, NULL);
  pthread_cond_init(&pool->finished, NULL);
  emll_status status = EMLL_OK;
  while (status == EMLL_OK && pool->count < helpers) status = add_helper(pool);
  if (status == EMLL_OK) *started = pool;
  else free_pool(pool);
  return status;
}

static emll_status running_pool(emll_workers *workers, emll_pool **pool) {
  emll_pool *found = atomic_load(&workers->pool);
  if (found && found->process == getpid()) {
    *pool = found;
    return EMLL_OK;
  }
  /* One inherited through fork is left where it is: another caller may be looking at it. */
  EMLL_TRY(start_pool(workers->threads - 1, pool));
  if (!atomic_compare_exchange_strong(&workers->pool, &found, *pool)) {
    free_pool(*pool);
    *pool = found;
  }
  return EMLL_OK;
}

/* While another caller has the pool, this one works alone rather than wait. */
static void share(emll_pool *pool, int helpers, emll_work *work, void *job, void *scratch) {
  pthread_mutex_lock(&pool->lock);
  bool ours = !pool->work;
  if (ours) pool->work = work, pool->job = job, pool->wanted = helpers;
  pthread_mutex_unlock(&pool->lock);
  for (int n = 0; ours && n < helpers; n++) pthread_cond_signal(&pool->posted);
  work(job, scratch);
  if (!ours) return;
  pthread_mutex_lock(&pool->lock);
  pool->wanted = 0; /* a helper that has not woken yet is not waited for */
  while (pool->working) pthread_cond_wait(&pool->finished, &pool->lock);
  pool->work = NULL;
  pthread_mutex_unlock(&pool->lock);
}

emll_status emll_run(emll_workers *workers, int threads, emll_work *work, void *job) {
  emll_pool *pool = NULL;
  if (threads > 1) EMLL_TRY(running_pool(workers, &pool));
  void *scratch = atomic_exchange(&workers->spare_scratch, NULL);
  if (!scratch && !(scratch = emll_allocate(EMLL_SCRATCH_BYTES))) return no_scratch();
  if (pool) share(pool, threads - 1, work, job, scratch);
  else work(job, scratch);
  if ((scratch = atomic_exchange(&workers->spare_scratch, scratch))) free(scratch);
  return EMLL_OK;
}

void emll_stop_workers(emll_workers *workers) {
  emll_pool *pool = atomic_load(&workers->pool);
  if (pool) free_pool(pool);
  free(atomic_load(&workers->spare_scratch));
}
