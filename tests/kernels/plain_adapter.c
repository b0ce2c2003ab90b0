/* Runs the jobs of scripts/peers/job.h through emll_gemm, which checks and plans in each call. */
#include <stdlib.h>

#include "emll.h"
#include "job.h"

static emll_context *context;
static emll_gemm_desc gemm;
static emll_weights *weights;

static emll_status pack_quantized_weights(const Job *job) {
  emll_quantized_weights_desc source;
  emll_quantized_weights_desc_init(&source);
  source.n = job->n, source.k = job->k, source.bias = job->bias;
  if (!strcmp(job->kind, "f32s4p")) {
    source.bits = 4, source.values = job->w, source.scales = job->w_scales, source.block_size = 32;
  } else { /* Each row holds 127, so quantizing gives back the same integers. */
    size_t count = (size_t)job->n * job->k;
    float *floats = malloc(count * sizeof *floats);
    for (size_t i = 0; i < count; i++)
      floats[i] = ((const int8_t *)job->w)[i] * job->w_scales[i / job->k];
    source.weights = floats;
  }
  return emll_pack_quantized_weights(context, &source, &weights);
}

static emll_status describe_weights(const Job *job) {
  gemm.b = job->w, gemm.bias = job->bias;
  gemm.b_layout.type = gemm.a_layout.type, gemm.b_layout.order = EMLL_COLUMN_MAJOR;
  if (!job->bias) return EMLL_OK;
  gemm.flags = EMLL_PACK_BIAS;
  return emll_pack_weights(context, &gemm, &weights);
}

int prepare(const Job *job) {
  emll_options options;
  emll_options_init(&options);
  options.threads = 1;
  if (emll_create(&options, &context)) return 0;

  emll_gemm_desc_init(&gemm);
  gemm.m = job->m, gemm.n = job->n, gemm.k = job->k, gemm.a = job->a, gemm.c = job->c;
  emll_type type = strstr(job->kind, "f32")   ? EMLL_F32
                   : strstr(job->kind, "f16") ? EMLL_F16
                                              : EMLL_S8;
  gemm.a_layout.type = type, gemm.a_layout.zero_point = job->a_zero_point;
  gemm.c_layout.type = strcmp(job->kind, "s8") ? type : EMLL_S32;
  if (type == EMLL_F16) gemm.sum_type = EMLL_F16;
  emll_requantization *stage = &gemm.requantization;
  if (job->kind[0] == 'q') emll_quantize_multiplier(job->scale, &stage->multiplier, &stage->shift);
  if (job->w_scales ? pack_quantized_weights(job) : describe_weights(job)) return 0;
  if (weights) gemm.packed_b = weights, gemm.b = gemm.bias = NULL;
  return 1;
}

void run(const Job *job) {
  (void)job;
  emll_gemm(context, &gemm);
}
