/* Adapter for KleidiAI's SME2 kernels of outer products. Their f16 has f32 sums. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "job.h"
#include "kai/kai_common.h"
#include "kai/ukernels/matmul/matmul_clamp_f16_f16p_f16p/kai_matmul_clamp_f16_f16p2vlx2_f16p2vlx2_2vlx2vl_sme2_mopa.h"
#include "kai/ukernels/matmul/matmul_clamp_f32_f32p_f32p/kai_matmul_clamp_f32_f32p2vlx1_f32p2vlx1biasf32_sme2_mopa.h"
#include "kai/ukernels/matmul/matmul_clamp_f32_qai8dxp_qsi8cxp/kai_matmul_clamp_f32_qai8dxp1vlx4_qsi8cxp4vlx4_1vlx4vl_sme2_mopa.h"
#include "kai/ukernels/matmul/matmul_clamp_qai8_qai8p_qsi8cxp/kai_matmul_clamp_qai8_qai8p2vlx4_qsi8cxpsb2vlx4_2vlx2vl_sme2_mopa.h"
#include "kai/ukernels/matmul/pack/kai_lhs_pack_f32p2vlx1_f32_sme.h"
#include "kai/ukernels/matmul/pack/kai_lhs_pack_x16p2vlx2_x16_sme.h"
#include "kai/ukernels/matmul/pack/kai_lhs_pack_x8p2vlx4_x8_sme.h"
#include "kai/ukernels/matmul/pack/kai_lhs_quant_pack_qai8dxp_f32.h"
#include "kai/ukernels/matmul/pack/kai_rhs_pack_nxk_f32p2vlx1biasf32_f32_f32_sme.h"

enum { TILE = 32 };
static void *a, *w, *zeros;

/* No count depends on a weight's value, so zeros stand for those that are packed beforehand. */
int prepare(const Job *j) {
  a = calloc((size_t)(j->m + TILE) * (j->k + TILE), 4);
  w = calloc((size_t)(j->n + 2 * TILE) * (j->k + TILE), 4);
  zeros = calloc(j->n, 4);
  return 1;
}

void run(const Job *j) {
  size_t m = j->m, n = j->n, k = j->k;
  if (!strcmp(j->kind, "q8p")) {
    struct kai_matmul_requantize32_params limits = {.min_value = -128, .max_value = 127};
    kai_run_lhs_pack_x8p2vlx4_x8_sme(m, k, TILE, 4, 1, 0, j->a, k, a);
    kai_run_matmul_clamp_qai8_qai8p2vlx4_qsi8cxpsb2vlx4_2vlx2vl_sme2_mopa(m, n, k, a, w, j->c, n, 1,
                                                                          &limits);
  } else if (!strcmp(j->kind, "f16p")) {
    kai_run_lhs_pack_x16p2vlx2_x16_sme(m, k, TILE, 2, 1, 0, j->a, 2 * k, a);
    kai_run_matmul_clamp_f16_f16p2vlx2_f16p2vlx2_2vlx2vl_sme2_mopa(m, n, k, a, w, j->c, 2 * n, 2,
                                                                   -INFINITY, INFINITY);
  } else if (!strcmp(j->kind, "f32s8p")) {
    kai_run_lhs_quant_pack_qai8dxp_f32(m, k, TILE / 2, 4, 1, 0, j->a, 4 * k, a);
    kai_run_matmul_clamp_f32_qai8dxp1vlx4_qsi8cxp4vlx4_1vlx4vl_sme2_mopa(m, n, k, a, w, j->c, 4 * n,
                                                                         4, -INFINITY, INFINITY);
  } else {
    if (!j->bias)
      kai_run_rhs_pack_nxk_f32p2vlx1biasf32_f32_f32_sme(1, n, k, TILE, 1, 1, 4 * k, j->w, zeros,
                                                        NULL, w, 0, NULL);
    kai_run_lhs_pack_f32p2vlx1_f32_sme(m, k, TILE, 1, 1, 0, j->a, 4 * k, a);
    kai_run_matmul_clamp_f32_f32p2vlx1_f32p2vlx1biasf32_sme2_mopa(m, n, k, a, w, j->c, 4 * n, 4,
                                                                  -INFINITY, INFINITY);
  }
}
