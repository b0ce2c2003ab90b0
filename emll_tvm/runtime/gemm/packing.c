#include "packing.h"

void emll_transpose(const block *w, region from, region to, int64_t rows, int64_t columns,
                    int64_t size) {
  /* The kernel would move what follows its last squares by lanes. More squares can overlap them. */
  int64_t side = smaller(rows, columns) * size < 16 ? 1 : in_units(16, size);
  int64_t tall = rows & -side, wide = columns & -side;
  for (int down = 0; down <= (tall < rows); down++) {
    for (int across = 0; across <= (wide < columns); across++) {
      int64_t row = down * (rows - side), column = across * (columns - side);
      region source = {from.data + (row * from.stride + column) * size, from.stride};
      region target = {to.data + (column * to.stride + row) * size, to.stride};
      move(w->recorder, w->p->table->transpose[size], source, target, down ? side : tall,
           across ? side : wide);
    }
  }
}

/* Transposing reads more lines at once than a core's own prefetcher follows. */
static void prefetch_if_large(const block *w, region lines, int64_t count, int64_t bytes,
                              int64_t size) {
  const emll_problem *p = w->p;
  if ((p->m + p->n) * p->k * size <= 2 * w->variant->weights_bytes) return;
  lines.stride *= size;
  move(w->recorder, emll_prefetch_bytes, lines, (region){NULL}, count, bytes);
}

static void transpose_a(const block *w, region rows, char *spare, int64_t count, int64_t depth) {
  int64_t size = size_of(w->p->a.type);
  prefetch_if_large(w, w->a, depth, count * size, size);
  region columns = w->plan->spreads_a ? (region){spare, count} : w->a;
  if (w->plan->spreads_a) copy_rows(w->recorder, w->a, columns, depth, count, size);
  emll_transpose(w, columns, rows, depth, count, size);
}

/* What follows a copied row meets only the zeros that pad the weights. */
void emll_pack_a(const block *w, region packed, int64_t depth) {
  const emll_matrix *a = &w->p->a;
  emll_kernel *pack = w->path->pack_rows[a->type];
  int64_t count = w->rows - w->p->adds_zero_row;
  char *gathered = w->scratch->transposed_a;
  region rows = pack ? (region){gathered, depth} : packed;
  if (a->order == EMLL_COLUMN_MAJOR)
    transpose_a(w, rows, pack ? packed.data : gathered, count, depth);
  else if (pack && count == w->rows) rows = w->a;
  else copy_rows(w->recorder, w->a, rows, count, depth, size_of(a->type));
  if (count < w->rows)
    fill_bytes(w->recorder, rows.data + count * rows.stride, a->zero_point, depth);
  if (pack) move(w->recorder, pack, rows, packed, w->rows, depth);
}

static void pack_columns_of_b(const block *w, region b, int64_t depth) {
  int64_t size = size_of(w->p->b.type), width = w->path->layout->columns;
  emll_kernel *pack = w->path->pack_weights[EMLL_COLUMN_MAJOR];
  /* The kernel prefetches all the panels but the first. */
  prefetch_if_large(w, b, smaller(w->columns, width), depth * size, size);
  if (!w->plan->spreads_b) {
    move(w->recorder, pack, b, w->b, depth, w->columns);
    return;
  }
  region copy = {w->scratch->staged_c, spread_stride(depth, size)}, panel = w->b;
  for (int64_t left = w->columns; left > 0; left -= width) {
    copy_rows(w->recorder, b, copy, smaller(left, width), depth, size);
    move(w->recorder, pack, copy, panel, depth, smaller(left, width));
    b.data += width * b.stride * size, panel.data += panel.stride * size;
  }
}

void emll_pack_rows_of_b(const block *w, region b, region panels, int64_t depth, int64_t columns) {
  int64_t size = size_of(w->p->b.type), width = w->path->layout->columns;
  /* The kernel would move the columns after the last whole panel one at a time. */
  int64_t packed = w->path->layout->depth == 1 ? columns & -width : columns;
  if (packed) move(w->recorder, w->path->pack_weights[EMLL_ROW_MAJOR], b, panels, depth, packed);
  if (packed == columns) return;
  region last = {panels.data + in_units(packed, width) * panels.stride * size, width};
  b.data += packed * size;
  copy_rows(w->recorder, b, last, depth, columns - packed, size);
}

void emll_pack_b(const block *w, region b, int64_t depth) {
  const emll_path *layout = w->path->layout;
  int64_t size = size_of(w->p->b.type), width = layout->columns;
  /* Packing leaves the rest of the last panel as it was. Stale bytes there may be subnormal floats,
   * which are slow on the CPUs that have no edge tiles. */
  if (!layout->edge_columns && is_float(w->p->b.type) && w->columns & (width - 1)) {
    char *last = w->b.data + in_units(w->columns, width) * w->b.stride * size;
    fill_bytes(w->recorder, last, 0, w->b.stride * size);
  }
  if (w->p->b.order == EMLL_COLUMN_MAJOR) pack_columns_of_b(w, b, depth);
  else emll_pack_rows_of_b(w, b, w->b, depth, w->columns);
}
