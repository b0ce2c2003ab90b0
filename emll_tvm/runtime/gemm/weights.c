#include <stdio.h>
#include <stdlib.h>

#include "gemm.h"
#include "status.h"

/* One allocation holds the struct, the sums of the columns, the panels and the start of the sums,
 * each on a cache line. */
enum { HEADER_BYTES = (sizeof(emll_weights) + EMLL_CACHE_LINE - 1) & -EMLL_CACHE_LINE };

static uint64_t sum_bytes_of(emll_type type, int64_t n) {
  return is_byte(type) ? (uint64_t)round_up(n * 4, EMLL_CACHE_LINE) : 0;
}

static int64_t panel_stride_of(const emll_path *path, int64_t k) {
  return round_up(k, path->depth) * path->columns;
}

uint64_t emll_packed_bytes(const emll_path *path, emll_type type, int64_t k, int64_t n) {
  uint64_t elements = (uint64_t)(units_for(n, path->columns) * panel_stride_of(path, k));
  return HEADER_BYTES + sum_bytes_of(type, n) + elements * (uint64_t)size_of(type);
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
  if (sums == EMLL_S32) {
    weights->a_zero_point =
        packed_zero_point(gemm->a_layout.type, gemm->a_layout.zero_point, weights->type);
    table->subtract_outer_product(weights->start, 0, 1, weights->n, gemm->bias, 1,
                                  weights->column_sums, 1, &weights->a_zero_point);
  } else if (c != sums) {
    /* This widens it, as it would a row of a. */
    path->pack_rows[c](gemm->bias, 0, weights->start, 0, 1, weights->n);
  } else {
    memcpy(weights->start, gemm->bias, (size_t)(weights->n * size_of(sums)));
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
  int64_t panel_stride = panel_stride_of(path, k);
  bool with_bias = gemm->flags & EMLL_PACK_BIAS;
  if (with_bias) EMLL_TRY(check_bias(gemm, b.type, sum_type_of(path->product)));
  uint64_t sum_bytes = sum_bytes_of(b.type, n);
  uint64_t start_at =
      (emll_packed_bytes(path, b.type, k, n) + EMLL_CACHE_LINE - 1) & -(uint64_t)EMLL_CACHE_LINE;
  uint64_t start_bytes = with_bias ? (uint64_t)round_up(n, path->columns) * sizeof(int32_t) : 0;
  uint64_t bytes = start_at + start_bytes;
  emll_weights *weights = bytes <= PTRDIFF_MAX ? emll_allocate((size_t)bytes) : NULL;
  if (!weights)
    return emll_fail(EMLL_OUT_OF_RESOURCES, "out of memory for %llu bytes of packed weights",
                     (unsigned long long)bytes);

  char *sums = (char *)weights + HEADER_BYTES;
  *weights = (emll_weights){"", path->columns, path->depth,      b.type,         path->product, k,
                            n,  panel_stride,  sums + sum_bytes, (int32_t *)sums};
  snprintf(weights->layout, sizeof weights->layout, "%s", path->name);
  clear_last_panel(weights->panels, panel_stride * size_of(b.type), n, path->columns);
  path->pack_weights[b.order](b.data, b.stride, weights->panels, panel_stride, k, n);
  emll_matrix columns = transposed(b);
  if (sum_bytes) sum_rows(context->kernels.table, &columns, b.data, n, k, 0, weights->column_sums);
  if (with_bias) {
    weights->start = memset((char *)weights + start_at, 0, (size_t)start_bytes);
    pack_bias(context->kernels.table, path, gemm, weights);
  }
  *packed = weights;
  return EMLL_OK;
}

void emll_free_weights(emll_weights *weights) { free(weights); }
