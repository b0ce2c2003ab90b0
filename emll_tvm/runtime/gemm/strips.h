/* How the rows of a block are cut into the heights that kernels have. */
#pragma once

#include "base/kernel_table.h"

/* Rows are cut into strips whose heights differ by at most one group, since a tile of one or two
 * rows spends its time loading. */
typedef struct {
  int64_t count, tall; /* the first `tall` strips have one group more */
  int64_t groups;      /* in the others */
} emll_strips;

static inline emll_strips strips_of(const emll_variant *variant, int64_t rows) {
  int64_t groups = units_for(rows, variant->path->row_group);
  if (rows <= variant->rows) return (emll_strips){1, 0, groups};
  uint32_t count = ((uint32_t)rows + (uint32_t)variant->rows - 1) / (uint32_t)variant->rows;
  return (emll_strips){count, (uint32_t)groups % count, (uint32_t)groups / count};
}

/* `count` strips of one height, from `row` on. */
typedef struct {
  int64_t row, height, count;
  emll_strips left;
} emll_strip_run;

/* Moves on to the next run among `rows`, if there is one. */
static inline bool next_run(emll_strip_run *run, const emll_path *path, int64_t rows) {
  run->row += run->count * run->height;
  if (run->row == rows) return false;
  int64_t tall = run->left.tall;
  run->height = smaller((run->left.groups + (tall > 0)) * path->row_group, rows - run->row);
  run->count = tall ? tall : run->left.count;
  if (run->row + run->count * run->height > rows) run->count--; /* the last has half a group */
  run->left.count -= run->count, run->left.tall = 0;
  return true;
}
