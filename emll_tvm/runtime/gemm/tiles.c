/* Covers a block with tiles: whole panels first, and then the columns that are left. */
#include "tiles.h"

#include "packing.h"
#include "strips.h"

/* Some columns of a block, as a kernel takes them. */
typedef struct {
  emll_arguments with;
  emll_tiles tiles;
  int64_t c_size;
  char *b, *c;
  const char *start;
  uintptr_t next; /* the first address to prefetch */
} span;

/* Makes the kernels prefetch the operand that streams from memory, at a pace that lasts for
 * `tiles` tiles. With few columns they prefetch the next strip of a, and otherwise the next block
 * of weights. A single strip has no time to spare for that, and stays only a little ahead of
 * itself. Returns the bytes that each tile prefetches. */
static int64_t look_ahead(const block *w, span *s, int64_t tiles, int64_t steps_per_prefetch) {
  enum { LEAD_BYTES = 1024 };
  const emll_problem *p = w->p;
  const emll_path *path = w->path;
  int64_t b_size = size_of(p->b.type), a_row = w->a.stride * path->a_size;
  int64_t depth =
      path->direct ? w->b.stride : stored_depth(path->product, w->steps * path->k_per_step);
  int64_t bytes = round_up(w->columns, path->columns) * depth * b_size;
  bool is_last = w->column + w->columns == p->n && w->plan->depth == p->k;
  int64_t lead = bytes;
  s->next = (uintptr_t)w->b.data, s->with.pace = 0;
  if (w->plan->streams_a) {
    s->next = (uintptr_t)w->a.data;
    bytes = w->rows * a_row, lead = larger(EMLL_MAX_ROWS * a_row, LEAD_BYTES);
  } else if (w->rows <= w->variant->rows) {
    lead = LEAD_BYTES + path->direct * path->columns * w->b.stride * b_size;
    if (bytes <= lead && is_last) bytes = 0;
  } else if (is_last) {
    bytes = 0;
  }
  if (!bytes || !steps_per_prefetch) return 0;
  int64_t prefetches = larger(w->steps / steps_per_prefetch, 1);
  int64_t pace = ceil_div(bytes, tiles * prefetches);
  /* Part of the next block is better than none, but a short lead would be lost at once. */
  if (pace > EMLL_CACHE_LINE)
    pace = lead < bytes && pace > EMLL_CACHE_LINE * 5 / 4 ? 0 : EMLL_CACHE_LINE;
  s->next += (uintptr_t)lead, s->with.pace = pace;
  return pace * prefetches;
}

INLINE void run_strips(const block *w, span *s, emll_kernel *kernel, int64_t row, int64_t count) {
  const char *a = w->a.data + (row >> (w->path->row_group - 1)) * w->a.stride * w->path->a_size;
  s->with.strips = count;
  call(w->recorder, kernel, &s->with, a, s->b, s->c + row * s->with.c_stride * s->c_size,
       s->start + row * w->start.stride * size_of(w->p->sum_type), (const void *)s->next);
}

/* One call takes all the rows, so that the mode changes once for a block. */
static __attribute__((noinline)) void run_on_matrix_unit(const block *w, span *s) {
  int64_t whole = w->columns & -w->path->columns;
  s->with.rows = w->rows, s->with.columns = whole && s->b == w->b.data ? whole : w->columns - whole;
  s->next = (uintptr_t)matrix_strip(w->p, w->scratch);
  run_strips(w, s, s->tiles[EMLL_PANEL_TILE][0], 0, 1);
}

static void run_panels(const block *w, span *s, bool looks_ahead) {
  if (on_matrix_unit(w->path)) {
    run_on_matrix_unit(w, s);
    return;
  }
  emll_strips strips = strips_of(w->variant, w->rows);
  int64_t panels = s->with.panels, prefetched = 0;
  if (looks_ahead)
    prefetched = look_ahead(w, s, strips.count * panels, w->variant->steps_per_prefetch);
  for (emll_strip_run run = {.left = strips}; next_run(&run, w->path, w->rows);) {
    run_strips(w, s, s->tiles[EMLL_PANEL_TILE][run.height - 1], run.row, run.count);
    s->next += (uintptr_t)(run.count * panels * prefetched);
  }
}

/* Leaves `s` with a packed copy of the columns beyond the whole panels. */
static void run_in_place(const block *w, span *s) {
  int64_t size = size_of(w->p->b.type), width = w->path->columns, whole = s->with.panels * width;
  int64_t group = w->path->row_group, depth = w->steps * w->path->depth;
  int64_t strips = ceil_div(w->rows, EMLL_IN_PLACE_ROWS);
  /* A tile of floats takes whole lines, and prefetches where its part of a later row ends: the line
   * before that came with the previous tile. With bytes or a short depth, it looks along the rows.
   */
  int64_t row_bytes = w->b.stride * size, later_row = 4 * row_bytes + EMLL_CACHE_LINE - 1;
  bool looks_along = size == 1 || w->plan->depth < EMLL_IN_PLACE_DEPTH;
  s->next = (uintptr_t)(looks_along ? 2 * EMLL_CACHE_LINE : later_row);
  s->with.pace = depth * row_bytes;
  for (int64_t row = 0, height; whole && strips; row += height, strips--) {
    height = smaller(round_up(ceil_div(w->rows - row, strips), group), w->rows - row);
    run_strips(w, s, s->tiles[EMLL_IN_PLACE_TILE][height - 1], row, 1);
  }
  region source = {s->b + whole * size, w->b.stride}, rest = {w->scratch->packed_b, width};
  if (whole < w->columns) emll_pack_rows_of_b(w, source, rest, depth, w->columns - whole);
  s->b = rest.data, s->with.b_stride = rest.stride;
}

INLINE void skip_columns(const block *w, span *s, int64_t columns, int64_t b_elements) {
  s->b += b_elements * size_of(w->p->b.type);
  s->c += columns * s->c_size;
  s->start += columns * w->start_step * size_of(w->p->sum_type);
  s->with.first_column += columns;
}

/* Their heights are powers of two, but those two vectors wide can be three rows high, and not one.
 */
INLINE void run_edge_strips(const block *w, span *s, emll_tile_form form) {
  for (int64_t row = 0; row < w->rows; s->with.pace = 0) {
    int64_t left = w->rows - row, height = smaller(left, EMLL_MAX_ROWS);
    if (form == EMLL_WIDE_EDGE_TILE && (left == 3 || (left == 5 && w->path->row_group == 1)))
      height = 3;
    else height = 1 << (63 - __builtin_clzll((uint64_t)height));
    int64_t strips = larger(left / EMLL_MAX_ROWS, 1);
    if (form == EMLL_WIDE_EDGE_TILE && height == 1) form = EMLL_EDGE_TILE, s->with.panels = 2;
    run_strips(w, s, s->tiles[form][height - 1], row, strips);
    row += strips * height;
  }
}

INLINE void run_edge_tiles(const block *w, span *s, bool looks_ahead) {
  int64_t vectors = s->with.panels, tall = w->rows / EMLL_MAX_ROWS * larger(vectors & -2, 1);
  if (looks_ahead && tall) look_ahead(w, s, tall, w->variant->steps_per_edge_prefetch);
  if (vectors == 1 || !s->tiles[EMLL_WIDE_EDGE_TILE]) {
    run_edge_strips(w, s, EMLL_EDGE_TILE);
    return;
  }
  span wide = *s;
  wide.with.panels = 1;
  run_edge_strips(w, &wide, EMLL_WIDE_EDGE_TILE);
  if (vectors == 2) return;
  wide = *s, wide.with.panels = 1, wide.with.pace = 0;
  skip_columns(w, &wide, 2 * w->path->edge_columns, 2 * s->with.b_stride);
  run_edge_strips(w, &wide, EMLL_EDGE_TILE);
}

/* Edge tiles do a little less in a cycle. One with under four vectors of sums takes as long as
 * four, since it has too few to hide the multiply's latency. */
INLINE bool edge_tiles_are_faster(const block *w, int64_t columns) {
  int64_t width = w->path->edge_columns, rows = w->rows;
  if (columns <= width || !width) return width;
  int64_t vectors = units_for(columns, width);
  int64_t wide = 2 * (rows + 3 * (rows % EMLL_MAX_ROWS == 1));
  int64_t narrow = (rows & -4) + 4 * ((rows & 1) + (rows >> 1 & 1));
  return 9 * (vectors / 2 * wide + vectors % 2 * narrow) * width < 8 * rows * w->path->columns;
}

INLINE const void *copy_of(void *room, const void *values, int64_t count, int64_t size) {
  copy_rows(NULL, (region){(char *)values}, (region){room}, 1, count, size);
  return room;
}

/* A tile would read beyond the caller's arrays, so it gets copies of their last columns. */
INLINE void pad_arrays(const block *w, span *s, int64_t columns, emll_epilogue_data *data) {
  const emll_problem *p = w->p;
  emll_gemm_scratch *scratch = w->scratch;
  if (p->bias && w->start.data == p->bias + w->column * size_of(p->sum_type))
    s->start = copy_of(scratch->edge_start, s->start, columns, size_of(p->sum_type));
  if (!p->data.channel_step || p->stage) return;
  int64_t first = s->with.first_column;
  *data = p->data;
  data->multipliers =
      copy_of(scratch->edge_factors.multipliers, data->multipliers + first, columns, 4);
  data->shifts = copy_of(scratch->edge_factors.shifts, data->shifts + first, columns, 4);
  s->with.epilogue = data, s->with.first_column = 0;
}

/* Kernels read and write whole tiles, so columns that end within a tile go through the scratch. */
INLINE void run_last_columns(const block *w, span *s, bool padded, int64_t columns) {
  bool edge = edge_tiles_are_faster(w, columns);
  int64_t width = edge ? w->path->edge_columns : w->path->columns;
  bool is_ragged = columns & (width - 1), is_staged = is_ragged && !padded;
  region c = {s->c, s->with.c_stride};
  emll_epilogue_data padded_data;
  s->with.panels = units_for(columns, width);
  if (is_staged) s->c = w->scratch->staged_c, s->with.c_stride = s->with.panels * width;
  if (is_ragged && !w->p->is_padded) pad_arrays(w, s, columns, &padded_data);
  if (is_ragged && w->path->direct && w->steps) {
    region b = {w->scratch->packed_b, w->steps};
    copy_rows(w->recorder, (region){s->b, s->with.b_stride}, b, columns, w->steps,
              size_of(w->p->b.type));
    s->b = b.data, s->with.b_stride = b.stride;
  }
  bool looks_ahead = w->plan->streams_a && columns == w->columns;
  s->next = (uintptr_t)s->b, s->with.pace = 0;
  if (edge) {
    s->with.b_stride = width * w->path->depth;
    run_edge_tiles(w, s, looks_ahead);
  } else {
    run_panels(w, s, looks_ahead);
  }
  if (is_staged)
    copy_rows(w->recorder, (region){s->c, s->with.c_stride}, c, w->rows, columns, s->c_size);
}

/* For a tuned plan: each half of each panel in turn, for all the rows. */
static __attribute__((noinline)) void run_narrow_tiles(const block *w, span s) {
  int64_t half = w->path->columns / 2, panels = s.with.panels, stride = s.with.b_stride;
  for (int64_t n = 0; n < 2 * panels; n++) {
    span one = s;
    one.with.panels = 2, one.with.b_stride = w->path->edge_columns * w->path->depth;
    skip_columns(w, &one, n * half, n / 2 * stride + n % 2 * half * w->path->depth);
    run_edge_tiles(w, &one, false);
  }
}

/* Whether a panel is so long that it pushes a single row out of L1. */
INLINE bool suits_twins(const block *w, const span *s) {
  return w->rows == 1 && s->with.panels > 1 &&
         w->steps * EMLL_CACHE_LINE >= w->variant->tile_bytes && s->tiles[EMLL_TWIN_TILE];
}

static void run_twins(const block *w, span *s) {
  /* An odd number, or the two runs would often meet in the same sets of the cache. */
  int64_t pairs = (s->with.panels / 2 - 1) | 1, half = pairs * w->path->columns;
  span twins = *s;
  twins.with.panels = pairs, twins.with.c_stride = half, twins.with.d_stride = half * w->start_step;
  run_strips(w, &twins, s->tiles[EMLL_TWIN_TILE][0], 0, 1);
  skip_columns(w, s, 2 * half, 2 * pairs * s->with.b_stride);
  s->with.panels -= 2 * pairs;
}

void emll_multiply_block(const block *w, emll_epilogue epilogue, region c, bool padded) {
  const emll_problem *p = w->p;
  int64_t width = w->path->columns, whole = w->columns & -width;
  span s; /* Setting only what tiles read costs a small call less than clearing it all. */
  s.with.a_stride = w->a.stride, s.with.b_stride = w->b.stride, s.with.c_stride = c.stride;
  s.with.d_stride = w->start.stride, s.with.d_step = w->start_step, s.with.first_column = w->column;
  s.with.panels = in_units(whole, width), s.with.steps = w->steps, s.with.pace = 0;
  s.with.epilogue = p->tile_data, s.tiles = w->variant->tiles[epilogue];
  s.c_size = size_of(epilogue == EMLL_KEEP_SUMS ? p->sum_type : p->c.type);
  s.b = w->b.data, s.c = c.data, s.start = w->start.data, s.next = (uintptr_t)s.b;
  if (w->b_in_place) {
    run_in_place(w, &s);
    skip_columns(w, &s, whole, 0);
  } else if (whole) {
    while (suits_twins(w, &s)) run_twins(w, &s);
    if (p->tuned && p->tuned->narrow && s.tiles[EMLL_WIDE_EDGE_TILE]) run_narrow_tiles(w, s);
    else if (s.with.panels) run_panels(w, &s, w->plan->streams_a || w->plan->streams_b);
    int64_t columns = s.with.panels * width;
    int64_t strides = w->path->direct ? columns : s.with.panels << on_matrix_unit(w->path);
    skip_columns(w, &s, columns, strides * s.with.b_stride);
  }
  if (whole < w->columns) run_last_columns(w, &s, padded, w->columns - whole);
}
