/* TFLite's weights are its lhs, with parameters for each row; ours are b, with parameters for each
 * column. So the product is transposed: dst' = rhs' * lhs'. Only the layouts change. */
#include "base/status.h"
#include "emll_tflite.h"
#include "front/weight_cache.h"
#include "gemm/descriptor.h"

/* With more columns than this, packing the lhs is a small part of a call. */
enum { FEW_COLUMNS = 32 };

static emll_layout transposed_layout(const emll_tflite_matrix_params *matrix) {
  emll_order order = matrix->order == EMLL_ROW_MAJOR ? EMLL_COLUMN_MAJOR : EMLL_ROW_MAJOR;
  return (emll_layout){.type = matrix->type, .order = order, .zero_point = matrix->zero_point};
}

static uint64_t bytes_of(const emll_tflite_matrix_params *matrix) {
  return (uint64_t)matrix->rows * (uint64_t)matrix->cols * (uint64_t)size_of(matrix->type);
}

static emll_status check_matrix(const char *name, const emll_tflite_matrix_params *matrix,
                                const void *data) {
  EMLL_REQUIRE(is_type(matrix->type), "%s_params.type is %d, which names no type", name,
               matrix->type);
  EMLL_REQUIRE((unsigned)matrix->order <= EMLL_COLUMN_MAJOR,
               "%s_params.order is %d, which names no order", name, matrix->order);
  EMLL_REQUIRE((unsigned)matrix->cache_policy <= EMLL_TFLITE_ALWAYS_CACHE,
               "%s_params.cache_policy is %d, which names no policy", name, matrix->cache_policy);
  EMLL_REQUIRE(matrix->rows >= 0 && matrix->cols >= 0, "%s is %d x %d; no extent can be negative",
               name, matrix->rows, matrix->cols);
  EMLL_REQUIRE(data || !bytes_of(matrix), "%s_data is NULL", name);
  bool takes_zero_point = !is_float(matrix->type) && matrix->type != EMLL_S32;
  EMLL_REQUIRE(takes_zero_point || !matrix->zero_point, "%s is %s, which takes no zero point", name,
               name_of(matrix->type));
  EMLL_TRY(emll_check_zero_point(name, matrix->type, matrix->zero_point));
  emll_layout layout = transposed_layout(matrix);
  return emll_read_matrix(name, data, &layout, matrix->cols, matrix->rows, 1, &(emll_matrix){0});
}

static emll_status check_matrices(const emll_tflite_gemm_desc *gemm) {
  const emll_tflite_matrix_params *lhs = &gemm->lhs_params, *rhs = &gemm->rhs_params,
                                  *dst = &gemm->dst_params;
  EMLL_TRY(check_matrix("lhs", lhs, gemm->lhs_data));
  EMLL_TRY(check_matrix("rhs", rhs, gemm->rhs_data));
  EMLL_TRY(check_matrix("dst", dst, gemm->dst_data));
  EMLL_REQUIRE(lhs->cols == rhs->rows && dst->rows == lhs->rows && dst->cols == rhs->cols,
               "lhs is %d x %d, rhs %d x %d and dst %d x %d, which do not fit together", lhs->rows,
               lhs->cols, rhs->rows, rhs->cols, dst->rows, dst->cols);

  bool floats = lhs->type == EMLL_F32 && rhs->type == EMLL_F32 && dst->type == EMLL_F32;
  bool wide = lhs->type == EMLL_S8 && rhs->type == EMLL_S16;
  bool integers = (wide || (is_byte(lhs->type) && is_byte(rhs->type))) &&
                  (is_byte(dst->type) || dst->type == EMLL_S16 || dst->type == EMLL_S32);
  EMLL_REQUIRE(floats || integers, "an lhs of %s and an rhs of %s cannot give a dst of %s",
               name_of(lhs->type), name_of(rhs->type), name_of(dst->type));
  EMLL_REQUIRE(!wide || !(lhs->zero_point || rhs->zero_point || dst->zero_point),
               "rhs is s16, so the zero points of lhs, rhs and dst must be 0");
  return EMLL_OK;
}

/* Checks which factors are set. emll_gemm checks their values. */
static emll_status check_flavour(const emll_tflite_gemm_desc *gemm) {
  EMLL_REQUIRE((unsigned)gemm->rounding <= EMLL_ROUND_FLOAT,
               "rounding is %d; it can be single, double or float", gemm->rounding);
  bool uniform = gemm->multiplier_fixedpoint || gemm->multiplier_exponent;
  bool per_row = gemm->multiplier_fixedpoint_perchannel || gemm->multiplier_exponent_perchannel;
  bool scales = gemm->scale != 0 || gemm->scale_perchannel;
  emll_type dst = gemm->dst_params.type;
  if (dst == EMLL_F32 || dst == EMLL_S32) {
    EMLL_REQUIRE(!uniform && !per_row && !scales,
                 "dst is %s, which takes no multiplier and no scale", name_of(dst));
  } else if (gemm->rounding == EMLL_ROUND_FLOAT) {
    EMLL_REQUIRE(!uniform && !per_row, "the float rounding takes a scale, not a multiplier");
    EMLL_REQUIRE((gemm->scale != 0) == !gemm->scale_perchannel,
                 "the float rounding needs either a scale other than 0, or one for each row");
  } else {
    EMLL_REQUIRE(!scales, "only the float rounding takes a scale");
    EMLL_REQUIRE(!(uniform && per_row), "there are multipliers for each row, and one for all rows");
    EMLL_REQUIRE(per_row || gemm->multiplier_fixedpoint,
                 "dst is %s, which needs a multiplier_fixedpoint other than 0", name_of(dst));
    EMLL_REQUIRE(!gemm->multiplier_fixedpoint_perchannel == !gemm->multiplier_exponent_perchannel,
                 "multiplier_fixedpoint_perchannel and multiplier_exponent_perchannel go together");
  }
  return EMLL_OK;
}

static emll_status check_dst_is_apart(const emll_tflite_gemm_desc *gemm) {
  uint64_t channel_bytes = (uint64_t)gemm->dst_params.rows * sizeof(int32_t);
  const struct {
    const char *name;
    const void *data;
    uint64_t bytes;
  } inputs[] = {
      {"lhs", gemm->lhs_data, bytes_of(&gemm->lhs_params)},
      {"rhs", gemm->rhs_data, bytes_of(&gemm->rhs_params)},
      {"bias", gemm->bias, channel_bytes},
      {"the multipliers", gemm->multiplier_fixedpoint_perchannel, channel_bytes},
      {"the exponents", gemm->multiplier_exponent_perchannel, channel_bytes},
      {"the scales", gemm->scale_perchannel, channel_bytes},
  };
  uint64_t dst_bytes = bytes_of(&gemm->dst_params);
  for (size_t n = 0; n < sizeof inputs / sizeof *inputs; n++)
    EMLL_REQUIRE(
        !inputs[n].data || !overlaps(gemm->dst_data, dst_bytes, inputs[n].data, inputs[n].bytes),
        "dst overlaps %s", inputs[n].name);
  return EMLL_OK;
}

static emll_gemm_desc translated(const emll_tflite_gemm_desc *given) {
  emll_gemm_desc gemm;
  emll_gemm_desc_init(&gemm);
  gemm.m = given->dst_params.cols, gemm.n = given->dst_params.rows, gemm.k = given->lhs_params.cols;
  gemm.a = given->rhs_data, gemm.a_layout = transposed_layout(&given->rhs_params);
  gemm.b = given->lhs_data, gemm.b_layout = transposed_layout(&given->lhs_params);
  gemm.c = given->dst_data, gemm.c_layout = transposed_layout(&given->dst_params);
  gemm.bias = given->bias, gemm.flags = EMLL_WRAP_AS_VIEW;
  if (given->dst_params.type != EMLL_S32)
    gemm.clamp_min = given->clamp_min, gemm.clamp_max = given->clamp_max;
  gemm.requantization = (emll_requantization){
      .rounding = given->rounding,
      .multiplier = given->multiplier_fixedpoint,
      .shift = given->multiplier_exponent,
      .scale = given->scale,
      .multipliers = given->multiplier_fixedpoint_perchannel,
      .shifts = given->multiplier_exponent_perchannel,
      .scales = given->scale_perchannel,
  };
  gemm.execution = given->execution;
  return gemm;
}

/* A direct kernel reads a row-major lhs where it lies, so there is no packing to save: only the
 * sums of the rows, which a zero point of the rhs calls for. */
static bool caching_gains_much(const emll_gemm_desc *gemm, const emll_problem *uncached) {
  bool in_place = uncached->variant->path->direct && gemm->b_layout.order == EMLL_COLUMN_MAJOR;
  return gemm->m <= FEW_COLUMNS && (!in_place || gemm->a_layout.zero_point);
}

emll_status emll_tflite_gemm(emll_context *context, const emll_tflite_gemm_desc *given) {
  EMLL_TRY(emll_check_struct("gemm", given, sizeof *given));
  EMLL_TRY(check_matrices(given));
  EMLL_TRY(check_flavour(given));
  EMLL_TRY(check_dst_is_apart(given));
  emll_gemm_desc gemm = translated(given);
  emll_tflite_cache_policy policy = given->lhs_params.cache_policy;
  if (policy == EMLL_TFLITE_NEVER_CACHE || !gemm.m || !gemm.n || !gemm.k)
    return emll_gemm(context, &gemm);

  emll_problem uncached; /* read first, so that an invalid call leaves the cache alone */
  EMLL_TRY(emll_read_problem(context, &gemm, EMLL_CURRENT_CORE, &uncached));
  if (policy != EMLL_TFLITE_ALWAYS_CACHE && !caching_gains_much(&gemm, &uncached))
    return emll_gemm(context, &gemm);
  return emll_gemm_through_cache(context, &gemm, given->cache_key ? given->cache_key : gemm.b);
}

emll_status emll_tflite_clear_cache(emll_context *context, const void *key) {
  EMLL_REQUIRE(context, "context is NULL");
  emll_clear_cache(context->weight_cache, key);
  return EMLL_OK;
}

emll_status emll_tflite_set_cache_limit(emll_context *context, const uint64_t *bytes) {
  EMLL_REQUIRE(context, "context is NULL");
  emll_limit_cache(context->weight_cache, bytes ? *bytes : EMLL_DEFAULT_CACHE_LIMIT);
  return EMLL_OK;
}

emll_status emll_tflite_get_cache_info(emll_context *context, emll_tflite_cache_info *target) {
  EMLL_REQUIRE(context, "context is NULL");
  emll_cache_usage usage = emll_usage_of_cache(context->weight_cache);
  emll_tflite_cache_info info = {0, (uint32_t)usage.entries, usage.bytes, usage.limit};
  return emll_write_struct("info", target, &info, sizeof info);
}
