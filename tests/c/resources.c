/* Counts the runtime's memory and threads, and makes requests for them fail, through ld --wrap.
 * It runs the part that its argument names, and prints only what goes wrong.
 */
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <unistd.h>

#include "calls.h"

static struct {
  long bytes, peak, threads;
  long requests, first_to_fail, last_to_fail;
} used;

static bool fails(void) {
  used.requests++;
  return used.requests >= used.first_to_fail && used.requests <= used.last_to_fail;
}

static void *counted(void *memory) {
  used.bytes += (long)malloc_usable_size(memory);
  if (used.bytes > used.peak) used.peak = used.bytes;
  return memory;
}

void *__real_malloc(size_t), *__real_calloc(size_t, size_t), __real_free(void *);
int __real_posix_memalign(void **, size_t, size_t), __real_pthread_join(pthread_t, void **);
int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);

void *__wrap_malloc(size_t bytes) { return fails() ? NULL : counted(__real_malloc(bytes)); }

void *__wrap_calloc(size_t count, size_t size) {
  return fails() ? NULL : counted(__real_calloc(count, size));
}

int __wrap_posix_memalign(void **memory, size_t alignment, size_t bytes) {
  int error = fails() ? ENOMEM : __real_posix_memalign(memory, alignment, bytes);
  if (!error) counted(*memory);
  return error;
}

void __wrap_free(void *memory) {
  used.bytes -= (long)malloc_usable_size(memory);
  __real_free(memory);
}

static bool lacked_a_thread;

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *how, void *(*run)(void *),
                          void *argument) {
  bool is_refused = fails();
  lacked_a_thread |= is_refused;
  int error = is_refused ? EAGAIN : __real_pthread_create(thread, how, run, argument);
  used.threads += !error;
  return error;
}

int __wrap_pthread_join(pthread_t thread, void **result) {
  used.threads--;
  return __real_pthread_join(thread, result);
}

enum { USUAL = 128, BYTES = 4 * 10 * USUAL * 10 * USUAL };
static arguments x;
static void *expected;
static long refusals;

/* ---- Failures ---- */

static emll_status create_and_call(const call *c) {
  memset(x.out, UNWRITTEN, THREADED_BYTES);
  emll_status status = x.context ? EMLL_OK : create(3, &x.context);
  return status == EMLL_OK ? c->run(x) : status;
}

/* It has a thread of its own, since a thread's first message takes memory too. */
static void *fail_and_recover(void *which) {
  const call *c = which;
  emll_status status = create_and_call(c);
  bool reached = used.requests >= used.first_to_fail;
  used.last_to_fail = 0;
  if (status != EMLL_OK) {
    refusals++;
    REQUIRE(status == EMLL_OUT_OF_RESOURCES && reached, c->name);
    REQUIRE(strstr(emll_last_error(), "memory"), c->name);
    REQUIRE(is_unwritten(x.out, THREADED_BYTES), c->name);
    REQUIRE(create_and_call(c) == EMLL_OK, c->name);
  } else { /* only a cache, or a thread, can be done without */
    REQUIRE(!reached || lacked_a_thread || c->run == tflite_gemm, c->name);
  }
  REQUIRE(!memcmp(x.out, expected, THREADED_BYTES), c->name);
  emll_destroy(x.context);
  x.context = NULL;
  return reached ? which : NULL;
}

static bool reaches_a_failure(const call *c, long first, long last) {
  long before = used.bytes;
  lacked_a_thread = false;
  used.requests = 0, used.first_to_fail = first, used.last_to_fail = last;
  pthread_t thread;
  void *reached;
  REQUIRE(!__real_pthread_create(&thread, NULL, fail_and_recover, (void *)c), c->name);
  __real_pthread_join(thread, &reached);
  REQUIRE(used.bytes == before && !used.threads, c->name);
  return reached;
}

/* Each request fails alone, and then with all that follow it. */
static void failures(void) {
  x.rows = THREADED_ROWS, x.columns = THREADED_COLUMNS;
  for (const call *c = calls; c < calls + CALLS; c++) {
    REQUIRE(create_and_call(c) == EMLL_OK, c->name);
    memcpy(expected, x.out, THREADED_BYTES);
    emll_destroy(x.context);
    x.context = NULL;
    refusals = 0;
    for (long n = 1; reaches_a_failure(c, n, n); n++) reaches_a_failure(c, n, INT32_MAX);
    /* The context, the pool and the scratch of three. */
    REQUIRE(refusals >= 2 * (c->run == gemm ? 5 : 1), c->name);
  }
}

/* ---- Growth ---- */

static long resident_bytes(void) {
  long pages = 0;
  FILE *file = fopen("/proc/self/statm", "r");
  REQUIRE(file && fscanf(file, "%*d %ld", &pages) == 1, "statm");
  fclose(file);
  return pages * sysconf(_SC_PAGESIZE);
}

/* Most calls are small, some use threads, and some are refused. */
static void make_calls(long count, long between_threaded) {
  for (long n = 0; n < count; n++) {
    const call *c = &calls[n % CALLS];
    long round = n / CALLS;
    bool threaded = round % between_threaded == 0, refused = !threaded && round % 10 == 1;
    x.rows = threaded ? THREADED_ROWS : 1 + round % 7;
    x.columns = threaded ? THREADED_COLUMNS : refused ? INT64_MAX : 1 + round % 23;
    REQUIRE(c->run(x) == (refused ? EMLL_INVALID_ARGUMENT : EMLL_OK), c->name);
  }
}

static void repetition(void) {
  REQUIRE(create(3, &x.context) == EMLL_OK, "create");
  make_calls(100 * CALLS, 50);
  long bytes = used.bytes, threads = used.threads, resident = resident_bytes();
  make_calls(100000, 500);
  REQUIRE(used.bytes == bytes && used.threads == threads, "100,000 calls");
  /* A thread that had no block at first may yet touch its scratch. */
  REQUIRE(resident_bytes() - resident < 3 * EMLL_SCRATCH_BYTES, "100,000 calls");
}

static long peak_of(const call *c, int64_t side) {
  long before = used.peak = used.bytes;
  x.rows = x.columns = side;
  REQUIRE(create(1, &x.context) == EMLL_OK && c->run(x) == EMLL_OK, c->name);
  emll_destroy(x.context);
  return used.peak - before;
}

/* What may grow is packed weights, and a word or two for each column. */
static void scratch(void) {
  const long side = 10 * USUAL;
  for (const call *c = calls; c < calls + CALLS; c++) {
    long allowed = c->packs * c->widest * side * side + 8 * side + sysconf(_SC_PAGESIZE);
    REQUIRE(peak_of(c, side) - peak_of(c, USUAL) <= allowed, c->name);
  }
  REQUIRE(peak_of(&calls[0], side) > EMLL_SCRATCH_BYTES / 2, "the count sees the scratch");
}

int main(int count, char **words) {
  REQUIRE(count == 2, "the argument");
  x.in = new_inputs(BYTES), x.out = calloc(1, BYTES), expected = malloc(THREADED_BYTES);
  if (!strcmp(words[1], "failures")) failures();
  else if (!strcmp(words[1], "repetition")) repetition();
  else if (!strcmp(words[1], "scratch")) scratch();
  else return 2;
  return 0;
}
