#include "ports.h"

#include "base/status.h"

static const char *type_name(emll_type type) {
  static const struct {
    emll_type type;
    char name[8];
  } names[] = {EMLL_TENSOR_TYPE_NAMES};
  for (size_t n = 0; n < sizeof names / sizeof *names; n++)
    if (names[n].type == type) return names[n].name;
  return "of no type";
}

/* The number of the port that an input or an output is for, or -1. */
static int port_of(const emll_program *program, bool is_output, const char *name, int place) {
  int first = is_output ? program->input_count : 0;
  int count = is_output ? program->output_count : program->input_count;
  if (place < count && (!name || !strcmp(name, program->ports[first + place].name)))
    return first + place;
  for (int n = first; name && n < first + count; n++)
    if (!strcmp(name, program->ports[n].name)) return n;
  return -1;
}

static emll_status sort_tensors(const emll_program *program, bool is_output,
                                const emll_tensor *tensors, int count, const emll_tensor **sorted) {
  const char *kind = is_output ? "output" : "input";
  EMLL_REQUIRE(count >= 0 && (tensors || !count), "the %ss are NULL, or their count negative",
               kind);
  for (int n = 0; n < count; n++) {
    int port = port_of(program, is_output, tensors[n].name, n);
    EMLL_REQUIRE(port >= 0 || !tensors[n].name, "the model has no %s '%.200s'", kind,
                 tensors[n].name);
    EMLL_REQUIRE(port >= 0, "the model has only %d %ss",
                 is_output ? program->output_count : program->input_count, kind);
    EMLL_REQUIRE(!sorted[port], "the %s '%s' is given twice", kind, program->ports[port].name);
    sorted[port] = &tensors[n];
  }
  return EMLL_OK;
}

static emll_status check_input(const emll_port *port, const emll_tensor *given) {
  EMLL_REQUIRE(given, "the input '%s' is missing", port->name);
  EMLL_REQUIRE(given->type == port->type, "the input '%s' is %s, and must be %s", port->name,
               type_name(given->type), type_name(port->type));
  EMLL_REQUIRE(given->rank == port->rank, "the input '%s' has %d axes, and must have %d",
               port->name, given->rank, port->rank);
  for (int axis = 0; axis < port->rank; axis++) {
    long long extent = given->shape[axis], low = port->lowest[axis], high = port->highest[axis];
    EMLL_REQUIRE(low <= extent && extent <= high,
                 low == high
                     ? "axis %d of the input '%s' is %lld, and the pack was compiled for %lld"
                     : "axis %d of the input '%s' is %lld, and the pack was compiled for "
                       "%lld to %lld",
                 axis, port->name, extent, low, high);
  }
  return EMLL_OK;
}

static int64_t extent_of(const emll_model_run *run, int port, int axis) {
  const emll_program *program = run->model->program;
  return program->size(program->port_sizes[port].shape[axis], run->symbols);
}

static uint64_t bytes_of(const emll_model_run *run, int port) {
  const emll_program *program = run->model->program;
  int64_t bytes = program->port_sizes[port].element_bytes;
  for (int axis = 0; axis < program->ports[port].rank; axis++) bytes *= extent_of(run, port, axis);
  return (uint64_t)bytes;
}

static emll_status check_sizes(const emll_model_run *run, const emll_tensor **given) {
  const emll_program *program = run->model->program;
  for (int n = 0; n < program->input_count; n++)
    for (int axis = 0; axis < given[n]->rank; axis++)
      EMLL_REQUIRE(given[n]->shape[axis] == extent_of(run, n, axis),
                   "axis %d of the input '%s' is %lld, and the other extents need it to be %lld",
                   axis, program->ports[n].name, (long long)given[n]->shape[axis],
                   (long long)extent_of(run, n, axis));
  for (const emll_condition *it = program->conditions;
       it < program->conditions + program->condition_count; it++)
    EMLL_REQUIRE(!program->size(it->must_be_zero, run->symbols), "%s", it->problem);
  return EMLL_OK;
}

static emll_status check_data(emll_model_run *run, const emll_tensor **given) {
  const emll_program *program = run->model->program;
  uint64_t sizes[port_count(program)];
  for (int n = 0; n < port_count(program); n++) {
    run->ports[n] = given[n] ? given[n]->data : NULL;
    if (!(sizes[n] = given[n] ? bytes_of(run, n) : 0)) continue;
    const char *kind = n < program->input_count ? "input" : "output",
               *name = program->ports[n].name;
    EMLL_REQUIRE(run->ports[n], "the data of the %s '%s' is NULL", kind, name);
    EMLL_REQUIRE(given[n]->bytes >= sizes[n], "the %s '%s' has %llu bytes, and needs %llu", kind,
                 name, (unsigned long long)given[n]->bytes, (unsigned long long)sizes[n]);
    EMLL_REQUIRE(
        !((uintptr_t)run->ports[n] & (uintptr_t)(program->port_sizes[n].element_bytes - 1)),
        "the data of the %s '%s' is not aligned to its elements", kind, name);
    for (int other = 0; n >= program->input_count && other < n; other++)
      EMLL_REQUIRE(!overlaps(run->ports[n], sizes[n], run->ports[other], sizes[other]),
                   "the output '%s' overlaps '%s'", name, program->ports[other].name);
  }
  return EMLL_OK;
}

emll_status emll_match_tensors(const emll_run_desc *desc, emll_model_run *run) {
  const emll_program *program = run->model->program;
  EMLL_TRY(emll_check_struct("run", desc, sizeof *desc));
  const emll_tensor *given[port_count(program)];
  memset(given, 0, sizeof given);
  EMLL_TRY(sort_tensors(program, false, desc->inputs, desc->input_count, given));
  EMLL_TRY(sort_tensors(program, true, desc->outputs, desc->output_count, given));
  for (int n = 0; n < program->input_count; n++)
    EMLL_TRY(check_input(&program->ports[n], given[n]));
  for (int n = 0; n < program->symbol_count; n++)
    run->symbols[n] = given[program->symbols[n].input]->shape[program->symbols[n].axis];
  EMLL_TRY(check_sizes(run, given));
  return run->ports ? check_data(run, given) : EMLL_OK;
}

void emll_describe_outputs(const emll_run_desc *desc, const emll_model_run *run, bool with_bytes) {
  const emll_program *program = run->model->program;
  for (int n = 0; n < desc->output_count; n++) {
    emll_tensor *output = &desc->outputs[n];
    int port = port_of(program, true, output->name, n);
    output->type = program->ports[port].type, output->rank = program->ports[port].rank;
    for (int axis = 0; axis < output->rank; axis++)
      output->shape[axis] = extent_of(run, port, axis);
    if (with_bytes) output->bytes = bytes_of(run, port);
  }
}
