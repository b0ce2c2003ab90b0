/* ACL's GEMMLowp, as an emll_gemm_desc. */
#include <stdlib.h>

#include "acl.h"
#include "base/status.h"
#include "front/gemm.h"

static bool is_symmetric(emll_acl_type type) {
  return type == EMLL_ACL_QSYMM8 || type == EMLL_ACL_QSYMM8_PER_CHANNEL;
}

static emll_status check_types(const emll_acl_gemmlowp_desc *desc) {
  const char *a = emll_acl_type_name(desc->a_type), *b = emll_acl_type_name(desc->b_type);
  EMLL_REQUIRE(is_asymmetric(desc->a_type), "a is %s; it can be QASYMM8 or QASYMM8_SIGNED", a);
  EMLL_REQUIRE(desc->b_type == desc->a_type || is_symmetric(desc->b_type),
               "b is %s; with this a it can be %s, QSYMM8 or QSYMM8_PER_CHANNEL", b, a);
  EMLL_REQUIRE(!is_symmetric(desc->b_type) || !desc->b_added_offset,
               "b_added_offset is %d, but b is %s, which has no offset", desc->b_added_offset, b);
  EMLL_REQUIRE(!is_asymmetric(desc->c_type) || desc->c_type == desc->a_type,
               "c is %s, but an 8-bit result has a's type, %s", emll_acl_type_name(desc->c_type),
               a);
  const emll_weights *prepared = desc->prepared_b;
  EMLL_REQUIRE(!prepared || (!desc->b && !desc->b_is_batched),
               "prepared_b is set, so b and b_is_batched cannot be");
  EMLL_REQUIRE(!prepared || prepared->type == emll_acl_storage(desc->b_type),
               "b is %s, but prepared_b holds %s", b, name_of(prepared->type));
  return EMLL_OK;
}

/* The arithmetic is unsigned: a matrix that overflows it is refused later, for its size. */
static emll_layout layout_of(emll_acl_type type, int32_t added_offset, int64_t rows,
                             int64_t columns, int64_t stride, int64_t batch_stride) {
  uint64_t dense = (uint64_t)rows * (uint64_t)(stride ? stride : columns);
  return (emll_layout){.type = emll_acl_storage(type),
                       .stride = stride,
                       .batch_stride = batch_stride ? batch_stride : (int64_t)dense,
                       .zero_point = (int32_t)(0u - (uint32_t)added_offset)};
}

static emll_status translate(const emll_acl_gemmlowp_desc *desc, emll_gemm_desc *gemm,
                             emll_execution *execution) {
  EMLL_TRY(emll_check_struct("desc", desc, sizeof *desc));
  EMLL_TRY(emll_check_extent("n", desc->n));
  EMLL_TRY(check_types(desc));
  emll_gemm_desc_init(gemm);
  gemm->flags = EMLL_WRAP_AROUND;
  int64_t m = gemm->m = desc->m, n = gemm->n = desc->n, k = gemm->k = desc->k;
  *execution = desc->execution ? *desc->execution : (emll_execution){0};
  gemm->batch = desc->batch, gemm->execution = execution;
  gemm->a = desc->a, gemm->b = desc->b, gemm->c = desc->c;
  gemm->packed_b = desc->prepared_b, gemm->bias = desc->bias;
  gemm->a_layout =
      layout_of(desc->a_type, desc->a_added_offset, m, k, desc->a_stride, desc->a_batch_stride);
  gemm->b_layout =
      layout_of(desc->b_type, desc->b_added_offset, k, n, desc->b_stride, desc->b_batch_stride);
  gemm->c_layout = layout_of(desc->c_type, 0, m, n, desc->c_stride, desc->c_batch_stride);
  if (!desc->b_is_batched) gemm->b_layout.batch_stride = 0;
  gemm->clamp_min = desc->stage.min_bound, gemm->clamp_max = desc->stage.max_bound;
  return emll_acl_read_stage(&desc->stage, desc->c_type, n, &gemm->requantization, &gemm->c_layout);
}

/* Translates a call, and splits the caller's scratch. The product gets the first `scratch_size`
 * bytes of `execution`, and the stage the rest. */
static emll_status read_call(const emll_acl_gemmlowp_desc *desc, emll_gemm_desc *gemm,
                             emll_execution *execution) {
  EMLL_TRY(translate(desc, gemm, execution));
  if (!execution->scratch) return EMLL_OK;
  uint64_t channel_bytes = emll_acl_channel_bytes(&desc->stage, desc->n);
  uint64_t least = EMLL_SCRATCH_BYTES + channel_bytes;
  EMLL_REQUIRE(execution->scratch_size >= least,
               "the scratch has %llu bytes, and this product needs at least %llu",
               (unsigned long long)execution->scratch_size, (unsigned long long)least);
  execution->scratch_size -= channel_bytes;
  return EMLL_OK;
}

emll_status emll_acl_gemmlowp_validate(emll_context *context, const emll_acl_gemmlowp_desc *desc) {
  emll_gemm_desc gemm;
  emll_execution execution;
  EMLL_TRY(read_call(desc, &gemm, &execution));
  return emll_read_problem(context, &gemm, EMLL_CURRENT_CORE, &(emll_problem){0});
}

emll_status emll_acl_gemmlowp_scratch_size(emll_context *context,
                                           const emll_acl_gemmlowp_desc *desc, uint64_t *bytes) {
  EMLL_REQUIRE(bytes, "bytes is NULL");
  emll_gemm_desc gemm;
  emll_execution execution;
  EMLL_TRY(translate(desc, &gemm, &execution));
  execution.scratch = NULL;
  EMLL_TRY(emll_read_problem(context, &gemm, EMLL_CURRENT_CORE, &(emll_problem){0}));
  /* Count the most threads possible. The plan's number depends on whether b is prepared yet. */
  uint64_t threads = (uint64_t)emll_thread_limit(&context->workers, &execution);
  *bytes = threads * EMLL_SCRATCH_BYTES + emll_acl_channel_bytes(&desc->stage, desc->n);
  return EMLL_OK;
}

emll_status emll_acl_gemmlowp_prepare(emll_context *context, const emll_acl_gemmlowp_desc *desc,
                                      emll_weights **prepared_b) {
  EMLL_TRY(emll_check_struct("desc", desc, sizeof *desc));
  EMLL_REQUIRE(is_asymmetric(desc->b_type) || is_symmetric(desc->b_type),
               "b is %s; it must have an 8-bit type", emll_acl_type_name(desc->b_type));
  EMLL_REQUIRE(!desc->b_is_batched, "b is batched, and only a shared b can be prepared");
  emll_gemm_desc gemm;
  emll_gemm_desc_init(&gemm);
  gemm.n = desc->n, gemm.k = desc->k, gemm.b = desc->b;
  gemm.b_layout = (emll_layout){.type = emll_acl_storage(desc->b_type), .stride = desc->b_stride};
  return emll_pack_weights(context, &gemm, prepared_b);
}

emll_status emll_acl_gemmlowp_run(emll_context *context, const emll_acl_gemmlowp_desc *desc) {
  emll_gemm_desc gemm;
  emll_execution execution;
  EMLL_TRY(read_call(desc, &gemm, &execution));
  void *lent = execution.scratch ? (char *)execution.scratch + execution.scratch_size : NULL;
  void *allocated;
  EMLL_TRY(emll_acl_set_channels(&desc->stage, desc->n, lent, &allocated, &gemm.requantization));
  emll_status status = emll_gemm(context, &gemm);
  free(allocated);
  return status;
}
