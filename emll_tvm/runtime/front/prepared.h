/* emll_prepare_gemm, for a caller that decides where the prepared call lies in memory. */
#pragma once

#include <stddef.h>

#include "emll.h"

/* `allocate` gives memory that starts on a cache line, or NULL. If this fails after it has set
 * `*prepared`, the caller frees that. */
emll_status emll_prepare_with(void *allocate(size_t), emll_context *context,
                              const emll_gemm_desc *gemm, emll_prepared **prepared);
