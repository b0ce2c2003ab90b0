/* Runs the benchmark's jobs (see job.h) through emll.h, as an application would. */
#include <stddef.h>

#include "emll.h"
#include "job.h"

static emll_context *context;
static emll_gemm_desc gemm;

int prepare(const Job *job) {
  emll_options options;
  emll_options_init(&options);
  options.threads = 1;
  if (emll_create(&options, &context)) return 0;

  emll_type type = strstr(job->kind, "f32")   ? EMLL_F32
                   : strstr(job->kind, "f16") ? EMLL_F16
                                              : EMLL_S8;
  emll_gemm_desc_init(&gemm);
  gemm.m = job->m, gemm.n = job->n, gemm.k = job->k;
  gemm.a = job->a, gemm.b = job->w, gemm.c = job->c, gemm.bias = job->bias;
  gemm.a_layout.type = gemm.b_layout.type = gemm.c_layout.type = type;
  gemm.b_layout.order = EMLL_COLUMN_MAJOR; /* w is [n, k] */
  if (type == EMLL_F16) gemm.sum_type = EMLL_F16;
  if (!strcmp(job->kind, "s8")) gemm.c_layout.type = EMLL_S32;
  if (!strcmp(job->kind, "q8p")) {
    emll_requantization *output = &gemm.requantization;
    gemm.a_layout.zero_point = job->a_zero_point;
    if (emll_quantize_multiplier(job->scale, &output->multiplier, &output->shift)) return 0;
  }
  if (strchr(job->kind, 'p')) {
    emll_weights *weights;
    gemm.flags = EMLL_PACK_BIAS;
    if (emll_pack_weights(context, &gemm, &weights)) return 0;
    gemm.packed_b = weights, gemm.b = gemm.bias = NULL;
  }
  emll_gemm_plan plan = {.struct_size = sizeof plan};
  return emll_plan_gemm(context, &gemm, &plan) == EMLL_OK;
}

void run(const Job *job) {
  (void)job;
  emll_gemm(context, &gemm);
}
