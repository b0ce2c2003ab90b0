#pragma once

#include <stdbool.h>

#include "emll.h"

/* emll_requantize. With `wraps_around`, the bias is added modulo 2^32. */
emll_status emll_run_output_stage(emll_context *context, const emll_requantize_desc *stage,
                                  bool wraps_around);
