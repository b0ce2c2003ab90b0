/* An open model, and a run of it.
 *
 *   open.c    finds the weights and their program, and sets the arenas aside
 *   ports.c   checks a run's tensors against the program
 *   steps.c   shares the steps among threads
 *   run.c     does the last two, in a free arena
 */
#pragma once

#include <pthread.h>
#include <unistd.h>

#include "base/context.h"
#include "base/mapping.h"
#include "program.h"

/* Holds the arena, a scratch for each thread, and the outputs that the caller leaves out. */
typedef struct {
  char *memory;
  _Atomic(pid_t) user; /* the process that is running in it, or 0 */
} emll_workspace;

struct emll_model {
  emll_context *context;
  emll_kernels kernels; /* with a `library` only if this model opened it */
  const emll_program *program;
  const emll_route *route;
  emll_mapping weights;
  uint8_t recipe_of_cpu[EMLL_MAX_CPUS]; /* among its own table's */
  bool mixed_cores;
  /* A forked child leaves the lock alone, since a thread that it lacks may hold it. */
  pid_t process;
  pthread_mutex_t lock;
  pthread_cond_t freed;
  int32_t runs;
  emll_workspace workspaces[EMLL_MAX_THREADS];
};

typedef struct {
  const emll_model *model;
  int threads;
  int64_t symbols[EMLL_MAX_SYMBOLS];
  char **ports; /* the data of each input and output */
  char *workspace;
} emll_model_run;

static inline uint64_t whole_lines(uint64_t bytes) {
  return (uint64_t)round_up((int64_t)bytes, EMLL_CACHE_LINE);
}

static inline uint64_t scratch_offset(const emll_route *route, int thread) {
  return whole_lines(route->arena_bytes) + (uint64_t)thread * whole_lines(route->scratch_bytes);
}

static inline int port_count(const emll_program *program) {
  return program->input_count + program->output_count;
}
