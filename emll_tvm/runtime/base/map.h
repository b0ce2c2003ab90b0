/* Runs the element-wise kernels that compiler/operators/ lists. */
#pragma once

#include "context.h"
#include "types.h"

enum { EMLL_ELEMENTS_PER_THREAD = 1 << 17 }; /* fewer do not repay waking one */

typedef struct {
  const void *data;
  int64_t stride; /* elements from a row to the next; 0 gives every row the same values */
} emll_operand;

typedef struct {
  const char *operator_name; /* as `build --ops` has it, for the message if the pack lacks it */
  const char *name;
  emll_type key;
  int64_t rows, columns;
  emll_operand operands[EMLL_MAX_OPERANDS]; /* outputs, inputs, then those with a value per row */
  emll_constant constants[EMLL_MAX_CONSTANTS];
  const emll_execution *execution;
} emll_map_call;

/* Checks that the pack has the kernel, and that the operands exist, are aligned and do not
 * overlap. The first output may be the very same memory as an input with elements of its size. */
emll_status emll_check_map(const emll_context *context, const emll_map_call *call);

/* Checks, and runs. A reduction folds one row into the values that its outputs already hold. */
emll_status emll_run_map(emll_context *context, const emll_map_call *call);

/* Sets range[0] and range[1], of `type`, to the lowest and highest of 0 and the finite values. */
emll_status emll_find_range(emll_context *context, const char *operator_name, emll_type type,
                            const void *values, int64_t count, void *range);
