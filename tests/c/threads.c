/* Threaded products under the condition that the argument names. It is silent when all is well, and
 * an alarm ends it if it hangs. Each kernel in kernels.h is reached through ld --wrap.
 */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/float_mode.h"
#include "base/kernel_call.h"
#include "emll.h"

#define CHECK(condition) \
  ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), _exit(1)))

enum { SIDE = 256, CELLS = SIDE * SIDE, THREADS = 4, STACK_BYTES = 128 << 10 };

static emll_context *context;
static float a[CELLS], b[CELLS], expected[CELLS];
static void (*before_kernel)(void);

#define KERNEL(number, name)                                                                     \
  emll_kernel __real_##name, __wrap_##name;                                                      \
  void __wrap_##name(const emll_arguments *with, const void *a, const void *b, void *c, void *d, \
                     const void *next) {                                                         \
    if (before_kernel) before_kernel();                                                          \
    __real_##name(with, a, b, c, d, next);                                                       \
  }
#include "kernels.h"

static emll_gemm_plan plan;

static void multiply(float *c, int threads) {
  emll_execution execution = {.threads = threads};
  emll_gemm_desc gemm;
  emll_gemm_desc_init(&gemm);
  gemm.m = gemm.n = gemm.k = SIDE;
  gemm.a = a, gemm.b = b, gemm.c = c, gemm.execution = &execution;
  gemm.a_layout.type = gemm.b_layout.type = gemm.c_layout.type = EMLL_F32;
  if (threads > 1 && !plan.threads) {
    plan.struct_size = sizeof plan;
    CHECK(!emll_plan_gemm(context, &gemm, &plan) && plan.threads == THREADS);
  }
  CHECK(!emll_gemm(context, &gemm));
}

static void verify_into(float *c) {
  memset(c, 0xff, sizeof expected);
  multiply(c, THREADS);
  CHECK(!memcmp(c, expected, sizeof expected));
}

static void verify(void) {
  float *c = malloc(sizeof expected);
  verify_into(c);
  free(c);
}

static void on_threads(int count, void *(*body)(void *)) {
  pthread_t threads[count];
  for (intptr_t n = 0; n < count; n++) CHECK(!pthread_create(&threads[n], NULL, body, (void *)n));
  for (int n = 0; n < count; n++) pthread_join(threads[n], NULL);
}

static void *call_often(void *unused) {
  for (int n = 0; n < 10; n++) verify();
  return unused;
}

/* Two threads fork at once, while a third is in the middle of a product. */
static pthread_barrier_t both;
static atomic_int forking = 2;

static void *fork_often(void *number) {
  while (!number && forking) verify();
  for (int n = 0; number && n < 10; n++) {
    pthread_barrier_wait(&both);
    pid_t child = fork();
    alarm(120);
    verify();
    if (!child) emll_destroy(context), _exit(0);
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
  }
  if (number) forking--;
  return NULL;
}

/* One thread stops in its first block until every other block is done. */
static float watched[CELLS];
static pthread_t caller;
static bool stall_caller;
static atomic_bool stalled;

static int64_t unfinished(void) {
  int64_t count = 0;
  for (int n = 0; n < CELLS; n++) count += ((volatile float *)watched)[n] != expected[n];
  return count;
}

static void stall(void) {
  bool candidate = pthread_equal(pthread_self(), caller) == stall_caller;
  if (candidate && !atomic_exchange(&stalled, true))
    while (unfinished() > plan.block_rows * plan.block_columns) usleep(1000);
  while (!stalled) usleep(1000);
}

#ifdef __x86_64__
enum { FLUSH_TO_ZERO = 0x8040 };
#else
enum { FLUSH_TO_ZERO = 1 << 24 };
#endif

/* The pool has started by now. Every product of the subnormal a is 0 only in the caller's mode. */
static void flush_late(void) {
  uintptr_t usual = float_mode();
  for (int n = 0; n < CELLS; n++) a[n] = 0x1p-130f, b[n] = 0x1p100f;
  for (int turn = 0; turn < 20; turn++) {
    set_float_mode(turn % 2 ? usual : usual | FLUSH_TO_ZERO);
    multiply(watched, THREADS);
    set_float_mode(usual);
    for (int n = 0; n < CELLS; n++) CHECK(watched[n] == (turn % 2 ? SIDE * 0x1p-30f : 0));
  }
}

static cpu_set_t permitted;

static void check_affinity(void) {
  cpu_set_t now;
  CHECK(!sched_getaffinity(0, sizeof now, &now) && CPU_EQUAL(&now, &permitted));
}

int main(int count, char **arguments) {
  const char *condition = arguments[count - 1];
  alarm(120);
  pthread_attr_t small;
  pthread_attr_init(&small);
  CHECK(!pthread_attr_setstacksize(&small, STACK_BYTES) && !pthread_setattr_default_np(&small));
  CHECK(!sched_getaffinity(0, sizeof permitted, &permitted));
  if (!strcmp(condition, "one-cpu")) {
    CPU_ZERO(&permitted);
    CPU_SET(sched_getcpu(), &permitted);
    CHECK(!sched_setaffinity(0, sizeof permitted, &permitted));
  }
  emll_options options;
  emll_options_init(&options);
  options.threads = THREADS;
  CHECK(!emll_create(&options, &context));

  /* Their sums round, so another order would give other bits. */
  for (int n = 0; n < CELLS; n++) a[n] = (float)drand48(), b[n] = (float)drand48() - 0.5f;
  multiply(expected, 1);
  for (int n = 0; n < CELLS; n += 97) {
    double sum = 0;
    for (int k = 0; k < SIDE; k++) sum += a[n / SIDE * SIDE + k] * b[k * SIDE + n % SIDE];
    CHECK(fabs(sum - expected[n]) < 1e-3);
  }

  before_kernel = check_affinity;
  verify();
  if (!strcmp(condition, "callers")) on_threads(6, call_often);
  if (!strcmp(condition, "flush")) flush_late();
  if (!strcmp(condition, "forks")) {
    pthread_barrier_init(&both, NULL, 2);
    on_threads(3, fork_often);
  }
  if (!strncmp(condition, "slow-", 5)) {
    CHECK(plan.block_rows * plan.block_columns < CELLS / THREADS);
    caller = pthread_self(), stall_caller = !strcmp(condition, "slow-caller");
    before_kernel = stall;
    verify_into(watched);
    CHECK(stalled);
  }
  check_affinity();
  emll_destroy(context);
  return 0;
}
