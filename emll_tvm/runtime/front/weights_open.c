#include <stdlib.h>

#include "base/mapping.h"
#include "gemm/calls.h"
#include "weights_file.h"

typedef struct {
  emll_layer layer;
  emll_record record; /* a copy, so that what has been checked cannot change */
  emll_weights *repacked;
} entry;

struct emll_weights_file {
  emll_mapping bytes;
  entry *entries;
  const char **names; /* those in the entries, sorted */
  int32_t count;
  uint32_t version;
};

EMLL_SMALL static emll_status out_of_memory(void) {
  return emll_fail(EMLL_OUT_OF_RESOURCES, "out of memory for a weights file");
}

/* The element `at` of a column of the panels, which have `width` of them. */
static const char *element_of(const emll_weights *w, size_t width, size_t column, size_t at) {
  size_t within = at & (size_t)(w->depth - 1),
         panel = (size_t)in_units((int64_t)column, (int64_t)width);
  size_t offset = (at - within) * width + (column & (width - 1)) * (size_t)w->depth + within;
  return w->sections[EMLL_PANELS] +
         (panel * (size_t)w->panel_stride + offset) * (size_t)size_of(w->type);
}

/* Before EMLL_BLOCKS_VERSION, byte j of a column's block held its weights j and 16 + j. */
EMLL_SMALL static char joined_old_int4(const emll_weights *old, size_t byte_column, size_t k) {
  size_t column = byte_column / 4 * 8 + byte_column % 4, at = k / 32 * 16 + k % 16;
  int low = *element_of(old, 8, column, at), high = *element_of(old, 8, column + 4, at);
  int shift = k % 32 < 16 ? 0 : 4;
  return (char)((low >> shift & 15) + 16 * (high >> shift & 15) - 128);
}

/* Then, each zero point also had a plain byte. */
EMLL_SMALL static void join_old_zero_points(emll_weights *w) {
  char *points = w->sections[EMLL_ZERO_POINTS];
  for (size_t at = (size_t)emll_section_bytes(w, EMLL_ZERO_POINTS); at--;)
    if (at & 4) points[at] = (char)(points[at - 4] + 16 * points[at] - 128);
}

/* Gathers a few columns at a time into a dense matrix, for the path's own kernel to pack. */
static emll_status repack(entry *e, const emll_path *path, bool is_old_int4) {
  const emll_weights *old = &e->layer.weights;
  emll_weights described = emll_describe_weights(path, old->k, old->n, old->has_start);
  described.a_zero_point = old->a_zero_point, described.is_shrunk = old->is_shrunk;
  EMLL_TRY(emll_new_weights(&described, &e->repacked));
  e->layer.gemm.packed_b = e->repacked;
  char **sections = e->repacked->sections;
  for (emll_section n = EMLL_PANELS + 1; n < EMLL_SECTIONS; n++)
    if (sections[n]) memcpy(sections[n], old->sections[n], (size_t)emll_section_bytes(old, n));
  emll_note_bias(e->repacked);
  if (!sections[EMLL_PANELS]) return EMLL_OK;
  if (is_old_int4) join_old_zero_points(e->repacked);

  /* The old panels are in memory and hold all that is counted here, so nothing overflows. */
  int64_t shared = columns_in_byte(old->product), width = in_units(old->columns, shared);
  int64_t length = in_units(old->panel_stride, width),
          k = stored_depth(old->product, old->k) * shared;
  size_t size = (size_t)size_of(old->type), column_bytes = (size_t)length * size;
  size_t n = (size_t)(shared > 1 ? round_up(old->n, old->columns) / 2 : old->n);
  char *dense = malloc((n < EMLL_MAX_COLUMNS ? n : EMLL_MAX_COLUMNS) * column_bytes);
  if (!dense) return out_of_memory();
  for (size_t first = 0, count; first < n; first += count) {
    for (count = 0; count < EMLL_MAX_COLUMNS && first + count < n; count++) {
      char *column = dense + count * column_bytes;
      for (size_t at = 0; at < (size_t)length; at += is_old_int4 ? 1 : (size_t)old->depth)
        if (is_old_int4) column[at] = joined_old_int4(old, first + count, at);
        else
          memcpy(column + at * size, element_of(old, (size_t)width, first + count, at),
                 (size_t)old->depth * size);
    }
    size_t done = first * (size_t)(in_units(described.panel_stride, path->columns) * shared) * size;
    move(NULL, path->pack_weights[EMLL_COLUMN_MAJOR], (region){dense, length},
         (region){sections[EMLL_PANELS] + done, described.panel_stride}, k, (int64_t)count);
  }
  free(dense);
  return EMLL_OK;
}

/* emll_gemm checks these values, as it does any caller's. */
EMLL_SMALL static void describe(emll_layer *layer, const emll_record *r) {
  emll_weights *weights = &layer->weights;
  emll_path path = {.name = "of a file", .product = (emll_product)r->product};
  path.columns = (int32_t)r->columns, path.depth = (int32_t)r->depth;
  *weights = emll_describe_weights(&path, r->k, r->n, r->has_start);
  weights->a_zero_point = r->packed_zero_point, weights->is_shrunk = r->is_shrunk;

  emll_gemm_desc *gemm = &layer->gemm;
  gemm->flags = r->flags, gemm->n = r->n, gemm->k = r->k, gemm->batch = 1;
  gemm->packed_b = weights;
  if (!emll_products[path.product].dynamic)
    gemm->b_layout.type = weights->type, gemm->sum_type = emll_products[path.product].sums;
#define RESTORE(saved, field) gemm->field = r->saved
  EMLL_SAVED_FIELDS(RESTORE);
}

EMLL_SMALL static emll_status read_layer(const emll_weights_file *file, int index, size_t *at) {
  entry *e = &file->entries[index];
  emll_record *record = &e->record;
  file->names[index] = record->name;
  EMLL_REQUIRE_OF_FILE(file->bytes.size - *at >= sizeof *record,
                       "the weights file is damaged: it ends within layer %d", index);
  memcpy(record, file->bytes.data + *at, sizeof *record);
  *at += sizeof *record;
  const char *fault =
      record->checksum == emll_record_checksum(record) ? emll_record_fault(record) : "checksum";
  EMLL_REQUIRE_OF_FILE(!fault, "the weights file is damaged: layer %d has an invalid %s", index,
                       fault);
  describe(&e->layer, record);
  for (int n = 0; n < EMLL_ARRAYS; n++) {
    int64_t bytes = (int64_t)emll_array_bytes(record, &e->layer.weights, n);
    uint64_t room = (uint64_t)round_up(bytes, EMLL_FILE_ALIGNMENT);
    EMLL_REQUIRE_OF_FILE(file->bytes.size - *at >= room,
                         "the weights file is damaged: it ends within layer %d", index);
    const char *array = room ? file->bytes.data + *at : NULL;
    memcpy(emll_array_pointer(&e->layer, n), &array, sizeof array);
    *at += (size_t)room;
  }
  emll_note_bias(&e->layer.weights);
  return EMLL_OK;
}

EMLL_SMALL static emll_status read_layers(emll_weights_file *file) {
  emll_file_header header = {0};
  size_t size = file->bytes.size, at = size < sizeof header ? size : sizeof header;
  EMLL_REQUIRE_OF_FILE(size, "the weights file is empty");
  memcpy(&header, file->bytes.data, at);
  EMLL_REQUIRE_OF_FILE(!memcmp(header.magic, EMLL_FILE_MAGIC, at < 8 ? at : 8),
                       "this is not a file of packed weights");
  EMLL_REQUIRE_OF_FILE(at < sizeof header || header.version - 1 < EMLL_FILE_VERSION,
                       "the weights file has version %u, but this pack reads versions 1 to %d",
                       header.version, EMLL_FILE_VERSION);
  EMLL_REQUIRE_OF_FILE(at == sizeof header && size >= header.size,
                       "the weights file is cut short, at %zu bytes", size);
  EMLL_REQUIRE_OF_FILE(header.count - 1 < EMLL_MAX_LAYERS,
                       "the weights file is damaged: it claims %u layers", header.count);
  file->version = header.version;
  file->entries = calloc(header.count, sizeof(entry));
  file->names = calloc(header.count, sizeof *file->names);
  if (!file->entries || !file->names) return out_of_memory();
  while (file->count < (int32_t)header.count) EMLL_TRY(read_layer(file, file->count++, &at));
  EMLL_REQUIRE_OF_FILE(at == size && size == header.size,
                       "the weights file is damaged: it goes on after its last layer");
  qsort(file->names, header.count, sizeof *file->names, emll_compare_names);
  return EMLL_OK;
}

EMLL_SMALL static emll_status suit_context(const emll_context *context, entry *e,
                                           uint32_t version) {
  const emll_weights *weights = &e->layer.weights;
  const emll_variant *variant;
  EMLL_TRY(emll_variant_of(context, weights->product, &variant));
  const emll_path *path = variant->path;
  bool suits = path->columns == weights->columns && path->depth == weights->depth;
  bool is_old_int4 = weights->product == EMLL_PRODUCT_F32_S4 && version < EMLL_BLOCKS_VERSION;
  return suits && !is_old_int4 ? EMLL_OK : repack(e, path, is_old_int4);
}

EMLL_SMALL emll_status emll_open_weights_file(emll_context *context, const emll_open_desc *source,
                                              emll_weights_file **opened) {
  EMLL_REQUIRE(context && opened, "context or file is NULL");
  EMLL_TRY(emll_check_struct("source", source, sizeof *source));
  EMLL_REQUIRE(source->flags <= EMLL_COPY_MEMORY, "flags has an unknown bit set");
  EMLL_REQUIRE(!source->path != !source->memory, "set either path or memory");
  if (on_gpu(context)) return emll_require_cpu(context, "weights files");
  emll_weights_file *file = calloc(1, sizeof *file);
  if (!file) return out_of_memory();
  emll_status status = emll_open_mapping(source->path, source->memory, source->size,
                                         source->flags & EMLL_COPY_MEMORY, &file->bytes);
  if (status == EMLL_OK) status = read_layers(file);
  for (int n = 0; status == EMLL_OK && n < file->count; n++)
    status = suit_context(context, &file->entries[n], file->version);
  if (status == EMLL_OK) *opened = file;
  else emll_close_weights_file(file);
  return status;
}

EMLL_SMALL void emll_close_weights_file(emll_weights_file *file) {
  if (!file) return;
  for (int n = 0; n < file->count; n++) free(file->entries[n].repacked);
  emll_close_mapping(&file->bytes);
  free(file->entries);
  free(file->names);
  free(file);
}

EMLL_SMALL static emll_status hand_out(const emll_gemm_desc *layer, emll_gemm_desc *gemm) {
  bool is_first = gemm && gemm->struct_size == EMLL_FIRST_GEMM_SIZE;
  if (is_first && layer->activation)
    return emll_fail(
        EMLL_UNSUPPORTED,
        "the layer has an activation, and this program's emll.h is too old to know it");
  return emll_write_struct("gemm", gemm, layer, is_first ? EMLL_FIRST_GEMM_SIZE : sizeof *gemm);
}

EMLL_SMALL emll_status emll_find_layer(const emll_weights_file *file, const char *name,
                                       emll_gemm_desc *gemm) {
  EMLL_REQUIRE(file && name, "file or name is NULL");
  const char **found =
      bsearch(&name, file->names, (size_t)file->count, sizeof name, emll_compare_names);
  EMLL_REQUIRE(found, "the weights file has no layer named %s", name);
  return hand_out(&((const entry *)(*found - offsetof(entry, record.name)))->layer.gemm, gemm);
}

EMLL_SMALL emll_status emll_get_layer_info(const emll_weights_file *file, emll_layer_info *info) {
  EMLL_REQUIRE(file && info, "file or info is NULL");
  EMLL_REQUIRE(info->index >= 0 && info->index < file->count, "the weights file has no layer %d",
               info->index);
  const entry *e = &file->entries[info->index];
  emll_layer_info found = {0, info->index, file->count, e->repacked != NULL};
  memcpy(found.name, e->record.name, sizeof found.name);
  return emll_write_struct("info", info, &found, sizeof found);
}
