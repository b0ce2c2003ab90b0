/* Threads share a context and make every call at once, on its pool. It prints only what goes wrong.
 */
#include <pthread.h>

#include "calls.h"

enum { CALLERS = 3 };
static arguments shared = {.rows = THREADED_ROWS, .columns = THREADED_COLUMNS};
static void *expected[CALLS];

static void *run_into(const call *c, void *out) {
  arguments x = shared;
  x.out = memset(out, UNWRITTEN, THREADED_BYTES);
  REQUIRE(c->run(x) == EMLL_OK, c->name);
  return out;
}

static void *make_every_call(void *first) {
  void *out = malloc(THREADED_BYTES);
  for (int n = 0; n < CALLS; n++) {
    int which = (n + *(int *)first) % CALLS;
    const call *c = &calls[which];
    REQUIRE(!memcmp(run_into(c, out), expected[which], THREADED_BYTES), c->name);
    arguments refused = {shared.context, 1, INT64_MAX, shared.in, out};
    REQUIRE(c->run(refused) == EMLL_INVALID_ARGUMENT && *emll_last_error(), c->name);
    emll_meta_settings settings;
    emll_meta_settings_init(&settings);
    settings.threads = 2 + n % 2;
    REQUIRE(!emll_meta_set_settings(shared.context, &settings), "settings");
    REQUIRE(!emll_tflite_clear_cache(shared.context, NULL), "clearing");
  }
  free(out);
  return NULL;
}

int main(void) {
  shared.in = new_inputs(THREADED_BYTES);
  REQUIRE(create(1, &shared.context) == EMLL_OK, "create");
  for (int n = 0; n < CALLS; n++) expected[n] = run_into(&calls[n], malloc(THREADED_BYTES));
  emll_destroy(shared.context);

  REQUIRE(create(3, &shared.context) == EMLL_OK, "create");
  pthread_t callers[CALLERS];
  int first[CALLERS] = {0, 0, CALLS / 2}; /* two race to start the pool, and to fill the cache */
  for (int n = 0; n < CALLERS; n++)
    REQUIRE(!pthread_create(&callers[n], NULL, make_every_call, &first[n]), "a caller");
  for (int n = 0; n < CALLERS; n++) pthread_join(callers[n], NULL);
  emll_destroy(shared.context);
  return 0;
}
