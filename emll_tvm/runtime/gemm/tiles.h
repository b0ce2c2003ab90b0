/* Multiplies a block whose operands are ready. */
#pragma once

#include "block.h"

/* c = epilogue(start + a * b). A `padded` c has room for whole panels. */
void emll_multiply_block(const block *w, emll_epilogue epilogue, region c, bool padded);
