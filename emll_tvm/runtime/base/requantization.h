/* Checks an emll_requantization, and lays it out as the kernels read it. */
#ifndef EMLL_REQUANTIZATION_H
#define EMLL_REQUANTIZATION_H

#include <stdbool.h>

#include "status.h"
#include "types.h"

typedef struct {
  const int32_t *multipliers, *shifts; /* the caller's arrays, or those below */
  int64_t step;
  bool all_shifts_negative;
  int32_t same_multiplier[EMLL_MAX_COLUMNS], same_shift[EMLL_MAX_COLUMNS];
} emll_channels;

/* Kernels will read up to `width` values of a per-tensor factor at a time. */
emll_status emll_read_requantization(const emll_requantization *given, int64_t columns, int width,
                                     emll_channels *channels);

/* Sets limits to {min - zero point, max - zero point, zero point}, within `type`. */
emll_status emll_read_integer_limits(emll_type type, int32_t zero_point, double clamp_min,
                                     double clamp_max, emll_constant *limits);

static inline emll_status emll_check_zero_point(const char *name, emll_type type,
                                                int32_t zero_point) {
  EMLL_REQUIRE(zero_point >= emll_types[type].lowest && zero_point <= emll_types[type].highest,
               "the zero point of %s is %d, which is outside %s", name, zero_point, name_of(type));
  return EMLL_OK;
}

/* Stands for an absent array, with a step of 0. */
extern const int32_t emll_zeros[EMLL_MAX_COLUMNS];

static inline bool is_whole(double value) {
  return value >= INT32_MIN && value <= UINT32_MAX && value == (double)(int64_t)value;
}

static inline void repeat(int32_t *values, int32_t value, int count) {
  for (int n = 0; n < count; n++) values[n] = value;
}

#endif
