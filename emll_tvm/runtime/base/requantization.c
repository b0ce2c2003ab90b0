#include "requantization.h"

#include <float.h>

#include "status.h"
#include "types.h"

enum { LOWEST_SHIFT = -31, HIGHEST_SHIFT = 30 };

_Alignas(int64_t) const int32_t emll_zeros[EMLL_MAX_COLUMNS];

emll_status emll_read_integer_limits(emll_type type, int32_t zero_point, double clamp_min,
                                     double clamp_max, emll_epilogue_data *data) {
  int32_t low = emll_types[type].lowest, high = emll_types[type].highest;
  if (!(clamp_min <= low && clamp_max >= high)) {
    double from = clamp_min < low ? low : clamp_min, to = clamp_max > high ? high : clamp_max;
    EMLL_REQUIRE(from <= to && is_whole(from) && is_whole(to),
                 "the clamp is %g to %g; it must be whole numbers that leave some of %s", clamp_min,
                 clamp_max, name_of(type));
    low = (int32_t)from, high = (int32_t)to;
  }
  EMLL_TRY(emll_check_zero_point("c", type, zero_point));
  data->low.whole = low - zero_point;
  data->high.whole = high - zero_point;
  data->zero_point = zero_point;
  return EMLL_OK;
}

static emll_status read_scales(const emll_requantization *given, int64_t columns, int width,
                               emll_repeated_factor *room, emll_epilogue_data *data) {
  EMLL_REQUIRE(!given->multipliers && !given->shifts && !given->multiplier,
               "a float rounding takes a scale, not a multiplier");
  const float *scales = given->scales ? given->scales : &given->scale;
  for (int64_t n = 0; n < (given->scales ? columns : 1); n++)
    EMLL_REQUIRE(scales[n] >= 0 && scales[n] <= FLT_MAX,
                 "a requantization scale is %g; it must be finite and not negative", scales[n]);
  data->channel_step = given->scales != NULL;
  int32_t bits;
  memcpy(&bits, &given->scale, sizeof bits);
  repeat(room->multipliers, bits, width);
  data->multipliers = given->scales ? (const int32_t *)given->scales : room->multipliers;
  data->shifts = data->multipliers; /* not read */
  return EMLL_OK;
}

emll_status emll_read_requantization(const emll_requantization *given, emll_type type,
                                     int64_t columns, int width, emll_repeated_factor *room,
                                     emll_epilogue_data *data, emll_epilogue *epilogue) {
  EMLL_REQUIRE((unsigned)given->rounding < EMLL_ROUNDINGS, "rounding is %d, which names none",
               given->rounding);
  EMLL_REQUIRE(!given->offset || given->rounding >= EMLL_ROUND_FLOOR,
               "this rounding takes no offset");
  *epilogue = EMLL_REQUANTIZE + given->rounding, data->offset = given->offset;
  if (given->rounding == EMLL_ROUND_FLOAT || given->rounding == EMLL_ROUND_FLOAT_AWAY)
    return read_scales(given, columns, width, room, data);
  EMLL_REQUIRE(!given->scales && given->scale == 0,
               "only a float rounding takes a scale: see emll_quantize_multiplier");
  EMLL_REQUIRE(!given->multipliers == !given->shifts, "multipliers and shifts go together");

  bool per_column = given->multipliers;
  EMLL_REQUIRE(
      per_column || given->multiplier || given->shift || given->rounding,
      "an 8-bit or 16-bit result needs a requantization; for a factor of 0, give any shift");
  const int32_t *multipliers = per_column ? given->multipliers : &given->multiplier;
  const int32_t *shifts = per_column ? given->shifts : &given->shift;
  int32_t signs = 0, lowest = 0, highest = LOWEST_SHIFT;
  for (int64_t n = 0; n < (per_column ? columns : 1); n++) {
    signs |= multipliers[n];
    lowest = shifts[n] < lowest ? shifts[n] : lowest;
    highest = shifts[n] > highest ? shifts[n] : highest;
  }
  bool floors = given->rounding == EMLL_ROUND_FLOOR;
  int32_t allowed = floors ? 0 : HIGHEST_SHIFT;
  EMLL_REQUIRE(signs >= 0 || floors, "a requantization multiplier is negative");
  EMLL_REQUIRE(lowest >= LOWEST_SHIFT && highest <= allowed,
               "a requantization shift is %d; it can be %d to %d",
               lowest < LOWEST_SHIFT ? lowest : highest, LOWEST_SHIFT, allowed);
  if (!per_column) {
    repeat(room->multipliers, given->multiplier, width);
    repeat(room->shifts, given->shift, width);
  }
  data->multipliers = per_column ? multipliers : room->multipliers;
  data->shifts = per_column ? shifts : room->shifts;
  data->channel_step = per_column;
  if (given->rounding == EMLL_ROUND_SINGLE && highest < 0 && is_byte(type))
    *epilogue = EMLL_SCALE_DOWN;
  return EMLL_OK;
}

emll_status emll_quantize_multiplier(double factor, int32_t *multiplier, int32_t *shift) {
  EMLL_REQUIRE(multiplier && shift, "multiplier or shift is NULL");
  EMLL_REQUIRE(factor >= 0 && factor <= 0x1p30, "the factor is %g; it can be 0 to 2^30", factor);
  /* frexp and round, on the bits, since the runtime does not link libm. */
  uint64_t bits;
  memcpy(&bits, &factor, sizeof bits);
  int exponent = (int)(bits >> 52 & 0x7ff) - 1022;
  uint64_t fraction = (bits & ((1ull << 52) - 1)) | 1ull << 52;
  uint64_t rounded = (fraction + (1u << 21)) >> 22;
  if (rounded == 1ull << 31) rounded /= 2, exponent++;
  if (exponent < LOWEST_SHIFT) rounded = 0, exponent = 0;
  if (exponent > HIGHEST_SHIFT) rounded = INT32_MAX, exponent = HIGHEST_SHIFT;
  *multiplier = (int32_t)rounded;
  *shift = exponent;
  return EMLL_OK;
}

uint32_t emll_largest_magnitude(const int32_t *values, int64_t count, uint32_t factor,
                                const int32_t *terms) {
  uint32_t largest = 0;
  if (!factor) terms = values;
  for (int64_t n = 0; n < count; n++) {
    uint32_t value = (uint32_t)values[n] + factor * (uint32_t)terms[n];
    uint32_t size = (int32_t)value < 0 ? -value : value;
    largest = size > largest ? size : largest;
  }
  return largest;
}
