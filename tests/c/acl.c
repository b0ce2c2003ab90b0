/* Uses emll_acl.h where Python cannot: strides, types and bad descriptors. Silent if all is well.
 */
#include <stdio.h>
#include <stdlib.h>

#include "emll_acl.h"
#include "expect.h"

static emll_context *context;

#define REFUSES(call, message) FAILS(call, EMLL_INVALID_ARGUMENT, message)

static const uint8_t a[] = {1, 2, 3, 4, 5, 6}, b[] = {7, 8, 9, 10, 11, 12};
static const int32_t untouched[8] = {-1, -1, -1, -1, -1, -1, -1, -1};
static int32_t c[8];

static emll_acl_gemmlowp_desc good_gemmlowp(void) {
  emll_acl_gemmlowp_desc desc;
  emll_acl_gemmlowp_desc_init(&desc);
  desc.m = 2, desc.n = 2, desc.k = 3;
  desc.a = a, desc.b = b, desc.c = memcpy(c, untouched, sizeof c);
  desc.a_type = desc.b_type = EMLL_ACL_QASYMM8, desc.c_type = EMLL_ACL_S32;
  return desc;
}

#define GEMMLOWP_REFUSED(change, message)                         \
  do {                                                            \
    emll_acl_gemmlowp_desc desc = good_gemmlowp();                \
    change;                                                       \
    REFUSES(emll_acl_gemmlowp_validate(context, &desc), message); \
    REFUSES(emll_acl_gemmlowp_run(context, &desc), message);      \
    EXPECT(!memcmp(c, untouched, sizeof c));                      \
  } while (0)

static void every_pair_of_types_is_right_or_refused(void) {
  const uint8_t bits = 0x80;
  for (int a_type = 0; a_type <= EMLL_ACL_QSYMM16 + 1; a_type++) {
    for (int b_type = 0; b_type <= EMLL_ACL_QSYMM16 + 1; b_type++) {
      emll_acl_gemmlowp_desc desc = good_gemmlowp();
      desc.m = desc.n = desc.k = 1, desc.a = desc.b = &bits;
      desc.a_type = (emll_acl_type)a_type, desc.b_type = (emll_acl_type)b_type;
      int valid =
          (a_type == EMLL_ACL_QASYMM8 || a_type == EMLL_ACL_QASYMM8_SIGNED) &&
          (b_type == a_type || b_type == EMLL_ACL_QSYMM8 || b_type == EMLL_ACL_QSYMM8_PER_CHANNEL);
      int same_sign = (a_type == EMLL_ACL_QASYMM8) == (b_type == EMLL_ACL_QASYMM8);
      EXPECT((emll_acl_gemmlowp_validate(context, &desc) == EMLL_OK) == valid);
      EXPECT((emll_acl_gemmlowp_run(context, &desc) == EMLL_OK) == valid);
      EXPECT(c[0] == (!valid ? -1 : same_sign ? 16384 : -16384));
    }
  }
}

static void gemmlowp_follows_strides(void) {
  emll_acl_gemmlowp_desc desc = good_gemmlowp();
  desc.batch = 2, desc.m = 1, desc.n = 1, desc.k = 2, desc.b_is_batched = 1;
  desc.a_batch_stride = 3, desc.b_stride = 2, desc.b_batch_stride = 1, desc.c_batch_stride = 3;
  EXPECT(emll_acl_gemmlowp_run(context, &desc) == EMLL_OK);
  EXPECT(c[0] == 1 * 7 + 2 * 9 && c[1] == -1 && c[3] == 4 * 8 + 5 * 10);

  desc = good_gemmlowp();
  desc.batch = 2, desc.m = 1, desc.k = 2, desc.a_stride = 3, desc.c_stride = 4;
  EXPECT(emll_acl_gemmlowp_run(context, &desc) == EMLL_OK);
  EXPECT(c[0] == 25 && c[1] == 28 && c[2] == -1 && c[4] == 73 && c[5] == 82);
}

static void gemmlowp_refuses_bad_descriptors(void) {
  const emll_execution little = {.scratch = c, .scratch_size = sizeof c};
  emll_weights *prepared = NULL;
  emll_acl_gemmlowp_desc good = good_gemmlowp();
  EXPECT(emll_acl_gemmlowp_prepare(context, &good, &prepared) == EMLL_OK);
  GEMMLOWP_REFUSED(desc.struct_size = 0, "struct_size");
  GEMMLOWP_REFUSED(desc.n = -1, "n is -1");
  GEMMLOWP_REFUSED(desc.m = INT64_MAX, "m is");
  GEMMLOWP_REFUSED(desc.a_stride = 2, "stride is 2");
  GEMMLOWP_REFUSED(desc.a_stride = INT64_MAX / 2, "address space");
  GEMMLOWP_REFUSED(desc.c_type = EMLL_ACL_QASYMM8, "with no stage");
  GEMMLOWP_REFUSED(desc.stage.kind = EMLL_ACL_QUANTIZE_DOWN, "cannot give");
  GEMMLOWP_REFUSED(desc.stage.kind = (emll_acl_stage_kind)4, "names no stage");
  GEMMLOWP_REFUSED((desc.c_type = EMLL_ACL_QASYMM8, desc.stage.kind = EMLL_ACL_QUANTIZE_DOWN,
                    desc.stage.multipliers = untouched),
                   "go together");
  GEMMLOWP_REFUSED(desc.execution = &little, "needs at least");
  GEMMLOWP_REFUSED(desc.prepared_b = prepared, "prepared_b is set");
  GEMMLOWP_REFUSED((desc.prepared_b = prepared, desc.b = NULL, desc.b_type = EMLL_ACL_QSYMM8),
                   "prepared_b holds u8");
  GEMMLOWP_REFUSED((desc.prepared_b = prepared, desc.b = NULL, desc.k = 2), "is 3 x 2");
  emll_free_weights(prepared);

  REFUSES(emll_acl_gemmlowp_run(NULL, &good), "context is NULL");
  REFUSES(emll_acl_gemmlowp_run(context, NULL), "desc is NULL");
  REFUSES(emll_acl_gemmlowp_scratch_size(context, &good, NULL), "bytes is NULL");
  good.b_is_batched = 1, good.a = NULL;
  REFUSES(emll_acl_gemmlowp_prepare(context, &good, &prepared), "only a shared b");
  EXPECT(emll_acl_gemmlowp_validate(context, &good) == EMLL_OK);
  REFUSES(emll_acl_gemmlowp_run(context, &good), "a is NULL");
}

static void a_stage_follows_strides(void) {
  const int32_t sums[] = {7, 10, 0, -3, 400};
  uint8_t result[] = {1, 1, 1, 1, 1, 1};
  emll_acl_quantize_down_desc desc;
  emll_acl_quantize_down_desc_init(&desc);
  desc.rows = desc.columns = 2, desc.sums = sums, desc.sums_stride = 3;
  desc.c = result, desc.c_stride = 4, desc.c_type = EMLL_ACL_QASYMM8;
  REFUSES(emll_acl_quantize_down(context, &desc), "kind is not set");
  desc.stage.kind = EMLL_ACL_QUANTIZE_DOWN;
  desc.stage.result_offset = 2, desc.stage.multiplier = 3, desc.stage.right_shift = 2;
  EXPECT(emll_acl_quantize_down(context, &desc) == EMLL_OK);
  EXPECT(!memcmp(result, (uint8_t[]){6, 9, 1, 1, 0, 255}, sizeof result));
}

static float out[4], sum[4];

static emll_acl_add_mul_add_desc good_add_mul_add(void) {
  static const float x[] = {1, 2, 3, 4}, mul = 3, add = -2;
  emll_acl_add_mul_add_desc desc;
  emll_acl_add_mul_add_desc_init(&desc);
  desc.type = EMLL_ACL_F32, desc.rows = 2, desc.channels = 1;
  desc.x1 = desc.x2 = x, desc.mul = &mul, desc.add = &add;
  desc.out = memset(out, 0, sizeof out), desc.sum = memset(sum, 0, sizeof sum);
  return desc;
}

#define ADD_MUL_ADD_REFUSED(change, message)                \
  do {                                                      \
    emll_acl_add_mul_add_desc desc = good_add_mul_add();    \
    change;                                                 \
    REFUSES(emll_acl_add_mul_add(context, &desc), message); \
    EXPECT(out[0] == 0 && sum[0] == 0);                     \
  } while (0)

static void add_mul_add_follows_strides_and_refuses_bad_descriptors(void) {
  emll_acl_add_mul_add_desc good = good_add_mul_add();
  good.x1_stride = 3, good.sum_stride = 2, good.out_stride = 3;
  EXPECT(emll_acl_add_mul_add(context, &good) == EMLL_OK);
  EXPECT(!memcmp(sum, (float[]){2, 0, 6, 0}, sizeof sum));
  EXPECT(!memcmp(out, (float[]){4, 0, 0, 16}, sizeof out));
  ADD_MUL_ADD_REFUSED(desc.type = EMLL_ACL_QSYMM8, "type is QSYMM8");
  ADD_MUL_ADD_REFUSED(desc.activation = (emll_acl_activation)4, "names none");
  ADD_MUL_ADD_REFUSED(desc.rows = -1, "negative");
  ADD_MUL_ADD_REFUSED(desc.x2_stride = -1, "x2_stride");
  ADD_MUL_ADD_REFUSED(desc.mul = NULL, "is NULL");
  ADD_MUL_ADD_REFUSED(desc.sum = out, "overlaps");
  ADD_MUL_ADD_REFUSED(desc.x1 = sum, "overlaps");
}

int main(void) {
  if (emll_create(NULL, &context) != EMLL_OK) return puts(emll_last_error()), EXIT_FAILURE;
  every_pair_of_types_is_right_or_refused();
  gemmlowp_follows_strides();
  gemmlowp_refuses_bad_descriptors();
  a_stage_follows_strides();
  add_mul_add_follows_strides_and_refuses_bad_descriptors();
  emll_destroy(context);
  return failures != 0;
}
