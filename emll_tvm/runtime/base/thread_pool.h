/* A context's own threads. They sleep between calls. */
#pragma once

#include <stdatomic.h>

#include "affinity.h"

typedef struct emll_pool emll_pool;

/* The pool in `kept`, which is started if there is none, or if this is a forked child. Its threads
 * keep to `cpus`, unless that is NULL. */
emll_status emll_running_pool(_Atomic(emll_pool *) *kept, int helpers, const emll_cpu_mask *cpus,
                              emll_pool **pool);

/* Runs `task` on the caller, and on up to `helpers` others that wake in time. While another caller
 * has the pool, this one works alone rather than wait. */
void emll_share(emll_pool *pool, int helpers, void (*task)(void *), void *argument);

void emll_free_pool(emll_pool *pool);
