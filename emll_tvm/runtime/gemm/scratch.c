#include "scratch.h"

typedef struct {
  uintptr_t start;
  int64_t used; /* at most, by one block */
  int64_t moved_to;
} part;

#define PART(field, bytes) \
  {offsetof(emll_gemm_scratch, field), smaller(bytes, EMLL_ROOM(field)), -1}

int64_t emll_compact_scratch(const emll_problem *p, const emll_plan *plan, emll_step *steps,
                             int64_t count) {
  const emll_path *path = p->variant->path;
  int64_t rows = plan->rows + p->adds_zero_row, columns = plan->columns, total = 0;
  int64_t a = units_for(rows, path->row_group) * packed_a_stride(path, plan->depth) * path->a_size;
  int64_t b = columns * round_up(plan->depth, path->depth) * size_of(p->b.type);
  int64_t borrowed = plan->spreads_b ? INT64_MAX : p->sums_packed_b * a;
  int64_t results = rows * widest_result_stride(columns);
  part parts[] = {PART(packed_b, on_matrix_unit(path) ? INT64_MAX : b),
                  PART(packed_a, a + packed_a_offset(path)),
                  PART(transposed_a, a),
                  PART(sums, results * sum_bytes(p)),
                  PART(staged_c, larger(results * 4, borrowed)),
                  PART(column_sums, columns * 4),
                  PART(column_start, columns * 4),
                  PART(row_sums, rows * 4),
                  PART(row_factors, rows * (int64_t)sizeof(emll_row_factors))};
  for (emll_step *step = steps; step < steps + count; step++) {
    for (int n = 0; n < EMLL_POINTERS; n++) {
      if (step->bases[n] != EMLL_IN_SCRATCH) continue;
      part *in = &parts[sizeof parts / sizeof *parts - 1];
      while (in->start > step->offsets[n]) in--;
      if (in->moved_to < 0) in->moved_to = total, total += round_up(in->used, EMLL_CACHE_LINE);
      step->offsets[n] += (uintptr_t)in->moved_to - in->start;
    }
  }
  return total;
}
