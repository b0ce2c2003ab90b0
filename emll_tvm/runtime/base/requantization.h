/* Checks an emll_requantization, and lays it out as the kernels read it. */
#pragma once

#include <stdbool.h>

#include "kernel_table.h"
#include "status.h"

/* Room for one factor, repeated as often as a kernel reads at a time. */
typedef struct {
  int32_t multipliers[EMLL_MAX_COLUMNS], shifts[EMLL_MAX_COLUMNS];
} emll_repeated_factor;

/* Sets the factors and the offset in `data`, and chooses the epilogue for results of `type`.
 * Kernels will read up to `width` values of a per-tensor factor at a time. */
emll_status emll_read_requantization(const emll_requantization *given, emll_type type,
                                     int64_t columns, int width, emll_repeated_factor *room,
                                     emll_epilogue_data *data, emll_epilogue *epilogue);

/* Sets the clamp and the zero point in `data`, for results of an integer `type`. */
emll_status emll_read_integer_limits(emll_type type, int32_t zero_point, double clamp_min,
                                     double clamp_max, emll_epilogue_data *data);

/* Of values[n] + factor * terms[n], modulo 2^32. `terms` is read only if `factor` is not 0. */
uint32_t emll_largest_magnitude(const int32_t *values, int64_t count, uint32_t factor,
                                const int32_t *terms);

INLINE emll_status emll_check_zero_point(const char *name, emll_type type, int32_t zero_point) {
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
