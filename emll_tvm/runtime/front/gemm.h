/* What plain and prepared products share: they run on the CPU or on the GPU. */
#pragma once

#include "gemm/blocks.h"
#include "gemm/descriptor.h"
#include "gpu/gpu.h"

/* Refuses what emll_gemm would, and runs nothing. */
emll_status emll_check_gemm(const emll_context *context, const emll_gemm_desc *gemm);

static inline emll_status read_problem(const emll_context *context, const emll_gemm_desc *gemm,
                                       int recipe, emll_problem *problem) {
  EMLL_TRY(emll_read_problem(context, gemm, recipe, problem));
  return on_gpu(context) ? emll_check_gpu_gemm(problem) : EMLL_OK;
}

static inline emll_status check_operands(const emll_problem *p, emll_operands at) {
  if (is_empty(p)) return EMLL_OK;
  EMLL_REQUIRE(at.c, "c is NULL");
  if (!p->k) return EMLL_OK;
  EMLL_REQUIRE(at.a, "a is NULL");
  EMLL_REQUIRE(at.b || p->is_packed, "b is NULL");
  const char *a = p->transposed ? at.b : at.a, *b = p->transposed ? at.a : at.b;
  EMLL_REQUIRE(!overlaps(at.c, p->c.dense_bytes, a, p->a.dense_bytes) &&
                   !overlaps(at.c, p->c.dense_bytes, b, p->b.dense_bytes),
               "c overlaps a or b");
  return EMLL_OK;
}
