/* Packs a caller's b once, for many calls. */
#include <stdlib.h>

#include "gemm/calls.h"
#include "gemm/descriptor.h"
#include "gpu/gpu.h"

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
  emll_type sums = emll_products[path->product].sums, c = gemm->c_layout.type;
  char *start = weights->sections[EMLL_START];
  if (sums == EMLL_S32) {
    weights->a_zero_point =
        packed_zero_point(gemm->a_layout.type, gemm->a_layout.zero_point, path->a_bytes_type);
    emll_arguments with = {.b_stride = 1, .d_step = 1, .rows = 1, .columns = weights->n};
    table->subtract_outer_product(&with, &weights->a_zero_point,
                                  weights->sections[EMLL_COLUMN_SUMS], start, (void *)gemm->bias,
                                  NULL);
  } else if (c != sums) { /* It is widened as a row of a would be. */
    move(NULL, path->pack_rows[c], (region){(char *)gemm->bias}, (region){start}, 1, weights->n);
  } else {
    memcpy(start, gemm->bias, (size_t)(weights->n * size_of(sums)));
  }
}

emll_status emll_pack_weights(emll_context *context, const emll_gemm_desc *gemm,
                              emll_weights **packed) {
  EMLL_REQUIRE(context && packed, "context or weights is NULL");
  EMLL_TRY(check_descriptor(gemm));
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
  if (with_bias) EMLL_TRY(check_bias(gemm, b.type, emll_products[path->product].sums));
  emll_weights described = emll_describe_weights(path, k, n, with_bias), *weights;
  if (on_gpu(context))
    return emll_pack_gpu_weights(context->gpu, described, &b, with_bias ? gemm->bias : NULL,
                                 packed);
  EMLL_TRY(emll_new_weights(&described, &weights));
  if (k && n)
    move(NULL, path->pack_weights[b.order], (region){b.data, b.stride},
         (region){weights->sections[EMLL_PANELS], weights->panel_stride}, k, n);
  emll_matrix columns = transposed(b);
  int32_t *sums = (int32_t *)weights->sections[EMLL_COLUMN_SUMS];
  if (sums) sum_rows(NULL, context->kernels.table, &columns, b.data, n, k, 0, sums);
  if (with_bias && n) pack_bias(context->kernels.table, path, gemm, weights);
  emll_note_bias(weights);
  *packed = weights;
  return EMLL_OK;
}

void emll_free_weights(emll_weights *weights) {
  if (weights && on_gpu(weights)) emll_free_gpu_weights(weights);
  else free(weights);
}
