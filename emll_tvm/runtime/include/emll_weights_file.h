/* Files of packed weights, which hold a model's layers by name.
 *
 * A layer is an emll_gemm_desc with `packed_b`, but without what each call sets. The file keeps
 * its weights, n, k, bias, zero points, requantization, clamp, alpha, beta, flags and types.
 */
#ifndef EMLL_WEIGHTS_FILE_H
#define EMLL_WEIGHTS_FILE_H

#include "emll.h"

#ifdef __cplusplus
extern "C" {
#endif

#define EMLL_MAX_LAYERS 16384
#define EMLL_NAME_BYTES 256 /* with the closing 0 */

/* ---- Saving ---- */

typedef struct emll_named_layer {
  const char *name;
  const emll_gemm_desc *gemm;
} emll_named_layer;

/* With neither `path` nor `memory`, only `size` is written. */
typedef struct emll_save_desc {
  uint32_t struct_size;
  int32_t count;
  const emll_named_layer *layers;
  const char *path; /* replaced in one step, once the new file is whole */
  void *memory;     /* in place of `path` */
  uint64_t capacity;
  uint64_t *size; /* receives the file's bytes; may be NULL */
} emll_save_desc;

static inline void emll_save_desc_init(emll_save_desc *save) { EMLL_CLEAR_(save); }

EMLL_API emll_status emll_save_weights_file(const emll_save_desc *save);

/* ---- Opening ---- */

/* An open file. It may outlive its context, and threads may share it. */
typedef struct emll_weights_file emll_weights_file;

enum { EMLL_COPY_MEMORY = 1 };

typedef struct emll_open_desc {
  uint32_t struct_size;
  uint32_t flags;
  const char *path; /* the file is mapped into memory */
  /* In place of `path`: the file's bytes, at a multiple of 4. They must stay as they are until the
   * file is closed, unless the flag EMLL_COPY_MEMORY is set. */
  const void *memory;
  uint64_t size;
} emll_open_desc;

static inline void emll_open_desc_init(emll_open_desc *source) { EMLL_CLEAR_(source); }

/* Layers in the context's layout are used where they lie. Any others are repacked now. */
EMLL_API emll_status emll_open_weights_file(emll_context *context, const emll_open_desc *source,
                                            emll_weights_file **file);
EMLL_API void emll_close_weights_file(emll_weights_file *file);

/* Overwrites an initialized `gemm` with the layer: set m, a and c, and call emll_gemm. Its pointers
 * belong to the file, and are valid until that is closed. Never free its `packed_b`. */
EMLL_API emll_status emll_find_layer(const emll_weights_file *file, const char *name,
                                     emll_gemm_desc *gemm);

typedef struct emll_layer_info {
  uint32_t struct_size;
  int32_t index; /* from 0, in the order of saving. A file has at least one layer */
  int32_t count; /* of the file's layers */
  int32_t repacked;
  char name[EMLL_NAME_BYTES];
} emll_layer_info;

/* Set `info->struct_size` and `info->index` first. */
EMLL_API emll_status emll_get_layer_info(const emll_weights_file *file, emll_layer_info *info);

#ifdef __cplusplus
}
#endif
#endif
