/* Uses emll.h as a caller would, well and badly. It prints only what goes wrong. */
#include <stdio.h>

#include "emll.h"
#include "expect.h"

static const float a[2 * 3] = {1, 2, 3, 4, 5, 6}, b[3 * 2] = {7, 8, 9, 10, 11, 12};
static const float product[2 * 2] = {58, 64, 139, 154}, untouched[2 * 2] = {-1, -1, -1, -1};
static float c[2 * 2];

static emll_gemm_desc good_gemm(void) {
  emll_gemm_desc gemm;
  emll_gemm_desc_init(&gemm);
  gemm.m = 2, gemm.n = 2, gemm.k = 3;
  gemm.a = a, gemm.b = b, gemm.c = memcpy(c, untouched, sizeof c);
  gemm.a_layout.type = gemm.b_layout.type = gemm.c_layout.type = EMLL_F32;
  return gemm;
}

/* A good descriptor, but for one change. */
#define REFUSED(change, message)                                      \
  do {                                                                \
    emll_gemm_desc gemm = good_gemm();                                \
    change;                                                           \
    FAILS(emll_gemm(context, &gemm), EMLL_INVALID_ARGUMENT, message); \
    EXPECT(!memcmp(c, untouched, sizeof c));                          \
  } while (0)

static void bad_descriptors(emll_context *context) {
  REFUSED(gemm.struct_size = 0, "struct_size");
  REFUSED(gemm.flags = 1u << 31, "flags");
  REFUSED(gemm.m = -1, "m is -1");
  REFUSED(gemm.k = INT64_MAX, "k is");
  REFUSED(gemm.batch = -1, "batch is -1");
  REFUSED(gemm.a = NULL, "a is NULL");
  REFUSED(gemm.b = NULL, "b is NULL");
  REFUSED(gemm.c = NULL, "c is NULL");
  REFUSED(gemm.a = c, "overlaps");
  REFUSED(gemm.a = (const char *)a + 1, "a is not aligned");
  REFUSED(gemm.bias = (const char *)a + 1, "bias is not aligned");
  REFUSED(gemm.a_layout.type = EMLL_DEFAULT_TYPE, "a_layout.type");
  REFUSED(gemm.c_layout.type = (emll_type)99, "c_layout.type");
  REFUSED(gemm.b_layout.order = (emll_order)2, "b_layout.order");
  REFUSED(gemm.a_layout.stride = 2, "a_layout.stride");
  REFUSED(gemm.a_layout.stride = INT64_MAX, "address space");
  REFUSED(gemm.b_layout.batch_stride = -1, "b_layout.batch_stride");
  REFUSED(gemm.batch = 2, "results overlap");
  REFUSED(gemm.a_layout.type = EMLL_S8, "a is s8 and b is f32");
  REFUSED(gemm.c_layout.type = EMLL_S32, "c is s32");
  REFUSED(gemm.sum_type = EMLL_F16, "sum_type");
  REFUSED(gemm.a_layout.zero_point = 1, "zero points");
  REFUSED(gemm.requantization.multiplier = 1, "requantization");
  REFUSED(gemm.a_layout.type = gemm.b_layout.type = gemm.c_layout.type = EMLL_S8,
          "needs a requantization");
  REFUSED(gemm.clamp_min = NAN, "clamp");
  emll_gemm_desc gemm = good_gemm();
  FAILS(emll_gemm(NULL, &gemm), EMLL_INVALID_ARGUMENT, "context is NULL");
  FAILS(emll_gemm(context, NULL), EMLL_INVALID_ARGUMENT, "gemm is NULL");
}

static void operands_in_one_array(emll_context *context) {
  float memory[] = {1, 2, 3, 0, 0, 4, 5, 6, 0, 0};
  emll_gemm_desc gemm = good_gemm();
  gemm.a = memory, gemm.c = memory + 5;
  FAILS(emll_gemm(context, &gemm), EMLL_INVALID_ARGUMENT, "c overlaps");
  gemm.a = a, gemm.b = memory + 3, gemm.c = memory;
  FAILS(emll_gemm(context, &gemm), EMLL_INVALID_ARGUMENT, "c overlaps");

  gemm.a = memory, gemm.b = b, gemm.c = memory + 3; /* their rows take turns */
  gemm.a_layout.stride = gemm.c_layout.stride = 5;
  EXPECT(emll_gemm(context, &gemm) == EMLL_OK);
  EXPECT(memory[3] == 58 && memory[4] == 64 && memory[8] == 139 && memory[9] == 154);

  int32_t sums[] = {2, 4, 6, 8, 0};
  emll_requantize_desc stage;
  emll_requantize_desc_init(&stage);
  stage.rows = stage.columns = 2, stage.sums = sums, stage.c = sums + 3;
  stage.c_layout.type = EMLL_S8, stage.requantization.multiplier = 1 << 30;
  FAILS(emll_requantize(context, &stage), EMLL_INVALID_ARGUMENT, "c overlaps sums");
  stage.c = sums + 4;
  EXPECT(emll_requantize(context, &stage) == EMLL_OK && !memcmp(sums + 4, "\1\2\3\4", 4));
}

static void descriptor_of_a_later_release(emll_context *context) {
  struct {
    emll_gemm_desc known;
    int64_t added;
  } later = {good_gemm(), 1};
  later.known.struct_size = sizeof later;
  FAILS(emll_gemm(context, &later.known), EMLL_UNSUPPORTED, "too old");
  later.added = 0;
  EXPECT(emll_gemm(context, &later.known) == EMLL_OK && !memcmp(c, product, sizeof c));
}

static void empty_products_need_no_pointers(emll_context *context) {
  emll_gemm_desc gemm = good_gemm();
  gemm.k = 0, gemm.a = gemm.b = NULL;
  EXPECT(emll_gemm(context, &gemm) == EMLL_OK && c[0] == 0 && c[3] == 0);
  gemm.m = 0, gemm.c = NULL;
  EXPECT(emll_gemm(context, &gemm) == EMLL_OK);
}

static void weights_outlive_their_context(emll_context *context) {
  emll_context *other = NULL;
  emll_weights *weights = NULL;
  emll_gemm_desc packing = good_gemm();
  EXPECT(emll_create(NULL, &other) == EMLL_OK);
  EXPECT(emll_pack_weights(other, &packing, &weights) == EMLL_OK);
  emll_destroy(other);
  packing.b = NULL, packing.packed_b = weights;
  EXPECT(emll_gemm(context, &packing) == EMLL_OK && !memcmp(c, product, sizeof c));
  REFUSED(gemm.packed_b = weights, "both b and packed_b");
  REFUSED((gemm.b = NULL, gemm.packed_b = weights, gemm.k = 2), "packed_b is 3 x 2");
  emll_free_weights(weights);
  emll_free_weights(NULL);

  float bias[2] = {10, 20};
  packing = good_gemm(), packing.flags = 1u << 31;
  FAILS(emll_pack_weights(context, &packing, &weights), EMLL_INVALID_ARGUMENT, "flags");
  packing.flags = EMLL_PACK_BIAS;
  FAILS(emll_pack_weights(context, &packing, &weights), EMLL_INVALID_ARGUMENT, "bias is NULL");
  packing.bias = bias;
  EXPECT(emll_pack_weights(context, &packing, &weights) == EMLL_OK);
  bias[0] = bias[1] = 0;
  packing.b = packing.bias = NULL, packing.packed_b = weights;
  EXPECT(emll_gemm(context, &packing) == EMLL_OK && c[0] == product[0] + 10 &&
         c[3] == product[3] + 20);
  REFUSED((gemm.b = NULL, gemm.packed_b = weights, gemm.bias = bias), "holds a bias");
  REFUSED((gemm.b = NULL, gemm.packed_b = weights, gemm.alpha = 2), "holds a bias");
  emll_free_weights(weights);
}

/* The rows of a lie apart, in a batch of two. */
static void quantized_weights(emll_context *context) {
  static const float w[2 * 3] = {7, 9, 11, 8, 10, 12}, apart[] = {1, 2, 3, -1, -1, 4, 5, 6};
  emll_quantized_weights_desc desc;
  emll_quantized_weights_desc_init(&desc);
  desc.n = 2, desc.k = 3;
  emll_weights *weights = NULL;
  FAILS(emll_pack_quantized_weights(context, &desc, &weights), EMLL_INVALID_ARGUMENT, "both NULL");
  desc.weights = w, desc.bits = 2;
  FAILS(emll_pack_quantized_weights(context, &desc, &weights), EMLL_INVALID_ARGUMENT, "bits is 2");
  for (desc.bits = 4; desc.bits <= 8; desc.bits += 4) {
    EXPECT(emll_pack_quantized_weights(context, &desc, &weights) == EMLL_OK);
    emll_gemm_desc layer = good_gemm();
    layer.a = apart, layer.b = NULL, layer.packed_b = weights;
    layer.m = 1, layer.batch = 2, layer.a_layout.batch_stride = 5, layer.c_layout.batch_stride = 2;
    EXPECT(emll_gemm(context, &layer) == EMLL_OK);
    for (int n = 0; n < 4; n++) EXPECT(c[n] > 0.96f * product[n] && c[n] < 1.04f * product[n]);
#define WITH_WEIGHTS(change) (gemm.b = NULL, gemm.packed_b = weights, change)
    REFUSED(WITH_WEIGHTS(gemm.a_layout.type = EMLL_S8), "must be f32");
    REFUSED(WITH_WEIGHTS(gemm.c_layout.order = EMLL_COLUMN_MAJOR), "row-major");
    REFUSED(WITH_WEIGHTS(gemm.beta = 1), "no beta");
    REFUSED(WITH_WEIGHTS(gemm.bias = w), "holds a bias");
    emll_free_weights(weights);
  }
}

static void bad_options(void) {
  emll_context *context = NULL;
  emll_options options;
  emll_options_init(&options);
  FAILS(emll_create(&options, NULL), EMLL_INVALID_ARGUMENT, "context is NULL");
  options.threads = -1;
  FAILS(emll_create(&options, &context), EMLL_INVALID_ARGUMENT, "threads is -1");
  options.threads = 0, options.recipe = "soup";
  FAILS(emll_create(&options, &context), EMLL_INVALID_ARGUMENT, "soup");
  options.recipe = NULL, options.kernels = "./absent.so";
#ifdef LINKED_STATICALLY
  FAILS(emll_create(&options, &context), EMLL_INVALID_ARGUMENT, "libemll.a");
#else
  FAILS(emll_create(&options, &context), EMLL_BAD_PACK, "absent.so");
#endif
  EXPECT(!context);
  emll_destroy(NULL);
}

static int quantizes_to(double factor, int32_t multiplier, int32_t shift) {
  int32_t found[2];
  return !emll_quantize_multiplier(factor, found, found + 1) && found[0] == multiplier &&
         found[1] == shift;
}

static void multipliers(void) {
  EXPECT(quantizes_to(0, 0, 0));
  EXPECT(quantizes_to(0.5, 1073741824, 0));
  EXPECT(quantizes_to(0.1, 1717986918, -3));
  EXPECT(quantizes_to(0.0123, 1690499128, -6));
  EXPECT(quantizes_to(1 - 0x1p-33, 1073741824, 1));
  EXPECT(quantizes_to(0x1p-33, 0, 0));
  int32_t multiplier, shift;
  FAILS(emll_quantize_multiplier(NAN, &multiplier, &shift), EMLL_INVALID_ARGUMENT, "factor");
}

int main(void) {
  emll_context *context;
  emll_status status = emll_create(NULL, &context);
  if (status != EMLL_OK) {
    puts(emll_last_error());
    return status;
  }
  bad_descriptors(context);
  operands_in_one_array(context);
  descriptor_of_a_later_release(context);
  empty_products_need_no_pointers(context);
  weights_outlive_their_context(context);
  quantized_weights(context);
  bad_options();
  multipliers();
  emll_destroy(context);
  return failures ? 100 : 0;
}
