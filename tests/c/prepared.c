/* Uses prepared calls as a caller would, well and badly. It prints only what goes wrong. */
#include <pthread.h>
#include <stdlib.h>

#include "expect.h"

enum { CALLERS = 3, RUNS = 20 };

typedef struct {
  int m, n, k;
  emll_prepared *prepared;
  int8_t *b;
} product;

static void *filled(size_t count, int seed) {
  int8_t *values = malloc(count);
  for (size_t n = 0; n < count; n++) values[n] = (int8_t)((n * 7 + (size_t)seed * 13) % 251 - 125);
  return values;
}

static int32_t bias_of(int column) { return 1000 - 3 * column; }

/* Everything that the descriptor points to is overwritten and freed before the first run. */
static product prepare(emll_context *context, int m, int n, int k, const emll_execution *how) {
  product p = {m, n, k, NULL, filled((size_t)(k * n), 1)};
  emll_gemm_desc *gemm = malloc(sizeof *gemm);
  int32_t *bias = malloc((size_t)n * sizeof *bias);
  for (int column = 0; column < n; column++) bias[column] = bias_of(column);
  emll_gemm_desc_init(gemm);
  gemm->m = m, gemm->n = n, gemm->k = k, gemm->bias = bias, gemm->execution = how;
  gemm->a_layout.type = gemm->b_layout.type = EMLL_S8, gemm->c_layout.type = EMLL_S32;
  gemm->a_layout.zero_point = 5;
  EXPECT(emll_prepare_gemm(context, gemm, &p.prepared) == EMLL_OK);
  free(memset(bias, 0x55, (size_t)n * sizeof *bias));
  free(memset(gemm, 0x55, sizeof *gemm));
  return p;
}

static int is_right(const product *p, int seed) {
  int8_t *a = filled((size_t)(p->m * p->k), seed);
  int32_t *c = malloc((size_t)(p->m * p->n) * sizeof *c);
  int right = emll_run_prepared(p->prepared, a, p->b, c) == EMLL_OK;
  for (int at = p->m * p->n - 1; right && at >= 0; at -= 1 + at / 16) {
    int32_t sum = bias_of(at % p->n);
    for (int k = 0; k < p->k; k++)
      sum += (a[at / p->n * p->k + k] - 5) * p->b[k * p->n + at % p->n];
    right = c[at] == sum;
  }
  free(a), free(c);
  return right;
}

static void release(product p) { emll_free_prepared(p.prepared), free(p.b); }

static void *run_often(void *shared) {
  int seed = (int)((uintptr_t)&seed >> 12 & 0xffff); /* each thread has inputs of its own */
  for (int n = 0; n < RUNS; n++)
    if (!is_right(shared, seed + n)) return shared;
  return NULL;
}

static void from_several_threads(emll_context *context, int m, int n, int k) {
  product p = prepare(context, m, n, k, NULL);
  pthread_t callers[CALLERS];
  for (int i = 0; i < CALLERS; i++) EXPECT(!pthread_create(&callers[i], NULL, run_often, &p));
  for (int i = 0; i < CALLERS; i++) {
    void *wrong;
    EXPECT(!pthread_join(callers[i], &wrong) && !wrong);
  }
  release(p);
}

static void run_in_turn(void *calls, void (*task)(void *), void *argument, int32_t count) {
  for (++*(int *)calls; count--;) task(argument);
}

static void with_lent_threads_and_scratch(emll_context *context) {
  int calls = 0;
  emll_thread_pool pool = {&calls, run_in_turn, 2, {0}};
  char *scratch = calloc(2, EMLL_SCRATCH_BYTES), *zeros = calloc(2, EMLL_SCRATCH_BYTES);
  emll_execution how = {&pool, scratch, 2 * EMLL_SCRATCH_BYTES, 0, {0}};
  product p = prepare(context, 330, 330, 330, &how);
  memset(&pool, 0, sizeof pool), memset(&how, 0, sizeof how);
  EXPECT(is_right(&p, 0) && calls == 1 && memcmp(scratch, zeros, 2 * EMLL_SCRATCH_BYTES));
  release(p), free(scratch), free(zeros);
}

static emll_gemm_desc floats(int64_t m, int64_t n, int64_t k) {
  emll_gemm_desc gemm;
  emll_gemm_desc_init(&gemm);
  gemm.m = m, gemm.n = n, gemm.k = k;
  gemm.a_layout.type = gemm.b_layout.type = gemm.c_layout.type = EMLL_F32;
  return gemm;
}

static void bad_pointers(emll_context *context) {
  float memory[12] = {1, 2, 3, 4, 5, 6, 7, 8}, before[12];
  float *a = memory, *b = memory + 4, *c = memory + 8;
  emll_gemm_desc gemm = floats(2, 2, 2);
  emll_prepared *prepared = NULL, *packed = NULL;
  emll_weights *weights = NULL;
  EXPECT(emll_prepare_gemm(context, &gemm, &prepared) == EMLL_OK);
  gemm.b = b;
  EXPECT(emll_pack_weights(context, &gemm, &weights) == EMLL_OK);
  gemm.packed_b = weights;
  EXPECT(emll_prepare_gemm(context, &gemm, &packed) == EMLL_OK);

  memcpy(before, memory, sizeof memory);
#define REFUSED(p, a, b, c, message) \
  FAILS(emll_run_prepared(p, a, b, c), EMLL_INVALID_ARGUMENT, message)
  REFUSED(NULL, a, b, c, "prepared is NULL");
  REFUSED(prepared, NULL, b, c, "a is NULL");
  REFUSED(prepared, a, NULL, c, "b is NULL");
  REFUSED(prepared, a, b, NULL, "c is NULL");
  REFUSED(prepared, (char *)a + 1, b, c, "a is not aligned");
  REFUSED(prepared, a, (char *)b - 2, c, "b is not aligned");
  REFUSED(packed, a, NULL, (char *)c - 1, "c is not aligned");
  REFUSED(prepared, a, b, c - 1, "overlaps");
  REFUSED(prepared, a + 3, c, memory, "overlaps");
  REFUSED(packed, a, NULL, a + 3, "overlaps");
  REFUSED(packed, a, b, c, "both b and packed_b");
  EXPECT(!memcmp(before, memory, sizeof memory));

  EXPECT(emll_run_prepared(prepared, a, b, c) == EMLL_OK && c[0] == 19 && c[3] == 50);
  EXPECT(emll_run_prepared(packed, b, NULL, a) == EMLL_OK && a[0] == 67 && a[3] == 106);
  emll_free_prepared(prepared), emll_free_prepared(packed), emll_free_weights(weights);
}

static void bad_descriptors(emll_context *context) {
  emll_gemm_desc gemm = floats(2, -1, 2);
  emll_prepared *prepared = NULL;
  FAILS(emll_prepare_gemm(context, &gemm, &prepared), EMLL_INVALID_ARGUMENT, "n is -1");
  gemm.n = 2, gemm.activation = 99;
  FAILS(emll_prepare_gemm(context, &gemm, &prepared), EMLL_INVALID_ARGUMENT, "activation is 99");
  gemm.activation = EMLL_GELU;
  FAILS(emll_prepare_gemm(NULL, &gemm, &prepared), EMLL_INVALID_ARGUMENT, "context is NULL");
  FAILS(emll_prepare_gemm(context, NULL, &prepared), EMLL_INVALID_ARGUMENT, "gemm is NULL");
  FAILS(emll_prepare_gemm(context, &gemm, NULL), EMLL_INVALID_ARGUMENT, "prepared is NULL");
  gemm.a_layout.type = gemm.b_layout.type = EMLL_S8, gemm.c_layout.type = EMLL_S32;
  FAILS(emll_prepare_gemm(context, &gemm, &prepared), EMLL_INVALID_ARGUMENT, "only a float result");
  EXPECT(!prepared);
  emll_free_prepared(NULL);
}

static void empty_products_need_no_pointers(emll_context *context) {
  float c[2] = {9, 9};
  emll_prepared *no_rows = NULL, *no_depth = NULL;
  emll_gemm_desc gemm = floats(0, 2, 2);
  EXPECT(emll_prepare_gemm(context, &gemm, &no_rows) == EMLL_OK);
  EXPECT(emll_run_prepared(no_rows, NULL, NULL, NULL) == EMLL_OK);
  gemm = floats(1, 2, 0), gemm.activation = EMLL_SIGMOID;
  EXPECT(emll_prepare_gemm(context, &gemm, &no_depth) == EMLL_OK);
  EXPECT(emll_run_prepared(no_depth, NULL, NULL, c) == EMLL_OK && c[0] == 0.5f && c[1] == 0.5f);
  emll_free_prepared(no_rows), emll_free_prepared(no_depth);
}

int main(void) {
  emll_options options;
  emll_context *context = NULL;
  emll_options_init(&options);
  options.threads = 2;
  EXPECT(emll_create(&options, &context) == EMLL_OK);
  from_several_threads(context, 3, 5, 7);     /* its scratch is on the stack */
  from_several_threads(context, 33, 70, 130); /* it borrows the context's scratch */
  from_several_threads(context, 1, 1500, 3);
  with_lent_threads_and_scratch(context);
  bad_pointers(context);
  bad_descriptors(context);
  empty_products_need_no_pointers(context);
  emll_destroy(context);
  return failures ? 100 : 0;
}
