/* Runs the models of support/small_models.py, in a folder that its lay_out has filled. */
#include <stdbool.h>
#include <stdlib.h>

#include "emll_model.h"
#include "expect.h"

enum { VOCABULARY = 100, LONGEST = 32, WIDTH = 512 };
enum { IDS, GAIN };
enum { HIDDEN, BEST, ODDS };

typedef struct {
  int64_t ids[LONGEST], best[LONGEST];
  float gain[LONGEST], hidden[LONGEST * WIDTH], odds[WIDTH];
} token_data;

typedef struct {
  token_data data;
  emll_tensor inputs[2], outputs[3];
  emll_run_desc run;
} token_run;

static token_data reference;

static inline size_t read_file(const char *name, void *data, size_t room) {
  FILE *file = fopen(name, "rb");
  if (!file) printf("%s is missing\n", name), exit(1);
  size_t size = fread(data, 1, room, file);
  fclose(file);
  return size;
}

static inline void read_reference(void) {
  read_file("ids", reference.ids, sizeof reference.ids);
  read_file("gain", reference.gain, sizeof reference.gain);
  read_file("hidden", reference.hidden, sizeof reference.hidden);
  read_file("best", reference.best, sizeof reference.best);
  read_file("odds", reference.odds, sizeof reference.odds);
}

static inline bool are_close(const float *a, const float *b, int count, float allowed) {
  for (int n = 0; n < count; n++)
    if (!(a[n] - b[n] <= allowed && b[n] - a[n] <= allowed)) return false;
  return true;
}

/* The tensors have no names, and just the room that they need. */
static inline void describe(token_run *r, int length) {
  token_data *x = &r->data;
  memset(r, 0, sizeof *r);
  memcpy(x->ids, reference.ids, sizeof x->ids), memcpy(x->gain, reference.gain, sizeof x->gain);
  r->inputs[IDS] = (emll_tensor){NULL, x->ids, 8u * length, EMLL_S64, 2, {1, length}, {0}};
  r->inputs[GAIN] = (emll_tensor){NULL, x->gain, 4u * length, EMLL_F32, 3, {1, length, 1}, {0}};
  r->outputs[HIDDEN] = (emll_tensor){.data = x->hidden, .bytes = 4u * length * WIDTH};
  r->outputs[BEST] = (emll_tensor){.data = x->best, .bytes = 8u * length};
  r->outputs[ODDS] = (emll_tensor){.data = x->odds, .bytes = 4u * WIDTH};
  emll_run_desc_init(&r->run);
  r->run.inputs = r->inputs, r->run.input_count = 2;
  r->run.outputs = r->outputs, r->run.output_count = 3;
}

/* Only the odds depend on the length. */
static inline bool is_right(const token_run *r, int length) {
  return are_close(r->outputs[HIDDEN].data, reference.hidden, length * WIDTH, 1e-4f) &&
         !memcmp(r->outputs[BEST].data, reference.best, 8u * length) &&
         (length < LONGEST || are_close(r->outputs[ODDS].data, reference.odds, WIDTH, 1e-7f));
}

static inline bool runs_tokens(emll_model *model, int length) {
  token_run r;
  describe(&r, length);
  return emll_run_model(model, &r.run) == EMLL_OK && is_right(&r, length);
}

static inline emll_context *context_of(int threads) {
  emll_options options;
  emll_options_init(&options);
  options.threads = threads;
  emll_context *context = NULL;
  if (emll_create(&options, &context) != EMLL_OK) puts(emll_last_error()), exit(1);
  return context;
}

static inline emll_model_desc at(const char *path) {
  emll_model_desc desc;
  emll_model_desc_init(&desc);
  desc.path = path;
  return desc;
}

static inline emll_model_desc in_memory(const void *memory, size_t size) {
  emll_model_desc desc = at(NULL);
  desc.memory = memory, desc.size = size;
  return desc;
}

static inline emll_model *opened(emll_context *context, emll_model_desc desc) {
  emll_model *model = NULL;
  if (emll_open_model(context, &desc, &model) != EMLL_OK) puts(emll_last_error()), exit(1);
  return model;
}
