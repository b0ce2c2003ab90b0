/* Threads claim blocks of the result from a counter. Each block has one writer, which packs what
 * it needs into its own scratch, so threads never wait for each other.
 */
#include "block.h"

typedef struct {
  const emll_context *context;
  const emll_problem *problem;
  const emll_plan *plan;
  _Atomic(int64_t) next;
} job;

static region sums_of(const block *w) {
  return (region){w->scratch->sums, round_up(w->columns, w->path->columns)};
}

static void fetch_a(block *w, int64_t k, int64_t depth) {
  const emll_matrix *a = &w->p->a;
  w->a = (region){element_at(a, w->batch, w->row, k), a->stride};
  if (a->order == EMLL_ROW_MAJOR && !w->plan->pack_a) return;
  bool changed = replace(&w->packed_a, w->a.data, w->rows, depth);
  if (a->order == EMLL_COLUMN_MAJOR) {
    region rows = {w->scratch->transposed_a, depth};
    emll_move_kernel *transpose = w->table->transpose[size_of(a->type)];
    if (changed) transpose(w->a.data, w->a.stride, rows.data, rows.stride, depth, w->rows);
    w->a = rows;
  }
  if (w->plan->pack_a) {
    region packed = {w->scratch->packed_a, packed_a_stride(w->path, depth)};
    emll_move_kernel *pack = w->path->pack_rows[a->type];
    if (changed && pack) pack(w->a.data, w->a.stride, packed.data, packed.stride, w->rows, depth);
    /* What follows a copied row meets only the zeros that pad the weights. */
    if (changed && !pack) emll_copy_rows(w->a, packed, w->rows, depth, size_of(a->type));
    w->a = packed;
  }
}

static void fetch_b(block *w, int64_t k, int64_t depth) {
  const emll_matrix *b = &w->p->b;
  const emll_weights *weights = w->p->weights;
  int64_t width = w->path->columns, size = size_of(b->type);
  if (weights) {
    int64_t offset = in_units(w->column, width) * weights->panel_stride + k * width;
    w->b = (region){weights->sections[EMLL_PANELS] + offset * size, weights->panel_stride};
    return;
  }
  char *source = element_at(b, w->batch, k, w->column);
  if (w->path->direct || w->p->b_in_place) {
    w->b = (region){source, b->stride};
    return;
  }
  w->b = (region){w->scratch->packed_b, w->steps * w->path->depth * width};
  if (!replace(&w->packed_b, source, depth, w->columns)) return;
  /* Stale bytes may be subnormal floats, which are slow on the CPUs that have no edge tiles. */
  if (!w->path->edge_columns && is_float(b->type))
    clear_last_panel(w->b.data, w->b.stride * size, w->columns, width);
  w->path->pack_weights[b->order](source, b->stride, w->b.data, w->b.stride, depth, w->columns);
}

static const int32_t *column_sums(block *w) {
  const emll_problem *p = w->p;
  if (p->weights) return (const int32_t *)p->weights->sections[EMLL_COLUMN_SUMS] + w->column;
  emll_matrix columns = transposed(p->b);
  sum_rows(w->table, &columns, element_at(&p->b, w->batch, 0, w->column), w->columns, p->k, 0,
           w->scratch->column_sums);
  return w->scratch->column_sums;
}

static void start_from_columns(block *w, const void *values) {
  w->start = (region){(char *)values, 0};
  w->start_step = 1;
}

/* Folds the zero points' terms into the start of the sums; see subtract_outer_product. */
static void subtract_zero_points(block *w) {
  const emll_problem *p = w->p;
  emll_outer_product_kernel *subtract = w->table->subtract_outer_product;
  uint32_t a_zero_point = packed_zero_point(p->a.type, p->a.zero_point, p->b.type);
  if (p->weights) a_zero_point -= p->weights->a_zero_point;
  if (a_zero_point) {
    int32_t *start = w->scratch->column_start;
    subtract(start, 0, 1, w->columns, w->start.data, w->start_step, column_sums(w), 1,
             &a_zero_point);
    start_from_columns(w, start);
  }
  if (has_b_zero_point(p)) {
    int32_t same[EMLL_MAX_COLUMNS], *row_sums = w->scratch->row_sums;
    repeat(same, p->b.zero_point, EMLL_MAX_COLUMNS);
    sum_rows(w->table, &p->a, element_at(&p->a, w->batch, w->row, 0), w->rows, p->k,
             -p->k * p->a.zero_point, row_sums);
    region sums = sums_of(w);
    subtract(sums.data, sums.stride, w->rows, w->columns, w->start.data, w->start_step,
             p->b_zero_points ? p->b_zero_points + w->column : same, p->b_zero_points != NULL,
             row_sums);
    w->start = sums, w->start_step = 1;
  }
}

static void start_sums(block *w) {
  const emll_problem *p = w->p;
  int64_t bias_size = size_of(is_float(p->c.type) ? p->c.type : EMLL_S32);
  const char *bias =
      p->bias && p->stage != EMLL_STAGE_BLEND ? p->bias + w->column * bias_size : NULL;
  if (bias) start_from_columns(w, bias);
  else if (p->weights && p->weights->has_start)
    start_from_columns(w, p->weights->sections[EMLL_START] + w->column * size_of(p->sum_type));
  else w->start = (region){(char *)emll_zeros, 0}, w->start_step = 0;
  if (p->sum_type == EMLL_S32 && p->k) subtract_zero_points(w);
  if (bias && bias_size != size_of(p->sum_type)) {
    int32_t *widened = w->scratch->column_start;
    w->path->pack_rows[p->c.type](bias, 0, widened, 0, 1, w->columns); /* as it would a row of a */
    start_from_columns(w, widened);
  }
}

/* The last row of a may end within a step, where the kernels would read beyond it. */
static __attribute__((noinline)) void multiply_with_copied_strip(const block *w, bool fused,
                                                                 region c, bool padded) {
  const emll_problem *p = w->p;
  block part = *w;
  int64_t above = part.rows = larger(w->rows - w->variant->rows, 0);
  if (above) emll_multiply_block(&part, fused, c, padded);
  region rows = {w->a.data + above * w->a.stride * w->path->a_size, w->a.stride};
  int64_t depth = w->steps * w->path->depth - (-p->k & (w->path->depth - 1));
  part.rows = w->rows - above;
  part.a = (region){w->scratch->packed_a, packed_a_stride(w->path, depth)};
  emll_copy_rows(rows, part.a, part.rows, depth, w->path->a_size);
  part.start.data += above * part.start.stride * size_of(p->sum_type);
  c.data += above * c.stride * size_of(fused ? p->c.type : p->sum_type);
  emll_multiply_block(&part, fused, c, padded);
}

/* Multiplies the last block of K. */
static inline void multiply_last(const block *w, bool fused, region c, bool padded) {
  const emll_problem *p = w->p;
  if (p->k & (w->path->depth - 1) && !w->plan->pack_a && w->row + w->rows == p->m)
    multiply_with_copied_strip(w, fused, c, padded);
  else emll_multiply_block(w, fused, c, padded);
}

static void multiply_into_sums(block *w) {
  region sums = sums_of(w);
  emll_multiply_block(w, false, sums, true);
  w->start = sums, w->start_step = 1;
}

static void apply_stage(const block *w, region c) {
  const emll_problem *p = w->p;
  region sums = sums_of(w);
  if (p->stage == EMLL_STAGE_REQUANTIZE) {
    const emll_channels *factors = &p->channels;
    int64_t first = w->column * factors->step;
    w->table->requantize[p->rounding][size_of(p->c.type)](
        sums.data, sums.stride, c.data, c.stride, w->rows, w->columns, p->limits,
        factors->multipliers + first, factors->shifts + first, factors->step, emll_zeros, 0);
    return;
  }
  region old = p->reads_c ? c : (region){(char *)emll_zeros, 0};
  const void *bias = p->bias ? p->bias + w->column * size_of(p->c.type) : (const char *)emll_zeros;
  w->table->blend[p->sum_type][p->c.type](sums.data, sums.stride, c.data, c.stride, w->rows,
                                          w->columns, p->limits, p->factors, old.data, old.stride,
                                          p->reads_c, bias, p->bias != NULL);
}

/* Multiplies the last block of K, and writes the result. */
static void finish(block *w) {
  const emll_problem *p = w->p;
  region c = {element_at(&p->c, w->batch, w->row, w->column), p->c.stride};
  bool by_columns = p->c.order == EMLL_COLUMN_MAJOR;
  region rows = by_columns ? (region){w->scratch->staged_c, sums_of(w).stride} : c;
  emll_move_kernel *transpose = w->table->transpose[size_of(p->c.type)];
  if (p->stage <= EMLL_STAGE_FUSED) {
    multiply_last(w, p->stage == EMLL_STAGE_FUSED, rows, by_columns);
  } else {
    multiply_last(w, false, sums_of(w), true);
    if (by_columns && p->reads_c)
      transpose(c.data, c.stride, rows.data, rows.stride, w->columns, w->rows);
    apply_stage(w, rows);
  }
  if (by_columns) transpose(rows.data, rows.stride, c.data, c.stride, w->rows, w->columns);
}

static void run_block(block *w) {
  const emll_problem *p = w->p;
  w->rows = smaller(w->plan->rows, p->m - w->row);
  w->columns = smaller(w->plan->columns, p->n - w->column);
  if (is_dynamic(w->path->product)) {
    emll_run_dynamic_block(w);
    return;
  }
  start_sums(w);
  for (int64_t k = 0; k < p->k; k += w->plan->depth) {
    if (k) multiply_into_sums(w);
    int64_t depth = smaller(w->plan->depth, p->k - k);
    w->steps = units_for(depth, w->path->depth);
    fetch_a(w, k, depth);
    fetch_b(w, k, depth);
  }
  finish(w);
}

/* Blocks are taken downwards first, so that a thread's next one often has the same weights.
 * Dynamic ones are taken across, so that it has the same quantized rows. */
static __attribute__((noinline)) void claim_blocks(job *shared, block *w) {
  const emll_plan *plan = w->plan;
  const emll_problem *p = w->p;
  bool dynamic = is_dynamic(w->path->product);
  if (plan->threads == 1 && !dynamic) {
    w->variant = local_variant(shared->context, p);
    for (w->batch = 0; w->batch < p->batch; w->batch++)
      for (w->column = 0; w->column < p->n; w->column += plan->columns)
        for (w->row = 0; w->row < p->m; w->row += plan->rows) run_block(w);
    return;
  }
  int64_t down = ceil_div(p->m, plan->rows), across = ceil_div(p->n, plan->columns), next;
  while ((next = atomic_fetch_add(&shared->next, 1)) < p->batch * down * across) {
    w->variant = local_variant(shared->context, p);
    w->row = (dynamic ? next / across : next) % down * plan->rows;
    w->column = (dynamic ? next : next / down) % across * plan->columns;
    w->batch = next / down / across;
    run_block(w);
  }
}

static void work(void *argument, void *scratch) {
  job *shared = argument;
  const emll_plan *plan = shared->plan;
  const emll_problem *p = shared->problem;
  block w; /* each field is set before its use, which costs a small call less than clearing it */
  w.p = p, w.plan = plan, w.table = shared->context->kernels.table, w.path = p->variant->path;
  w.scratch = scratch, w.packed_a.source = w.packed_b.source = NULL;
  w.a = w.b = (region){(char *)emll_zeros, 0}, w.steps = 0; /* which stay if K is 0 */
  if (plan->threads == 1 && plan->rows >= p->m && plan->columns >= p->n && p->batch == 1) {
    w.variant = local_variant(shared->context, p);
    w.batch = w.row = w.column = 0;
    run_block(&w);
  } else {
    claim_blocks(shared, &w);
  }
}

emll_status emll_run_blocks(emll_context *context, const emll_problem *problem,
                            const emll_plan *plan, const emll_execution *execution) {
  job shared = {context, problem, plan, 0};
  return emll_run(&context->workers, execution, plan->threads, true, work, &shared);
}
