#include "base/workers.h"
#include "compat.h"

enum { SUCCESS, INVALID, UNAVAILABLE };

typedef emll_status function(emll_context *, const emll_layers_product_desc *);

static int multiply(function *run, emll_layers_product_desc product, uint32_t threads) {
  emll_context *context = emll_compat_context();
  if (!context) return UNAVAILABLE;
  emll_execution execution = {.threads = threads <= EMLL_MAX_THREADS ? (int32_t)threads : 0};
  product.struct_size = sizeof product;
  product.execution = &execution;
  emll_status status = run(context, &product);
  return status == EMLL_OK ? SUCCESS : status == EMLL_INVALID_ARGUMENT ? INVALID : UNAVAILABLE;
}

static emll_order order(int row_major) { return row_major ? EMLL_ROW_MAJOR : EMLL_COLUMN_MAJOR; }

int emll_compat_gemm(emll_type type, int a_rowmajor, int b_rowmajor, const void *a, const void *b,
                     void *c, uint32_t m, uint32_t n, uint32_t k, double beta, uint32_t threads) {
  emll_layers_product_desc product = {
      .type = type, order(a_rowmajor), order(b_rowmajor), m, n, k, a, b, c, .beta = beta};
  return multiply(emll_layers_gemm, product, threads);
}

int sgemm(int a_rowmajor, int b_rowmajor, const float *A, const float *B, float *C, uint32_t M,
          uint32_t N, uint32_t K, float beta, uint32_t num_threads) {
  return emll_compat_gemm(EMLL_F32, a_rowmajor, b_rowmajor, A, B, C, M, N, K, beta, num_threads);
}

int s8s32gemm(int a_rowmajor, int b_rowmajor, const int8_t *A, const int8_t *B, int32_t *C,
              uint32_t M, uint32_t N, uint32_t K, int32_t beta, uint32_t num_threads) {
  return emll_compat_gemm(EMLL_S8, a_rowmajor, b_rowmajor, A, B, C, M, N, K, beta, num_threads);
}

int u8u32gemm(int a_rowmajor, int b_rowmajor, const uint8_t *A, const uint8_t *B, uint32_t *C,
              uint32_t M, uint32_t N, uint32_t K, uint32_t beta, uint32_t num_threads) {
  return emll_compat_gemm(EMLL_U8, a_rowmajor, b_rowmajor, A, B, C, M, N, K, beta, num_threads);
}

int fc(const float *src, const float *weight, const float *bias, float *output, int M, int K, int N,
       int trans_src, int trans_weight, int num_threads) {
  emll_layers_product_desc product = {
      .type = EMLL_F32, order(!trans_src), order(!trans_weight), M, N, K, src, weight, output};
  product.bias = bias;
  return multiply(emll_layers_fc, product, (uint32_t)num_threads);
}
