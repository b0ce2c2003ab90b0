/* Checks a descriptor, and reduces it to an emll_problem. */
#pragma once

#include <stddef.h>

#include "problem.h"

/* Beside the public flags of a descriptor: sums may wrap around, as in the library that a view
 * stands for, but K and the zero points are still checked. */
enum { EMLL_WRAP_AS_VIEW = 1 << 30 };

/* `recipe` chooses among the tuned plans. It may be EMLL_CURRENT_CORE. */
emll_status emll_read_problem(const emll_context *context, const emll_gemm_desc *gemm, int recipe,
                              emll_problem *problem);
emll_status emll_find_variant(const emll_context *context, emll_type a, emll_type weights,
                              emll_type sums, const emll_variant **variant);
emll_status emll_variant_of(const emll_context *context, emll_product product,
                            const emll_variant **variant);

/* Programs that were compiled against the first release pass a descriptor without an activation. */
enum { EMLL_FIRST_GEMM_SIZE = offsetof(emll_gemm_desc, activation) };

static inline emll_status check_descriptor(const emll_gemm_desc *gemm) {
  if (!gemm || (gemm->struct_size != sizeof *gemm && gemm->struct_size != EMLL_FIRST_GEMM_SIZE))
    EMLL_TRY(emll_check_struct("gemm", gemm, sizeof *gemm));
  EMLL_REQUIRE(!(gemm->flags & ~(uint32_t)(EMLL_WRAP_AROUND | EMLL_PACK_BIAS | EMLL_WRAP_AS_VIEW)),
               "flags has an unknown bit set");
  return EMLL_OK;
}

static inline int64_t activation_of(const emll_gemm_desc *gemm) {
  return gemm->struct_size > EMLL_FIRST_GEMM_SIZE ? gemm->activation : EMLL_NO_ACTIVATION;
}

/* A copy of a checked descriptor, in this release's size. */
static inline emll_gemm_desc whole_descriptor(const emll_gemm_desc *gemm) {
  emll_gemm_desc whole;
  memcpy(&whole, gemm, EMLL_FIRST_GEMM_SIZE);
  whole.struct_size = sizeof whole, whole.activation = activation_of(gemm);
  return whole;
}

/* Where a descriptor has its pointer to each array with a value for every column. Weights files
 * store the arrays in this order. */
enum { EMLL_VECTORS = 5 };
static inline void *vector_pointer(emll_gemm_desc *gemm, int vector) {
  emll_requantization *factors = &gemm->requantization;
  void *pointers[EMLL_VECTORS] = {&gemm->bias, &gemm->b_zero_points, &factors->multipliers,
                                  &factors->shifts, &factors->scales};
  return pointers[vector];
}
