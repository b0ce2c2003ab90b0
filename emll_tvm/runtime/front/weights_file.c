/* What saving and opening a weights file share. */
#include "weights_file.h"

static bool has_half_bias(const emll_record *r) {
  return emll_products[r->product].weights == EMLL_F16 && r->vectors & EMLL_BIAS_VECTOR &&
         r->c_type != EMLL_F32;
}

void *emll_array_pointer(emll_layer *layer, int array) {
  if (array < EMLL_SECTIONS) return &layer->weights.sections[array];
  return vector_pointer(&layer->gemm, array - EMLL_SECTIONS);
}

EMLL_SMALL uint64_t emll_array_bytes(const emll_record *r, const emll_weights *weights, int array) {
  if (array < EMLL_SECTIONS) return emll_section_bytes(weights, (emll_section)array);
  uint32_t vector = r->vectors & 1u << (array - EMLL_SECTIONS);
  return (uint64_t)r->n * (!vector ? 0 : vector == EMLL_BIAS_VECTOR && has_half_bias(r) ? 2 : 4);
}

int emll_compare_names(const void *first, const void *second) {
  return strcmp(*(const char *const *)first, *(const char *const *)second);
}

EMLL_SMALL uint32_t emll_record_checksum(const emll_record *record) {
  uint32_t crc = UINT32_MAX;
  for (size_t bit = 8 * sizeof record->checksum; bit < 8 * sizeof *record; bit++) {
    uint32_t next = (uint32_t)((const uint8_t *)record)[bit / 8] >> bit % 8;
    crc = crc >> 1 ^ ((crc ^ next) & 1 ? 0xedb88320 : 0);
  }
  return ~crc;
}

static bool is_panel_side(uint32_t value) {
  return value && value <= EMLL_MAX_COLUMNS && !(value & (value - 1));
}

EMLL_SMALL const char *emll_record_fault(const emll_record *r) {
  if (!r->name[0] || r->name[EMLL_NAME_BYTES - 1]) return "name";
  if (r->product >= EMLL_PRODUCTS) return "kind of weights";
  /* The last limit is beyond any memory, and keeps sizes from overflowing. */
  if ((r->n | r->k) > EMLL_MAX_EXTENT || (uint64_t)r->n * r->k >> 48) return "shape";
  bool dynamic = emll_products[r->product].dynamic;
  if (dynamic && r->k > EMLL_MAX_QUANTIZED_K) return "shape";
  if (!is_panel_side(r->columns) || !is_panel_side(r->depth)) return "layout";
  if (emll_products[r->product].blocks.bits &&
      (r->columns != EMLL_SCALE_BLOCK_COLUMNS || r->depth > 8))
    return "layout";
  if (r->vectors >> EMLL_VECTORS || (dynamic && !r->has_start)) return "set of arrays";
  if (r->has_start && r->vectors & EMLL_BIAS_VECTOR) return "second bias";
  if (r->activation >= EMLL_ACTIVATIONS) return "activation";
  if (r->a_type >= EMLL_TYPES) return "type of a";
  /* Such a bias has c's type, so no call may choose that. */
  if (r->c_type >= EMLL_TYPES || (has_half_bias(r) && r->c_type != EMLL_F16)) return "type of c";
  return NULL;
}
