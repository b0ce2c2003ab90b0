/* emll_meta.h: TensorFlow's meta kernels. */
#include <float.h>

#include "base/map.h"
#include "base/status.h"
#include "emll_meta.h"

emll_status emll_meta_get_settings(emll_context *context, emll_meta_settings *target) {
  EMLL_REQUIRE(context, "context is NULL");
  emll_meta_settings settings = {.enabled = !context->meta_is_off,
                                 .threads = context->meta_threads};
  return emll_write_struct("settings", target, &settings, sizeof settings);
}

emll_status emll_meta_set_settings(emll_context *context, const emll_meta_settings *settings) {
  EMLL_REQUIRE(context, "context is NULL");
  EMLL_TRY(emll_check_struct("settings", settings, sizeof *settings));
  EMLL_REQUIRE(settings->threads >= 0, "threads is %d; it must be at least 0", settings->threads);
  context->meta_is_off = !settings->enabled;
  context->meta_threads = settings->threads;
  return EMLL_OK;
}

static emll_status require_enabled(const emll_context *context) {
  EMLL_REQUIRE(context, "context is NULL");
  if (!context->meta_is_off) return EMLL_OK;
  return emll_fail(EMLL_UNSUPPORTED, "the meta kernels are switched off");
}

emll_status emll_meta_check_support(emll_context *context) {
  static const char *const operators[] = {"gemm_u8",    "quantize", "dequantize",
                                          "requantize", "bias",     "clamp"};
  EMLL_TRY(require_enabled(context));
  EMLL_TRY(emll_require_cpu(context, "meta kernel but the GEMM"));
  for (size_t n = 0; n < sizeof operators / sizeof *operators; n++)
    EMLL_TRY(emll_require_operator(context, operators[n]));
  return EMLL_OK;
}

static emll_execution with_thread_setting(const emll_context *context,
                                          const emll_execution *given) {
  emll_execution execution = given ? *given : (emll_execution){0};
  if (!execution.threads) execution.threads = context->meta_threads;
  return execution;
}

static emll_status read_layout(const char *name, int64_t stride, bool transposed, int64_t rows,
                               int64_t columns, emll_layout *layout) {
  int64_t length = transposed ? rows : columns;
  EMLL_REQUIRE(!stride || stride >= length, "%s is %lld, but a stored row has %lld elements", name,
               (long long)stride, (long long)length);
  layout->order = transposed ? EMLL_COLUMN_MAJOR : EMLL_ROW_MAJOR;
  layout->stride = stride;
  return EMLL_OK;
}

/* Negates modulo 2^32, as the sums are computed, so that the lowest int32 does not overflow. */
static int32_t zero_point_of(int32_t added_offset) { return (int32_t)-(uint32_t)added_offset; }

emll_status emll_meta_gemm(emll_context *context, const emll_meta_gemm_desc *given) {
  EMLL_TRY(require_enabled(context));
  EMLL_TRY(emll_check_struct("gemm", given, sizeof *given));
  emll_execution execution = with_thread_setting(context, given->execution);
  emll_gemm_desc gemm;
  emll_gemm_desc_init(&gemm);
  gemm.flags = EMLL_WRAP_AROUND;
  gemm.m = given->m, gemm.n = given->n, gemm.k = given->k;
  gemm.a = given->a, gemm.b = given->b, gemm.c = given->c;
  gemm.a_layout.type = gemm.b_layout.type = EMLL_U8;
  gemm.c_layout.type = EMLL_S32;
  gemm.a_layout.zero_point = zero_point_of(given->a_added_offset);
  gemm.b_layout.zero_point = zero_point_of(given->b_added_offset);
  gemm.execution = &execution;
  EMLL_TRY(read_layout("lda", given->lda, given->transpose_a, gemm.m, gemm.k, &gemm.a_layout));
  EMLL_TRY(read_layout("ldb", given->ldb, given->transpose_b, gemm.k, gemm.n, &gemm.b_layout));
  EMLL_TRY(read_layout("ldc", given->ldc, false, gemm.m, gemm.n, &gemm.c_layout));
  return emll_gemm(context, &gemm);
}

typedef struct {
  emll_constant min, step, inverse_step;
} grid;

static emll_status read_range(const char *name, emll_meta_range range, double steps, grid *into) {
  float width = range.max - range.min;
  EMLL_REQUIRE(width >= 0 && width <= FLT_MAX,
               "%s is %g to %g; max - min must be finite and at least 0", name, range.min,
               range.max);
  *into = (grid){{range.min}, {(float)(width / steps)}, {width > 0 ? (float)(steps / width) : 0}};
  return EMLL_OK;
}

static emll_status check_transform(const emll_context *context, const emll_meta_transform_desc *t) {
  EMLL_TRY(require_enabled(context));
  EMLL_TRY(emll_check_struct("transform", t, sizeof *t));
  EMLL_REQUIRE(t->count >= 0, "count is negative");
  return EMLL_OK;
}

/* `call` brings the kernel's name and constants, and the length of a row if there is a bias. */
static emll_status run(emll_context *context, const emll_meta_transform_desc *t,
                       emll_map_call call) {
  emll_execution execution = with_thread_setting(context, t->execution);
  call.key = EMLL_U8;
  call.rows = call.columns ? t->count / call.columns : 1;
  if (!call.columns) call.columns = t->count;
  call.operands[0] = (emll_operand){t->output, call.columns};
  call.operands[1] = (emll_operand){t->input, call.columns};
  call.operands[2] = (emll_operand){t->bias, 0};
  call.execution = &execution;
  return emll_run_map(context, &call);
}

emll_status emll_meta_quantize(emll_context *context, const emll_meta_transform_desc *t) {
  grid out;
  EMLL_TRY(check_transform(context, t));
  EMLL_TRY(read_range("output_range", t->output_range, UINT8_MAX, &out));
  emll_map_call call = {"quantize", "meta_quantize", .constants = {out.min, out.inverse_step}};
  return run(context, t, call);
}

emll_status emll_meta_dequantize(emll_context *context, const emll_meta_transform_desc *t) {
  grid in;
  EMLL_TRY(check_transform(context, t));
  EMLL_TRY(read_range("input_range", t->input_range, UINT8_MAX, &in));
  emll_map_call call = {"dequantize", "meta_dequantize", .constants = {in.min, in.step}};
  return run(context, t, call);
}

emll_status emll_meta_requantize(emll_context *context, const emll_meta_transform_desc *t) {
  grid in, out;
  EMLL_TRY(check_transform(context, t));
  EMLL_TRY(read_range("input_range", t->input_range, UINT32_MAX, &in));
  EMLL_TRY(read_range("output_range", t->output_range, UINT8_MAX, &out));
  emll_map_call call = {"requantize", "meta_requantize",
                        .constants = {{in.min.real - out.min.real}, in.step, out.inverse_step}};
  return run(context, t, call);
}

emll_status emll_meta_bias_add(emll_context *context, const emll_meta_transform_desc *t) {
  grid in, bias, out;
  EMLL_TRY(check_transform(context, t));
  EMLL_TRY(read_range("input_range", t->input_range, UINT8_MAX, &in));
  EMLL_TRY(read_range("bias_range", t->bias_range, UINT8_MAX, &bias));
  EMLL_TRY(read_range("output_range", t->output_range, UINT32_MAX, &out));
  EMLL_REQUIRE(t->bias_count > 0 ? t->count % t->bias_count == 0 : !t->bias_count && !t->count,
               "count is %lld, which is no whole number of rows of bias_count, %lld",
               (long long)t->count, (long long)t->bias_count);
  emll_map_call call = {
      "bias", "meta_bias_add", .columns = t->bias_count,
      .constants = {in.min, in.step, bias.min, bias.step, out.min, out.inverse_step}};
  return run(context, t, call);
}

emll_status emll_meta_clamp(emll_context *context, const emll_meta_transform_desc *t) {
  EMLL_TRY(check_transform(context, t));
  emll_map_call call = {"clamp", "meta_clamp",
                        .constants = {{.whole = t->clamp_min}, {.whole = t->clamp_max}}};
  return run(context, t, call);
}
