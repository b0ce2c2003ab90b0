#include "weights.h"

#include <stdio.h>

#include "base/requantization.h"
#include "base/status.h"

emll_weights emll_describe_weights(const emll_path *path, int64_t k, int64_t n, bool has_start) {
  int64_t panel_stride = round_up(stored_depth(path->product, k), path->depth) * path->columns;
  emll_weights weights = {
      "", path->columns, path->depth, path->product, emll_products[path->product].weights, k,
      n,  panel_stride,  has_start};
  snprintf(weights.layout, sizeof weights.layout, "%s", path->name);
  return weights;
}

uint64_t emll_section_bytes(const emll_weights *w, emll_section section) {
  const emll_product_facts *product = &emll_products[w->product];
  uint64_t words = (uint64_t)round_up(w->n, EMLL_MAX_COLUMNS) * 4, blocks = 0;
  if (product->blocks.scale_size)
    blocks = (uint64_t)(round_up(w->n, EMLL_SCALE_BLOCK_COLUMNS) *
                        units_for(w->k, product->blocks.size));
  switch (section) {
    case EMLL_PANELS:
      return (uint64_t)(units_for(w->n, w->columns) * w->panel_stride) * (uint64_t)size_of(w->type);
    case EMLL_COLUMN_SUMS:
      return is_byte(w->type) ? words : 0;
    case EMLL_START:
      return w->has_start ? words : 0;
    case EMLL_SCALES:
      if (product->blocks.scale_size) return product->blocks.scale_size * blocks;
      return product->dynamic ? words : 0;
    default:
      return product->blocks.zero_points * blocks;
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

void emll_note_bias(emll_weights *w) {
  if (!w->sections[EMLL_START] || emll_products[w->product].dynamic || is_float(w->type)) return;
  w->negated_zero_point = -w->a_zero_point;
  w->largest_bias =
      emll_largest_magnitude((const int32_t *)w->sections[EMLL_START], w->n, w->a_zero_point,
                             (const int32_t *)w->sections[EMLL_COLUMN_SUMS]);
}
