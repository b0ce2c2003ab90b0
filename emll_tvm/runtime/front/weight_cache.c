#include "weight_cache.h"

#include <stdlib.h>
#include <unistd.h>

#include "gemm/descriptor.h"

typedef struct {
  const void *key;
  const emll_path *path; /* fixes the type of b and the packed layout */
  int64_t k, n;
  emll_order order;
} identity;

struct emll_cached {
  identity of;
  emll_weights *weights;
  uint64_t bytes, last_use;
  int holders; /* the calls that use it, and the cache while it lists it */
  emll_cached *next;
};

/* ---- With the lock held ---- */

static emll_cached **bucket_of(emll_weight_cache *cache, const void *key) {
  /* Addresses differ in few bits, which a multiplication by 2^64 / phi spreads upwards. */
  uint64_t hash = (uint64_t)(uintptr_t)key * UINT64_C(0x9e3779b97f4a7c15) >> 56;
  return &cache->buckets[hash % EMLL_CACHE_BUCKETS];
}

static emll_cached *find(emll_weight_cache *cache, const identity *wanted) {
  for (emll_cached *entry = *bucket_of(cache, wanted->key); entry; entry = entry->next) {
    const identity *of = &entry->of;
    if (of->key == wanted->key && of->path == wanted->path && of->k == wanted->k &&
        of->n == wanted->n && of->order == wanted->order)
      return entry;
  }
  return NULL;
}

static void let_go(emll_cached *entry) {
  if (--entry->holders) return;
  emll_free_weights(entry->weights);
  free(entry);
}

static void drop(emll_weight_cache *cache, emll_cached **link) {
  emll_cached *entry = *link;
  *link = entry->next;
  cache->usage.entries--;
  cache->usage.bytes -= entry->bytes;
  let_go(entry);
}

static void drop_oldest_until_within_limits(emll_weight_cache *cache) {
  while (cache->usage.bytes > cache->usage.limit || cache->usage.entries > EMLL_MAX_CACHED) {
    emll_cached **oldest = NULL;
    for (int n = 0; n < EMLL_CACHE_BUCKETS; n++)
      for (emll_cached **link = &cache->buckets[n]; *link; link = &(*link)->next)
        if (!oldest || (*link)->last_use < (*oldest)->last_use) oldest = link;
    drop(cache, oldest);
  }
}

static void add(emll_weight_cache *cache, emll_cached *entry) {
  emll_cached **bucket = bucket_of(cache, entry->of.key);
  entry->next = *bucket, *bucket = entry;
  entry->holders++;
  entry->last_use = ++cache->clock;
  cache->usage.entries++;
  cache->usage.bytes += entry->bytes;
  drop_oldest_until_within_limits(cache);
}

/* ---- Taking the lock ---- */

/* Not a mutex, which a forked child could inherit locked. A child that finds the lock in its
 * parent's hands takes it, and abandons the lists, which may be half changed. */
static void lock(emll_weight_cache *cache) {
  pid_t self = getpid(), holder = 0;
  while (!atomic_compare_exchange_strong(&cache->locked_by, &holder, self)) {
    if (holder != self) continue;
    usleep(1);
    holder = 0;
  }
  if (!holder) return;
  memset(cache->buckets, 0, sizeof cache->buckets);
  cache->usage.entries = cache->usage.bytes = 0;
}

static void unlock(emll_weight_cache *cache) { atomic_store(&cache->locked_by, 0); }

/* The packed b, which the caller then holds, or NULL if there is no room for it. */
static emll_cached *hold(emll_context *context, const emll_gemm_desc *gemm, const identity *of) {
  emll_weight_cache *cache = context->weight_cache;
  lock(cache);
  emll_cached *entry = find(cache, of);
  if (entry) entry->holders++, entry->last_use = ++cache->clock;
  uint64_t limit = cache->usage.limit, clearings = cache->clearings;
  unlock(cache);
  if (entry) return entry;

  emll_weights described = emll_describe_weights(of->path, of->k, of->n, false);
  uint64_t bytes = sizeof *entry + emll_weights_bytes(&described);
  if (bytes > limit || !(entry = malloc(sizeof *entry))) return NULL;
  *entry = (emll_cached){.of = *of, .bytes = bytes, .holders = 1};
  if (emll_pack_weights(context, gemm, &entry->weights) != EMLL_OK) {
    free(entry);
    return NULL;
  }
  /* Meanwhile another thread may have packed the same weights, or cleared the cache. */
  lock(cache);
  if (clearings == cache->clearings && !find(cache, of)) add(cache, entry);
  unlock(cache);
  return entry;
}

emll_status emll_gemm_through_cache(emll_context *context, const emll_gemm_desc *gemm,
                                    const void *key) {
  const emll_variant *variant;
  EMLL_TRY(emll_find_variant(context, gemm->a_layout.type, gemm->b_layout.type, gemm->sum_type,
                             &variant));
  identity of = {key, variant->path, gemm->k, gemm->n, gemm->b_layout.order};
  emll_cached *entry = hold(context, gemm, &of);
  if (!entry) return emll_gemm(context, gemm);

  emll_gemm_desc packed = *gemm;
  packed.b = NULL, packed.packed_b = entry->weights;
  emll_status status = emll_gemm(context, &packed);
  lock(context->weight_cache);
  let_go(entry);
  unlock(context->weight_cache);
  return status;
}

void emll_clear_cache(emll_weight_cache *cache, const void *key) {
  lock(cache);
  cache->clearings++;
  emll_cached **first = key ? bucket_of(cache, key) : cache->buckets;
  for (emll_cached **bucket = first; bucket < first + (key ? 1 : EMLL_CACHE_BUCKETS); bucket++) {
    for (emll_cached **link = bucket; *link;) {
      if (!key || (*link)->of.key == key) drop(cache, link);
      else link = &(*link)->next;
    }
  }
  unlock(cache);
}

void emll_limit_cache(emll_weight_cache *cache, uint64_t bytes) {
  lock(cache);
  cache->usage.limit = bytes;
  drop_oldest_until_within_limits(cache);
  unlock(cache);
}

emll_cache_usage emll_usage_of_cache(emll_weight_cache *cache) {
  lock(cache);
  emll_cache_usage usage = cache->usage;
  unlock(cache);
  return usage;
}
