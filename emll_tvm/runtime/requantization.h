/* Checks an emll_requantization, and lays it out as the kernels read it. */
#ifndef EMLL_REQUANTIZATION_H
#define EMLL_REQUANTIZATION_H

#include <stdbool.h>

#include "kernel_table.h"

typedef struct {
  const int32_t *multipliers, *shifts; /* the caller's arrays, or those below */
  int64_t step;
  bool all_shifts_negative;
  int32_t same_multiplier[EMLL_MAX_COLUMNS], same_shift[EMLL_MAX_COLUMNS];
} emll_channels;

/* Kernels will read up to `width` values of a per-tensor factor at a time. */
emll_status emll_read_requantization(const emll_requantization *given, int64_t columns, int width,
                                     emll_channels *channels);

static inline void repeat(int32_t *values, int32_t value, int count) {
  for (int n = 0; n < count; n++) values[n] = value;
}

#endif
