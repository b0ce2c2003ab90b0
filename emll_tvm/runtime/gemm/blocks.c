/* Threads claim blocks of the result from a counter. Each block has one writer, which packs what
 * it needs into its own scratch, so threads never wait for each other.
 *
 * Only kernels touch the operands and the scratch, and all are reached through calls.h. So the same
 * walk can run a product or record it.
 */
#include "blocks.h"

#include "packing.h"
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
  held packed_a, packed_b, row_sums, column_sums;
} walker;

/* Notes what is about to be packed or summed, and tells whether it is new. */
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
  return (region){w->scratch->sums, result_stride(w->path, w->columns)};
}

/* ---- The operands, as the tiles read them ---- */

static void fetch_a(walker *walk, int64_t k, int64_t depth) {
  block *w = &walk->block;
  w->a = (region){a_at(walk, k), w->p->a.stride};
  if (!w->plan->pack_a) return;
  region packed = {w->scratch->packed_a + packed_a_offset(w->path),
                   packed_a_stride(w->path, depth)};
  if (replace(&walk->packed_a, w->a.data, w->rows, depth)) emll_pack_a(w, packed, depth);
  w->a = packed;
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

/* Multiplies the packed block by a row whose bytes are all 1. */
static __attribute__((noinline)) void add_column_sums(const block *w, bool is_first) {
  const emll_path *path = w->path;
  region sums = {(char *)w->scratch->column_sums};
  block ones = *w;
  ones.rows = 1, ones.a = (region){w->scratch->staged_c};
  ones.start = is_first ? (region){(char *)emll_zeros} : sums, ones.start_step = !is_first;
  fill_bytes(w->recorder, ones.a.data, 1, w->steps * path->depth * path->row_group * path->a_size);
  emll_multiply_block(&ones, EMLL_KEEP_SUMS, sums, true);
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
  region source = w->b = (region){b_at(walk, k), b->stride};
  /* Tiles read whole steps, so the rows of b after the last one are packed. */
  w->b_in_place = w->p->b_in_place && !(depth & (w->path->depth - 1));
  if (w->b_in_place) walk->packed_b.source = NULL; /* its last columns will go there */
  if (w->path->direct || w->b_in_place) return;
  w->b = (region){w->scratch->packed_b, w->steps * w->path->depth * w->path->layout->columns};
  bool is_new = replace(&walk->packed_b, source.data, depth, w->columns);
  if (is_new) emll_pack_b(w, source, depth);
  if (EMLL_INTEGER_RESULTS && w->p->sums_packed_b && (is_new || depth < w->p->k))
    add_column_sums(w, !k);
}

/* ---- The start of the sums ---- */

static const int32_t *column_sums(walker *walk) {
  block *w = &walk->block;
  const emll_problem *p = w->p;
  if (p->weights) return (const int32_t *)p->weights->sections[EMLL_COLUMN_SUMS] + w->column;
  emll_matrix columns = transposed(p->b);
  if (replace(&walk->column_sums, b_at(walk, 0), p->k, w->columns))
    sum_rows(w->recorder, w->p->table, &columns, b_at(walk, 0), w->columns, p->k, 0,
             w->scratch->column_sums);
  return w->scratch->column_sums;
}

static void start_from(block *w, const void *values, int64_t stride) {
  w->start = (region){(char *)values, stride}, w->start_step = 1;
}

/* Moves the start to `target`, less per_row[i] * per_column[j]. */
static void subtract_from_start(block *w, region target, int64_t rows, region per_row,
                                region per_column) {
  emll_arguments with;
  with.a_stride = per_row.stride, with.d_stride = w->start.stride;
  with.b_stride = per_column.stride, with.c_stride = target.stride, with.d_step = w->start_step;
  with.rows = rows, with.columns = w->columns;
  call(w->recorder, w->p->table->subtract_outer_product, &with, per_row.data, per_column.data,
       target.data, w->start.data, NULL);
  start_from(w, target.data, target.stride);
}

/* A start that all rows share stays one row. */
static __attribute__((noinline)) void subtract_column_sums(block *w, const int32_t *sums) {
  region target = w->start.stride ? w->start : (region){(char *)w->scratch->column_start};
  subtract_from_start(w, target, target.stride ? w->rows : 1, (region){(char *)&w->p->a_zero_point},
                      (region){(char *)sums, 1});
}

/* Folds the zero points' terms into the start; see subtract_outer_product. */
static __attribute__((noinline)) void subtract_zero_points(walker *walk) {
  block *w = &walk->block;
  const emll_problem *p = w->p;
  if (p->a_zero_point && !p->sums_packed_b) subtract_column_sums(w, column_sums(walk));
  if (!has_b_zero_point(p)) return;
  int32_t *row_sums = w->scratch->row_sums;
  int64_t rows = w->rows - p->adds_zero_row;
  if (replace(&walk->row_sums, a_at(walk, 0), rows, p->k))
    sum_rows(w->recorder, w->p->table, &p->a, a_at(walk, 0), rows, p->k, -p->k * p->a.zero_point,
             row_sums);
  if (p->adds_zero_row) fill_bytes(w->recorder, (char *)&row_sums[rows], 0, sizeof *row_sums);
  const int32_t *zero_points =
      p->b_zero_points ? p->b_zero_points + w->column : p->same_b_zero_point;
  subtract_from_start(w, sums_of(w), w->rows, (region){(char *)row_sums, 1},
                      (region){(char *)zero_points, p->b_zero_points != NULL});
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
    subtract_from_start(w, (region){(char *)bias}, 1,
                        (region){(char *)&weights->negated_zero_point},
                        (region){(char *)column_sums(walk), 1});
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

static __attribute__((noinline)) void subtract_zero_row(block *w) {
  static const int32_t once = 1;
  region sums = sums_of(w);
  start_from(w, sums.data, sums.stride);
  region last = {sums.data + --w->rows * sums.stride * (int64_t)sizeof(int32_t), 1};
  subtract_from_start(w, sums, w->rows, (region){(char *)&once}, last);
}

/* Multiplies the last block of K, and writes the result. */
static void finish(walker *walk) {
  block *w = &walk->block;
  const emll_problem *p = w->p;
  region c = {walk->at.c + offset_in(&p->c, walk->batch, w->row, w->column), p->c.stride};
  bool by_columns = p->c.order == EMLL_COLUMN_MAJOR;
  region rows = by_columns ? (region){w->scratch->staged_c, sums_of(w).stride} : c;
  if (!p->stage) {
    multiply_last(w, rows, by_columns);
  } else {
    multiply_last(w, sums_of(w), true);
    if (EMLL_INTEGER_RESULTS && p->adds_zero_row) subtract_zero_row(w);
    if (by_columns && p->reads_c)
      emll_transpose(w, c, rows, w->columns, w->rows, size_of(p->c.type));
    apply_stage(w, rows);
  }
  if (by_columns) emll_transpose(w, rows, c, w->rows, w->columns, size_of(p->c.type));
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
  if (EMLL_INTEGER_RESULTS && p->sums_packed_b) subtract_column_sums(w, w->scratch->column_sums);
  finish(walk);
}

/* ---- Threads ---- */

static __attribute__((noinline)) void claim_blocks(job *shared, walker *walk) {
  block *w = &walk->block;
  const emll_plan *plan = w->plan;
  const emll_problem *p = w->p;
  if (plan->threads == 1 && !plan->goes_across) {
    for (walk->batch = 0; walk->batch < p->batch; walk->batch++)
      for (w->column = 0; w->column < p->n; w->column += plan->columns)
        for (w->row = 0; w->row < p->m; w->row += plan->rows) run_block(walk);
    return;
  }
  int64_t down = ceil_div(p->m, plan->rows), across = ceil_div(p->n, plan->columns), next;
  for (bool first = true; (next = atomic_fetch_add(&shared->next, 1)) < p->batch * down * across;
       first = false) {
    if (!first) w->variant = variant_for(shared->planned.context, shared->planned.recipe, p);
    w->row = (plan->goes_across ? next / across : next) % down * plan->rows;
    w->column = (plan->goes_across ? next : next / down) % across * plan->columns;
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
  walk.packed_a.source = walk.packed_b.source = walk.row_sums.source = walk.column_sums.source =
      NULL;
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
