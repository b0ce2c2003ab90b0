#include <stdio.h>
#include <stdlib.h>

#include "gemm.h"
#include "gpu/gpu.h"
#include "base/status.h"

emll_weights emll_describe_weights(const emll_path *path, int64_t k, int64_t n, bool has_start) {
  static const uint8_t types[EMLL_PRODUCTS] = {EMLL_F32, EMLL_F16, EMLL_F16, EMLL_S8,
                                               EMLL_U8,  EMLL_S8,  EMLL_S8,  EMLL_U8};
  int64_t panel_stride = round_up(stored_depth(path->product, k), path->depth) * path->columns;
  emll_weights weights = {"", path->columns, path->depth, path->product, types[path->product], k,
                          n,  panel_stride,  has_start};
  snprintf(weights.layout, sizeof weights.layout, "%s", path->name);
  return weights;
}

uint64_t emll_section_bytes(const emll_weights *w, emll_section section) {
  bool int4 = w->product == EMLL_PRODUCT_F32_S4;
  uint64_t words = (uint64_t)round_up(w->n, EMLL_MAX_COLUMNS) * 4;
  uint64_t blocks =
      (uint64_t)(round_up(w->n, EMLL_INT4_COLUMNS) * units_for(w->k, EMLL_INT4_BLOCK));
  switch (section) {
    case EMLL_PANELS:
      return (uint64_t)(units_for(w->n, w->columns) * w->panel_stride) * (uint64_t)size_of(w->type);
    case EMLL_COLUMN_SUMS:
      return is_byte(w->type) ? words : 0;
    case EMLL_START:
      return w->has_start ? words : 0;
    case EMLL_SCALES:
      return int4 ? 4 * blocks : is_dynamic(w->product) ? words : 0;
    default:
      return int4 ? blocks : 0;
  }
}

static uint64_t in_lines(uint64_t bytes) {
  return (bytes + EMLL_CACHE_LINE - 1) & -(uint64_t)EMLL_CACHE_LINE;
}

uint64_t emll_weights_bytes(const emll_weights *described) {
  uint64_t bytes = in_lines(sizeof *described);
  for (emll_section n = 0; n < EMLL_SECTIONS; n++) {
    uint64_t more = emll_section_bytes(described, n);
    if (more > INT64_MAX) return more; /* which no memory holds, and a sum could wrap */
    bytes += in_lines(more);
  }
  return bytes;
}

emll_status emll_new_weights(const emll_weights *described, emll_weights **made) {
  uint64_t bytes = emll_weights_bytes(described);
  emll_weights *weights = bytes <= PTRDIFF_MAX ? emll_allocate((size_t)bytes) : NULL;
  if (!weights)
    return emll_fail(EMLL_OUT_OF_RESOURCES, "out of memory for %llu bytes of packed weights",
                     (unsigned long long)bytes);
  *weights = *described;
  char *next = (char *)weights + in_lines(sizeof *weights);
  for (emll_section n = 0; n < EMLL_SECTIONS; n++) {
    size_t size = (size_t)emll_section_bytes(weights, n);
    weights->sections[n] = size ? next : NULL;
    if (n != EMLL_PANELS) memset(next, 0, size);
    else
      clear_last_panel(next, weights->panel_stride * size_of(weights->type), weights->n,
                       weights->columns);
    next += in_lines(size);
  }
  *made = weights;
  return EMLL_OK;
}

static emll_status check_bias(const emll_gemm_desc *gemm, emll_type weights, emll_type sums) {
  emll_type type = is_float(weights) ? gemm->c_layout.type : EMLL_S32;
  EMLL_REQUIRE(gemm->bias, "EMLL_PACK_BIAS is set, but bias is NULL");
  EMLL_REQUIRE(type == sums || type == weights, "c_layout.type does not suit a product of %s",
               name_of(weights));
  EMLL_REQUIRE(is_type(gemm->a_layout.type), "a_layout.type is %d, which names no type",
               gemm->a_layout.type);
  EMLL_REQUIRE(!((uintptr_t)gemm->bias & (uintptr_t)(size_of(type) - 1)),
               "bias is not aligned for its type");
  return EMLL_OK;
}

static void pack_bias(const emll_table *table, const emll_path *path, const emll_gemm_desc *gemm,
                      emll_weights *weights) {
  emll_type sums = sum_type_of(path->product), c = gemm->c_layout.type;
  char *start = weights->sections[EMLL_START];
  if (sums == EMLL_S32) {
    weights->a_zero_point =
        packed_zero_point(gemm->a_layout.type, gemm->a_layout.zero_point, weights->type);
    table->subtract_outer_product(start, 0, 1, weights->n, gemm->bias, 1,
                                  weights->sections[EMLL_COLUMN_SUMS], 1, &weights->a_zero_point);
  } else if (c != sums) { /* It is widened as a row of a would be. */
    path->pack_rows[c](gemm->bias, 0, start, 0, 1, weights->n);
  } else {
    memcpy(start, gemm->bias, (size_t)(weights->n * size_of(sums)));
  }
}

emll_status emll_pack_weights(emll_context *context, const emll_gemm_desc *gemm,
                              emll_weights **packed) {
  EMLL_REQUIRE(context && packed, "context or weights is NULL");
  EMLL_TRY(emll_check_struct("gemm", gemm, sizeof *gemm));
  EMLL_TRY(check_flags(gemm));
  int64_t k = gemm->k, n = gemm->n;
  EMLL_TRY(emll_check_extent("k", k));
  EMLL_TRY(emll_check_extent("n", n));
  emll_matrix b;
  EMLL_TRY(emll_read_matrix("b", gemm->b, &gemm->b_layout, k, n, 1, &b));
  EMLL_REQUIRE(b.data || !k || !n, "b is NULL");
  const emll_variant *variant;
  EMLL_TRY(emll_find_variant(context, gemm->a_layout.type, b.type, gemm->sum_type, &variant));

  const emll_path *path = variant->path;
  bool with_bias = gemm->flags & EMLL_PACK_BIAS;
  if (with_bias) EMLL_TRY(check_bias(gemm, b.type, sum_type_of(path->product)));
  emll_weights described = emll_describe_weights(path, k, n, with_bias), *weights;
  if (on_gpu(context))
    return emll_pack_gpu_weights(context->gpu, described, &b, with_bias ? gemm->bias : NULL,
                                 packed);
  EMLL_TRY(emll_new_weights(&described, &weights));
  if (k && n)
    path->pack_weights[b.order](b.data, b.stride, weights->sections[EMLL_PANELS],
                                weights->panel_stride, k, n);
  emll_matrix columns = transposed(b);
  int32_t *sums = (int32_t *)weights->sections[EMLL_COLUMN_SUMS];
  if (sums) sum_rows(context->kernels.table, &columns, b.data, n, k, 0, sums);
  if (with_bias && n) pack_bias(context->kernels.table, path, gemm, weights);
  *packed = weights;
  return EMLL_OK;
}

void emll_free_weights(emll_weights *weights) {
  if (weights && on_gpu(weights)) emll_free_gpu_weights(weights);
  else free(weights);
}
