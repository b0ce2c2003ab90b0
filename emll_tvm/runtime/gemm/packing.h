/* Moves a block's operands into the layouts that the tiles read. `depth` counts values of K. */
#pragma once

#include "block.h"

/* `size` is that of an element. */
void emll_transpose(const block *w, region from, region to, int64_t rows, int64_t columns,
                    int64_t size);
/* From the block's a, which is still the caller's. */
void emll_pack_a(const block *w, region packed, int64_t depth);
/* Into the block's b. */
void emll_pack_b(const block *w, region b, int64_t depth);
/* Some columns of a row-major b. */
void emll_pack_rows_of_b(const block *w, region b, region panels, int64_t depth, int64_t columns);
