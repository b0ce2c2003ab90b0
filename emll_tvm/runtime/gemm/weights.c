#include <stdio.h>
#include <stdlib.h>

#include "gemm.h"
#include "status.h"

emll_status emll_pack_weights(emll_context *context, const emll_gemm_desc *gemm,
                              emll_weights **packed) {
  EMLL_REQUIRE(context && packed, "context or weights is NULL");
  EMLL_TRY(emll_check_struct("gemm", gemm, sizeof *gemm));
  int64_t k = gemm->k, n = gemm->n;
  EMLL_TRY(emll_check_extent("k", k));
  EMLL_TRY(emll_check_extent("n", n));
  emll_matrix b;
  EMLL_TRY(emll_read_matrix("b", gemm->b, &gemm->b_layout, k, n, 1, &b));
  EMLL_REQUIRE(b.data || !k || !n, "b is NULL");
  const emll_variant *variant;
  EMLL_TRY(emll_find_variant(context, gemm->a_layout.type, b.type, gemm->sum_type, &variant));

  const emll_path *path = variant->path;
  int64_t panel_stride = round_up(k, path->depth) * path->columns;
  uint64_t header_bytes = (uint64_t)round_up(sizeof(emll_weights), EMLL_CACHE_LINE);
  uint64_t sum_bytes = is_byte(b.type) ? (uint64_t)round_up(n * 4, EMLL_CACHE_LINE) : 0;
  uint64_t panel_bytes =
      (uint64_t)(units_for(n, path->columns) * panel_stride) * (uint64_t)size_of(b.type);
  uint64_t bytes = header_bytes + sum_bytes + panel_bytes;
  emll_weights *weights = bytes <= PTRDIFF_MAX ? emll_allocate((size_t)bytes) : NULL;
  if (!weights)
    return emll_fail(EMLL_OUT_OF_RESOURCES, "out of memory for %llu bytes of packed weights",
                     (unsigned long long)bytes);

  char *sums = (char *)weights + header_bytes;
  *weights = (emll_weights){"", b.type,       path->product,    k,
                            n,  panel_stride, sums + sum_bytes, (int32_t *)sums};
  snprintf(weights->layout, sizeof weights->layout, "%s", path->name);
  path->pack_weights[b.order](b.data, b.stride, weights->panels, panel_stride, k, n);
  emll_matrix columns = transposed(b);
  if (sum_bytes) sum_rows(context->kernels.table, &columns, b.data, n, k, 0, weights->column_sums);
  *packed = weights;
  return EMLL_OK;
}

void emll_free_weights(emll_weights *weights) { free(weights); }
