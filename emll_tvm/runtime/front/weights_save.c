#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "weights_file.h"

/* With neither a file nor memory, it only counts. */
typedef struct {
  FILE *file;
  char *memory;
  uint64_t size;
} sink;

/* A failure to write stays with the stream, for ferror. */
EMLL_SMALL static void put(sink *to, const void *data, uint64_t bytes) {
  if (to->file) fwrite(data, 1, (size_t)bytes, to->file);
  if (to->memory) memcpy(to->memory + to->size, data, (size_t)bytes);
  to->size += bytes;
}

EMLL_SMALL static emll_record record_of(const emll_gemm_desc *gemm) {
  const emll_weights *weights = gemm->packed_b;
  return (emll_record){
      .product = weights->product,
      .n = (uint32_t)weights->n,
      .k = (uint32_t)weights->k,
      .columns = (uint32_t)weights->columns,
      .depth = (uint32_t)weights->depth,
      .has_start = weights->has_start,
      .flags = gemm->flags & EMLL_WRAP_AROUND,
      .packed_zero_point = weights->a_zero_point,
      .a_type = gemm->a_layout.type,
      .c_type = gemm->c_layout.type,
      .a_zero_point = gemm->a_layout.zero_point,
      .b_zero_point = gemm->b_layout.zero_point,
      .c_zero_point = gemm->c_layout.zero_point,
      .rounding = (int32_t)gemm->requantization.rounding,
      .multiplier = gemm->requantization.multiplier,
      .shift = gemm->requantization.shift,
      .scale = gemm->requantization.scale,
      .offset = gemm->requantization.offset,
      .alpha = gemm->alpha,
      .beta = gemm->beta,
      .clamp_min = gemm->clamp_min,
      .clamp_max = gemm->clamp_max,
  };
}

EMLL_SMALL static emll_status put_layer(sink *to, const char *name, const emll_gemm_desc *gemm) {
  EMLL_TRY(emll_check_struct("gemm", gemm, sizeof *gemm));
  EMLL_TRY(check_flags(gemm));
  const emll_weights *weights = gemm->packed_b;
  EMLL_REQUIRE(!weights || !weights->gpu, "weights on a GPU cannot be saved");
  EMLL_REQUIRE(weights && weights->n == gemm->n && weights->k == gemm->k,
               "layer %s needs a packed_b of its n and k", name);
  emll_layer layer = {*weights, *gemm};
  emll_record record = record_of(gemm);
  memcpy(record.name, name, strlen(name));
  const char *arrays[EMLL_ARRAYS];
  for (int n = 0; n < EMLL_ARRAYS; n++) {
    memcpy(&arrays[n], emll_array_pointer(&layer, n), sizeof *arrays);
    if (n >= EMLL_SECTIONS && arrays[n]) record.vectors |= 1u << (n - EMLL_SECTIONS);
  }
  const char *fault = emll_record_fault(&record);
  EMLL_REQUIRE(!fault, "layer %s has an invalid %s", name, fault);
  record.checksum = emll_record_checksum(&record);
  put(to, &record, sizeof record);
  for (int n = 0; n < EMLL_ARRAYS; n++) {
    uint64_t bytes = emll_array_bytes(&record, weights, n);
    if (bytes) put(to, arrays[n], bytes);
    while (to->size % EMLL_FILE_ALIGNMENT) put(to, "", 1);
  }
  return EMLL_OK;
}

EMLL_SMALL static emll_status put_layers(sink *to, const emll_save_desc *save, uint64_t size) {
  emll_file_header header = {.version = EMLL_FILE_VERSION, (uint32_t)save->count, size};
  memcpy(header.magic, EMLL_FILE_MAGIC, sizeof header.magic);
  put(to, &header, sizeof header);
  for (int n = 0; n < save->count; n++)
    EMLL_TRY(put_layer(to, save->layers[n].name, save->layers[n].gemm));
  return EMLL_OK;
}

/* Renaming leaves the old file's contents to whoever has it mapped. */
EMLL_SMALL static emll_status replace_file(const emll_save_desc *save, uint64_t size) {
  enum { ATTEMPTS = 100 }; /* another thread, or a process that died, may hold a name */
  char draft[PATH_MAX + 32];
  FILE *file = NULL;
  for (int n = 0; !file && n < ATTEMPTS; n++) {
    snprintf(draft, sizeof draft, "%s.%d-%d.tmp", save->path, getpid(), n);
    file = fopen(draft, "wbxe");
  }
  EMLL_REQUIRE_OF_FILE(file, "cannot create %s: is its folder missing or read-only?", save->path);
  put_layers(&(sink){.file = file}, save, size);
  bool failed = fflush(file) || ferror(file) || fsync(fileno(file));
  failed |= fclose(file) != 0;
  if (!failed && !rename(draft, save->path)) return EMLL_OK;
  unlink(draft);
  return emll_fail(EMLL_BAD_FILE, "cannot write %s: is %s?", save->path,
                   failed ? "the disk full" : "it a folder");
}

EMLL_SMALL emll_status emll_save_weights_file(const emll_save_desc *save) {
  EMLL_TRY(emll_check_struct("save", save, sizeof *save));
  EMLL_REQUIRE(!save->path || !save->memory, "both path and memory are set");
  EMLL_REQUIRE(save->layers && save->count > 0 && save->count <= EMLL_MAX_LAYERS,
               "a weights file holds 1 to %d layers", EMLL_MAX_LAYERS);
  for (int n = 0; n < save->count; n++) {
    const char *name = save->layers[n].name;
    EMLL_REQUIRE(name && *name && strlen(name) < EMLL_NAME_BYTES,
                 "layer %d needs a name of 1 to 255 bytes", n);
    for (int earlier = 0; earlier < n; earlier++)
      EMLL_REQUIRE(strcmp(name, save->layers[earlier].name), "two layers are named %s", name);
  }
  /* This finds every fault in the layers, before anything is written. */
  sink counted = {0};
  EMLL_TRY(put_layers(&counted, save, 0));
  if (save->path) EMLL_TRY(replace_file(save, counted.size));
  if (save->memory) {
    EMLL_REQUIRE(save->capacity >= counted.size, "capacity is less than the %llu bytes needed",
                 (unsigned long long)counted.size);
    put_layers(&(sink){.memory = save->memory}, save, counted.size);
  }
  if (save->size) *save->size = counted.size;
  return EMLL_OK;
}
