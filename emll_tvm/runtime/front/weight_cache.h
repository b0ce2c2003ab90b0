/* A context's packed copies of weights that their owners have declared constant. */
#pragma once

#include <stdatomic.h>
#include <sys/types.h>

#include "emll.h"

enum { EMLL_CACHE_BUCKETS = 256, EMLL_MAX_CACHED = 4096, EMLL_DEFAULT_CACHE_LIMIT = 256 << 20 };

typedef struct emll_cached emll_cached;

typedef struct {
  uint64_t entries, bytes, limit;
} emll_cache_usage;

/* All zeros make an empty cache with no room. */
typedef struct emll_weight_cache {
  _Atomic(pid_t) locked_by; /* a process, or 0; never held while packing or multiplying */
  emll_cache_usage usage;
  uint64_t clock; /* counts uses, to tell which entry has waited longest */
  uint64_t clearings;
  emll_cached *buckets[EMLL_CACHE_BUCKETS];
} emll_weight_cache;

/* emll_gemm, with b packed at most once for each `key`, shape, order and type. Weights that find no
 * room are used where they lie. `gemm` must be valid, and its b dense. */
emll_status emll_gemm_through_cache(emll_context *context, const emll_gemm_desc *gemm,
                                    const void *key);

/* Drops the entries of `key`, or all if it is NULL. One in use is freed when its call ends. */
void emll_clear_cache(emll_weight_cache *cache, const void *key);
void emll_limit_cache(emll_weight_cache *cache, uint64_t bytes);
emll_cache_usage emll_usage_of_cache(emll_weight_cache *cache);
