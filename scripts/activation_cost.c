/* Times a packed fp32 layer of M x N x K on the cycle model: plain, and then with each activation.
 * docs/performance.md says how to run it. */
#include <emll.h>
#include <stdio.h>
#include <stdlib.h>

#include "cycles.h"

static void require(emll_status status) {
  if (status == EMLL_OK) return;
  fprintf(stderr, "%s\n", emll_last_error());
  exit(1);
}

static float *random_floats(int64_t count) {
  float *values = malloc((size_t)count * sizeof *values);
  for (int64_t n = 0; n < count; n++) values[n] = (float)rand() / RAND_MAX - 0.5f;
  return values;
}

int main(int argc, char **argv) {
  if (argc != 4) return fprintf(stderr, "usage: %s M N K\n", argv[0]), 2;
  emll_options options;
  emll_options_init(&options);
  options.threads = 1;
  emll_context *context;
  require(emll_create(&options, &context));

  emll_gemm_desc gemm;
  emll_gemm_desc_init(&gemm);
  gemm.m = atol(argv[1]), gemm.n = atol(argv[2]), gemm.k = atol(argv[3]);
  gemm.a_layout.type = gemm.b_layout.type = gemm.c_layout.type = EMLL_F32;
  gemm.b = random_floats(gemm.k * gemm.n), gemm.bias = random_floats(gemm.n);
  emll_weights *weights;
  require(emll_pack_weights(context, &gemm, &weights));
  gemm.b = NULL, gemm.packed_b = weights;

  float *a = random_floats(gemm.m * gemm.k), *c = random_floats(gemm.m * gemm.n);
  for (; gemm.activation <= EMLL_HARD_SWISH; gemm.activation++) {
    emll_prepared *prepared;
    require(emll_prepare_gemm(context, &gemm, &prepared));
    CYCLES_MEASURE(require(emll_run_prepared(prepared, a, NULL, c)));
    emll_free_prepared(prepared);
  }
  return 0;
}
