#include <stdlib.h>

#include "base/types.h"
#include "base/workers.h"
#include "compat.h"

const emll_execution emll_compat_serial = {.threads = 1};

/* Never destroyed: other threads may still be calling while the process exits. */
static _Atomic(emll_context *) shared;

/* There is no lock, which a fork could copy while it is held. Instead, racing threads each create a
 * context, and all but the first destroy theirs. */
static emll_context *create(void) {
  emll_options options;
  emll_options_init(&options);
  const char *limit = getenv("OMP_NUM_THREADS"); /* which bounds EMLL's threads */
  if (limit) options.threads = (int32_t)smaller(larger(atol(limit), 0), EMLL_MAX_THREADS);
  emll_context *created, *first = NULL;
  if (emll_create(&options, &created) != EMLL_OK) return NULL;
  if (atomic_compare_exchange_strong(&shared, &first, created)) return created;
  emll_destroy(created);
  return first;
}

emll_context *emll_compat_context(void) {
  emll_context *context = atomic_load(&shared);
  return context ? context : create();
}
