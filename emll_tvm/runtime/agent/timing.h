/* What the agent offers for timing, beyond the C interface. stopwatch.py calls it. */
#pragma once

#include "base/affinity.h"
#include "emll.h"

#define EMLL_AGENT_API /* puts a function into the agent's dispatch */

enum { EMLL_MAX_SAMPLES = 64 };

typedef struct {
  int32_t plan;          /* for emll_restrict_plans */
  int32_t limit_seconds; /* a call that takes longer ends the process */
  int32_t modelled;      /* the agent runs on the cycle model, and samples are in cycles */
  int32_t count;
  double samples[EMLL_MAX_SAMPLES]; /* seconds for one call */
  int32_t recipe; /* if not 0: the number, from 1, of the recipe for all cores from now on */
} emll_trial;

/* `wanted` has a flag for each of EMLL_MASK_CPUS. Call it before emll_create, which counts CPUs. */
EMLL_AGENT_API emll_status emll_pin(const uint8_t *wanted);

EMLL_AGENT_API emll_status emll_time_gemm(emll_context *context, const emll_gemm_desc *gemm,
                                          emll_trial *trial);

/* emll_plan_gemm, with the tuned plans restricted as for a trial. */
EMLL_AGENT_API emll_status emll_plan_choice(emll_context *context, const emll_gemm_desc *gemm,
                                            const int32_t *plan, emll_gemm_plan *found);

/* Ends the process after the trial's limit. NULL lifts the limit. */
void emll_limit_time(const emll_trial *trial);

double emll_seconds(void);

/* For dense operands, and only on the model: elsewhere its system calls may end the process. */
emll_status emll_model_gemm(emll_context *context, const emll_gemm_desc *gemm, double *cycles);
