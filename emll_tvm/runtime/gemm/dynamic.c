/* Runs a block of a layer with float inputs and quantized weights. K stays whole, since a row's
 * scale depends on all of it.
 */
#include "block.h"

enum { ROWS_IN_HAND = 8 }; /* they are read twice, and should still be in L1 the second time */

static void quantize_rows(const block *w, const char *source) {
  const emll_path *path = w->path;
  int64_t k = w->p->k, stride = w->p->a.stride, group_bytes = w->a.stride * path->a_size;
  float inverses[ROWS_IN_HAND];
  for (int64_t first = 0; first < w->rows; first += ROWS_IN_HAND) {
    int64_t rows = smaller(ROWS_IN_HAND, w->rows - first);
    char *target = w->a.data + in_units(first, path->row_group) * group_bytes;
    path->quantize_rows((const float *)source + first * stride, stride, target, w->a.stride, rows,
                        k, w->scratch->row_scales + first, inverses,
                        w->scratch->row_zero_points + first);
    if (path->sum_blocks)
      path->sum_blocks(target, group_bytes, target, group_bytes / 2,
                       units_for(rows, path->row_group), units_for(k, EMLL_INT4_BLOCK));
  }
}

static const char *section_at(const block *w, emll_section section, int64_t bytes) {
  const char *start = w->p->weights->sections[section];
  return start ? start + bytes : NULL;
}

static void multiply(const block *w, int64_t column, int64_t panels, region c,
                     emll_lookahead *ahead) {
  const emll_path *path = w->path;
  bool int4 = path->product == EMLL_PRODUCT_F32_S4;
  int64_t blocks = int4 ? units_for(w->p->k, EMLL_INT4_BLOCK) : 1;
  const char *b = section_at(w, EMLL_PANELS, in_units(column, path->columns) * w->b.stride);
  for (emll_strip_run run = {.left = strips_of(w->variant, w->rows)};
       next_run(&run, path, w->rows);)
    w->variant->dynamic[run.height - 1](
        w->a.data + in_units(run.row, path->row_group) * w->a.stride * path->a_size, w->a.stride, b,
        w->b.stride, int4 ? blocks : w->steps, run.count, panels,
        (float *)c.data + run.row * c.stride, c.stride, w->scratch->row_scales + run.row,
        w->scratch->row_zero_points + run.row, section_at(w, EMLL_COLUMN_SUMS, 4 * column),
        section_at(w, EMLL_SCALES, 4 * column * blocks),
        section_at(w, EMLL_ZERO_POINTS, column * blocks), section_at(w, EMLL_START, 4 * column),
        w->p->limits, emll_zeros, ahead);
}

void emll_run_dynamic_block(block *w) {
  const emll_problem *p = w->p;
  const emll_path *path = w->path;
  const char *source = p->k ? element_at(&p->a, w->batch, w->row, 0) : (const char *)emll_zeros;
  w->a = (region){w->scratch->packed_a, packed_a_stride(path, p->k)};
  if (replace(&w->packed_a, source, w->rows, p->k)) quantize_rows(w, source);

  int64_t width = path->columns, panels = in_units(w->columns, width), whole = panels * width;
  w->b.stride = p->weights->panel_stride;
  w->b.data = (char *)section_at(w, EMLL_PANELS, in_units(w->column, width) * w->b.stride);
  w->steps = units_for(stored_depth(path->product, p->k), path->depth);
  emll_lookahead ahead = {(uintptr_t)w->b.data, 0};
  if (panels && w->plan->streams_b)
    ahead = emll_look_ahead(w, strips_of(w->variant, w->rows).count * panels,
                            w->variant->steps_per_prefetch);
  region c = {element_at(&p->c, w->batch, w->row, w->column), p->c.stride};
  if (panels) multiply(w, w->column, panels, c, &ahead);
  if (whole == w->columns) return;

  region staged = {w->scratch->staged_c, width};
  multiply(w, w->column + whole, 1, staged, &ahead);
  c.data += whole * size_of(EMLL_F32);
  emll_copy_rows(staged, c, w->rows, w->columns - whole, size_of(EMLL_F32));
}
