/* Uses emll_meta.h and emll_onnx.h as a caller would, on a pthread pool of its own and with bad
 * descriptors. It prints only what goes wrong. */
#include <pthread.h>
#include <stdio.h>

#include "emll_meta.h"
#include "emll_onnx.h"
#include "expect.h"

/* ---- A pool whose threads wait for tasks ---- */

enum { WORKERS = 3 };

static struct {
  pthread_mutex_t lock;
  pthread_cond_t changed;
  void (*task)(void *);
  void *argument;
  int waiting, unfinished, finished, closing;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static void *serve(void *unused) {
  pthread_mutex_lock(&pool.lock);
  while (!pool.closing) {
    if (!pool.waiting) {
      pthread_cond_wait(&pool.changed, &pool.lock);
      continue;
    }
    pool.waiting--;
    pthread_mutex_unlock(&pool.lock);
    pool.task(pool.argument);
    pthread_mutex_lock(&pool.lock);
    pool.unfinished--, pool.finished++;
    pthread_cond_broadcast(&pool.changed);
  }
  pthread_mutex_unlock(&pool.lock);
  return unused;
}

static void run(void *user, void (*task)(void *), void *argument, int32_t count) {
  EXPECT(user == &pool);
  pthread_mutex_lock(&pool.lock);
  pool.task = task, pool.argument = argument;
  pool.waiting = pool.unfinished = count;
  pthread_cond_broadcast(&pool.changed);
  while (pool.unfinished) pthread_cond_wait(&pool.changed, &pool.lock);
  pthread_mutex_unlock(&pool.lock);
}

static const emll_thread_pool lent = {.user = &pool, .run = run, .threads = WORKERS};

/* The call succeeds, and gives the pool that many tasks. */
#define RUNS(call, tasks)             \
  do {                                \
    pool.finished = 0;                \
    EXPECT((call) == EMLL_OK);        \
    EXPECT(pool.finished == (tasks)); \
  } while (0)

/* ---- Calls on the pool ---- */

/* Large enough to be worth three threads. */
enum { M = 256, N = 250, K = 540, LDC = N + 3, ROWS = 800, COLUMNS = 515, COUNT = ROWS * COLUMNS };
static uint8_t bytes[COUNT], clamped[COUNT];
static int32_t expected[M * LDC], c[M * LDC];
static float reals[COUNT];
static char scratch[2 * EMLL_SCRATCH_BYTES];

static int product_is_right(void) {
  int right = !memcmp(c, expected, sizeof c);
  memset(c, 0, sizeof c);
  return right;
}

static int is_written(const char *memory, size_t size) {
  return memory[0] || memcmp(memory, memory + 1, size - 1);
}

static void gemm_on_the_pool(emll_context *context) {
  emll_execution execution = {.pool = &lent};
  emll_meta_gemm_desc gemm;
  emll_meta_gemm_desc_init(&gemm);
  gemm.m = M, gemm.n = N, gemm.k = K;
  gemm.a = bytes, gemm.b = bytes + 7, gemm.c = c;
  gemm.transpose_a = 1, gemm.lda = M + 1, gemm.ldc = LDC;
  gemm.a_added_offset = -300, gemm.b_added_offset = 5;
  gemm.execution = &execution;
  for (int i = 0; i < M; i++)
    for (int l = 0; l < K; l++)
      for (int j = 0; j < N; j++)
        expected[i * LDC + j] += (gemm.a[l * (M + 1) + i] - 300) * (gemm.b[l * N + j] + 5);
  RUNS(emll_meta_gemm(context, &gemm), WORKERS);
  EXPECT(product_is_right());

  execution.scratch = scratch, execution.scratch_size = sizeof scratch;
  RUNS(emll_meta_gemm(context, &gemm), 2);
  EXPECT(product_is_right() && is_written(scratch, sizeof scratch));

  memset(scratch, 0, sizeof scratch);
  execution.scratch = scratch + 1, execution.scratch_size = EMLL_SCRATCH_BYTES;
  RUNS(emll_meta_gemm(context, &gemm), 0);
  EXPECT(product_is_right() && is_written(scratch + 1, EMLL_SCRATCH_BYTES));
  EXPECT(!scratch[0] && !is_written(scratch + 1 + EMLL_SCRATCH_BYTES, EMLL_SCRATCH_BYTES - 1));

  execution.scratch_size--;
  EXPECT(emll_meta_gemm(context, &gemm) == EMLL_INVALID_ARGUMENT);
  gemm.execution = NULL, gemm.lda = M - 1;
  EXPECT(emll_meta_gemm(context, &gemm) == EMLL_INVALID_ARGUMENT);
  EXPECT(strstr(emll_last_error(), "lda") && !is_written((const char *)c, sizeof c));
}

static void clamp_on_the_pool(emll_context *context) {
  emll_execution execution = {.pool = &lent};
  emll_meta_transform_desc clamp;
  emll_meta_transform_desc_init(&clamp);
  clamp.count = COUNT, clamp.input = bytes, clamp.output = clamped;
  clamp.clamp_min = 100;
  clamp.execution = &execution;
  RUNS(emll_meta_clamp(context, &clamp), WORKERS);
  int wrong = 0;
  for (int n = 0; n < COUNT; n++) wrong += clamped[n] != (bytes[n] < 100 ? 100 : bytes[n]);
  EXPECT(!wrong);

  emll_meta_settings settings;
  emll_meta_settings_init(&settings);
  settings.threads = 2;
  EXPECT(emll_meta_set_settings(context, &settings) == EMLL_OK);
  RUNS(emll_meta_clamp(context, &clamp), 2);
  execution.threads = WORKERS;
  RUNS(emll_meta_clamp(context, &clamp), WORKERS);
}

static void blocks_on_the_pool(emll_context *context) {
  enum { BLOCK = 32, BLOCKS = (COLUMNS + BLOCK - 1) / BLOCK };
  static float scales[ROWS * BLOCKS];
  for (int n = 0; n < ROWS * BLOCKS; n++) scales[n] = (float)n;
  const int64_t shape[] = {ROWS, COLUMNS};
  emll_execution execution = {.pool = &lent};
  emll_onnx_linear_desc linear;
  emll_onnx_linear_desc_init(&linear);
  linear.rank = 2, linear.shape = shape;
  linear.block_size = BLOCK, linear.scale_count = ROWS * BLOCKS;
  linear.x = bytes, linear.scale = scales, linear.y = reals;
  linear.execution = &execution;
  RUNS(emll_onnx_dequantize_linear(context, &linear), WORKERS);
  int wrong = 0;
  for (int n = 0; n < COUNT; n++)
    wrong += reals[n] != bytes[n] * scales[n / COLUMNS * BLOCKS + n % COLUMNS / BLOCK];
  EXPECT(!wrong);
}

/* ---- Bad descriptors: a good one, but for one change ---- */

static int32_t output[16];

#define REFUSED(function, type, change, message)              \
  do {                                                        \
    type d = good;                                            \
    change;                                                   \
    memset(output, 0, sizeof output);                         \
    EXPECT(function(context, &d) == EMLL_INVALID_ARGUMENT);   \
    EXPECT(strstr(emll_last_error(), message));               \
    EXPECT(!is_written((const char *)output, sizeof output)); \
  } while (0)
#define BIAS_ADD(...) REFUSED(emll_meta_bias_add, emll_meta_transform_desc, __VA_ARGS__)
#define QUANTIZE(...) REFUSED(emll_onnx_quantize_linear, emll_onnx_linear_desc, __VA_ARGS__)
#define DYNAMIC(...) REFUSED(emll_onnx_dynamic_quantize_linear, emll_onnx_dynamic_desc, __VA_ARGS__)

static void bad_transforms(emll_context *context) {
  emll_meta_transform_desc good;
  emll_meta_transform_desc_init(&good);
  good.count = 6, good.bias_count = 3;
  good.input = good.bias = bytes, good.output = output;
  EXPECT(emll_meta_bias_add(context, &good) == EMLL_OK);
  EXPECT(emll_meta_bias_add(NULL, &good) == EMLL_INVALID_ARGUMENT);
  EXPECT(emll_meta_bias_add(context, NULL) == EMLL_INVALID_ARGUMENT);
  BIAS_ADD(d.struct_size = 0, "struct_size");
  BIAS_ADD(d.count = -3, "count is negative");
  BIAS_ADD(d.bias_count = 4, "bias_count");
  BIAS_ADD(d.bias_count = 0, "bias_count");
  BIAS_ADD(d.bias = NULL, "NULL");
  BIAS_ADD(d.input = output, "overlaps");
  BIAS_ADD(d.output = (char *)output + 1, "aligned");
}

static void bad_linears(emll_context *context) {
  const int64_t shape[] = {2, 3, 2}, negative[] = {2, 3, -2}, huge[] = {INT64_MAX, 3, 2};
  emll_onnx_linear_desc good;
  emll_onnx_linear_desc_init(&good);
  good.rank = 3, good.shape = shape, good.scale_count = 3;
  good.x = good.scale = reals, good.zero_point = bytes + 1, good.y = output;
  EXPECT(emll_onnx_quantize_linear(context, &good) == EMLL_OK);
  EXPECT(emll_onnx_quantize_linear(NULL, &good) == EMLL_INVALID_ARGUMENT);
  QUANTIZE(d.type = EMLL_S32, "type is s32");
  QUANTIZE(d.type = EMLL_F16, "type is f16");
  QUANTIZE(d.type = (emll_type)99, "type is unknown");
  QUANTIZE(d.type = EMLL_U16, "zero_point is not aligned");
  QUANTIZE(d.rank = -1, "rank");
  QUANTIZE(d.axis = -4, "axis is -4");
  QUANTIZE(d.shape = NULL, "shape is NULL");
  QUANTIZE(d.shape = negative, "shape[2]");
  QUANTIZE(d.shape = huge, "address space");
  QUANTIZE(d.block_size = -1, "block_size");
  QUANTIZE(d.block_size = INT64_MAX, "take 1 or 4");
  QUANTIZE(d.scale_count = 2, "take 1 or 3");
  QUANTIZE(d.scale = NULL, "scale is NULL");
  QUANTIZE(d.zero_point = (char *)output + 11, "y overlaps zero_point");
}

static void bad_dynamics(emll_context *context) {
  emll_onnx_dynamic_desc good;
  emll_onnx_dynamic_desc_init(&good);
  good.count = 8, good.x = reals, good.y = (uint8_t *)output;
  good.y_scale = (float *)&output[4], good.y_zero_point = (uint8_t *)&output[5];
  EXPECT(emll_onnx_dynamic_quantize_linear(context, &good) == EMLL_OK);
  EXPECT(emll_onnx_dynamic_quantize_linear(NULL, &good) == EMLL_INVALID_ARGUMENT);
  DYNAMIC(d.count = -1, "count");
  DYNAMIC(d.x = NULL, "NULL");
  DYNAMIC(d.y = NULL, "y is NULL");
  DYNAMIC(d.y_scale = NULL, "y_scale");
  DYNAMIC(d.y_scale = (float *)&output[1], "overlap");
  DYNAMIC(d.y_zero_point = d.y + 7, "overlap");
  DYNAMIC(d.y_zero_point = (uint8_t *)d.y_scale + 3, "overlap");
}

int main(void) {
  emll_options options;
  emll_options_init(&options);
  options.threads = 1; /* a lent pool is not bound by this */
  emll_context *context;
  if (emll_create(&options, &context) != EMLL_OK) return puts(emll_last_error()), 1;
  EXPECT(emll_meta_check_support(context) == EMLL_OK);
  for (uint32_t n = 0; n < COUNT; n++) bytes[n] = (uint8_t)(n * 2654435761u >> 24);

  pthread_t workers[WORKERS];
  for (int n = 0; n < WORKERS; n++)
    if (pthread_create(&workers[n], NULL, serve, NULL)) return puts("no thread"), 1;
  gemm_on_the_pool(context);
  clamp_on_the_pool(context);
  blocks_on_the_pool(context);
  pthread_mutex_lock(&pool.lock);
  pool.closing = 1;
  pthread_cond_broadcast(&pool.changed);
  pthread_mutex_unlock(&pool.lock);
  for (int n = 0; n < WORKERS; n++) pthread_join(workers[n], NULL);

  bad_transforms(context);
  bad_linears(context);
  bad_dynamics(context);
  emll_destroy(context);
  return failures != 0;
}
