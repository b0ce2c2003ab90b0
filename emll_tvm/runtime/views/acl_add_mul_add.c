/* ACL's AddMulAdd. */
#include <float.h>
#include <math.h>

#include "acl.h"
#include "base/map.h"
#include "base/requantization.h"
#include "base/status.h"

static const float LARGEST_HALF = 65504;

/* A finite bound stays finite in the result's type. */
static float within(float bound, float largest) {
  return isinf(bound) ? bound : bound > largest ? largest : bound < -largest ? -largest : bound;
}

/* Sets bounds[0] and bounds[1]. `largest` stands for a bound that the activation lacks. */
static emll_status read_activation(const emll_acl_add_mul_add_desc *desc, float largest,
                                   emll_constant *bounds) {
  emll_acl_activation activation = desc->activation;
  EMLL_REQUIRE((unsigned)activation <= EMLL_ACL_LU_BOUNDED_RELU,
               "activation is %d, which names none", activation);
  float low = activation == EMLL_ACL_IDENTITY          ? -largest
              : activation == EMLL_ACL_LU_BOUNDED_RELU ? desc->lower_bound
                                                       : 0;
  float high = activation >= EMLL_ACL_BOUNDED_RELU ? desc->upper_bound : largest;
  EMLL_REQUIRE(low <= high,
               "the activation's bounds are %g to upper_bound %g, which holds no value", low, high);
  bounds[0].real = within(low, largest), bounds[1].real = within(high, largest);
  return EMLL_OK;
}

/* Ties go away from 0. */
static int32_t quantize_bound(float bound, emll_acl_quantization out, emll_type type) {
  double steps = bound / out.scale;
  steps = steps < INT16_MIN ? INT16_MIN : steps > INT16_MAX ? INT16_MAX : steps;
  int64_t stored = (int64_t)(steps + (steps < 0 ? -0.5 : 0.5)) + out.zero_point;
  return (int32_t)smaller(larger(stored, emll_types[type].lowest), emll_types[type].highest);
}

/* After the two bounds come a factor and a zero point for each tensor. */
static emll_status read_quantization(const emll_acl_add_mul_add_desc *desc, emll_type type,
                                     emll_constant *constants) {
  const struct {
    const char *name;
    emll_acl_quantization given;
    bool written;
  } tensors[] = {
      {"out", desc->out_quantization, true},
      {"sum", desc->sum ? desc->sum_quantization : desc->out_quantization, true},
      {"x1", desc->x1_quantization, false},
      {"x2", desc->x2_quantization, false},
      {"mul", desc->mul_quantization, false},
      {"add", desc->add_quantization, false},
  };
  for (size_t n = 0; n < sizeof tensors / sizeof *tensors; n++) {
    float scale = tensors[n].given.scale;
    EMLL_REQUIRE(scale >= FLT_MIN && scale <= FLT_MAX,
                 "the scale of %s is %g; it must be finite, and at least 2^-126", tensors[n].name,
                 scale);
    EMLL_TRY(emll_check_zero_point(tensors[n].name, type, tensors[n].given.zero_point));
    constants[2 + 2 * n].real = tensors[n].written ? 1 / scale : scale;
    constants[3 + 2 * n].whole = tensors[n].given.zero_point;
  }
  for (int n = 0; n < 2; n++)
    constants[n].whole = quantize_bound(constants[n].real, desc->out_quantization, type);
  return EMLL_OK;
}

static emll_status read_rows(const char *name, const void *data, int64_t stride, int64_t channels,
                             emll_operand *operand) {
  EMLL_REQUIRE(!stride || stride >= channels, "%s_stride is %lld, but a row has %lld elements",
               name, (long long)stride, (long long)channels);
  *operand = (emll_operand){data, stride ? stride : channels};
  return EMLL_OK;
}

emll_status emll_acl_add_mul_add(emll_context *context, const emll_acl_add_mul_add_desc *desc) {
  EMLL_TRY(emll_check_struct("desc", desc, sizeof *desc));
  emll_type type = emll_acl_storage(desc->type);
  EMLL_REQUIRE(is_float(type) || is_asymmetric(desc->type),
               "type is %s; it can be F32, F16, QASYMM8 or QASYMM8_SIGNED",
               emll_acl_type_name(desc->type));
  int64_t channels = desc->channels;
  emll_map_call call = {.operator_name = "add_mul_add",
                        .name = desc->sum ? "add_mul_add_and_sum" : "add_mul_add",
                        .key = type,
                        .rows = desc->rows,
                        .columns = channels,
                        .execution = desc->execution};
  float largest = type == EMLL_F16 ? LARGEST_HALF : type == EMLL_F32 ? FLT_MAX : HUGE_VALF;
  EMLL_TRY(read_activation(desc, largest, call.constants));
  if (is_byte(type)) EMLL_TRY(read_quantization(desc, type, call.constants));

  emll_operand *next = call.operands;
  EMLL_TRY(read_rows("out", desc->out, desc->out_stride, channels, next++));
  if (desc->sum) EMLL_TRY(read_rows("sum", desc->sum, desc->sum_stride, channels, next++));
  EMLL_TRY(read_rows("x1", desc->x1, desc->x1_stride, channels, next++));
  EMLL_TRY(read_rows("x2", desc->x2, desc->x2_stride, channels, next++));
  next[0].data = desc->mul, next[1].data = desc->add;
  return emll_run_map(context, &call);
}
