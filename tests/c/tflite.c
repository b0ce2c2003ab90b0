/* Uses emll_tflite.h as a caller would. It prints only what goes wrong.
 *
 * Linked with --wrap, so that it sees what the view asks of the core.
 */
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "emll_tflite.h"

#define EXPECT(condition)                                                    \
  do {                                                                       \
    if (!(condition)) {                                                      \
      printf("line %d: %s (%s)\n", __LINE__, #condition, emll_last_error()); \
      __atomic_store_n(&failed, 1, __ATOMIC_RELAXED);                        \
    }                                                                        \
  } while (0)

enum { ROWS = 48, DEPTH = 32, MATRICES = 6, THREADS = 4 };

static int failed;
static emll_context *context;
static __thread emll_gemm_plan last_plan;
static __thread int packings;
static float weights[MATRICES][ROWS * DEPTH], ones[DEPTH];

emll_status __real_emll_gemm(emll_context *, const emll_gemm_desc *);
emll_status __wrap_emll_gemm(emll_context *on, const emll_gemm_desc *gemm) {
  last_plan = (emll_gemm_plan){.struct_size = sizeof last_plan};
  emll_plan_gemm(on, gemm, &last_plan);
  return __real_emll_gemm(on, gemm);
}

emll_status __real_emll_pack_weights(emll_context *, const emll_gemm_desc *, emll_weights **);
emll_status __wrap_emll_pack_weights(emll_context *on, const emll_gemm_desc *gemm,
                                     emll_weights **packed) {
  packings++;
  return __real_emll_pack_weights(on, gemm, packed);
}

static void fill(float *values, int count, float value) {
  for (int n = 0; n < count; n++) values[n] = value;
}

static emll_tflite_gemm_desc times_ones(const void *lhs, emll_tflite_cache_policy policy,
                                        void *dst) {
  emll_tflite_gemm_desc gemm;
  emll_tflite_gemm_desc_init(&gemm);
  gemm.lhs_params.type = gemm.rhs_params.type = gemm.dst_params.type = EMLL_F32;
  gemm.lhs_params.order = EMLL_ROW_MAJOR;
  gemm.lhs_params.cache_policy = policy;
  gemm.lhs_params.rows = gemm.dst_params.rows = ROWS;
  gemm.lhs_params.cols = gemm.rhs_params.rows = DEPTH;
  gemm.rhs_params.cols = gemm.dst_params.cols = 1;
  gemm.lhs_data = lhs, gemm.rhs_data = ones, gemm.dst_data = dst;
  return gemm;
}

/* The value that the product saw throughout a matrix of weights. */
static float seen(int matrix, emll_tflite_cache_policy policy) {
  float dst[ROWS];
  emll_tflite_gemm_desc gemm = times_ones(weights[matrix], policy, dst);
  EXPECT(emll_tflite_gemm(context, &gemm) == EMLL_OK);
  return dst[ROWS - 1] / DEPTH;
}

static emll_tflite_cache_info cache(void) {
  emll_tflite_cache_info info = {.struct_size = sizeof info};
  EXPECT(emll_tflite_get_cache_info(context, &info) == EMLL_OK);
  return info;
}

/* A good descriptor, but for one change. */
#define REFUSED(change, message)                                                        \
  do {                                                                                  \
    float dst[ROWS + 1] = {0};                                                          \
    emll_tflite_gemm_desc gemm = times_ones(weights[1], EMLL_TFLITE_ALWAYS_CACHE, dst); \
    change;                                                                             \
    EXPECT(emll_tflite_gemm(context, &gemm) == EMLL_INVALID_ARGUMENT);                  \
    EXPECT(strstr(emll_last_error(), message) && dst[0] == 0 && cache().entries == 0);  \
  } while (0)

static void bad_calls(void) {
  REFUSED(gemm.struct_size = 8, "struct_size");
  REFUSED(gemm.rounding = EMLL_ROUND_FLOOR, "rounding is 3");
  REFUSED(gemm.lhs_params.type = EMLL_DEFAULT_TYPE, "lhs_params.type");
  REFUSED(gemm.rhs_params.type = EMLL_S8, "an rhs of s8 cannot give");
  REFUSED(gemm.dst_params.type = EMLL_F16, "cannot give a dst of f16");
  REFUSED(gemm.rhs_params.order = (emll_order)2, "rhs_params.order");
  REFUSED(gemm.dst_params.cache_policy = (emll_tflite_cache_policy)3, "dst_params.cache_policy");
  REFUSED(gemm.lhs_params.rows = -1, "negative");
  REFUSED(gemm.lhs_params.rows--, "do not fit together");
  REFUSED(gemm.rhs_params.rows--, "do not fit together");
  REFUSED(gemm.dst_params.cols = 0, "do not fit together");
  REFUSED(gemm.lhs_data = NULL, "lhs_data is NULL");
  REFUSED(gemm.rhs_data = NULL, "rhs_data is NULL");
  REFUSED(gemm.dst_data = NULL, "dst_data is NULL");
  REFUSED(gemm.rhs_data = (char *)ones + 1, "rhs is not aligned");
  REFUSED(gemm.rhs_data = dst + 3, "dst overlaps rhs");
  REFUSED(gemm.bias = dst + 1, "dst overlaps bias");
  REFUSED(gemm.clamp_min = NAN, "clamp");
  float dst[ROWS];
  emll_tflite_gemm_desc gemm = times_ones(weights[1], EMLL_TFLITE_ALWAYS_CACHE, dst);
  EXPECT(emll_tflite_gemm(NULL, &gemm) == EMLL_INVALID_ARGUMENT);
  EXPECT(emll_tflite_gemm(context, NULL) == EMLL_INVALID_ARGUMENT);
  EXPECT(emll_tflite_clear_cache(NULL, NULL) == EMLL_INVALID_ARGUMENT);
  EXPECT(emll_tflite_set_cache_limit(NULL, NULL) == EMLL_INVALID_ARGUMENT);
  EXPECT(emll_tflite_get_cache_info(context, NULL) == EMLL_INVALID_ARGUMENT);
}

static void one_column_reaches_a_direct_kernel(void) {
  static const emll_type types[][3] = {{EMLL_F32, EMLL_F32, EMLL_F32},
                                       {EMLL_S8, EMLL_S8, EMLL_S8},
                                       {EMLL_U8, EMLL_U8, EMLL_S16},
                                       {EMLL_S8, EMLL_S16, EMLL_S16}};
  int32_t dst[ROWS], bias[ROWS] = {0}, multipliers[ROWS] = {0}, exponents[ROWS] = {0};
  for (int n = 0; n < 4 * 4; n++) {
    emll_tflite_gemm_desc gemm = times_ones(weights[0], EMLL_TFLITE_CACHE_IF_LARGE_SPEEDUP, dst);
    gemm.lhs_params.type = types[n / 4][0];
    gemm.rhs_params.type = types[n / 4][1], gemm.rhs_params.order = (emll_order)(n % 2);
    gemm.dst_params.type = types[n / 4][2], gemm.dst_params.order = (emll_order)(n / 2 % 2);
    gemm.bias = bias;
    if (gemm.dst_params.type != EMLL_F32) {
      gemm.multiplier_fixedpoint_perchannel = multipliers;
      gemm.multiplier_exponent_perchannel = exponents;
    }
    EXPECT(emll_tflite_gemm(context, &gemm) == EMLL_OK);
    EXPECT(strstr(last_plan.kernel, "_direct_1x") && packings == 0);
  }
}

static void only_marked_weights_are_remembered(void) {
  EXPECT(seen(1, EMLL_TFLITE_ALWAYS_CACHE) == 1 && seen(2, EMLL_TFLITE_ALWAYS_CACHE) == 2);
  fill(weights[1], ROWS * DEPTH, 9);
  EXPECT(seen(1, EMLL_TFLITE_NEVER_CACHE) == 9);
  EXPECT(seen(1, EMLL_TFLITE_ALWAYS_CACHE) == 1 && packings == 2 && !last_plan.packs_b);
  EXPECT(emll_tflite_clear_cache(context, weights[1]) == EMLL_OK && cache().entries == 1);
  EXPECT(seen(1, EMLL_TFLITE_ALWAYS_CACHE) == 9);
  fill(weights[1], ROWS * DEPTH, 1);
  EXPECT(emll_tflite_clear_cache(context, NULL) == EMLL_OK && cache().bytes == 0);
}

static void one_address_can_hold_several_matrices(void) {
  float dst[ROWS];
  emll_tflite_gemm_desc gemm = times_ones(weights[1], EMLL_TFLITE_ALWAYS_CACHE, dst);
  for (uint32_t n = 1; n <= 6; n++) {
    if (n == 2) gemm.lhs_params.order = EMLL_COLUMN_MAJOR;
    if (n == 3) gemm.dst_params.rows = --gemm.lhs_params.rows;
    if (n == 4) gemm.rhs_params.rows = --gemm.lhs_params.cols;
    if (n == 5) gemm.rhs_params.type = EMLL_S8, gemm.dst_params.type = EMLL_S32;
    if (n >= 5) gemm.lhs_params.type = n == 5 ? EMLL_S8 : EMLL_U8;
    EXPECT(emll_tflite_gemm(context, &gemm) == EMLL_OK && cache().entries == n);
  }
  EXPECT(emll_tflite_clear_cache(context, weights[1]) == EMLL_OK && cache().entries == 0);
}

static void entries_are_counted_too(void) {
  float dst;
  emll_tflite_gemm_desc gemm = times_ones(weights[1], EMLL_TFLITE_ALWAYS_CACHE, &dst);
  gemm.lhs_params.rows = gemm.dst_params.rows = gemm.lhs_params.cols = gemm.rhs_params.rows = 1;
  for (int n = 0; n < 4100; n++) {
    gemm.cache_key = (const char *)weights + n;
    EXPECT(emll_tflite_gemm(context, &gemm) == EMLL_OK);
  }
  EXPECT(cache().entries == 4096 && emll_tflite_clear_cache(context, NULL) == EMLL_OK);
}

static void the_least_recently_used_makes_room(void) {
  seen(0, EMLL_TFLITE_ALWAYS_CACHE);
  uint64_t limit = 2 * cache().bytes;
  EXPECT(emll_tflite_set_cache_limit(context, &limit) == EMLL_OK);
  static const int matrices[] = {1, 0, 2, 0, 1}, packs[] = {1, 0, 1, 0, 1};
  for (int n = 0; n < 5; n++) {
    packings = 0;
    EXPECT(seen(matrices[n], EMLL_TFLITE_ALWAYS_CACHE) == matrices[n] && packings == packs[n]);
  }
}

static void *use_and_clear(void *unused) {
  for (int n = 0; n < 500; n++) {
    int matrix = n / 3 % MATRICES;
    EXPECT(seen(matrix, EMLL_TFLITE_ALWAYS_CACHE) == matrix);
    EXPECT(cache().entries <= 2);
    if (n % 7 == 0) emll_tflite_clear_cache(context, n % 2 ? weights[matrix] : NULL);
  }
  return unused;
}

static void threads_share_the_cache(void) {
  pthread_t threads[THREADS];
  for (int n = 0; n < THREADS; n++) EXPECT(!pthread_create(&threads[n], NULL, use_and_clear, NULL));
  for (int n = 0; n < THREADS; n++) pthread_join(threads[n], NULL);
}

#ifdef FORKS /* qemu cannot be trusted to fork while other threads run */
static void *keep_locking(void *stop) {
  while (!__atomic_load_n((int *)stop, __ATOMIC_RELAXED)) emll_tflite_clear_cache(context, NULL);
  return NULL;
}

static void a_child_does_not_wait_for_its_parents_threads(void) {
  pthread_t thread;
  int stop = 0, status = 0;
  EXPECT(!pthread_create(&thread, NULL, keep_locking, &stop));
  for (int n = 0; n < 30 && !status; n++) {
    pid_t child = fork();
    if (!child) alarm(20), _exit(seen(3, EMLL_TFLITE_ALWAYS_CACHE) != 3);
    EXPECT(waitpid(child, &status, 0) == child && !status);
  }
  __atomic_store_n(&stop, 1, __ATOMIC_RELAXED);
  pthread_join(thread, NULL);
}
#endif

int main(void) {
  fill(ones, DEPTH, 1);
  for (int n = 0; n < MATRICES; n++) fill(weights[n], ROWS * DEPTH, (float)n);
  EXPECT(emll_create(NULL, &context) == EMLL_OK);
  bad_calls();
  one_column_reaches_a_direct_kernel();
  only_marked_weights_are_remembered();
  one_address_can_hold_several_matrices();
  entries_are_counted_too();
  the_least_recently_used_makes_room();
  threads_share_the_cache();
#ifdef FORKS
  a_child_does_not_wait_for_its_parents_threads();
#endif
  seen(0, EMLL_TFLITE_ALWAYS_CACHE); /* for the context to free */
  emll_destroy(context);
  context = NULL;
  return failed;
}
