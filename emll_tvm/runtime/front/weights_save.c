#include <stdlib.h>

#include "base/replacing.h"
#include "weights_file.h"

/* With neither a file nor memory, it only counts. */
typedef struct {
  FILE *file;
  char *memory;
  uint64_t size;
  uint32_t version; /* the lowest that holds the layers so far */
} sink;

/* A failure to write stays with the stream, for ferror. */
EMLL_SMALL static void put(sink *to, const void *data, uint64_t bytes) {
  if (to->file) fwrite(data, 1, (size_t)bytes, to->file);
  if (to->memory) memcpy(to->memory + to->size, data, (size_t)bytes);
  to->size += bytes;
}

EMLL_SMALL static emll_record record_of(const emll_gemm_desc *gemm) {
  const emll_weights *weights = gemm->packed_b;
  emll_record r = {.product = weights->product, .has_start = weights->has_start};
  r.n = (uint32_t)weights->n, r.k = (uint32_t)weights->k;
  r.columns = (uint32_t)weights->columns, r.depth = (uint32_t)weights->depth;
  r.flags = gemm->flags & EMLL_WRAP_AROUND, r.packed_zero_point = weights->a_zero_point;
  r.is_shrunk = weights->is_shrunk;
#define SAVE(saved, field) r.saved = gemm->field
  EMLL_SAVED_FIELDS(SAVE);
  return r;
}

EMLL_SMALL static emll_status put_layer(sink *to, const char *name, const emll_gemm_desc *gemm) {
  EMLL_TRY(check_descriptor(gemm));
  const emll_weights *weights = gemm->packed_b;
  EMLL_REQUIRE(!weights || !weights->gpu, "weights on a GPU cannot be saved");
  EMLL_REQUIRE(weights && weights->n == gemm->n && weights->k == gemm->k,
               "layer %s needs a packed_b of its n and k", name);
  emll_layer layer = {*weights, whole_descriptor(gemm)};
  emll_record record = record_of(&layer.gemm);
  memcpy(record.name, name, strlen(name));
  const char *arrays[EMLL_ARRAYS];
  for (int n = 0; n < EMLL_ARRAYS; n++) {
    memcpy(&arrays[n], emll_array_pointer(&layer, n), sizeof *arrays);
    if (n >= EMLL_SECTIONS && arrays[n]) record.vectors |= 1u << (n - EMLL_SECTIONS);
  }
  const char *fault = emll_record_fault(&record);
  EMLL_REQUIRE(!fault, "layer %s has an invalid %s", name, fault);
  if (record.activation) to->version = (uint32_t)larger(to->version, EMLL_ACTIVATIONS_VERSION);
  if (emll_products[record.product].blocks.bits || record.is_shrunk)
    to->version = EMLL_BLOCKS_VERSION;
  record.checksum = emll_record_checksum(&record);
  put(to, &record, sizeof record);
  for (int n = 0; n < EMLL_ARRAYS; n++) {
    uint64_t bytes = emll_array_bytes(&record, weights, n);
    if (bytes) put(to, arrays[n], bytes);
    while (to->size % EMLL_FILE_ALIGNMENT) put(to, "", 1);
  }
  return EMLL_OK;
}

EMLL_SMALL static emll_status put_layers(sink *to, const emll_save_desc *save, sink counted) {
  emll_file_header header = {.version = counted.version, (uint32_t)save->count, counted.size};
  memcpy(header.magic, EMLL_FILE_MAGIC, sizeof header.magic);
  put(to, &header, sizeof header);
  for (int n = 0; n < save->count; n++)
    EMLL_TRY(put_layer(to, save->layers[n].name, save->layers[n].gemm));
  return EMLL_OK;
}

typedef struct {
  const emll_save_desc *save;
  sink counted;
} contents;

EMLL_SMALL static void write_contents(FILE *file, const void *what) {
  const contents *given = what;
  put_layers(&(sink){.file = file}, given->save, given->counted);
}

EMLL_SMALL static emll_status check_names(const emll_save_desc *save, const char **names) {
  for (int n = 0; n < save->count; n++) {
    const char *name = names[n] = save->layers[n].name;
    EMLL_REQUIRE(name && *name && strlen(name) < EMLL_NAME_BYTES,
                 "layer %d needs a name of 1 to 255 bytes", n);
  }
  qsort(names, (size_t)save->count, sizeof *names, emll_compare_names);
  for (int n = 1; n < save->count; n++)
    EMLL_REQUIRE(strcmp(names[n - 1], names[n]), "two layers are named %s", names[n]);
  return EMLL_OK;
}

EMLL_SMALL emll_status emll_save_weights_file(const emll_save_desc *save) {
  EMLL_TRY(emll_check_struct("save", save, sizeof *save));
  EMLL_REQUIRE(!save->path || !save->memory, "both path and memory are set");
  EMLL_REQUIRE(save->layers && save->count > 0 && save->count <= EMLL_MAX_LAYERS,
               "a weights file holds 1 to %d layers", EMLL_MAX_LAYERS);
  const char **names = malloc((size_t)save->count * sizeof *names);
  if (!names) return emll_fail(EMLL_OUT_OF_RESOURCES, "out of memory for a weights file");
  emll_status status = check_names(save, names);
  free(names);
  EMLL_TRY(status);
  /* This finds every fault in the layers, before anything is written. */
  sink counted = {.version = 1};
  EMLL_TRY(put_layers(&counted, save, counted));
  if (save->path)
    EMLL_TRY(emll_replace_file(save->path, write_contents, &(contents){save, counted}));
  if (save->memory) {
    EMLL_REQUIRE(save->capacity >= counted.size, "capacity is less than the %llu bytes needed",
                 (unsigned long long)counted.size);
    put_layers(&(sink){.memory = save->memory}, save, counted);
  }
  if (save->size) *save->size = counted.size;
  return EMLL_OK;
}
