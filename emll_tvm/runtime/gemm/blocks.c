/* Threads claim blocks of the result from a counter. Each block has one writer, which packs what
 * it needs into its own scratch, so threads never wait for each other.
 *
 * Only kernels touch the operands and the scratch, and all are reached through calls.h. So the same
 * walk can run a product or record it.
 */
#include "blocks.h"

#include "tiles.h"
#include "wide.h"

typedef struct {
  emll_planned planned;
  emll_operands operands;
  emll_recorder *recorder;
  _Atomic(int64_t) next;
} job;

/* The operand that a part of the scratch was last filled from. */
typedef struct {
  const char *source;
  int64_t rows, columns;
} held;

typedef struct {
  block block;
  emll_operands at; /* as the problem names them, so exchanged if it is transposed */
  int64_t batch;
  held packed_a, packed_b;
} walker;

/* Notes what is about to be packed, and tells whether it is new. */
static bool replace(held *kept, const char *source, int64_t rows, int64_t columns) {
  bool same = kept->source == source && kept->rows == rows && kept->columns == columns;
  *kept = (held){source, rows, columns};
  return !same;
}

static char *a_at(const walker *walk, int64_t k) {
  return (char *)walk->at.a + offset_in(&walk->block.p->a, walk->batch, walk->block.row, k);
}

static char *b_at(const walker *walk, int64_t k) {
  return (char *)walk->at.b + offset_in(&walk->block.p->b, walk->batch, k, walk->block.column);
}

static region sums_of(const block *w) {
  return (region){w->scratch->sums, round_up(w->columns, w->path->columns)};
}

/* ---- The operands, as the tiles read them ---- */

/* Gathers the rows that a column-major a has, or that a row of zero points will follow. */
static __attribute__((noinline)) void gather_a(const walker *walk, region rows, int64_t depth) {
  const block *w = &walk->block;
  const emll_matrix *a = &w->p->a;
  int64_t count = w->rows - w->p->adds_zero_row;
  if (a->order == EMLL_ROW_MAJOR) copy_rows(w->recorder, w->a, rows, count, depth, 1);
  else move(w->recorder, w->p->table->transpose[size_of(a->type)], w->a, rows, depth, count);
  if (count < w->rows) fill_bytes(w->recorder, rows.data + count * depth, a->zero_point, depth);
}

static void fetch_a(walker *walk, int64_t k, int64_t depth) {
  block *w = &walk->block;
  const emll_matrix *a = &w->p->a;
  w->a = (region){a_at(walk, k), a->stride};
  if (a->order == EMLL_ROW_MAJOR && !w->plan->pack_a) return;
  bool changed = replace(&walk->packed_a, w->a.data, w->rows, depth);
  if (a->order == EMLL_COLUMN_MAJOR || w->p->adds_zero_row) {
    region rows = {w->scratch->transposed_a, depth};
    if (changed) gather_a(walk, rows, depth);
    w->a = rows;
  }
  if (w->plan->pack_a) {
    region packed = {w->scratch->packed_a + packed_a_offset(w->path),
                     packed_a_stride(w->path, depth)};
    emll_kernel *pack = w->path->pack_rows[a->type];
    if (changed && pack) move(w->recorder, pack, w->a, packed, w->rows, depth);
    /* What follows a copied row meets only the zeros that pad the weights. */
    if (changed && !pack) copy_rows(w->recorder, w->a, packed, w->rows, depth, size_of(a->type));
    w->a = packed;
  }
}

/* The a of a dynamic product. K stays whole, since a row's scale depends on all of it. */
static __attribute__((noinline)) void quantize_a(walker *walk) {
  enum { ROWS_IN_HAND = 8 }; /* they are read twice, and should still be in L1 the second time */
  block *w = &walk->block;
  const emll_problem *p = w->p;
  emll_row_factors *factors = w->scratch->row_factors;
  const float *source = p->k ? (const float *)a_at(walk, 0) : (const float *)emll_zeros;
  w->a = (region){w->scratch->packed_a, packed_a_stride(w->path, p->k)};
  w->start = (region){(char *)factors, sizeof *factors / sizeof(float)}, w->start_step = 0;
  if (!replace(&walk->packed_a, (const char *)source, w->rows, p->k)) return;
  emll_arguments with = {
      .a_stride = p->k ? p->a.stride : 0, .c_stride = w->a.stride, .columns = p->k};
  with.initial = p->product->blocks.bits == 4 && !p->product->blocks.zero_points ? 8 : 0;
  for (int64_t row = 0; row < w->rows; row += ROWS_IN_HAND) {
    char *target = w->a.data + in_units(row, w->path->row_group) * w->a.stride * w->path->a_size;
    with.rows = smaller(ROWS_IN_HAND, w->rows - row);
    call(w->recorder, w->path->pack_rows[p->a.type], &with, source + row * with.a_stride, NULL,
         target, factors + row, NULL);
  }
}

static void fetch_b(walker *walk, int64_t k, int64_t depth) {
  block *w = &walk->block;
  const emll_matrix *b = &w->p->b;
  const emll_weights *weights = w->p->weights;
  int64_t size = size_of(b->type);
  if (weights) {
    int64_t offset = k * weights->columns;
    if (w->column) offset += in_units(w->column, weights->columns) * weights->panel_stride;
    w->b = (region){weights->sections[EMLL_PANELS] + offset * size, weights->panel_stride};
    return;
  }
  const emll_path *layout = w->path->layout;
  int64_t width = layout->columns;
  region source = w->b = (region){b_at(walk, k), b->stride};
  /* Tiles read whole steps, so the rows of b after the last one are packed. */
  w->b_in_place = w->p->b_in_place && !(depth & (w->path->depth - 1));
  if (w->b_in_place) walk->packed_b.source = NULL; /* its last columns will go there */
  if (w->path->direct || w->b_in_place) return;
  w->b = (region){w->scratch->packed_b, w->steps * w->path->depth * width};
  if (!replace(&walk->packed_b, source.data, depth, w->columns)) return;
  /* Packing leaves the rest of the last panel as it was. Stale bytes there may be subnormal floats,
   * which are slow on the CPUs that have no edge tiles. */
  if (!layout->edge_columns && is_float(b->type) && w->columns & (width - 1)) {
    char *last = w->b.data + in_units(w->columns, width) * w->b.stride * size;
    fill_bytes(w->recorder, last, 0, w->b.stride * size);
  }
  move(w->recorder, w->path->pack_weights[b->order], source, w->b, depth, w->columns);
}

/* ---- The start of the sums ---- */

static const int32_t *column_sums(walker *walk) {
  block *w = &walk->block;
  const emll_problem *p = w->p;
  if (p->weights) return (const int32_t *)p->weights->sections[EMLL_COLUMN_SUMS] + w->column;
  emll_matrix columns = transposed(p->b);
  sum_rows(w->recorder, w->p->table, &columns, b_at(walk, 0), w->columns, p->k, 0,
           w->scratch->column_sums);
  return w->scratch->column_sums;
}

static void start_from(block *w, const void *values, int64_t stride) {
  w->start = (region){(char *)values, stride}, w->start_step = 1;
}

/* Moves the start to `target`, less per_row[i] * per_column[j]. */
static void subtract_from_start(walker *walk, region target, int64_t rows, const void *per_row,
                                const int32_t *per_column, int64_t column_step) {
  block *w = &walk->block;
  emll_arguments with;
  with.a_stride = 1, with.d_stride = w->start.stride;
  with.b_stride = column_step, with.c_stride = target.stride, with.d_step = w->start_step;
  with.rows = rows, with.columns = w->columns;
  call(w->recorder, w->p->table->subtract_outer_product, &with, per_row, per_column, target.data,
       w->start.data, NULL);
  start_from(w, target.data, target.stride);
}

/* Folds the zero points' terms into the start; see subtract_outer_product. */
static __attribute__((noinline)) void subtract_zero_points(walker *walk) {
  block *w = &walk->block;
  const emll_problem *p = w->p;
  if (p->a_zero_point)
    subtract_from_start(walk, (region){(char *)w->scratch->column_start}, 1, &p->a_zero_point,
                        column_sums(walk), 1);
  if (!has_b_zero_point(p)) return;
  int32_t *row_sums = w->scratch->row_sums;
  int64_t rows = w->rows - p->adds_zero_row;
  sum_rows(w->recorder, w->p->table, &p->a, a_at(walk, 0), rows, p->k, -p->k * p->a.zero_point,
           row_sums);
  if (p->adds_zero_row) fill_bytes(w->recorder, (char *)&row_sums[rows], 0, sizeof *row_sums);
  const int32_t *zero_points =
      p->b_zero_points ? p->b_zero_points + w->column : p->same_b_zero_point;
  subtract_from_start(walk, sums_of(w), w->rows, row_sums, zero_points, p->b_zero_points != NULL);
}

/* Each row starts from as many copies of its bias as a tile is wide. */
static __attribute__((noinline)) void start_from_row_bias(block *w) {
  int64_t width = w->path->columns, size = size_of(w->p->sum_type);
  w->start = (region){(char *)w->scratch->column_start, width}, w->start_step = 0;
  for (int64_t row = 0; row < w->rows; row++)
    copy_rows(w->recorder, (region){(char *)w->p->row_bias + (w->row + row) * size, 0},
              (region){w->start.data + row * width * size, 1}, width, 1, size);
}

static void start_sums(walker *walk) {
  block *w = &walk->block;
  const emll_problem *p = w->p;
  int64_t bias_size = size_of(is_float(p->c.type) ? p->c.type : EMLL_S32);
  if (p->bias) start_from(w, p->bias + w->column * bias_size, 0);
  else if (p->weights && p->weights->has_start)
    start_from(w, p->weights->sections[EMLL_START] + w->column * size_of(p->sum_type), 0);
  else if (p->row_bias) start_from_row_bias(w);
  else w->start = (region){(char *)emll_zeros, 0}, w->start_step = 0;
  if (EMLL_INTEGER_RESULTS && p->subtracts_zero_points) subtract_zero_points(walk);
  if (p->bias && bias_size != size_of(p->sum_type)) { /* It is widened as a row of a would be. */
    region widened = {(char *)w->scratch->column_start};
    move(w->recorder, w->path->layout->pack_rows[p->c.type], w->start, widened, 1, w->columns);
    start_from(w, widened.data, 0);
  }
}

/* ---- The totals of a wide product ---- */

static region totals_of(const block *w) {
  region sums = sums_of(w);
  return (region){sums.data + w->rows * sums.stride * (int64_t)sizeof(int32_t), sums.stride};
}

/* A packed bias has the term of a zero point folded in, which has to come out again. */
EMLL_SMALL static void start_totals(walker *walk) {
  block *w = &walk->block;
  const emll_weights *weights = w->p->weights;
  const int32_t *bias = w->p->data.bias ? (const int32_t *)w->p->data.bias + w->column : NULL;
  if (weights && weights->has_start) {
    bias = w->scratch->column_sums;
    start_from(w, (const int32_t *)weights->sections[EMLL_START] + w->column, 0);
    subtract_from_start(walk, (region){(char *)bias}, 1, &weights->negated_zero_point,
                        column_sums(walk), 1);
  }
  emll_start_wide(w->recorder, w->p->table, bias, totals_of(w), w->rows, w->columns);
  w->start = (region){(char *)emll_zeros, 0}, w->start_step = 0;
  if (w->p->subtracts_zero_points) subtract_zero_points(walk);
}

static void add_to_totals(const block *w) {
  emll_add_wide_sums(w->recorder, w->p->table, sums_of(w), totals_of(w), w->rows, w->columns);
}

/* ---- Multiplying ---- */

/* The last row of a may end within a step, where the kernels would read beyond it. */
static __attribute__((noinline)) void multiply_with_copied_strip(const block *w, region c,
                                                                 bool padded) {
  const emll_problem *p = w->p;
  block part = *w;
  int64_t above = part.rows = larger(w->rows - w->variant->rows, 0);
  if (above) emll_multiply_block(&part, p->tile_epilogue, c, padded);
  region rows = {w->a.data + above * w->a.stride * w->path->a_size, w->a.stride};
  int64_t depth = w->steps * w->path->depth - (-p->k & (w->path->depth - 1));
  part.rows = w->rows - above;
  part.a = (region){w->scratch->packed_a, packed_a_stride(w->path, depth)};
  copy_rows(w->recorder, rows, part.a, part.rows, depth, w->path->a_size);
  part.start.data += above * part.start.stride * size_of(p->sum_type);
  c.data += above * c.stride * size_of(p->stage ? p->sum_type : p->c.type);
  emll_multiply_block(&part, p->tile_epilogue, c, padded);
}

static inline void multiply_last(const block *w, region c, bool padded) {
  const emll_problem *p = w->p;
  if (p->k & (w->path->depth - 1) && !w->plan->pack_a && w->row + w->rows == p->m)
    multiply_with_copied_strip(w, c, padded);
  else emll_multiply_block(w, p->tile_epilogue, c, padded);
}

static void apply_stage(const block *w, region c) {
  const emll_problem *p = w->p;
  if (is_wide(p)) add_to_totals(w);
  region sums = is_wide(p) ? totals_of(w) : sums_of(w),
         old = p->reads_c ? c : (region){(char *)emll_zeros, 0};
  emll_arguments with;
  with.a_stride = sums.stride, with.c_stride = c.stride, with.d_stride = old.stride;
  with.d_step = p->reads_c, with.first_column = w->column;
  with.rows = w->rows, with.columns = w->columns, with.epilogue = &p->data;
  call(w->recorder, p->stage, &with, sums.data, NULL, c.data, old.data, NULL);
}

static __attribute__((noinline)) void subtract_zero_row(walker *walk) {
  static const int32_t once = 1;
  block *w = &walk->block;
  region sums = sums_of(w);
  emll_arguments with = {.b_stride = 1, .c_stride = sums.stride, .d_stride = sums.stride};
  with.d_step = 1, with.rows = --w->rows, with.columns = w->columns;
  call(w->recorder, w->p->table->subtract_outer_product, &with, &once,
       (int32_t *)sums.data + w->rows * sums.stride, sums.data, sums.data, NULL);
}

/* Multiplies the last block of K, and writes the result. */
static void finish(walker *walk) {
  block *w = &walk->block;
  const emll_problem *p = w->p;
  region c = {walk->at.c + offset_in(&p->c, walk->batch, w->row, w->column), p->c.stride};
  bool by_columns = p->c.order == EMLL_COLUMN_MAJOR;
  region rows = by_columns ? (region){w->scratch->staged_c, sums_of(w).stride} : c;
  emll_kernel *transpose = w->p->table->transpose[size_of(p->c.type)];
  if (!p->stage) {
    multiply_last(w, rows, by_columns);
  } else {
    multiply_last(w, sums_of(w), true);
    if (EMLL_INTEGER_RESULTS && p->adds_zero_row) subtract_zero_row(walk);
    if (by_columns && p->reads_c) move(w->recorder, transpose, c, rows, w->columns, w->rows);
    apply_stage(w, rows);
  }
  if (by_columns) move(w->recorder, transpose, rows, c, w->rows, w->columns);
}

static void run_block(walker *walk) {
  block *w = &walk->block;
  const emll_problem *p = w->p;
  w->rows = smaller(w->plan->rows, p->m - w->row) + p->adds_zero_row;
  w->columns = smaller(w->plan->columns, p->n - w->column);
  if (p->product->dynamic) quantize_a(walk);
  else if (is_wide(p)) start_totals(walk);
  else start_sums(walk);
  for (int64_t k = 0, depth; k < p->k; k += depth) {
    if (k) { /* The block of K before this one leaves its sums as the start. */
      region sums = sums_of(w);
      emll_multiply_block(w, EMLL_KEEP_SUMS, sums, true);
      if (is_wide(p) && p->a.type == EMLL_S16) add_to_totals(w);
      else start_from(w, sums.data, sums.stride);
    }
    depth = smaller(w->plan->depth, p->k - k);
    if (p->b_in_place && depth > w->path->depth) depth &= -w->path->depth;
    w->steps = units_for(depth, w->path->k_per_step);
    if (!p->product->dynamic) fetch_a(walk, k, depth);
    fetch_b(walk, k, depth);
  }
  finish(walk);
}

/* ---- Threads ---- */

/* Blocks are taken downwards first, so that a thread's next block often has the same weights. Those
 * of a dynamic product are taken across, so that it has the same quantized rows. */
static __attribute__((noinline)) void claim_blocks(job *shared, walker *walk) {
  block *w = &walk->block;
  const emll_plan *plan = w->plan;
  const emll_problem *p = w->p;
  bool dynamic = p->product->dynamic;
  if (plan->threads == 1 && !dynamic) {
    for (walk->batch = 0; walk->batch < p->batch; walk->batch++)
      for (w->column = 0; w->column < p->n; w->column += plan->columns)
        for (w->row = 0; w->row < p->m; w->row += plan->rows) run_block(walk);
    return;
  }
  int64_t down = ceil_div(p->m, plan->rows), across = ceil_div(p->n, plan->columns), next;
  for (bool first = true; (next = atomic_fetch_add(&shared->next, 1)) < p->batch * down * across;
       first = false) {
    if (!first) w->variant = variant_for(shared->planned.context, shared->planned.recipe, p);
    w->row = (dynamic ? next / across : next) % down * plan->rows;
    w->column = (dynamic ? next : next / down) % across * plan->columns;
    walk->batch = next / down / across;
    run_block(walk);
  }
}

static void work(void *argument, void *scratch) {
  job *shared = argument;
  const emll_context *context = shared->planned.context;
  const emll_plan *plan = shared->planned.plan;
  const emll_problem *p = shared->planned.problem;
  emll_operands at = shared->operands;
  walker walk; /* Setting each field before its use costs a small call less than clearing it. */
  block *w = &walk.block;
  w->p = p, w->plan = plan, w->path = p->variant->path, w->recorder = shared->recorder;
  w->scratch = scratch;
  walk.at = p->transposed ? (emll_operands){at.b, at.a, at.c} : at;
  if (p->transposed && p->is_packed) walk.at.a = p->a.data;
  walk.packed_a.source = walk.packed_b.source = NULL;
  w->a = w->b = (region){(char *)emll_zeros, 0}, w->steps = 0,
  w->b_in_place = false; /* which stay if K is 0 */
  w->variant = variant_for(context, shared->planned.recipe, p);
  if (plan->threads == 1 && plan->rows >= p->m && plan->columns >= p->n && p->batch == 1) {
    walk.batch = w->row = w->column = 0;
    run_block(&walk);
  } else {
    claim_blocks(shared, &walk);
  }
}

emll_status emll_run_blocks(emll_context *context, const emll_problem *problem,
                            const emll_plan *plan, emll_operands operands,
                            const emll_execution *execution) {
  job shared = {{context, problem, plan, EMLL_CURRENT_CORE}, operands, NULL, 0};
  return emll_run(&context->workers, execution, plan->threads, true, work, &shared);
}

void emll_walk_blocks(const void *planned, emll_recorder *recorder, char *const bases[EMLL_BASES]) {
  emll_operands operands = {bases[EMLL_IN_A], bases[EMLL_IN_B], bases[EMLL_IN_C]};
  job alone = {*(const emll_planned *)planned, operands, recorder, 0};
  work(&alone, bases[EMLL_IN_SCRATCH]);
}
