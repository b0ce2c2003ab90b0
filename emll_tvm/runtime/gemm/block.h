/* A thread's block of the result, with its operands as the tiles read them. */
#pragma once

#include "calls.h"
#include "plan.h"

typedef struct {
  const emll_problem *p;
  const emll_plan *plan;
  const emll_path *path;
  const emll_variant *variant;
  emll_recorder *recorder;
  emll_gemm_scratch *scratch;
  int64_t row, column, rows, columns;
  int64_t steps;
  region a, b;
  bool b_in_place;
  region start; /* of the sums; for a dynamic product, the rows' factors */
  int64_t start_step;
} block;
