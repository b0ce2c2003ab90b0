/* What the agent offers for looking into a run of a model, layer by layer. */
#pragma once

#include "emll_model.h"
#include "timing.h"

typedef struct {
  const uint64_t *bytes; /* for each step, how much of its result is wanted */
  char *results;         /* receives those, one after the other */
} emll_trace;

EMLL_AGENT_API emll_status emll_trace_model(emll_model *model, const emll_run_desc *run,
                                            const emll_trace *trace);

/* The trial's samples are of whole runs. `steps` starts as zeros, and receives the least seconds
 * that each step took. A modelled trial has no samples, and its steps are in cycles. The trial's
 * limit is for all the runs together. */
EMLL_AGENT_API emll_status emll_time_model(emll_model *model, const emll_run_desc *run,
                                           emll_trial *trial, double *steps);

/* Gives each step's cycles in a second run. Only on the cycle model, like emll_model_gemm. */
EMLL_AGENT_API emll_status emll_count_model_cycles(emll_model *model, const emll_run_desc *run,
                                                   double *steps);

/* One run, in which `clock` is read after each step. */
emll_status emll_time_steps(emll_model *model, const emll_run_desc *run, double (*clock)(void),
                            double *steps);
