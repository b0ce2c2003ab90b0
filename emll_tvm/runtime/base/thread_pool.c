#include "thread_pool.h"

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

#include "status.h"

/* A caller that has run out of work watches for its helpers about as long as it would take to be
 * woken by them, which is tens of microseconds. Helpers never spin, so an idle pool is free. */
enum { POLLS_BEFORE_SLEEP = 1 << 16 };

struct emll_pool {
  pid_t process;
  const emll_cpu_mask *cpus;
  pthread_mutex_t lock;
  pthread_cond_t posted, finished;
  void (*task)(void *); /* set while a caller has the pool */
  void *argument;
  int wanted;           /* helpers that may yet join the job */
  _Atomic(int) working; /* and that are in it; changed only under the lock */
  bool stopping;
  int count;
  pthread_t helpers[];
};

static void *help(void *argument) {
  emll_pool *pool = argument;
  if (pool->cpus) emll_set_cpus(pool->cpus);
  pthread_mutex_lock(&pool->lock);
  while (!pool->stopping) {
    if (!pool->wanted) {
      pthread_cond_wait(&pool->posted, &pool->lock);
      continue;
    }
    pool->wanted--, pool->working++;
    pthread_mutex_unlock(&pool->lock);
    pool->task(pool->argument);
    pthread_mutex_lock(&pool->lock);
    if (!--pool->working) pthread_cond_signal(&pool->finished);
  }
  pthread_mutex_unlock(&pool->lock);
  return NULL;
}

void emll_free_pool(emll_pool *pool) {
  /* A forked child has the pool's memory but none of its threads, and the lock may be held. */
  if (pool->process == getpid()) {
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->posted);
    pthread_mutex_unlock(&pool->lock);
    for (int n = 0; n < pool->count; n++) pthread_join(pool->helpers[n], NULL);
    pthread_cond_destroy(&pool->posted);
    pthread_cond_destroy(&pool->finished);
    pthread_mutex_destroy(&pool->lock);
  }

  free(pool);
}

static bool add_helper(emll_pool *pool) {
  /* The application's signals belong to its own threads. Faults stay with whoever causes them. */
  sigset_t blocked, before;
  sigfillset(&blocked);
  sigdelset(&blocked, SIGSEGV), sigdelset(&blocked, SIGBUS), sigdelset(&blocked, SIGILL);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  int error = pthread_create(&pool->helpers[pool->count], NULL, help, pool);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  pool->count += !error;
  return !error;
}

/* A process that may start no more threads makes do with those that it has. */
static emll_status start_pool(int helpers, const emll_cpu_mask *cpus, emll_pool **started) {
  emll_pool *pool = calloc(1, sizeof *pool + (size_t)helpers * sizeof(pthread_t));
  if (!pool) return emll_fail(EMLL_OUT_OF_RESOURCES, "out of memory for the thread pool");
  pool->process = getpid(), pool->cpus = cpus;
  pthread_mutex_init(&pool->lock, NULL);
  pthread_cond_init(&pool->posted, NULL);
  pthread_cond_init(&pool->finished, NULL);
  while (pool->count < helpers && add_helper(pool)) continue;
  *started = pool;
  return EMLL_OK;
}

emll_status emll_running_pool(_Atomic(emll_pool *) *kept, int helpers, const emll_cpu_mask *cpus,
                              emll_pool **pool) {
  emll_pool *found = atomic_load(kept);
  if (found && found->process == getpid()) {
    *pool = found;
    return EMLL_OK;
  }
  /* One inherited through fork is left where it is: another caller may be looking at it. */
  EMLL_TRY(start_pool(helpers, cpus, pool));
  if (!atomic_compare_exchange_strong(kept, &found, *pool)) {
    emll_free_pool(*pool);
    *pool = found;
  }
  return EMLL_OK;
}

void emll_share(emll_pool *pool, int helpers, void (*task)(void *), void *argument) {
  pthread_mutex_lock(&pool->lock);
  bool ours = !pool->task;
  if (ours) pool->task = task, pool->argument = argument, pool->wanted = helpers;
  pthread_mutex_unlock(&pool->lock);
  for (int n = 0; ours && n < helpers; n++) pthread_cond_signal(&pool->posted);
  task(argument);
  if (!ours) return;
  pthread_mutex_lock(&pool->lock);
  pool->wanted = 0; /* a helper that has not woken yet is not waited for */
  pthread_mutex_unlock(&pool->lock);
  for (int n = 0; n < POLLS_BEFORE_SLEEP; n++)
    if (!atomic_load_explicit(&pool->working, memory_order_relaxed)) break;
  pthread_mutex_lock(&pool->lock);
  while (pool->working) pthread_cond_wait(&pool->finished, &pool->lock);
  pool->task = NULL;
  pthread_mutex_unlock(&pool->lock);
}
