/* Chooses blocks and threads for a shape, from a tuned plan or the recipe's two cache budgets.
 * Either way they are cut down to what the scratch holds.
 *
 * A kernel holds a strip of a in L1 while the block's weights stream past it from L2. Sums continue
 * from block to block in the order of K, so only the depth of a direct path can change a result.
 */
#include "plan.h"

#include "wide.h"

enum {
  DIRECT_FLOAT_DEPTH = 4096, /* the same on every core, since it shows in the result */
  SMALL = 64,                /* a product with all extents below this is one block */
  MODEST = 1024,             /* so is one strip by packed weights whose N and K are below this */
  MOST_SPREAD_ROWS = 240,    /* so that the lines of the copy are too close to share a set of L1 */
  FEW_STRIPS = 8,
  FEW_PANELS = 4,
  BLOCKS_PER_THREAD = 4 /* so that fast cores can take work from slow ones */
};
/* Multiply-accumulates, times the bytes of a weight, that repay waking a thread. */
static const double WORK_PER_THREAD = 8 << 20;
#ifdef __x86_64__ /* whose wider vectors finish two or three shares before a thread has woken */
enum { FEWEST_SHARES = 4 };
#else
enum { FEWEST_SHARES = 2 };
#endif

/* The size of equal blocks of at most `limit` that cover `extent`, in whole units. */
static int64_t even_blocks(int64_t extent, int64_t limit, int64_t unit) {
  limit = larger(limit & -unit, unit);
  return round_up(extent <= limit ? extent : ceil_div(extent, ceil_div(extent, limit)), unit);
}

/* Kernels read whole steps. What follows a row meets only the zeros that pad the weights, and in a
 * dense a it is the next row. */
static inline bool can_overread_a(const emll_problem *p) {
  return p->a.stride == p->k && p->k >= p->variant->path->depth && p->m > EMLL_MOST_COPIED_ROWS;
}

/* How many of `count` lines, `stride` bytes apart, share the first one's set of L1 as a tile walks
 * along them. */
static __attribute__((noinline)) int64_t lines_in_set(const emll_variant *variant, int64_t stride,
                                                      int64_t count) {
  int64_t way = l1_way_bytes(variant), lines = 1;
  for (int64_t n = 1; n < count; n++)
    lines += ((n * stride + EMLL_CACHE_LINE - 1) & (way - 1)) < 2 * EMLL_CACHE_LINE - 1;
  return lines;
}

/* Whether the lines of a tile would push each other out of L1, unless a is copied elsewhere. */
static __attribute__((noinline)) bool a_collides(const emll_problem *p) {
  enum { SHORTEST_RIVAL = 2048 }; /* closer lines fall into enough different sets */
  const emll_path *path = p->variant->path;
  int64_t a = p->a.stride * path->a_size, b = path->direct * p->b.stride * size_of(p->b.type);
  if ((a | b) < SHORTEST_RIVAL || on_matrix_unit(path)) return false;
  int64_t tallest = p->n < path->columns ? EMLL_MAX_ROWS : p->variant->rows;
  int64_t columns = b ? lines_in_set(p->variant, b, path->columns) : 0;
  return lines_in_set(p->variant, a, smaller(p->m, tallest)) + columns > EMLL_L1_WAYS;
}

/* Transposing reads `count` lines at once, and each in several pieces. */
static bool crowds_l1(const emll_problem *p, const emll_matrix *matrix, int64_t count) {
  return matrix->order == EMLL_COLUMN_MAJOR &&
         lines_in_set(p->variant, matrix->stride * size_of(matrix->type), count) > EMLL_L1_WAYS &&
         matrix->stride >= SMALL;
}

static bool must_spread_b(const emll_problem *p, int64_t depth) {
  const emll_path *layout = p->variant->path->layout;
  int64_t size = size_of(p->b.type);
  return !p->weights && !layout->direct &&
         crowds_l1(p, &p->b, smaller(p->n, packed_together(layout, size))) &&
         layout->columns * spread_stride(depth, size) * size <= EMLL_ROOM(staged_c);
}

INLINE bool must_pack_a(const emll_problem *p) {
  const emll_path *path = p->variant->path;
  if (path->row_group > 1 || (is_byte(p->a.type) && p->a.type != path->a_bytes_type) ||
      path->a_size != size_of(p->a.type) || p->adds_zero_row || p->a.order == EMLL_COLUMN_MAJOR)
    return true;
  if (p->k & (path->depth - 1) && !can_overread_a(p)) return true;
  if (p->tuned) return p->tuned->pack_a;
  return p->k >= SMALL && a_collides(p);
}

/* With few rows, fetching the weights from memory takes about as long as using them. Then they are
 * best read in the order in which they lie, each block while the one before is in use. */
static bool streams_weights(const emll_problem *p) {
  return (p->weights || p->b.order == EMLL_COLUMN_MAJOR) && p->m <= FEW_STRIPS * p->variant->rows;
}

/* With few columns, a is the larger operand, so the kernels prefetch a. */
static bool streams_a(const emll_problem *p, bool packed) {
  return p->n <= FEW_PANELS * p->variant->path->columns && p->m > 2 * p->n && !packed &&
         p->a.stride - p->k <= p->k / 4;
}

/* Each row in hand is a stream through memory, so they should be few. */
static int64_t depth_in_place(const emll_problem *p) {
  enum { LARGE_L1 = 32 << 10 }; /* the cores that have one run out of order, past a miss */
  const emll_variant *variant = p->variant;
  int64_t size = size_of(p->b.type), step = variant->path->depth;
  int64_t in_l1 = variant->tile_bytes / 2 / (p->n * size);
  int64_t depth = larger(in_l1 & -EMLL_IN_PLACE_DEPTH, EMLL_IN_PLACE_DEPTH);
  if (size > 1 && p->m > 2 && variant->tile_bytes > LARGE_L1) return depth;
  /* A tile may use only part of a line, which has to stay in L1 for the next tiles. */
  while (depth > larger(step, EMLL_L1_WAYS) &&
         lines_in_set(variant, p->b.stride * size, smaller(depth, 64)) > EMLL_L1_WAYS)
    depth = round_up(depth / 2, step);
  return depth;
}

static int64_t plan_depth(const emll_problem *p, bool streams_a) {
  const emll_variant *variant = p->variant;
  const emll_path *path = variant->path;
  if (p->product->dynamic || (p->tuned && p->tuned->fixed)) return p->k;
  if (path->direct && is_float(p->b.type))
    return smaller(p->k, even_blocks(p->k, DIRECT_FLOAT_DEPTH, EMLL_DEPTH_UNIT));
  if (p->b_in_place) return smaller(p->k, depth_in_place(p));
  int64_t bytes_per_k = variant->rows * path->a_size + path->columns * size_of(p->b.type);
  /* A streamed operand lies in order only if K stays whole. */
  int64_t roomy = variant->weights_bytes / 2;
  bool streams = (streams_a || streams_weights(p)) && p->k * bytes_per_k <= roomy;
  int64_t budget = streams || p->m <= variant->rows ? roomy : variant->tile_bytes;
  if (p->tuned) budget = smaller(p->tuned->depth * bytes_per_k, EMLL_ROOM(packed_b));
  if (p->k * bytes_per_k <= budget) return p->k;
  return smaller(p->k, even_blocks(p->k, budget / bytes_per_k, EMLL_DEPTH_UNIT));
}

static int64_t plan_columns(const emll_problem *p, int64_t depth, bool pack_a) {
  const emll_variant *variant = p->variant;
  int64_t unit = variant->path->columns, all = round_up(p->n, unit);
  int64_t column_bytes =
      round_up(larger(stored_depth(variant->path->product, depth), 1), variant->path->depth) *
      size_of(p->b.type);
  int64_t budget = variant->weights_bytes;
  if (streams_weights(p) && p->m > variant->rows && depth == p->k)
    budget = variant->tile_bytes * (p->weights ? 8 : 3) / 4;
  if (p->weights && p->m == 1) budget = INT64_MAX; /* nothing is used twice */
  /* Blocks of K follow each other in memory only within one panel. */
  bool copies_a = pack_a || on_matrix_unit(variant->path);
  if (p->weights && depth < p->k && !copies_a && p->m <= 3 * variant->rows) budget = 0;
  if (p->b_in_place) /* so that the sums stay in L1 */
    budget = variant->tile_bytes / 2 / (p->m * size_of(p->sum_type)) * column_bytes;
  if (p->tuned) budget = round_up(p->tuned->columns, unit) * column_bytes;
  if (!p->weights) budget = smaller(budget, room_for_b(p));
  if (all <= EMLL_BLOCK_SIDE && all * column_bytes <= budget) return all;
  return even_blocks(p->n, smaller(budget / column_bytes, EMLL_BLOCK_SIDE), unit);
}

/* Equal blocks of at most `rows`, which waste no part of an instruction if they can help it. */
static int64_t even_rows(const emll_problem *p, int64_t rows) {
  const emll_path *path = p->variant->path;
  bool in_strips = on_matrix_unit(path) && rows >= EMLL_MATRIX_ROWS;
  return smaller(even_blocks(p->m, rows, in_strips ? EMLL_MATRIX_ROWS : path->row_group),
                 round_up(p->m, path->row_group));
}

static int64_t rows_that_fit(int64_t rows, int64_t room, int64_t row_bytes) {
  return rows * row_bytes <= room ? rows : room / row_bytes;
}

/* Beside few enough weights, a packed a, or one that is read twice, can stay in L1 if its blocks
 * are low. */
static int64_t rows_in_l1(const emll_problem *p, const emll_plan *plan) {
  const emll_variant *variant = p->variant;
  int64_t room = variant->tile_bytes / 2;
  if (plan->depth < p->k || plan->columns * p->k * size_of(p->b.type) > room / 2) return INT64_MAX;
  int64_t strip_bytes = variant->rows * larger(p->k * variant->path->a_size, EMLL_CACHE_LINE);
  int64_t strips = larger(room / strip_bytes, 4); /* in eights, as the tallest edge tiles are */
  return (strips >= EMLL_MAX_ROWS ? strips & -EMLL_MAX_ROWS : strips) * variant->rows;
}

static int64_t plan_rows(const emll_problem *p, const emll_plan *plan) {
  const emll_path *path = p->variant->path;
  int64_t all = round_up(p->m, path->row_group), rows = smaller(all, EMLL_BLOCK_SIDE);
  if (p->tuned) rows = smaller(rows, round_up(p->tuned->rows, path->row_group));
  if (plan->spreads_a) rows = smaller(rows, MOST_SPREAD_ROWS);
  int64_t stride = widest_result_stride(plan->columns);
  int64_t spare = p->adds_zero_row * path->row_group;
  rows += spare;
  if (plan->pack_a) {
    int64_t group_bytes = packed_a_stride(path, plan->depth) * path->a_size;
    rows = rows_that_fit(rows, EMLL_ROOM(packed_a) - packed_a_offset(path),
                         in_units(group_bytes, path->row_group));
  }
  bool reads_a_twice = plan->streams_a && !p->tuned && p->n & (path->columns - 1);
  if (reads_a_twice)
    rows = rows_that_fit(rows, p->variant->weights_bytes, plan->depth * path->a_size);
  if (p->a.order == EMLL_COLUMN_MAJOR || spare)
    rows = rows_that_fit(rows, EMLL_ROOM(transposed_a), plan->depth * size_of(p->a.type));
  if (plan->depth < p->k || p->stage || has_b_zero_point(p))
    rows = rows_that_fit(rows, EMLL_ROOM(sums), stride * sum_bytes(p));
  int64_t staged = p->c.order == EMLL_COLUMN_MAJOR ? stride
                   : p->n & (path->columns - 1)    ? path->columns
                                                   : 0;
  rows = rows_that_fit(rows, EMLL_ROOM(staged_c), staged * size_of(p->c.type)) - spare;
  bool needs_l1 = plan->pack_a || (reads_a_twice && p->n > path->columns);
  if (needs_l1 && !p->tuned && !spare && p->a.order == EMLL_ROW_MAJOR && !on_matrix_unit(path)) {
    int64_t in_l1 = rows_in_l1(p, plan);
    if (in_l1 < rows) return in_l1;
  }
  return rows == all ? p->m : even_rows(p, rows);
}

/* Columns are split first, since threads then share no weights to pack. */
static void split_among_threads(const emll_problem *p, emll_plan *plan) {
  const emll_variant *variant = p->variant;
  int64_t unit = variant->path->columns,
          wanted = ceil_div(plan->threads * BLOCKS_PER_THREAD, p->batch);
  int64_t across = ceil_div(wanted, ceil_div(p->m, plan->rows));
  int64_t narrowest = p->m > 4 * variant->rows ? 4 * unit : unit;
  plan->columns = smaller(plan->columns, even_blocks(p->n, larger(p->n / across, narrowest), unit));
  across = ceil_div(p->n, plan->columns);
  int64_t rows = larger(p->m / ceil_div(wanted, across), 4 * variant->rows);
  plan->rows = smaller(plan->rows, even_rows(p, rows));
  plan->threads = (int)smaller(plan->threads, p->batch * across * ceil_div(p->m, plan->rows));
}

/* With fewer rows than a tile, reading the weights takes as long as a tile would. */
static double work_of(const emll_problem *p) {
  return (double)larger(p->m, p->variant->rows) * (double)p->batch * (double)(p->n * p->k) *
         (double)size_of(p->b.type);
}

static bool repays_threads(const emll_problem *p) {
  return work_of(p) >= FEWEST_SHARES * WORK_PER_THREAD;
}

/* Going across packs or quantizes each block of a only once. That pays if b needs no packing, and
 * comes in many narrow blocks. */
static bool goes_across(const emll_problem *p, const emll_plan *plan) {
  bool is_direct = p->variant->path->direct;
  return p->product->dynamic || (plan->pack_a && plan->rows < p->m && plan->depth == p->k &&
                                 (is_direct || (p->weights && streams_weights(p))));
}

static __attribute__((noinline)) emll_plan plan_blocks(const emll_problem *p) {
  int threads = p->thread_limit;
  emll_plan plan = {.threads = 1, .pack_a = must_pack_a(p)};
  plan.streams_a = streams_a(p, plan.pack_a);
  plan.depth = plan_depth(p, plan.streams_a);
  if (p->is_wide && p->a.type == EMLL_S16 && plan.depth > EMLL_INT16_DEPTH)
    plan.depth = even_blocks(p->k, EMLL_INT16_DEPTH, EMLL_DEPTH_UNIT);
  plan.streams_a &= plan.depth == p->k;
  plan.columns = plan_columns(p, plan.depth, plan.pack_a);
  const emll_path *path = p->variant->path;
  plan.streams_b = p->weights ? plan.depth == p->k || plan.columns == path->columns
                              : path->direct && p->b.stride - plan.depth <= plan.depth / 4;
  plan.spreads_a = crowds_l1(p, &p->a, smaller(p->k, EMLL_CACHE_LINE / size_of(p->a.type)));
  plan.rows = plan_rows(p, &plan);
  plan.goes_across = goes_across(p, &plan);
  plan.spreads_b = must_spread_b(p, plan.depth);
  if (p->tuned && p->tuned->thread_limit == threads) {
    plan.threads = p->tuned->threads;
    return plan;
  }
  if (threads > 1 && repays_threads(p)) {
    double work = work_of(p);
    plan.threads = work < threads * WORK_PER_THREAD ? (int)(work / WORK_PER_THREAD) : threads;
    split_among_threads(p, &plan);
  }
  return plan;
}

/* One strip uses each packed weight once, so blocks would gain it nothing. */
static bool is_one_pass(const emll_problem *p) {
  return p->weights && p->m <= p->variant->rows && (p->n | p->k) < MODEST && !repays_threads(p);
}

emll_plan emll_make_plan(const emll_problem *p) {
  bool small = (p->m | p->n | p->k) < SMALL;
  if (!(small || is_one_pass(p)) || p->tuned || p->batch > 1 || p->is_wide) return plan_blocks(p);
  int64_t columns = round_up(p->n, p->variant->path->columns);
  return (emll_plan){p->m, columns, p->k, 1, must_pack_a(p), .streams_b = !small};
}
