/* Requantizes totals that may not fit int32, because of a large bias or a long K of int16. The sums
 * and the bias are added up in int64, and a wide stage scales those.
 */
#pragma once

#include "base/requantization.h"
#include "calls.h"

/* So many products of an int16 and an int8 fit int32. */
enum { EMLL_INT16_DEPTH = 511 / EMLL_DEPTH_UNIT * EMLL_DEPTH_UNIT };

/* NULL for the rounding that wraps around by its definition. */
static inline emll_kernel *wide_stage_for(const emll_table *table, emll_type type,
                                          emll_rounding rounding) {
  return table->wide_stages[size_of(type) - 1][rounding];
}

/* Sets each row of the totals to the bias, which may be NULL. */
void emll_start_wide(emll_recorder *recorder, const emll_table *table, const int32_t *bias,
                     region totals, int64_t rows, int64_t columns);
void emll_add_wide_sums(emll_recorder *recorder, const emll_table *table, region sums,
                        region totals, int64_t rows, int64_t columns);

/* All three steps, for row-major sums that lie in memory whole. It needs no scratch. */
void emll_requantize_wide(const emll_table *table, emll_kernel *stage,
                          const emll_epilogue_data *data, const int32_t *bias, region sums,
                          const emll_matrix *c, char *c_data, int64_t rows, int64_t columns);
