#include "descriptor.h"

#include "simplify.h"
#include "wide.h"

__attribute__((noinline)) emll_status emll_variant_of(const emll_context *context,
                                                      emll_product product,
                                                      const emll_variant **variant) {
  if ((*variant = planning_variant(context, product))) return EMLL_OK;
  const emll_product_facts *facts = &emll_products[product];
  EMLL_TRY(emll_require_operator(context, facts->operator_name));
  return emll_fail(EMLL_UNSUPPORTED, "this pack has no kernel for %s%s that this CPU can run",
                   strchr(facts->operator_name, '_') + 1,
                   facts->sums == EMLL_F16 ? " with f16 sums" : "");
}

emll_status emll_find_variant(const emll_context *context, emll_type a, emll_type weights,
                              emll_type sums, const emll_variant **variant) {
  /* A product's number plus 1, by b's type, a's type, and whether the sums have b's type. */
  static const uint8_t choices[EMLL_TYPES][EMLL_TYPES][2] = {EMLL_PRODUCT_CHOICES};
  emll_product product = choices[weights][is_type(a) ? a : 0][sums == weights] - 1u;
  EMLL_REQUIRE(product < EMLL_PRODUCTS, "b is %s; it can be f32, f16, s8 or u8", name_of(weights));
  EMLL_REQUIRE(!sums || sums == emll_products[product].sums,
               "sum_type does not suit a product of %s", name_of(weights));
  if ((*variant = planning_variant(context, product))) return EMLL_OK;
  return emll_variant_of(context, product, variant);
}

static emll_status read_b(const emll_context *context, const emll_gemm_desc *gemm,
                          emll_problem *p) {
  const emll_weights *weights = p->weights = gemm->packed_b;
  if (!(p->is_packed = weights != NULL)) {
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
  if (__builtin_expect(!(p->product->inputs >> a & 1), 0)) {
    bool wide = p->product->inputs >> EMLL_S16 & 1;
    EMLL_REQUIRE(!p->weights || b != EMLL_S8 || wide == (a == EMLL_S16),
                 "a is %s, but packed_b was packed for %s", name_of(a), wide ? "s16" : "8 bits");
    return emll_fail(EMLL_INVALID_ARGUMENT, "a is %s and b is %s, which cannot be multiplied",
                     name_of(a), name_of(b));
  }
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
  p->scales = p->weights->is_shrunk;
  return EMLL_OK;
}

/* The farthest that a value can be from any of the zero points `low` to `high`. */
static int64_t reach(emll_type type, int64_t low, int64_t high) {
  return larger(emll_types[type].highest - low, high - emll_types[type].lowest);
}

/* `largest` is the magnitude that a sum can have. */
static emll_status check_sums_fit(const emll_problem *p, int64_t *largest) {
  int32_t low = p->b_zero_points && p->n ? p->b_zero_points[0] : p->b.zero_point, high = low;
  for (int64_t n = 0; p->b_zero_points && n < p->n; n++) {
    low = p->b_zero_points[n] < low ? p->b_zero_points[n] : low;
    high = p->b_zero_points[n] > high ? p->b_zero_points[n] : high;
  }
  EMLL_TRY(emll_check_zero_point("a", p->a.type, p->a.zero_point));
  EMLL_TRY(emll_check_zero_point("b", p->b.type, low));
  EMLL_TRY(emll_check_zero_point("b", p->b.type, high));
  int64_t term = reach(p->a.type, p->a.zero_point, p->a.zero_point) * reach(p->b.type, low, high);
  EMLL_REQUIRE((*largest = term * p->k) <= INT32_MAX,
               "k is %lld, but with these types and zero points int32 sums hold only %lld terms",
               (long long)p->k, (long long)(INT32_MAX / term));
  return EMLL_OK;
}

static __attribute__((noinline)) void widen(const emll_gemm_desc *gemm, emll_problem *p) {
  p->stage = wide_stage_for(p->table, p->c.type, gemm->requantization.rounding);
  p->is_wide = p->stage != NULL;
}

static void widen_if_needed(const emll_gemm_desc *gemm, int64_t largest_sum, emll_problem *p) {
  if (p->c.type == EMLL_S32 || gemm->flags & (EMLL_WRAP_AROUND | EMLL_WRAP_AS_VIEW)) return;
  if (p->a.type == EMLL_S16) largest_sum = p->k * -INT16_MIN * -INT8_MIN;
  int64_t bias = p->bias      ? emll_largest_magnitude(gemm->bias, p->n, 0, NULL)
                 : p->weights ? p->weights->largest_bias
                              : 0;
  if (largest_sum + bias > INT32_MAX) widen(gemm, p);
}

static emll_status read_float_epilogue(const emll_gemm_desc *gemm, emll_problem *p) {
  int64_t activation = activation_of(gemm);
  EMLL_REQUIRE((uint64_t)activation < EMLL_ACTIVATIONS, "activation is %lld, which names none",
               (long long)activation);
  p->data.low.real = (float)gemm->clamp_min, p->data.high.real = (float)gemm->clamp_max;
  bool clamps = gemm->clamp_min != -HUGE_VAL || gemm->clamp_max != HUGE_VAL;
  bool keeps = !(clamps | p->scales | p->product->dynamic | activation) && p->c.type == p->sum_type;
  p->epilogue = keeps ? EMLL_KEEP_SUMS : EMLL_CLAMP + (int)activation;
  return EMLL_OK;
}

static emll_status read_integer_epilogue(const emll_context *context, const emll_gemm_desc *gemm,
                                         emll_problem *p) {
  emll_epilogue_data *data = &p->data;
  EMLL_REQUIRE(!activation_of(gemm), "c is %s, and only a float result takes an activation",
               name_of(p->c.type));
  EMLL_TRY(
      emll_read_integer_limits(p->c.type, p->c.zero_point, gemm->clamp_min, gemm->clamp_max, data));
  if (p->c.type == EMLL_S32) {
    EMLL_REQUIRE(!p->scales || (is_whole(gemm->alpha) && is_whole(gemm->beta)),
                 "alpha is %g and beta %g, but an integer product needs whole numbers of 32 bits",
                 gemm->alpha, gemm->beta);
    data->alpha.whole = (int32_t)(int64_t)gemm->alpha,
    data->beta.whole = (int32_t)(int64_t)gemm->beta;
    bool clamps = data->low.whole > INT32_MIN || data->high.whole < INT32_MAX;
    p->epilogue = p->scales || clamps ? EMLL_CLAMP : EMLL_KEEP_SUMS;
    return EMLL_OK;
  }
  EMLL_REQUIRE(!p->scales, "a requantized product takes no alpha and no beta");
  int width = (int)larger(p->variant->path->columns, EMLL_SHORT_VECTOR);
  if (EMLL_MATRIX_UNIT && context->matrix_units) width *= 2; /* whose tiles are two panels wide */
  return emll_read_requantization(&gemm->requantization, p->c.type, p->n, width, &p->factor, data,
                                  &p->epilogue);
}

/* The tiles of a dynamic product always dequantize. They clamp only if no output stage follows. */
static __attribute__((noinline)) void describe_dequantizing(emll_problem *p) {
  p->dequantizing = sections_of(p->weights);
  p->dequantizing.low.real = p->stage ? -HUGE_VALF : p->data.low.real;
  p->dequantizing.high.real = p->stage ? HUGE_VALF : p->data.high.real;
  p->tile_data = &p->dequantizing;
  if (p->stage) p->tile_epilogue = EMLL_CLAMP;
  if (p->weights->is_shrunk) p->data.alpha.real = 1 / EMLL_SHRINKING;
}

/* The tiles apply the epilogue if the pack has such kernels. If not, an output stage does. */
static void place_epilogue(const emll_context *context, const emll_gemm_desc *gemm,
                           emll_problem *p) {
  if (p->adds_zero_row && p->epilogue == EMLL_KEEP_SUMS) p->epilogue = EMLL_CLAMP;
  p->tile_epilogue = p->epilogue, p->tile_data = &p->data, p->stage = NULL;
  if (p->epilogue == EMLL_KEEP_SUMS) return;
  bool fuses = p->variant->tiles[p->epilogue] && !p->scales && !p->b_in_place &&
               !p->adds_zero_row && size_of(p->c.type) == size_of(p->product->result);
  if (!fuses) {
    p->tile_epilogue = EMLL_KEEP_SUMS;
    p->stage = context->kernels.table->stages[p->sum_type][size_of(p->c.type)][p->epilogue];
    if (is_float(p->c.type))
      p->data.alpha.real = (float)gemm->alpha, p->data.beta.real = (float)gemm->beta;
    /* alpha must not scale the bias. Before an activation, the bias starts the sums as it does in a
     * fused kernel, so that both give the same bits. */
    bool adds_bias = p->bias && (p->scales || p->adds_zero_row || p->epilogue == EMLL_CLAMP);
    p->data.bias = adds_bias ? p->bias : (const char *)emll_zeros, p->data.bias_step = adds_bias;
    if (adds_bias) p->bias = NULL;
  }
  if (p->product->dynamic) describe_dequantizing(p);
}

/* A tile of one row sums packed columns fastest. Tiles for a fixed shape cannot take that row. */
static bool can_sum_packed_b(const emll_problem *p) {
  return !p->weights && p->variant->path->kind == EMLL_BY_PANELS && !p->b_in_place &&
         !(p->tuned && p->tuned->fixed) && !p->is_wide;
}

/* Any other pass that sums b's columns takes as long as about ten more rows. One more row does the
 * same, but needs a pass over the sums, and an output stage even where tiles could requantize. */
static bool suits_zero_row(const emll_problem *p) {
  enum { MOST_ROWS = 64, FEWEST_COLUMNS = 16 };
  int64_t shortest_k = (p->m + 2) * (p->variant->path->direct || p->b_in_place ? 3 : 8);
  return !p->weights && !can_sum_packed_b(p) && p->k >= shortest_k &&
         p->n >= larger(p->m, FEWEST_COLUMNS) && p->m <= MOST_ROWS && is_byte(p->a.type) &&
         (uint32_t)p->a.zero_point - (uint32_t)emll_types[p->a.type].lowest < 256 &&
         packed_zero_point(p->a.type, p->a.zero_point, p->variant->path->a_bytes_type);
}

static void set_zero_points(emll_problem *p) {
  p->a_zero_point = packed_zero_point(p->a.type, p->a.zero_point, p->variant->path->a_bytes_type);
  if (p->adds_zero_row) p->a_zero_point = 0;
  if (p->weights && !p->is_wide) p->a_zero_point -= p->weights->a_zero_point;
  if (has_b_zero_point(p)) repeat(p->same_b_zero_point, p->b.zero_point, EMLL_SHORT_VECTOR);
  p->sums_packed_b = p->a_zero_point && can_sum_packed_b(p);
  /* As a 16-bit element, two bytes of 1 are 257. This factor undoes that, as products wrap. */
  if (p->sums_packed_b && p->variant->path->a_size == 2) p->a_zero_point *= 0xff00ff01;
  p->subtracts_zero_points = p->a_zero_point || has_b_zero_point(p);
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

FLATTENED emll_status emll_read_problem(const emll_context *context,
                                        const emll_gemm_desc *restrict gemm, int recipe,
                                        emll_problem *restrict p) {
  EMLL_REQUIRE(context, "context is NULL");
  EMLL_TRY(check_descriptor(gemm));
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

  p->product = &emll_products[p->variant->path->product];
  p->sum_type = p->product->dynamic ? p->product->result : p->product->sums;
  p->bias = gemm->bias, p->row_bias = NULL, p->b_zero_points = gemm->b_zero_points,
  p->is_padded = false;
  p->reads_c = gemm->beta != 0, p->scales = gemm->alpha != 1 || p->reads_c;
  p->data.multipliers = p->data.shifts = emll_zeros, p->data.channel_step = 0;
  EMLL_TRY(p->product->dynamic ? check_dynamic(gemm, p) : check_types(gemm, p));
  int64_t largest_sum = 0;
  if (!EMLL_INTEGER_RESULTS && !is_float(p->c.type)) return emll_refuse_integers();
  if (EMLL_INTEGER_RESULTS && is_byte(p->a.type) && !(gemm->flags & EMLL_WRAP_AROUND))
    EMLL_TRY(check_sums_fit(p, &largest_sum));
  p->is_wide = false, p->table = context->kernels.table;
  if (!EMLL_INTEGER_RESULTS || is_float(p->c.type)) {
    EMLL_TRY(read_float_epilogue(gemm, p));
  } else {
    EMLL_TRY(read_integer_epilogue(context, gemm, p));
    widen_if_needed(gemm, largest_sum, p);
  }
  if (gemm->alpha == 0) p->k = 0; /* as in BLAS, a and b are then not read */
  p->thread_limit = emll_thread_limit(&context->workers, gemm->execution);
  prefer_orders(p);
  stack_batch(p);
  p->transposed = false;
  if (on_gpu(context)) return EMLL_OK;
  choose_kernels(context, recipe, p);
  bool sums_integers = EMLL_INTEGER_RESULTS && p->sum_type == EMLL_S32;
  p->adds_zero_row = sums_integers && !p->is_wide && suits_zero_row(p);
  if (sums_integers && p->is_wide) {
    p->tile_epilogue = EMLL_KEEP_SUMS, p->tile_data = &p->data;
    p->data.bias = p->bias, p->bias = NULL;
  } else {
    place_epilogue(context, gemm, p);
  }
  p->subtracts_zero_points = p->sums_packed_b = false;
  if (sums_integers && p->k) set_zero_points(p);
  return EMLL_OK;
}
