/* Runs the layer y = x * weight^T + bias with int8 weights, and then with int4 weights. The layer
 * takes and returns floats, and the pack does all the quantizing.
 *
 *   emll-tvm build --device host --out pack-host
 *   cc examples/small_weights.c -Ipack-host/include pack-host/lib/libemll.a -pthread
 */
#include <emll.h>
#include <stdio.h>

enum { INPUTS = 4, OUTPUTS = 3 };

static const float x[INPUTS] = {1, 2, 3, 4};
static const float weight[OUTPUTS][INPUTS] = {
    {0.5f, 0.1f, -0.3f, 0.8f}, {1, 0.7f, 0.2f, -1}, {-0.2f, 0.6f, 0.9f, 0.4f}};
static const float bias[OUTPUTS] = {10, 0, 1};

static emll_status run_layer(emll_context *context, int bits, float y[OUTPUTS]) {
  emll_quantized_weights_desc layer;
  emll_quantized_weights_desc_init(&layer);
  layer.bits = bits;
  layer.n = OUTPUTS, layer.k = INPUTS;
  layer.weights = weight[0], layer.bias = bias;
  emll_weights *packed;
  emll_status status = emll_pack_quantized_weights(context, &layer, &packed);
  if (status != EMLL_OK) return status;

  emll_gemm_desc gemm;
  emll_gemm_desc_init(&gemm);
  gemm.m = 1, gemm.n = OUTPUTS, gemm.k = INPUTS;
  gemm.a = x, gemm.packed_b = packed, gemm.c = y;
  gemm.a_layout.type = gemm.c_layout.type = EMLL_F32;
  status = emll_gemm(context, &gemm);
  emll_free_weights(packed);
  return status;
}

int main(void) {
  emll_context *context = NULL;
  emll_status status = emll_create(NULL, &context);
  for (int bits = 8; bits >= 4 && status == EMLL_OK; bits /= 2) {
    float y[OUTPUTS];
    status = run_layer(context, bits, y);
    if (status == EMLL_OK) printf("int%d: %.2f %.2f %.2f\n", bits, y[0], y[1], y[2]);
  }
  if (status != EMLL_OK) fprintf(stderr, "%s\n", emll_last_error());
  emll_destroy(context);
  return status != EMLL_OK;
}
