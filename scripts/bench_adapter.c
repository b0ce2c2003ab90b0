/* Runs the benchmark's jobs (see job.h) through emll.h, as an application would. */
#include "emll.h"
#include "job.h"

#ifndef INPUT_SCALES
#define INPUT_SCALES EMLL_SCALE_ROWS
#endif
#ifndef HALF_SUMS
#define HALF_SUMS EMLL_F16
#endif

static emll_context *context;
static emll_prepared *prepared;
static const void *unpacked_weights;

/* The job's weights are already quantized. */
static emll_status pack_quantized(const Job *job, emll_weights **weights) {
  emll_quantized_weights_desc source;
  emll_quantized_weights_desc_init(&source);
  source.n = job->n, source.k = job->k, source.bias = job->bias;
  source.values = job->w, source.scales = job->w_scales;
  if (!strcmp(job->kind, "f32s4p")) source.bits = 4, source.block_size = 32;
  source.input_scales = INPUT_SCALES;
  return emll_pack_quantized_weights(context, &source, weights);
}

int prepare(const Job *job) {
  emll_options options;
  emll_options_init(&options);
  options.threads = 1;
  if (emll_create(&options, &context)) return 0;

  emll_type type = strstr(job->kind, "f32")   ? EMLL_F32
                   : strstr(job->kind, "f16") ? EMLL_F16
                                              : EMLL_S8;
  emll_gemm_desc gemm;
  emll_gemm_desc_init(&gemm);
  gemm.m = job->m, gemm.n = job->n, gemm.k = job->k;
  gemm.b = job->w, gemm.bias = job->bias;
  gemm.a_layout.type = gemm.b_layout.type = gemm.c_layout.type = type;
  gemm.b_layout.order = EMLL_COLUMN_MAJOR; /* w is [n, k] */
  if (type == EMLL_F16) gemm.sum_type = HALF_SUMS;
  if (!strcmp(job->kind, "s8")) gemm.c_layout.type = EMLL_S32;
  if (!strcmp(job->kind, "q8p")) {
    emll_requantization *output = &gemm.requantization;
    gemm.a_layout.zero_point = job->a_zero_point;
    if (emll_quantize_multiplier(job->scale, &output->multiplier, &output->shift)) return 0;
  }
  if (strchr(job->kind, 'p')) {
    emll_weights *weights;
    gemm.flags = EMLL_PACK_BIAS;
    if (strstr(job->kind, "f32s") ? pack_quantized(job, &weights)
                                  : emll_pack_weights(context, &gemm, &weights))
      return 0;
    gemm.packed_b = weights, gemm.b = gemm.bias = NULL;
  }
  unpacked_weights = gemm.b;
  return emll_prepare_gemm(context, &gemm, &prepared) == EMLL_OK;
}

void run(const Job *job) { emll_run_prepared(prepared, job->a, unpacked_weights, job->c); }
