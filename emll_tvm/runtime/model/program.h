/* A compiled model, as its kernel library holds it. graph/planning/source.py writes one.
 *
 * A program is a list of steps, and each step calls one kernel on some buffers. All else was
 * decided when it was compiled, except for the values of its symbols: the extents that have a
 * range.
 */
#pragma once

#include <stdbool.h>

#include "base/kernel_table.h"
#include "emll_model.h"

/* Computes the step's units of work from `first` up to `end`, into buffers[0]. */
typedef void emll_step_kernel(const int64_t *symbols, char *const *buffers, int64_t first,
                              int64_t end, char *scratch);

typedef int32_t emll_size; /* the number of a formula, for emll_program.size */

typedef struct {
  enum { EMLL_IN_ARENA, EMLL_IN_WEIGHTS, EMLL_IN_INPUT, EMLL_IN_OUTPUT } home;
  uint64_t at; /* an offset, or the number of a port */
} emll_buffer;

typedef struct emll_model_step {
  emll_step_kernel *const *kernels; /* by recipe, and then for an unknown core */
  const emll_buffer *buffers;
  int32_t buffer_count;
  emll_size units, cycles;
  bool on_matrix_unit;
  emll_size too_few_rows;
  const struct emll_model_step *on_neon; /* if set, it runs instead unless that size is 0 */
  const char *guard; /* if set, the step writes one byte, and the run fails unless that is 0 */
} emll_model_step;

/* The steps for CPUs with these features, which decide the layout of the weights. */
typedef struct {
  uint32_t features;
  int32_t step_count;
  const emll_model_step *steps;
  uint64_t arena_bytes, scratch_bytes;
} emll_route;

typedef struct {
  emll_size shape[EMLL_TENSOR_AXES];
  int32_t element_bytes;
} emll_port_sizes;

typedef struct {
  int32_t input, axis;
} emll_symbol;

typedef struct {
  emll_size must_be_zero;
  const char *problem;
} emll_condition;

typedef struct emll_program {
  uint64_t fingerprint, weights_bytes; /* of its weights file */
  int32_t input_count, output_count, symbol_count, condition_count, route_count;
  const emll_port *ports; /* the inputs, and then the outputs */
  const emll_port_sizes *port_sizes;
  const emll_symbol *symbols;
  const emll_condition *conditions;
  const emll_route *routes; /* the fastest first */
  int64_t (*size)(emll_size formula, const int64_t *symbols);
} emll_program;

/* How model.weights begins. It ends with the magic text too. */
typedef struct {
  char magic[12];
  uint32_t version;
  uint64_t fingerprint;
} emll_model_header;

#define EMLL_MODEL_MAGIC "emll-model\n"
enum { EMLL_MODEL_VERSION = 1 };

/* For the formulas of sizes. Rounds down. A divisor is 0 only where the result is not used. */
static inline int64_t floor_div(int64_t a, int64_t b) { return b > 0 ? a / b - (a % b < 0) : 0; }
