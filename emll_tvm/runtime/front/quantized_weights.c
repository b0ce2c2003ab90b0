/* Makes the weights of a layer with float inputs: from floats, or from those of MatMulNBits. */
#include <float.h>
#include <stdlib.h>

#include "gemm/calls.h"
#include "gemm/descriptor.h"

static emll_status check(const emll_quantized_weights_desc *d) {
  EMLL_TRY(emll_check_struct("weights", d, sizeof *d));
  EMLL_REQUIRE(d->bits == 8 || d->bits == 4, "bits is %d; it can be 8 or 4", d->bits);
  EMLL_TRY(emll_check_extent("n", d->n));
  EMLL_REQUIRE(d->k >= 0 && d->k <= EMLL_MAX_QUANTIZED_K,
               "k is %lld; with quantized weights it can be 0 to %d", (long long)d->k,
               EMLL_MAX_QUANTIZED_K);
  EMLL_REQUIRE(d->n * (d->k + 1) <= PTRDIFF_MAX / 16,
               "the weights are larger than the address space");
  EMLL_REQUIRE(!(((uintptr_t)d->weights | (uintptr_t)d->scales | (uintptr_t)d->bias) & 3),
               "weights, scales or bias is not aligned for f32");
  if (!d->values) {
    EMLL_REQUIRE(d->weights || !d->n || !d->k, "weights and values are both NULL");
    EMLL_REQUIRE(!d->scales && !d->zero_points && !d->block_size,
                 "scales, zero_points and block_size go only with values");
    return EMLL_OK;
  }
  EMLL_REQUIRE(!d->weights && d->bits == 4 && d->scales,
               "values need scales and 4 bits, and weights must then be NULL");
  EMLL_REQUIRE(d->block_size > 0 && d->block_size <= EMLL_MAX_QUANTIZED_K &&
                   d->block_size % EMLL_INT4_BLOCK == 0,
               "block_size is %d; it must be a multiple of %d, up to %d", d->block_size,
               EMLL_INT4_BLOCK, EMLL_MAX_QUANTIZED_K);
  return EMLL_OK;
}

static void quantize(const emll_path *path, const emll_quantized_weights_desc *d, char *values,
                     const emll_epilogue_data *factors) {
  emll_arguments with = {.rows = d->n, .columns = d->k, .epilogue = factors};
  path->quantize_weights(&with, d->weights, NULL, values, NULL, NULL);
}

/* `room` takes the quantized floats, in the form of MatMulNBits. */
static void make_int4(const emll_path *path, const emll_quantized_weights_desc *d,
                      const emll_epilogue_data *sections, char *dense, char *room) {
  static const uint8_t middles = 0x88;
  emll_arguments with = {.rows = d->n, .columns = d->k, .epilogue = sections};
  with.steps = d->values ? d->block_size / EMLL_INT4_BLOCK : 1;
  int64_t blocks = with.b_stride = ceil_div(d->k, with.steps * EMLL_INT4_BLOCK);
  emll_epilogue_data given = {.scales = d->scales, .zero_points = d->zero_points};
  if (!d->values) {
    char *scales = room + d->n * blocks * EMLL_INT4_BLOCK / 2;
    given = (emll_epilogue_data){.scales = scales, .zero_points = scales + d->n * blocks * 4};
    quantize(path, d, room, &given);
    with.d_stride = blocks, with.d_step = 1;
  } else if (d->zero_points) {
    with.d_stride = units_for(blocks, 2), with.d_step = 2;
  } else {
    given.zero_points = &middles, with.d_step = blocks;
  }
  call(NULL, path->import_weights, &with, d->values ? (const char *)d->values : room, given.scales,
       dense, given.zero_points, NULL);
}

static bool scales_are_finite(const emll_weights *w) {
  const float *scales = (const float *)w->sections[EMLL_SCALES];
  for (uint64_t n = emll_section_bytes(w, EMLL_SCALES) / sizeof *scales; n--;)
    if (!(__builtin_fabsf(scales[n]) <= FLT_MAX)) return false;
  return true;
}

static emll_status fill(const emll_table *table, const emll_path *path,
                        const emll_quantized_weights_desc *d, emll_weights *w) {
  if (d->bias && d->n) memcpy(w->sections[EMLL_START], d->bias, (size_t)d->n * sizeof(float));
  if (!d->n || !d->k) return EMLL_OK;
  int64_t depth = stored_depth(path->product, d->k), bytes = d->n * depth;
  /* Quantizing to int4 needs room for the values twice, and half as much for their factors. */
  char *dense = emll_allocate((size_t)(d->bits == 4 && !d->values ? bytes / 2 * 5 : bytes));
  if (!dense) return emll_fail(EMLL_OUT_OF_RESOURCES, "out of memory for quantizing the weights");
  emll_epilogue_data sections = sections_of(w);
  if (d->bits == 4) {
    make_int4(path, d, &sections, dense, dense + bytes);
  } else {
    quantize(path, d, dense, &sections);
    emll_matrix rows = {.type = EMLL_S8, .stride = d->k};
    sum_rows(NULL, table, &rows, dense, d->n, d->k, 0, (int32_t *)sections.column_sums);
  }
  move(NULL, path->pack_weights[EMLL_COLUMN_MAJOR], (region){dense, depth},
       (region){w->sections[EMLL_PANELS], w->panel_stride}, depth, d->n);
  free(dense);
  EMLL_REQUIRE(scales_are_finite(w), "a %s is infinite or not a number",
               d->values ? "scale" : "weight");
  return EMLL_OK;
}

emll_status emll_pack_quantized_weights(emll_context *context,
                                        const emll_quantized_weights_desc *desc,
                                        emll_weights **packed) {
  EMLL_REQUIRE(context && packed, "context or weights is NULL");
  EMLL_TRY(check(desc));
  EMLL_TRY(emll_require_cpu(context, "layers with float inputs"));
  const emll_variant *variant;
  EMLL_TRY(emll_variant_of(context, desc->bits == 8 ? EMLL_PRODUCT_F32_S8 : EMLL_PRODUCT_F32_S4,
                           &variant));
  emll_weights described = emll_describe_weights(variant->path, desc->k, desc->n, true), *weights;
  EMLL_TRY(emll_new_weights(&described, &weights));
  emll_status status = fill(context->kernels.table, variant->path, desc, weights);
  if (status == EMLL_OK) *packed = weights;
  else emll_free_weights(weights);
  return status;
}
