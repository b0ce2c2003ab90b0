/* Checks a descriptor, and reduces it to an emll_problem. */
#include "gemm.h"
#include "gpu/gpu.h"
#include "simplify.h"
#include "base/status.h"

__attribute__((noinline)) emll_status emll_variant_of(const emll_context *context,
                                                      emll_product product,
                                                      const emll_variant **variant) {
  static const char operators[EMLL_PRODUCTS][12] = {"gemm_f32",    "gemm_f16",   "gemm_f16",
                                                    "gemm_s8",     "gemm_u8",    "gemm_s16",
                                                    "linear_int8", "linear_int4"};
  if ((*variant = planning_variant(context, product))) return EMLL_OK;
  EMLL_TRY(emll_require_operator(context, operators[product]));
  return emll_fail(EMLL_UNSUPPORTED, "this pack has no kernel for %s%s that this CPU can run",
                   strstr(operators[product], "_") + 1,
                   product == EMLL_PRODUCT_F16 ? " with f16 sums" : "");
}

emll_status emll_find_variant(const emll_context *context, emll_type a, emll_type weights,
                              emll_type sums, const emll_variant **variant) {
  EMLL_REQUIRE(is_float(weights) || is_byte(weights), "b is %s; it can be f32, f16, s8 or u8",
               name_of(weights));
  bool half_sums = weights == EMLL_F16 && sums == EMLL_F16;
  EMLL_REQUIRE(!sums || half_sums || sums == (is_float(weights) ? EMLL_F32 : EMLL_S32),
               "sum_type does not suit a product of %s", name_of(weights));
  static const emll_product products[EMLL_TYPES] = {[EMLL_F32] = EMLL_PRODUCT_F32,
                                                    [EMLL_F16] = EMLL_PRODUCT_F16_F32,
                                                    [EMLL_S8] = EMLL_PRODUCT_S8,
                                                    [EMLL_U8] = EMLL_PRODUCT_U8};
  emll_product product = half_sums ? EMLL_PRODUCT_F16 : products[weights];
  if (a == EMLL_S16 && weights == EMLL_S8) product = EMLL_PRODUCT_S16_S8;
  if ((*variant = planning_variant(context, product))) return EMLL_OK;
  return emll_variant_of(context, product, variant);
}

static emll_status read_b(const emll_context *context, const emll_gemm_desc *gemm,
                          emll_problem *p) {
  const emll_weights *weights = p->weights = gemm->packed_b;
  if (!weights) {
    EMLL_TRY(read_matrix_quickly("b", gemm->b, &gemm->b_layout, p->k, p->n, p->batch, &p->b));
    return emll_find_variant(context, p->a.type, p->b.type, gemm->sum_type, &p->variant);
  }
  EMLL_REQUIRE(!gemm->b, "both b and packed_b are set");
  EMLL_REQUIRE(
      !EMLL_OPENCL || weights->gpu == context->gpu,
      "packed_b is of another context, and weights cannot move to or from a GPU: pack it again");
  EMLL_REQUIRE(!weights->has_start || (!gemm->bias && gemm->alpha == 1),
               "packed_b holds a bias, so the call takes no bias and no alpha");
  EMLL_REQUIRE(weights->k == p->k && weights->n == p->n,
               "packed_b is %lld x %lld, but k is %lld and n is %lld", (long long)weights->k,
               (long long)weights->n, (long long)p->k, (long long)p->n);
  p->b = (emll_matrix){.type = weights->type, .zero_point = gemm->b_layout.zero_point};
  p->variant = planning_variant(context, weights->product);
  EMLL_REQUIRE(p->variant && p->variant->path->columns == weights->columns &&
                   p->variant->path->depth == weights->depth,
               "packed_b has the layout %s, which this context does not use: pack it again",
               weights->layout);
  return EMLL_OK;
}

static emll_status check_types(const emll_gemm_desc *gemm, const emll_problem *p) {
  emll_type a = p->a.type, b = p->b.type, c = p->c.type;
  bool wide = p->variant->path->product == EMLL_PRODUCT_S16_S8;
  EMLL_REQUIRE(!p->weights || b != EMLL_S8 || wide == (a == EMLL_S16),
               "a is %s, but packed_b was packed for %s", name_of(a), wide ? "s16" : "8 bits");
  EMLL_REQUIRE(is_float(b) ? a == b : wide || is_byte(a),
               "a is %s and b is %s, which cannot be multiplied", name_of(a), name_of(b));
  EMLL_REQUIRE(!gemm->sum_type || gemm->sum_type == p->sum_type,
               "sum_type differs from the one that packed_b was packed for");
  EMLL_REQUIRE(is_float(b) ? c == b || c == p->sum_type : !is_float(c) && c != EMLL_U16,
               "c is %s, which a product of %s with %s sums cannot give", name_of(c), name_of(b),
               name_of(p->sum_type));
  EMLL_REQUIRE(!((uintptr_t)gemm->bias & (uintptr_t)(size_of(is_float(c) ? c : EMLL_S32) - 1)),
               "bias is not aligned for its type");
  const emll_requantization *r = &gemm->requantization;
  bool has_factor = r->multiplier || r->multipliers || r->scale != 0 || r->scales;
  EMLL_REQUIRE(!(has_factor || p->c.zero_point) || requantizes(p),
               "c is %s, which takes no requantization and no zero point", name_of(c));
  EMLL_REQUIRE(is_byte(a) || !(p->a.zero_point || has_b_zero_point(p)),
               "a product of %s takes no zero points", is_float(a) ? "floats" : "s16");
  return EMLL_OK;
}

static __attribute__((noinline)) emll_status check_dynamic(const emll_gemm_desc *gemm,
                                                           emll_problem *p) {
  const emll_requantization *r = &gemm->requantization;
  prefer_orders(p);
  EMLL_REQUIRE(p->a.type == EMLL_F32 && p->c.type == EMLL_F32 &&
                   (!gemm->sum_type || gemm->sum_type == EMLL_F32),
               "packed_b holds quantized weights, so a and c must be f32");
  EMLL_REQUIRE(p->a.order == EMLL_ROW_MAJOR && p->c.order == EMLL_ROW_MAJOR,
               "packed_b holds quantized weights, so a and c must be row-major");
  EMLL_REQUIRE(
      !p->reads_c && !p->a.zero_point && !p->c.zero_point && !has_b_zero_point(p) &&
          !r->multiplier && !r->multipliers && r->scale == 0 && !r->scales,
      "packed_b holds quantized weights, so the call takes no beta, zero point or requantization");
  p->limits[0].real = (float)gemm->clamp_min, p->limits[1].real = (float)gemm->clamp_max;
  p->stage = EMLL_STAGE_FUSED;
  return EMLL_OK;
}

/* The farthest that a value can be from any of the zero points `low` to `high`. */
static int64_t reach(emll_type type, int64_t low, int64_t high) {
  return larger(emll_types[type].highest - low, high - emll_types[type].lowest);
}

static emll_status check_sums_fit(const emll_problem *p) {
  int32_t low = p->b_zero_points && p->n ? p->b_zero_points[0] : p->b.zero_point, high = low;
  for (int64_t n = 0; p->b_zero_points && n < p->n; n++) {
    low = p->b_zero_points[n] < low ? p->b_zero_points[n] : low;
    high = p->b_zero_points[n] > high ? p->b_zero_points[n] : high;
  }
  EMLL_TRY(emll_check_zero_point("a", p->a.type, p->a.zero_point));
  EMLL_TRY(emll_check_zero_point("b", p->b.type, low));
  EMLL_TRY(emll_check_zero_point("b", p->b.type, high));
  int64_t term = reach(p->a.type, p->a.zero_point, p->a.zero_point) * reach(p->b.type, low, high);
  EMLL_REQUIRE(term * p->k <= INT32_MAX,
               "k is %lld, but with these types and zero points int32 sums hold only %lld terms",
               (long long)p->k, (long long)(INT32_MAX / term));
  return EMLL_OK;
}

static emll_status read_float_stage(const emll_gemm_desc *gemm, emll_problem *p) {
  p->limits[0].real = (float)gemm->clamp_min, p->limits[1].real = (float)gemm->clamp_max;
  p->factors[0].real = (float)gemm->alpha, p->factors[1].real = (float)gemm->beta;
  bool clamps = gemm->clamp_min > -HUGE_VAL || gemm->clamp_max < HUGE_VAL;
  if (gemm->alpha != 1 || p->reads_c) p->stage = EMLL_STAGE_BLEND;
  else if (!clamps && p->c.type == p->sum_type) p->stage = EMLL_STAGE_NONE;
  else p->stage = p->c.type == p->b.type ? EMLL_STAGE_FUSED : EMLL_STAGE_BLEND;
  return EMLL_OK;
}

static emll_status read_integer_stage(const emll_gemm_desc *gemm, emll_problem *p) {
  EMLL_TRY(emll_read_integer_limits(p->c.type, p->c.zero_point, gemm->clamp_min, gemm->clamp_max,
                                    p->limits));
  bool scales = gemm->alpha != 1 || p->reads_c;

  if (p->c.type == EMLL_S32) {
    EMLL_REQUIRE(!scales || (is_whole(gemm->alpha) && is_whole(gemm->beta)),
                 "alpha is %g and beta %g, but an integer product needs whole numbers of 32 bits",
                 gemm->alpha, gemm->beta);
    p->factors[0].whole = (int32_t)(int64_t)gemm->alpha;
    p->factors[1].whole = (int32_t)(int64_t)gemm->beta;
    bool clamps = p->limits[0].whole > INT32_MIN || p->limits[1].whole < INT32_MAX;
    p->stage = scales || clamps ? EMLL_STAGE_BLEND : EMLL_STAGE_NONE;
    return EMLL_OK;
  }
  EMLL_REQUIRE(!scales, "a requantized product takes no alpha and no beta");
  EMLL_TRY(emll_read_requantization(&gemm->requantization, p->n,
                                    (int)larger(p->variant->path->columns, EMLL_SHORT_VECTOR),
                                    &p->channels));
  p->rounding = gemm->requantization.rounding;
  p->limits[3].whole = gemm->requantization.offset;
  bool fuses =
      is_byte(p->c.type) && p->rounding == EMLL_ROUND_SINGLE && p->channels.all_shifts_negative;
  p->stage = fuses ? EMLL_STAGE_FUSED : EMLL_STAGE_REQUANTIZE;
  return EMLL_OK;
}

/* The results of a batch may follow each other, or interleave, as the heads of attention do. */
static bool results_are_apart(const emll_problem *p) {
  if (p->batch <= 1 || !p->m || !p->n) return true;
  bool by_rows = p->c.order == EMLL_ROW_MAJOR;
  int64_t lines = by_rows ? p->m : p->n, length = by_rows ? p->n : p->m;
  int64_t stride = p->c.stride, step = p->c.batch_stride;
  return step >= (lines - 1) * stride + length ||
         (step >= length && stride >= (p->batch - 1) * step + length);
}

__attribute__((flatten)) emll_status emll_read_problem(const emll_context *context,
                                                       const emll_gemm_desc *gemm,
                                                       emll_problem *p) {
  EMLL_REQUIRE(context, "context is NULL");
  if (!gemm || gemm->struct_size != sizeof *gemm)
    EMLL_TRY(emll_check_struct("gemm", gemm, sizeof *gemm));
  EMLL_TRY(check_flags(gemm));
  if (gemm->execution) EMLL_TRY(emll_check_execution(gemm->execution));
  EMLL_TRY(emll_check_extent("m", p->m = gemm->m));
  EMLL_TRY(emll_check_extent("n", p->n = gemm->n));
  EMLL_TRY(emll_check_extent("k", p->k = gemm->k));
  EMLL_TRY(emll_check_extent("batch", p->batch = gemm->batch));
  EMLL_TRY(read_matrix_quickly("a", gemm->a, &gemm->a_layout, p->m, p->k, p->batch, &p->a));
  EMLL_TRY(read_b(context, gemm, p));
  EMLL_TRY(read_matrix_quickly("c", gemm->c, &gemm->c_layout, p->m, p->n, p->batch, &p->c));
  EMLL_REQUIRE(results_are_apart(p), "c_layout.batch_stride makes the results overlap");
  EMLL_REQUIRE(gemm->clamp_min <= gemm->clamp_max, "the clamp is %g to %g, which holds no value",
               gemm->clamp_min, gemm->clamp_max);

  bool floats = is_float(p->b.type);
  p->sum_type = sum_type_of(p->variant->path->product);
  p->bias = gemm->bias;
  p->b_zero_points = gemm->b_zero_points;
  p->reads_c = gemm->beta != 0;
  p->channels.multipliers = p->channels.shifts = emll_zeros, p->channels.step = 0;
  if (is_dynamic(p->variant->path->product)) {
    EMLL_TRY(check_dynamic(gemm, p));
  } else {
    EMLL_TRY(check_types(gemm, p));
    if (is_byte(p->a.type) && !(gemm->flags & EMLL_WRAP_AROUND)) EMLL_TRY(check_sums_fit(p));
    EMLL_TRY(floats ? read_float_stage(gemm, p) : read_integer_stage(gemm, p));
  }
  if (on_gpu(context)) EMLL_TRY(emll_check_gpu_gemm(gemm, p));
  if (gemm->alpha == 0) p->k = 0; /* as in BLAS, a and b are then not read */
  p->thread_limit = emll_thread_limit(&context->workers, gemm->execution);
  simplify(context, p);
  return EMLL_OK;
}
