/* One model: its ports, the ways to open it, and good and bad runs. Silent when all is well. */
#define _DEFAULT_SOURCE
#include <sys/mman.h>
#include <unistd.h>

#include "model.h"

static emll_context *context;
static emll_model *model;
static token_run r;
static char weights[1 << 20];

/* Memory that ends where an inaccessible page begins, or that begins where one ends. */
static char *guarded(size_t bytes, bool at_end) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE), usable = (bytes + page - 1) / page * page;
  char *all = mmap(NULL, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EXPECT(all != MAP_FAILED && (!bytes || !mprotect(all + page, usable, PROT_READ | PROT_WRITE)));
  return all + page + (at_end ? usable - bytes : 0);
}

static bool is_port(emll_port port, const char *name, emll_type type, int rank, uint64_t bytes) {
  return !strcmp(port.name, name) && port.type == type && port.rank == rank &&
         port.most_bytes == bytes;
}

static void ports(void) {
  emll_model_info info = {.struct_size = sizeof info};
  EXPECT(emll_get_model_info(model, &info) == EMLL_OK);
  EXPECT(info.input_count == 2 && info.output_count == 3 && info.runs > 0 && info.arena_bytes);
  EXPECT(is_port(info.inputs[IDS], "ids", EMLL_S64, 2, sizeof reference.ids));
  EXPECT(is_port(info.inputs[GAIN], "gain", EMLL_F32, 3, sizeof reference.gain));
  EXPECT(is_port(info.outputs[HIDDEN], "hidden", EMLL_F32, 3, sizeof reference.hidden));
  EXPECT(is_port(info.outputs[BEST], "best", EMLL_S64, 2, sizeof reference.best));
  EXPECT(is_port(info.outputs[ODDS], "odds", EMLL_F32, 2, sizeof reference.odds));
  const int64_t lowest[] = {1, 1, WIDTH}, highest[] = {1, LONGEST, WIDTH};
  EXPECT(!memcmp(info.outputs[HIDDEN].lowest, lowest, sizeof lowest));
  EXPECT(!memcmp(info.outputs[HIDDEN].highest, highest, sizeof highest));
  FAILS(emll_get_model_info(NULL, &info), EMLL_INVALID_ARGUMENT, "model is NULL");
  FAILS(emll_get_model_info(model, NULL), EMLL_INVALID_ARGUMENT, "info is NULL");

  describe(&r, 5);
  r.inputs[IDS].data = r.inputs[GAIN].data = NULL;
  memset(r.outputs, 0, sizeof r.outputs);
  EXPECT(emll_shape_outputs(model, &r.run) == EMLL_OK);
  emll_tensor best = r.outputs[BEST];
  EXPECT(best.type == EMLL_S64 && best.rank == 2 && best.shape[1] == 5 && best.bytes == 40);
  FAILS(emll_shape_outputs(NULL, &r.run), EMLL_INVALID_ARGUMENT, "model is NULL");
}

static void opens(emll_model_desc desc) {
  emll_model *another = opened(context, desc);
  if (desc.flags & EMLL_COPY_WEIGHTS) memset((void *)desc.memory, 0xff, desc.size);
  EXPECT(runs_tokens(another, LONGEST) && runs_tokens(another, 1));
  emll_close_model(another);
}

static void is_refused(emll_model_desc desc, emll_status status, const char *message) {
  emll_model *unchanged = NULL;
  FAILS(emll_open_model(context, &desc, &unchanged), status, message);
  EXPECT(!unchanged);
}

static void opening(void) {
  size_t size = read_file("tokens/model.weights", weights, sizeof weights);
  opens(at("tokens/model.weights"));
  opens(in_memory(memcpy(guarded(size, true), weights, size), size));
  opens(in_memory(memcpy(guarded(size + 4, false) + 4, weights, size), size));
  emll_model_desc desc = in_memory(memcpy(guarded(size + 1, false) + 1, weights, size), size);
  is_refused(desc, EMLL_INVALID_ARGUMENT, "not aligned to 4");
  desc.flags = EMLL_COPY_WEIGHTS;
  opens(desc);

  const size_t cuts[] = {0, 4, 20, 24, 64, size / 8 * 4, size - 4};
  for (size_t n = 0; n < sizeof cuts / sizeof *cuts; n++)
    is_refused(in_memory(memcpy(guarded(cuts[n], true), weights, cuts[n]), cuts[n]), EMLL_BAD_FILE,
               cuts[n] < 24 ? "is not a model's weights" : "cut short");
  char *changed = memcpy(guarded(size, true), weights, size);
  changed[16] ^= 1;
  is_refused(in_memory(changed, size), EMLL_BAD_PACK, "belong to other kernels");
  changed[12] = 9;
  is_refused(in_memory(changed, size), EMLL_BAD_FILE, "has version 9");
  is_refused(at("nowhere"), EMLL_BAD_FILE, "does not exist");
  is_refused(at("tokens/include"), EMLL_BAD_FILE, "tokens/include");
  is_refused(at("tokens/manifest.json"), EMLL_BAD_FILE, "is not a model's weights");
  is_refused(at(NULL), EMLL_INVALID_ARGUMENT, "either path or memory");
  desc = at("tokens"), desc.memory = changed;
  is_refused(desc, EMLL_INVALID_ARGUMENT, "either path or memory");
  desc = at("tokens"), desc.runs = -1;
  is_refused(desc, EMLL_INVALID_ARGUMENT, "runs is -1");
  desc = at("tokens"), desc.flags = 2;
  is_refused(desc, EMLL_INVALID_ARGUMENT, "flags");
  desc = at("tokens"), desc.struct_size = 0;
  is_refused(desc, EMLL_INVALID_ARGUMENT, "struct_size");
  FAILS(emll_open_model(NULL, &desc, &model), EMLL_INVALID_ARGUMENT, "NULL");
  FAILS(emll_open_model(context, NULL, &model), EMLL_INVALID_ARGUMENT, "NULL");
  FAILS(emll_open_model(context, &desc, NULL), EMLL_INVALID_ARGUMENT, "NULL");
  emll_close_model(NULL);
}

static void chosen_outputs(void) {
  describe(&r, LONGEST);
  emll_tensor inputs[] = {r.inputs[GAIN], r.inputs[IDS]};
  emll_tensor outputs[] = {r.outputs[ODDS], r.outputs[BEST], r.outputs[HIDDEN]};
  inputs[0].name = "gain", inputs[1].name = "ids";
  outputs[0].name = "odds", outputs[2].name = "hidden";
  r.run.inputs = inputs, r.run.outputs = outputs;
  for (r.run.output_count = 0; r.run.output_count <= 3; r.run.output_count++) {
    memset(r.data.odds, 0, sizeof r.data.odds);
    EXPECT(emll_run_model(model, &r.run) == EMLL_OK);
    EXPECT(are_close(r.data.odds, reference.odds, WIDTH, 1e-7f) == (r.run.output_count > 0));
    EXPECT(is_right(&r, LONGEST) == (r.run.output_count == 3));
  }
  EXPECT(outputs[2].type == EMLL_F32 && outputs[2].rank == 3 && outputs[2].shape[1] == LONGEST);
}

#define REFUSED(change, message)                                          \
  do {                                                                    \
    describe(&r, 5), (change);                                            \
    memcpy(&before, &r, sizeof r);                                        \
    FAILS(emll_run_model(model, &r.run), EMLL_INVALID_ARGUMENT, message); \
    EXPECT(!memcmp(&before, &r, sizeof r));                               \
  } while (0)

static void bad_runs(void) {
  static token_run before;
  emll_tensor *ids = &r.inputs[IDS], *gain = &r.inputs[GAIN], *odds = &r.outputs[ODDS];
  REFUSED(ids->shape[1] = 0, "axis 1 of the input 'ids' is 0, and the pack was compiled for 1 to");
  REFUSED(ids->shape[1] = LONGEST + 1, "compiled for 1 to 32");
  REFUSED(ids->shape[1] = INT64_MIN, "compiled for 1 to 32");
  REFUSED(ids->shape[0] = INT64_MAX, "axis 0 of the input 'ids'");
  REFUSED(gain->shape[1] = 4, "the other extents need it to be");
  REFUSED(ids->type = EMLL_S32, "the input 'ids' is int32, and must be int64");
  REFUSED(ids->type = (emll_type)99, "of no type");
  REFUSED(ids->rank = 1, "has 1 axes, and must have 2");
  REFUSED(ids->rank = 1000, "has 1000 axes");
  REFUSED(ids->name = "%s%n", "no input '%s%n'");
  REFUSED(ids->name = "odds", "no input 'odds'");
  REFUSED(odds->name = "ids", "no output 'ids'");
  REFUSED(gain->name = "ids", "'ids' is given twice");
  REFUSED(odds->name = "best", "'best' is given twice");
  REFUSED(r.run.input_count = 1, "'gain' is missing");
  REFUSED((r.run.inputs = r.outputs, r.run.input_count = 3), "only 2 inputs");
  REFUSED(r.run.output_count = -1, "negative");
  REFUSED(r.run.threads = -1, "negative");
  REFUSED(r.run.struct_size = 4, "struct_size");
  REFUSED(ids->bytes--, "the input 'ids' has 39 bytes, and needs 40");
  REFUSED(odds->bytes--, "the output 'odds' has 2047 bytes, and needs 2048");
  REFUSED(odds->data = (char *)r.data.odds + 1, "not aligned");
  REFUSED(odds->data = r.data.hidden + 5 * WIDTH - 1, "'odds' overlaps 'hidden'");
  REFUSED(r.outputs[BEST].data = r.data.ids + 4, "'best' overlaps 'ids'");
  REFUSED(ids->data = NULL, "'ids' is NULL");
  REFUSED(odds->data = NULL, "'odds' is NULL");
  REFUSED(r.run.inputs = NULL, "NULL");
  REFUSED(r.run.outputs = NULL, "NULL");
  FAILS(emll_run_model(NULL, &r.run), EMLL_INVALID_ARGUMENT, "model is NULL");
  FAILS(emll_run_model(model, NULL), EMLL_INVALID_ARGUMENT, "run is NULL");
}

static void guard(emll_tensor *tensors, int count, bool at_end) {
  for (emll_tensor *it = tensors; it < tensors + count; it++)
    it->data = memcpy(guarded(it->bytes, at_end), it->data, it->bytes);
}

static void bounds(int length, bool at_end) {
  const int64_t beyond[] = {VOCABULARY, -VOCABULARY - 1, INT64_C(1) << 32, INT64_MAX, INT64_MIN};
  describe(&r, length);
  guard(r.inputs, 2, at_end), guard(r.outputs, 3, at_end);
  int64_t *last = (int64_t *)r.inputs[IDS].data + length - 1;
  for (size_t n = 0; n < sizeof beyond / sizeof *beyond; n++) {
    *last = beyond[n];
    FAILS(emll_run_model(model, &r.run), EMLL_INVALID_ARGUMENT, "index");
  }
  *last = reference.ids[length - 1] - VOCABULARY; /* ONNX counts these from the end */
  EXPECT(emll_run_model(model, &r.run) == EMLL_OK && is_right(&r, length));
}

int main(void) {
  read_reference();
  context = context_of(2), model = opened(context, at("tokens"));
  ports(), opening(), chosen_outputs(), bad_runs();
  for (int length = 1; length <= LONGEST; length++) bounds(length, true), bounds(length, false);
  emll_close_model(model), emll_destroy(context);
  return failures;
}
