/* Shares a program's steps among threads. */
#pragma once

#include "model.h"

/* Is told of each step when that is done, on one of the run's threads. */
typedef struct {
  void (*after_step)(void *user, int32_t step, const char *result);
  void *user;
} emll_watcher;

/* `watcher` may be NULL. */
emll_status emll_run_steps(const emll_model_run *run, const emll_watcher *watcher);
