/* Runs a model that `emll-tvm compile` has made into a pack. */
#ifndef EMLL_MODEL_H
#define EMLL_MODEL_H

#include "emll.h"

#ifdef __cplusplus
extern "C" {
#endif

#define EMLL_TENSOR_AXES 8

/* An open model. Threads may share it, and its context must outlive it. */
typedef struct emll_model emll_model;

enum { EMLL_COPY_WEIGHTS = 1 };

typedef struct emll_model_desc {
  uint32_t struct_size;
  uint32_t flags;
  const char *path; /* the pack's folder, or its file model.weights, which is mapped into memory */
  /* In place of `path`: that file's bytes, at a multiple of 4. They must stay as they are until the
   * model is closed, unless the flag EMLL_COPY_WEIGHTS is set. */
  const void *memory;
  uint64_t size;
  /* The model's libemll_kernels.so, under any name. It is needed only if that is neither the
   * context's, nor linked into the program, nor in the pack at `path`. */
  const char *kernels;
  /* How many threads can be in emll_run_model at once; any more wait. Each has an arena, whose
   * pages stay untouched until it is needed. 0 gives one for each CPU, within 256 MiB in all. */
  int32_t runs;
  int32_t reserved;
} emll_model_desc;

static inline void emll_model_desc_init(emll_model_desc *desc) { EMLL_CLEAR_(desc); }

/* This allocates all that runs will need, and starts the context's threads. */
EMLL_API emll_status emll_open_model(emll_context *context, const emll_model_desc *desc,
                                     emll_model **model);
EMLL_API void emll_close_model(emll_model *model);

/* An input or an output of a model. */
typedef struct emll_port {
  const char *name;
  emll_type type;
  int32_t rank;
  int64_t lowest[EMLL_TENSOR_AXES]; /* the extents of any run lie between these two */
  int64_t highest[EMLL_TENSOR_AXES];
  uint64_t most_bytes;
  int64_t reserved[4];
} emll_port;

typedef struct emll_model_info {
  uint32_t struct_size;
  int32_t runs;
  int32_t input_count, output_count;
  const emll_port *inputs, *outputs; /* in the model's order; valid until it is closed */
  uint64_t arena_bytes;
} emll_model_info;

/* Set `info->struct_size` first. */
EMLL_API emll_status emll_get_model_info(const emll_model *model, emll_model_info *info);

/* A dense, row-major tensor. Zero the fields that you do not set. */
typedef struct emll_tensor {
  const char *name; /* NULL stands for the port that has this tensor's place in its array */
  void *data;
  uint64_t bytes; /* that `data` has room for */
  emll_type type;
  int32_t rank;
  int64_t shape[EMLL_TENSOR_AXES];
  int64_t reserved[4];
} emll_tensor;

typedef struct emll_run_desc {
  uint32_t struct_size;
  int32_t threads; /* at most this many of the context's; 0 for all */
  int32_t input_count, output_count;
  const emll_tensor *inputs; /* all of them */
  /* Those that you want. Set `data` and `bytes`; the type, rank and shape are written. An output
   * must not overlap an input or another output. */
  emll_tensor *outputs;
} emll_run_desc;

static inline void emll_run_desc_init(emll_run_desc *run) { EMLL_CLEAR_(run); }

/* Checks the inputs' types and shapes, and writes each output's type, rank and shape, and the bytes
 * that it needs. It looks at no `data`. */
EMLL_API emll_status emll_shape_outputs(const emll_model *model, const emll_run_desc *run);

/* It allocates nothing. An index that is out of range, such as a token beyond the vocabulary, is
 * found only on the way. After that failure, the outputs' data may be partly written. */
EMLL_API emll_status emll_run_model(emll_model *model, const emll_run_desc *run);

#ifdef __cplusplus
}
#endif
#endif
