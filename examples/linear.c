/* A fully connected layer, y = relu(x * weight^T + bias), with packed weights: they are copied once
 * into the layout that the kernels read, and can then serve any number of calls.
 *
 *   emll-tvm build --device host --out pack-host
 *   cc examples/linear.c -Ipack-host/include pack-host/lib/libemll.a -pthread -o linear
 */
#include <emll.h>
#include <stdio.h>

enum { ROWS = 2, INPUTS = 4, OUTPUTS = 3 };

static const float x[ROWS][INPUTS] = {{1, 2, 3, 4}, {4, 3, 2, 1}};
static const float weight[OUTPUTS][INPUTS] = {{1, 1, 1, 1}, {1, 0, 0, -1}, {0, 0.5f, 0, 0}};
static const float bias[OUTPUTS] = {10, 0, 1};

static emll_status run_layer(emll_context *context, float y[ROWS][OUTPUTS]) {
  emll_gemm_desc gemm;
  emll_gemm_desc_init(&gemm);
  gemm.n = OUTPUTS;
  gemm.k = INPUTS;
  gemm.b = weight;
  gemm.b_layout.type = EMLL_F32;
  gemm.b_layout.order = EMLL_COLUMN_MAJOR; /* a row-major [n, k] is a column-major [k, n] */
  emll_weights *packed;
  emll_status status = emll_pack_weights(context, &gemm, &packed);
  if (status != EMLL_OK) return status;

  gemm.b = NULL;
  gemm.packed_b = packed;
  gemm.m = ROWS;
  gemm.a = x;
  gemm.c = y;
  gemm.a_layout.type = gemm.c_layout.type = EMLL_F32;
  gemm.bias = bias;
  gemm.clamp_min = 0;
  status = emll_gemm(context, &gemm);
  emll_free_weights(packed);
  return status;
}

int main(void) {
  float y[ROWS][OUTPUTS];
  emll_context *context = NULL;
  emll_status status = emll_create(NULL, &context);
  if (status == EMLL_OK) status = run_layer(context, y);
  emll_destroy(context);
  if (status != EMLL_OK) {
    fprintf(stderr, "%s\n", emll_last_error());
    return 1;
  }
  for (int row = 0; row < ROWS; row++) printf("%g %g %g\n", y[row][0], y[row][1], y[row][2]);
  return 0;
}
