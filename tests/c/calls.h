/* A valid call of every function that takes a descriptor, at any size. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "emll_acl.h"
#include "emll_layers.h"
#include "emll_meta.h"
#include "emll_onnx.h"
#include "emll_tflite.h"

/* A product has m = rows and n = k = columns. Others take a matrix, or as many values in a row. */
typedef struct {
  emll_context *context;
  int64_t rows, columns;
  const void *in; /* every input */
  void *out;
} arguments;

enum { MOST_CHANNELS = 2048, UNWRITTEN = 0xa5 };
static int32_t multipliers[MOST_CHANNELS], right_shifts[MOST_CHANNELS];

/* Finite as floats of either size. */
static void *new_inputs(size_t bytes) {
  unsigned char *in = malloc(bytes);
  for (size_t n = 0; n < bytes; n++) in[n] = (unsigned char)(0x30 + n % 13);
  for (int n = 0; n < MOST_CHANNELS; n++) multipliers[n] = (1 << 30) + n, right_shifts[n] = 13;
  return in;
}

static int64_t count_of(arguments x) {
  int64_t count;
  return __builtin_mul_overflow(x.rows, x.columns, &count) ? INT64_MAX : count;
}

#define DESCRIBE(type) \
  type d;              \
  type##_init(&d)

static emll_gemm_desc product(arguments x) {
  DESCRIBE(emll_gemm_desc);
  d.m = x.rows, d.n = d.k = x.columns, d.a = d.b = x.in, d.c = x.out;
  d.a_layout.type = d.b_layout.type = d.c_layout.type = EMLL_F32;
  return d;
}

static emll_status gemm(arguments x) {
  emll_gemm_desc d = product(x);
  return emll_gemm(x.context, &d);
}

static emll_status prepared_gemm(arguments x) {
  emll_gemm_desc d = product(x);
  emll_prepared *prepared = NULL;
  emll_status status = emll_prepare_gemm(x.context, &d, &prepared);
  if (status == EMLL_OK) status = emll_run_prepared(prepared, d.a, d.b, d.c);
  emll_free_prepared(prepared);
  return status;
}

static emll_status plan_gemm(arguments x) {
  emll_gemm_desc d = product(x);
  return emll_plan_gemm(x.context, &d, &(emll_gemm_plan){.struct_size = sizeof(emll_gemm_plan)});
}

static emll_status packed_gemm(arguments x) {
  emll_gemm_desc d = product(x);
  emll_weights *weights = NULL;
  emll_status status = emll_pack_weights(x.context, &d, &weights);
  d.b = NULL, d.packed_b = weights;
  if (status == EMLL_OK) status = emll_gemm(x.context, &d);
  emll_free_weights(weights);
  return status;
}

static emll_status quantized_layer(arguments x, int32_t bits) {
  DESCRIBE(emll_quantized_weights_desc);
  d.bits = bits, d.n = d.k = x.columns, d.weights = d.bias = x.in;
  emll_gemm_desc layer = product(x);
  emll_weights *weights = NULL;
  emll_status status = emll_pack_quantized_weights(x.context, &d, &weights);
  layer.b = NULL, layer.packed_b = weights;
  if (status == EMLL_OK) status = emll_gemm(x.context, &layer);
  emll_free_weights(weights);
  return status;
}

static emll_status int8_layer(arguments x) { return quantized_layer(x, 8); }
static emll_status int4_layer(arguments x) { return quantized_layer(x, 4); }

static emll_status requantize(arguments x) {
  DESCRIBE(emll_requantize_desc);
  d.rows = x.rows, d.columns = x.columns, d.sums = x.in, d.c = x.out, d.c_layout.type = EMLL_S8;
  d.requantization.multiplier = 1 << 30, d.requantization.shift = -23;
  return emll_requantize(x.context, &d);
}

static emll_status tflite_gemm(arguments x) {
  DESCRIBE(emll_tflite_gemm_desc);
  emll_tflite_matrix_params *lhs = &d.lhs_params, *rhs = &d.rhs_params, *dst = &d.dst_params;
  lhs->type = rhs->type = dst->type = EMLL_F32;
  lhs->rows = lhs->cols = x.columns < INT32_MAX ? (int32_t)x.columns : INT32_MAX;
  rhs->rows = dst->rows = lhs->rows;
  rhs->cols = dst->cols = x.rows < INT32_MAX ? (int32_t)x.rows : INT32_MAX;
  lhs->cache_policy = EMLL_TFLITE_ALWAYS_CACHE;
  d.lhs_data = d.rhs_data = x.in, d.dst_data = x.out;
  return emll_tflite_gemm(x.context, &d);
}

static void set_stage(emll_acl_output_stage *stage, int64_t columns) {
  stage->kind = EMLL_ACL_QUANTIZE_DOWN_FIXEDPOINT;
  if (columns > MOST_CHANNELS) stage->multiplier = multipliers[0];
  else stage->multipliers = multipliers, stage->right_shifts = right_shifts;
}

static emll_acl_gemmlowp_desc lowp_product(arguments x) {
  DESCRIBE(emll_acl_gemmlowp_desc);
  d.m = x.rows, d.n = d.k = x.columns, d.a = d.b = x.in, d.c = x.out;
  d.a_type = d.b_type = d.c_type = EMLL_ACL_QASYMM8, d.a_added_offset = -3, d.b_added_offset = -5;
  set_stage(&d.stage, d.n);
  return d;
}

static emll_status acl_validate(arguments x) {
  emll_acl_gemmlowp_desc d = lowp_product(x);
  return emll_acl_gemmlowp_validate(x.context, &d);
}

static emll_status acl_scratch_size(arguments x) {
  emll_acl_gemmlowp_desc d = lowp_product(x);
  return emll_acl_gemmlowp_scratch_size(x.context, &d, &(uint64_t){0});
}

static emll_status acl_run(arguments x) {
  emll_acl_gemmlowp_desc d = lowp_product(x);
  return emll_acl_gemmlowp_run(x.context, &d);
}

static emll_status acl_prepared(arguments x) {
  emll_acl_gemmlowp_desc d = lowp_product(x);
  emll_weights *weights = NULL;
  emll_status status = emll_acl_gemmlowp_prepare(x.context, &d, &weights);
  d.b = NULL, d.prepared_b = weights;
  if (status == EMLL_OK) status = emll_acl_gemmlowp_run(x.context, &d);
  emll_free_weights(weights);
  return status;
}

static emll_status acl_quantize_down(arguments x) {
  DESCRIBE(emll_acl_quantize_down_desc);
  d.rows = x.rows, d.columns = x.columns, d.sums = x.in, d.c = x.out, d.c_type = EMLL_ACL_QASYMM8;
  set_stage(&d.stage, d.columns);
  return emll_acl_quantize_down(x.context, &d);
}

static emll_status acl_add_mul_add(arguments x) {
  DESCRIBE(emll_acl_add_mul_add_desc);
  d.rows = x.rows, d.channels = x.columns, d.x1 = d.x2 = d.mul = d.add = x.in, d.out = x.out;
  d.type = EMLL_ACL_F32;
  return emll_acl_add_mul_add(x.context, &d);
}

static emll_status layers_gemm(arguments x) {
  DESCRIBE(emll_layers_product_desc);
  d.m = x.rows, d.n = d.k = x.columns, d.a = d.b = x.in, d.c = x.out, d.type = EMLL_S8;
  return emll_layers_gemm(x.context, &d);
}

static emll_status layers_fc(arguments x) {
  DESCRIBE(emll_layers_product_desc);
  d.m = x.rows, d.n = d.k = x.columns, d.a = d.b = d.bias = x.in, d.c = x.out;
  return emll_layers_fc(x.context, &d);
}

static emll_status layers_bias(arguments x) {
  DESCRIBE(emll_layers_bias_desc);
  d.rows = x.rows, d.columns = x.columns, d.input = d.per_row = d.per_column = x.in;
  d.output = x.out, d.type = EMLL_S32;
  return emll_layers_bias(x.context, &d);
}

static emll_status layers_sum(arguments x) {
  DESCRIBE(emll_layers_sum_desc);
  d.rows = x.rows, d.columns = x.columns, d.input = x.in, d.sums = x.out, d.axis = 1;
  return emll_layers_sum(x.context, &d);
}

static emll_status layers_sum_squares(arguments x) {
  DESCRIBE(emll_layers_sum_squares_desc);
  d.count = count_of(x), d.input = x.in, d.sum_of_squares = x.out;
  return emll_layers_sum_squares(x.context, &d);
}

static emll_layers_convert_desc conversion(arguments x, emll_type from, emll_type to) {
  DESCRIBE(emll_layers_convert_desc);
  d.count = count_of(x), d.input = x.in, d.output = x.out, d.input_type = from, d.output_type = to;
  return d;
}

static emll_status layers_quantize(arguments x) {
  emll_layers_convert_desc d = conversion(x, EMLL_F32, EMLL_U8);
  return emll_layers_quantize(x.context, &d, &(emll_layers_scaling){0, 0});
}

static emll_status layers_requantize(arguments x) {
  emll_layers_convert_desc d = conversion(x, EMLL_S32, EMLL_S16);
  return emll_layers_requantize(x.context, &d, &(emll_layers_scaling){0, 0});
}

static emll_status layers_requantize_in_place(arguments x) {
  emll_layers_convert_desc d = conversion(x, EMLL_S32, EMLL_S8);
  d.input = d.output, d.low = INT32_MIN, d.high = INT32_MAX;
  return emll_layers_requantize(x.context, &d, &(emll_layers_scaling){0, 0});
}

static emll_status layers_dequantize(arguments x) {
  emll_layers_convert_desc d = conversion(x, EMLL_S32, EMLL_F32);
  return emll_layers_dequantize(x.context, &d);
}

static emll_status meta_gemm(arguments x) {
  DESCRIBE(emll_meta_gemm_desc);
  d.m = x.rows, d.n = d.k = x.columns, d.a = d.b = x.in, d.c = x.out, d.b_added_offset = -300;
  return emll_meta_gemm(x.context, &d);
}

static emll_status transform(emll_status (*run)(emll_context *, const emll_meta_transform_desc *),
                             arguments x) {
  DESCRIBE(emll_meta_transform_desc);
  d.count = count_of(x), d.input = d.bias = x.in, d.output = x.out;
  d.bias_count = d.count % x.columns ? 1 : x.columns;
  d.input_range = d.bias_range = d.output_range = (emll_meta_range){-1, 1};
  return run(x.context, &d);
}

static emll_status meta_quantize(arguments x) { return transform(emll_meta_quantize, x); }
static emll_status meta_dequantize(arguments x) { return transform(emll_meta_dequantize, x); }
static emll_status meta_requantize(arguments x) { return transform(emll_meta_requantize, x); }
static emll_status meta_bias_add(arguments x) { return transform(emll_meta_bias_add, x); }
static emll_status meta_clamp(arguments x) { return transform(emll_meta_clamp, x); }

static emll_status linear(emll_status (*run)(emll_context *, const emll_onnx_linear_desc *),
                          arguments x) {
  DESCRIBE(emll_onnx_linear_desc);
  int64_t shape[] = {x.rows, x.columns};
  d.rank = 2, d.shape = shape, d.scale_count = x.columns;
  d.x = d.zero_point = d.scale = x.in, d.y = x.out;
  return run(x.context, &d);
}

static emll_status onnx_quantize(arguments x) { return linear(emll_onnx_quantize_linear, x); }
static emll_status onnx_dequantize(arguments x) { return linear(emll_onnx_dequantize_linear, x); }

static emll_status onnx_dynamic(arguments x) {
  DESCRIBE(emll_onnx_dynamic_desc);
  d.count = count_of(x), d.x = x.in, d.y_scale = x.out;
  d.y_zero_point = (uint8_t *)x.out + 4, d.y = d.y_zero_point + 1;
  return emll_onnx_dynamic_quantize_linear(x.context, &d);
}

typedef struct {
  const char *name;
  emll_status (*run)(arguments);
  int widest; /* the bytes of an element of its largest array */
  bool packs; /* whether it makes a copy of its weights */
} call;

#define CALL(name, widest) {#name, name, widest, false}
#define PACKING(name, widest) {#name, name, widest, true}
static const call calls[] = {
    CALL(gemm, 4),
    PACKING(prepared_gemm, 4),
    CALL(plan_gemm, 4),
    PACKING(packed_gemm, 4),
    PACKING(int8_layer, 4),
    PACKING(int4_layer, 4),
    CALL(requantize, 4),
    PACKING(tflite_gemm, 4),
    CALL(acl_validate, 1),
    CALL(acl_scratch_size, 1),
    CALL(acl_run, 1),
    PACKING(acl_prepared, 1),
    CALL(acl_quantize_down, 4),
    CALL(acl_add_mul_add, 4),
    CALL(layers_gemm, 4),
    CALL(layers_fc, 4),
    CALL(layers_bias, 4),
    CALL(layers_sum, 1),
    CALL(layers_sum_squares, 2),
    CALL(layers_quantize, 4),
    CALL(layers_requantize, 4),
    CALL(layers_requantize_in_place, 4),
    CALL(layers_dequantize, 4),
    CALL(meta_gemm, 4),
    CALL(meta_quantize, 4),
    CALL(meta_dequantize, 4),
    CALL(meta_requantize, 4),
    CALL(meta_bias_add, 4),
    CALL(meta_clamp, 1),
    CALL(onnx_quantize, 4),
    CALL(onnx_dequantize, 4),
    CALL(onnx_dynamic, 4),
};
enum { CALLS = sizeof calls / sizeof *calls };

/* At this size, every call that can use threads does. */
enum { THREADED_ROWS = 1600, THREADED_COLUMNS = 256, THREADED_BYTES = 4 * 1600 * 256 };

#define REQUIRE(condition, subject)                                                       \
  do {                                                                                    \
    if (!(condition)) {                                                                   \
      printf("line %d, %s: %s (%s)\n", __LINE__, subject, #condition, emll_last_error()); \
      exit(100);                                                                          \
    }                                                                                     \
  } while (0)

static emll_status create(int32_t threads, emll_context **context) {
  emll_options options;
  emll_options_init(&options);
  options.threads = threads;
  return emll_create(&options, context);
}

static inline bool is_unwritten(const void *out, size_t bytes) {
  return *(const unsigned char *)out == UNWRITTEN && !memcmp(out, (const char *)out + 1, bytes - 1);
}
