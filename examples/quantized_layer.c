/* Runs the layer y = relu(x * weight^T + bias) in float32 and in int8, and compares the results.
 *
 *   emll-tvm build --device host --out pack-host
 *   cc examples/quantized_layer.c -Ipack-host/include pack-host/lib/libemll.a -pthread -lm
 */
#include <emll.h>
#include <math.h>
#include <stdio.h>

enum { ROWS = 8, INPUTS = 64, OUTPUTS = 32 };
static const float ALLOWED_ERROR = 0.02f; /* as a share of the results' range */

/* A stored integer q stands for (q - zero_point) * scale. */
typedef struct {
  float scale;
  int32_t zero_point;
} quantization;

static float x[ROWS * INPUTS], weight[OUTPUTS * INPUTS], bias[OUTPUTS];

static float uniform(float low, float high) {
  static uint32_t state = 1;
  state = state * 1664525 + 1013904223;
  return low + (high - low) * (float)(state >> 8) / (1 << 24);
}

/* The channels' weights differ in magnitude, which is why each channel gets its own scale. */
static void invent_layer(void) {
  for (int n = 0; n < ROWS * INPUTS; n++) x[n] = uniform(-1, 3);
  for (int channel = 0; channel < OUTPUTS; channel++) {
    float size = uniform(0.1f, 1);
    for (int n = 0; n < INPUTS; n++) weight[channel * INPUTS + n] = uniform(-size, size);
    bias[channel] = uniform(-1, 1);
  }
}

/* Maps the values' range onto int8, so that one integer stands for exactly 0. */
static quantization asymmetric(const float *values, int count) {
  float low = 0, high = 0;
  for (int n = 0; n < count; n++) low = fminf(low, values[n]), high = fmaxf(high, values[n]);
  float scale = high > low ? (high - low) / 255 : 1;
  return (quantization){scale, (int32_t)lrintf(-128 - low / scale)};
}

static quantization symmetric(const float *values, int count) {
  float largest = 0;
  for (int n = 0; n < count; n++) largest = fmaxf(largest, fabsf(values[n]));
  return (quantization){largest > 0 ? largest / 127 : 1, 0};
}

static void quantize(const float *values, int count, quantization how, int8_t *stored) {
  for (int n = 0; n < count; n++)
    stored[n] = (int8_t)fminf(fmaxf(rintf(values[n] / how.scale) + how.zero_point, -128), 127);
}

static emll_gemm_desc layer_of(emll_type type) {
  emll_gemm_desc gemm;
  emll_gemm_desc_init(&gemm);
  gemm.m = ROWS, gemm.n = OUTPUTS, gemm.k = INPUTS;
  gemm.a_layout.type = gemm.b_layout.type = gemm.c_layout.type = type;
  gemm.b_layout.order = EMLL_COLUMN_MAJOR; /* a row-major [n, k] is a column-major [k, n] */
  return gemm;
}

static emll_status run_in_float(emll_context *context, float *y) {
  emll_gemm_desc gemm = layer_of(EMLL_F32);
  gemm.a = x, gemm.b = weight, gemm.bias = bias, gemm.c = y;
  gemm.clamp_min = 0;
  return emll_gemm(context, &gemm);
}

static emll_status run_in_int8(emll_context *context, quantization of_x, quantization of_y,
                               int8_t *y) {
  int8_t stored_x[ROWS * INPUTS], stored_weight[OUTPUTS * INPUTS];
  int32_t stored_bias[OUTPUTS], multipliers[OUTPUTS], shifts[OUTPUTS];
  quantize(x, ROWS * INPUTS, of_x, stored_x);
  for (int channel = 0; channel < OUTPUTS; channel++) {
    quantization of_weight = symmetric(weight + channel * INPUTS, INPUTS);
    quantize(weight + channel * INPUTS, INPUTS, of_weight, stored_weight + channel * INPUTS);
    double sum_scale = (double)of_x.scale * of_weight.scale; /* the scale of the int32 sums */
    stored_bias[channel] = (int32_t)lrint(bias[channel] / sum_scale);
    emll_status status =
        emll_quantize_multiplier(sum_scale / of_y.scale, &multipliers[channel], &shifts[channel]);
    if (status != EMLL_OK) return status;
  }

  emll_gemm_desc gemm = layer_of(EMLL_S8);
  gemm.a = stored_x, gemm.b = stored_weight, gemm.bias = stored_bias, gemm.c = y;
  gemm.a_layout.zero_point = of_x.zero_point;
  gemm.c_layout.zero_point = of_y.zero_point;
  gemm.requantization.multipliers = multipliers;
  gemm.requantization.shifts = shifts;
  gemm.clamp_min = of_y.zero_point; /* a ReLU, since the zero point stands for 0 */
  return emll_gemm(context, &gemm);
}

static emll_status measure_error(emll_context *context, float *error) {
  float exact[ROWS * OUTPUTS];
  emll_status status = run_in_float(context, exact);
  if (status != EMLL_OK) return status;

  /* For a real model, you would find the ranges of x and y beforehand, from sample inputs. */
  quantization of_x = asymmetric(x, ROWS * INPUTS), of_y = asymmetric(exact, ROWS * OUTPUTS);
  int8_t y[ROWS * OUTPUTS];
  status = run_in_int8(context, of_x, of_y, y);
  if (status != EMLL_OK) return status;

  *error = 0;
  for (int n = 0; n < ROWS * OUTPUTS; n++) {
    float restored = (float)(y[n] - of_y.zero_point) * of_y.scale;
    float share = fabsf(restored - exact[n]) / (255 * of_y.scale);
    if (share > *error) *error = share;
  }
  return EMLL_OK;
}

int main(void) {
  invent_layer();
  float error;
  emll_context *context = NULL;
  emll_status status = emll_create(NULL, &context);
  if (status == EMLL_OK) status = measure_error(context, &error);
  emll_destroy(context);
  if (status != EMLL_OK) {
    fprintf(stderr, "%s\n", emll_last_error());
    return 1;
  }
  printf("int8 differs from float32 by at most %.2f%% of the range\n", 100 * error);
  return error > ALLOWED_ERROR;
}
