/* Makes the weights of a layer with float inputs: from floats, or from quantized values. */
#include <float.h>
#include <stddef.h>
#include <stdlib.h>

#include "gemm/calls.h"
#include "gemm/descriptor.h"

/* Programs that were compiled against the first release pass a shorter struct. */
enum { FIRST_SIZE = offsetof(emll_quantized_weights_desc, input_scales) };

EMLL_SMALL static emll_status read_desc(const emll_quantized_weights_desc *given,
                                        emll_quantized_weights_desc *d) {
  bool is_first = given && given->struct_size == FIRST_SIZE;
  if (!is_first) EMLL_TRY(emll_check_struct("weights", given, sizeof *d));
  memcpy(d, given, is_first ? FIRST_SIZE : sizeof *d);
  EMLL_REQUIRE(d->bits == 8 || d->bits == 4, "bits is %d; it can be 8 or 4", d->bits);
  EMLL_TRY(emll_check_extent("n", d->n));
  EMLL_REQUIRE(d->k >= 0 && d->k <= EMLL_MAX_QUANTIZED_K,
               "k is %lld; with quantized weights it can be 0 to %d", (long long)d->k,
               EMLL_MAX_QUANTIZED_K);
  EMLL_REQUIRE((d->n + EMLL_SCALE_BLOCK_COLUMNS) * (d->k + EMLL_SCALE_BLOCK) <= PTRDIFF_MAX / 16,
               "the weights are larger than the address space");
  EMLL_REQUIRE(!(((uintptr_t)d->weights | (uintptr_t)d->scales | (uintptr_t)d->bias) & 3),
               "weights, scales or bias is not aligned for f32");
  EMLL_REQUIRE((uint32_t)d->input_scales <= EMLL_SCALE_BLOCKS,
               "input_scales is %d, which names no emll_input_scales", d->input_scales);
  EMLL_REQUIRE(
      !d->scale_type || d->scale_type == EMLL_F32 ||
          (d->scale_type == EMLL_F16 && d->bits == 4 && d->block_size % EMLL_SCALE_BLOCK == 0),
      "scales can be f32, or f16 for 4 bits in blocks of a multiple of %d", EMLL_SCALE_BLOCK);
  if (!d->values) {
    EMLL_REQUIRE(d->weights || !d->n || !d->k, "weights and values are both NULL");
    EMLL_REQUIRE(!d->scales && !d->zero_points && !d->block_size,
                 "scales, zero_points and block_size go only with values");
    return EMLL_OK;
  }
  EMLL_REQUIRE(!d->weights && d->scales, "values need scales, and weights must then be NULL");
  if (d->bits == 8 && !d->block_size && !d->zero_points) return EMLL_OK;
  EMLL_REQUIRE(d->block_size > 0 && d->block_size <= EMLL_MAX_QUANTIZED_K &&
                   d->block_size % EMLL_SHORT_SCALE_BLOCK == 0,
               "block_size is %d; it must be a multiple of %d, up to %d", d->block_size,
               EMLL_SHORT_SCALE_BLOCK, EMLL_MAX_QUANTIZED_K);
  return EMLL_OK;
}

/* The blocks that a column is given in. */
static int64_t given_blocks(const emll_quantized_weights_desc *d) {
  return ceil_div(d->k, d->block_size ? d->block_size : EMLL_SCALE_BLOCK);
}

/* What it takes to hold some scales. */
typedef enum { HALVES, ROUNDED_HALVES, FLOATS, SHRUNK_FLOATS, NOT_FINITE } scale_need;

EMLL_SMALL static scale_need need_of(const float *scales, int64_t count) {
  scale_need need = HALVES;
  while (count--) {
    float x = __builtin_fabsf(scales[count]), steps = x * 0x1p24f; /* of the smallest half */
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    if (!(x <= FLT_MAX)) return NOT_FINITE;
    if (x > EMLL_LARGEST_SCALE) need = SHRUNK_FLOATS;
    else if (x >= 65520 && need < FLOATS) need = FLOATS;
    else if (!need && (bits & 0x1fff || (x < 1 && steps != (float)(int32_t)steps)))
      need = ROUNDED_HALVES;
  }
  return need;
}

EMLL_SMALL static bool has_zero_points(const emll_quantized_weights_desc *d) {
  int64_t blocks = given_blocks(d);
  for (int64_t row = 0; d->zero_points && row < d->n; row++)
    for (int64_t block = 0; block < blocks; block++)
      if ((d->zero_points[row * units_for(blocks, 2) + block / 2] >> block % 2 * 4 & 15) != 8)
        return true;
  return !d->values;
}

/* The smallest form that holds the weights. Only the usual blocks have more than one. */
EMLL_SMALL static emll_product product_for(const emll_quantized_weights_desc *d) {
  emll_scale_blocks form = {(uint8_t)d->bits, EMLL_SCALE_BLOCK, 4, true, (uint8_t)d->input_scales};
  if (d->bits == 8 && !d->block_size) {
    if (!d->input_scales) return EMLL_PRODUCT_F32_S8;
    form.scale_size = form.zero_points = 0;
  } else if (d->block_size % EMLL_SCALE_BLOCK) {
    form.size = EMLL_SHORT_SCALE_BLOCK;
  } else if (d->bits == 4) {
    bool exact = d->values && need_of(d->scales, d->n * given_blocks(d)) == HALVES;
    if (d->scale_type ? d->scale_type == EMLL_F16 : exact) form.scale_size = 2;
    form.zero_points = has_zero_points(d);
  }
  emll_product product = EMLL_PRODUCT_F32_S4;
  while (memcmp(&emll_products[product].blocks, &form, sizeof form)) product++;
  return product;
}

static void quantize(const emll_path *path, const emll_quantized_weights_desc *d, char *values,
                     const emll_epilogue_data *factors) {
  emll_arguments with = {.rows = d->n, .columns = d->k, .epilogue = factors};
  path->quantize_weights(&with, d->weights, NULL, values, NULL, NULL);
}

EMLL_SMALL static emll_status check_scales(const emll_quantized_weights_desc *d,
                                           const float *scales, int64_t count, emll_weights *w) {
  scale_need need = need_of(scales, count);
  EMLL_REQUIRE(need != NOT_FINITE, "a %s is infinite or not a number",
               d->values ? "scale" : "weight");
  EMLL_REQUIRE(need < FLOATS || d->scale_type != EMLL_F16, "a scale is too large for f16");
  w->is_shrunk = need == SHRUNK_FLOATS;
  return EMLL_OK;
}

EMLL_SMALL static float *shrunk(const void *factors, int64_t count, void *target) {
  while (count--) ((float *)target)[count] = ((const float *)factors)[count] * EMLL_SHRINKING;
  return target;
}

static emll_status out_of_memory(void) {
  return emll_fail(EMLL_OUT_OF_RESOURCES, "out of memory for quantizing the weights");
}

/* Writes the columns of bytes into `dense`. `room` takes quantized floats, as MatMulNBits has them,
 * but with a byte for each zero point. */
EMLL_SMALL static emll_status import_blocks(const emll_path *path,
                                            const emll_quantized_weights_desc *d, emll_weights *w,
                                            char *dense, char *room) {
  emll_epilogue_data sections = sections_of(w);
  const uint8_t middles = d->bits == 4 ? 0x88 : 0x80;
  int64_t blocks = given_blocks(d);
  emll_arguments with = {.b_stride = blocks, .rows = d->n, .columns = d->k, .epilogue = &sections};
  with.steps = d->values ? in_units(d->block_size, path->k_per_step) : 1;
  emll_epilogue_data given = {.scales = d->scales, .zero_points = d->zero_points};
  if (!d->values) {
    char *scales = room + d->n * blocks * EMLL_SCALE_BLOCK / 2;
    given = (emll_epilogue_data){.scales = scales, .zero_points = scales + d->n * blocks * 4};
    quantize(path, d, room, &given);
    with.d_stride = blocks, with.d_step = 1;
  } else if (d->zero_points) {
    with.d_step = columns_in_byte(path->product), with.d_stride = units_for(blocks, with.d_step);
  } else {
    given.zero_points = &middles, with.d_step = blocks;
  }
  EMLL_TRY(check_scales(d, given.scales, d->n * blocks, w));
  float *smaller_scales =
      w->is_shrunk ? emll_allocate((size_t)(d->n * blocks) * sizeof(float)) : NULL;
  if (w->is_shrunk && !smaller_scales) return out_of_memory();
  if (w->is_shrunk) given.scales = shrunk(given.scales, d->n * blocks, smaller_scales);
  call(NULL, path->import_weights, &with, d->values ? (const char *)d->values : room, given.scales,
       dense, given.zero_points, NULL);
  free(smaller_scales);
  return EMLL_OK;
}

/* With a scale for each column. Unless the values are given, they are written into `room`. */
EMLL_SMALL static emll_status import_int8(const emll_table *table, const emll_path *path,
                                          const emll_quantized_weights_desc *d, emll_weights *w,
                                          char *room) {
  emll_epilogue_data sections = sections_of(w);
  float *scales = (float *)w->sections[EMLL_SCALES];
  if (d->values) memcpy(scales, d->scales, (size_t)d->n * sizeof(float));
  else quantize(path, d, room, &sections);
  emll_matrix rows = {.type = EMLL_S8, .stride = d->k};
  if (!d->input_scales) /* only whole rows have zero points */
    sum_rows(NULL, table, &rows, d->values ? (const char *)d->values : room, d->n, d->k, 0,
             (int32_t *)sections.column_sums);
  EMLL_TRY(check_scales(d, scales, d->n, w));
  if (w->is_shrunk) shrunk(scales, d->n, scales);
  return EMLL_OK;
}

EMLL_SMALL static emll_status fill(const emll_table *table, const emll_path *path,
                                   const emll_quantized_weights_desc *d, emll_weights *w) {
  if (d->bias && d->n) memcpy(w->sections[EMLL_START], d->bias, (size_t)d->n * sizeof(float));
  if (!d->n || !d->k) return EMLL_OK;
  int64_t k = d->k, n = d->n;
  if (path->import_weights) {
    k = round_up(k, path->k_per_step);
    n = in_units(round_up(n, path->columns), columns_in_byte(path->product));
  }
  /* Quantizing to int4 needs room for the values twice, and half as much for their factors. */
  char *dense = emll_allocate((size_t)(d->bits == 4 && !d->values ? n * k / 2 * 5 : n * k));
  if (!dense) return out_of_memory();
  emll_status status = path->import_weights ? import_blocks(path, d, w, dense, dense + n * k)
                                            : import_int8(table, path, d, w, dense);
  if (w->is_shrunk) shrunk(w->sections[EMLL_START], d->n, w->sections[EMLL_START]);
  region source = {d->values && !path->import_weights ? (char *)d->values : dense, k};
  region panels = {w->sections[EMLL_PANELS], w->panel_stride};
  /* Packing pads K to a whole step, which may be less than a block. */
  if (k & (path->k_per_step - 1))
    memset(panels.data, 0, (size_t)emll_section_bytes(w, EMLL_PANELS));
  if (status == EMLL_OK) move(NULL, path->pack_weights[EMLL_COLUMN_MAJOR], source, panels, k, n);
  free(dense);
  return status;
}

EMLL_SMALL emll_status emll_pack_quantized_weights(emll_context *context,
                                                   const emll_quantized_weights_desc *given,
                                                   emll_weights **packed) {
  EMLL_REQUIRE(context && packed, "context or weights is NULL");
  emll_quantized_weights_desc desc = {0};
  EMLL_TRY(read_desc(given, &desc));
  EMLL_TRY(emll_require_cpu(context, "layers with float inputs"));
  const emll_variant *variant;
  EMLL_TRY(emll_variant_of(context, product_for(&desc), &variant));
  emll_weights described = emll_describe_weights(variant->path, desc.k, desc.n, true), *weights;
  EMLL_TRY(emll_new_weights(&described, &weights));
  emll_status status = fill(context->kernels.table, variant->path, &desc, weights);
  if (status == EMLL_OK) *packed = weights;
  else emll_free_weights(weights);
  return status;
}
