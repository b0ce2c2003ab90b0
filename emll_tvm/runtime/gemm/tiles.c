/* Covers a block with tiles: whole panels first, and then the columns that are left. */
#include "block.h"

#define INLINE static inline __attribute__((always_inline))

/* Some columns of a block, as a kernel takes them. */
typedef struct {
  int64_t panels, c_size;
  region b, c;
  const char *start;
  const int32_t *multipliers, *shifts;
  emll_lookahead ahead;
} span;

/* Rows of `piece` to 2 * `piece` bytes, each in two moves that may overlap. */
INLINE void copy_short_rows(region from, region to, int64_t rows, size_t bytes, size_t piece) {
#pragma GCC unroll 1
  for (; rows; rows--, from.data += from.stride, to.data += to.stride) {
    memcpy(to.data, from.data, piece);
    memcpy(to.data + bytes - piece, from.data + bytes - piece, piece);
  }
}

void emll_copy_rows(region from, region to, int64_t rows, int64_t columns, int64_t size) {
  size_t bytes = (size_t)(columns * size);
  from.stride *= size, to.stride *= size;
  if (bytes < 2) copy_short_rows(from, to, rows, 1, 1);
  else if (bytes < 4) copy_short_rows(from, to, rows, bytes, 2);
  else if (bytes < 8) copy_short_rows(from, to, rows, bytes, 4);
  else if (bytes < 16) copy_short_rows(from, to, rows, bytes, 8);
  else if (bytes <= 32) copy_short_rows(from, to, rows, bytes, 16);
  else if (bytes <= 64) copy_short_rows(from, to, rows, bytes, 32);
  else
    for (int64_t row = 0; row < rows; row++)
      memcpy(to.data + row * to.stride, from.data + row * from.stride, bytes);
}

/* Has the kernels prefetch what is read next of the operand that streams from memory, at a pace
 * that lasts as long as the span. That is a's next strip if there are few columns, and otherwise
 * the next block of weights; but a single strip has no time to spare, and stays a little ahead. */
emll_lookahead emll_look_ahead(const block *w, int64_t tiles, int64_t steps_per_prefetch) {
  enum { LEAD_BYTES = 1024 };
  const emll_problem *p = w->p;
  const emll_path *path = w->path;
  int64_t b_size = size_of(p->b.type), a_row = w->a.stride * path->a_size;
  const char *operand = w->b.data;
  int64_t depth = path->direct ? w->b.stride : w->steps * path->depth;
  int64_t bytes = round_up(w->columns, path->columns) * depth * b_size;
  bool is_last = w->column + w->columns == p->n && w->plan->depth == p->k;
  int64_t lead = bytes;
  if (w->plan->streams_a) {
    operand = w->a.data, bytes = w->rows * a_row, lead = larger(EMLL_MAX_ROWS * a_row, LEAD_BYTES);
  } else if (w->rows <= w->variant->rows) {
    lead = LEAD_BYTES + path->direct * path->columns * w->b.stride * b_size;
    if (bytes <= lead && is_last) bytes = 0;
  } else if (is_last) {
    bytes = 0;
  }
  if (!bytes || !steps_per_prefetch) return (emll_lookahead){(uintptr_t)operand, 0};
  int64_t prefetches = tiles * larger(w->steps / steps_per_prefetch, 1);
  int64_t pace = ceil_div(bytes, prefetches);
  /* Part of the next block is better than none, but a short lead would be lost at once. */
  if (pace > EMLL_CACHE_LINE)
    pace = lead < bytes && pace > EMLL_CACHE_LINE * 5 / 4 ? 0 : EMLL_CACHE_LINE;
  return (emll_lookahead){(uintptr_t)operand + (uintptr_t)lead, (uintptr_t)pace};
}

INLINE void run_strips(const block *w, span *s, emll_gemm_kernel *kernel, int64_t row,
                       int64_t count) {
  const emll_problem *p = w->p;
  const char *a = w->a.data + (row >> (w->path->row_group - 1)) * w->a.stride * w->path->a_size;
  kernel(a, w->a.stride, s->b.data, s->b.stride, w->steps, count, s->panels,
         s->c.data + row * s->c.stride * s->c_size, s->c.stride,
         s->start + row * w->start.stride * size_of(p->sum_type), w->start.stride, w->start_step,
         p->limits, s->multipliers, s->shifts, p->channels.step, &s->ahead);
}

static void run_panels(const block *w, span *s, bool fused, bool looks_ahead) {
  emll_strips strips = strips_of(w->variant, w->rows);
  if (looks_ahead)
    s->ahead = emll_look_ahead(w, strips.count * s->panels, w->variant->steps_per_prefetch);
  for (emll_strip_run run = {.left = strips}; next_run(&run, w->path, w->rows);)
    run_strips(w, s, w->variant->kernels[fused][run.height - 1], run.row, run.count);
}

/* Leaves `s` with a packed copy of the columns beyond the whole panels. */
static void run_in_place(const block *w, span *s) {
  int64_t size = size_of(w->p->b.type), width = w->path->columns, whole = s->panels * width;
  int64_t strips = ceil_div(w->rows, EMLL_IN_PLACE_ROWS);
  s->ahead.pace = (uintptr_t)(w->steps * s->b.stride * size);
  for (int64_t row = 0, height; whole && strips; row += height, strips--) {
    height = ceil_div(w->rows - row, strips);
    run_strips(w, s, w->variant->in_place[height - 1], row, 1);
  }
  region rest = {w->scratch->packed_b, width};
  if (whole < w->columns)
    emll_copy_rows((region){s->b.data + whole * size, s->b.stride}, rest, w->steps,
                   w->columns - whole, size);
  s->b = rest;
}

INLINE void skip_columns(const block *w, span *s, int64_t columns, int64_t b_elements) {
  const emll_problem *p = w->p;
  s->b.data += b_elements * size_of(p->b.type);
  s->c.data += columns * s->c_size;
  s->start += columns * w->start_step * size_of(p->sum_type);
  s->multipliers += columns * p->channels.step, s->shifts += columns * p->channels.step;
}

/* Runs `strips` of edge tiles, in pairs as far as they go if there is a kernel for that. */
static void run_paired_tiles(const block *w, span s, emll_gemm_kernel *const *kernels, int64_t row,
                             int64_t strips) {
  int64_t pairs = kernels[1] ? s.panels / 2 : 0, left = s.panels - 2 * pairs, stride = s.b.stride;
  if (pairs) {
    s.panels = pairs, s.b.stride = 2 * stride;
    run_strips(w, &s, kernels[1], row, strips);
    skip_columns(w, &s, 2 * pairs * w->path->edge_columns, 2 * pairs * stride);
    s.ahead.pace = 0;
  }
  s.panels = left, s.b.stride = stride;
  if (left) run_strips(w, &s, kernels[0], row, strips);
}

INLINE void run_edge_tiles(const block *w, span *s, bool fused, bool looks_ahead) {
  int64_t vectors = w->rows / EMLL_MAX_ROWS * larger(s->panels & -2, 1);
  if (looks_ahead && vectors)
    s->ahead = emll_look_ahead(w, vectors, w->variant->steps_per_edge_prefetch);
  for (int64_t row = 0; row < w->rows; s->ahead.pace = 0) {
    int log_height = 63 - __builtin_clzll((uint64_t)smaller(w->rows - row, EMLL_MAX_ROWS));
    int64_t strips = (w->rows - row) >> log_height;
    emll_gemm_kernel *const *kernels = w->variant->edges[fused][log_height];
    if (s->panels > 1) run_paired_tiles(w, *s, kernels, row, strips);
    else run_strips(w, s, kernels[0], row, strips);
    row += strips << log_height;
  }
}

/* Edge tiles do a little less in a cycle, and one under four rows high waits for its own sums. */
INLINE bool edge_tiles_are_faster(const block *w, int64_t columns) {
  int64_t width = w->path->edge_columns;
  int64_t rows = (w->rows & -4) + 4 * ((w->rows & 1) + (w->rows >> 1 & 1));
  return columns <= width ||
         (width && 9 * round_up(columns, width) * rows < 8 * w->rows * w->path->columns);
}

INLINE const void *padded_copy(void *room, const void *values, int64_t count, int64_t size) {
  emll_copy_rows((region){(char *)values, 0}, (region){room, 0}, 1, count, size);
  return room;
}

/* Kernels read and write whole tiles, so what ends within one goes through the scratch. */
INLINE void run_last_columns(const block *w, span *s, bool fused, bool padded, int64_t columns) {
  const emll_problem *p = w->p;
  emll_gemm_scratch *scratch = w->scratch;
  bool edge = edge_tiles_are_faster(w, columns);
  int64_t width = edge ? w->path->edge_columns : w->path->columns;
  region c = s->c;
  s->panels = units_for(columns, width);
  if (columns & (width - 1)) {
    if (!padded) s->c = (region){scratch->staged_c, s->panels * width};
    if (p->bias && w->start.data == p->bias + w->column * size_of(p->sum_type))
      s->start = padded_copy(scratch->edge_start, s->start, columns, size_of(p->sum_type));
    if (fused && p->channels.step) {
      s->multipliers = padded_copy(scratch->edge_multipliers, s->multipliers, columns, 4);
      s->shifts = padded_copy(scratch->edge_shifts, s->shifts, columns, 4);
    }
    if (w->path->direct && w->steps) {
      region b = {scratch->packed_b, w->steps};
      emll_copy_rows(s->b, b, columns, w->steps, size_of(p->b.type));
      s->b = b;
    }
  }
  bool looks_ahead = w->plan->streams_a && columns == w->columns;
  s->ahead = (emll_lookahead){(uintptr_t)s->b.data, 0};
  if (edge) {
    s->b.stride = width * w->path->depth;
    run_edge_tiles(w, s, fused, looks_ahead);
  } else {
    run_panels(w, s, fused, looks_ahead);
  }
  if (s->c.data != c.data) emll_copy_rows(s->c, c, w->rows, columns, s->c_size);
}

/* Whether a panel is so long that it pushes a single row out of L1. */
INLINE bool suits_twins(const block *w, const span *s, bool fused) {
  return w->rows == 1 && s->panels > 1 && w->steps * EMLL_CACHE_LINE >= w->variant->tile_bytes &&
         w->variant->twins[fused];
}

static void run_twins(const block *w, span *s, bool fused) {
  /* An odd number, or the two would often meet in the same sets of the cache. */
  int64_t pairs = (s->panels / 2 - 1) | 1, half = pairs * w->path->columns;
  w->variant->twins[fused](w->a.data, 0, s->b.data, s->b.stride, w->steps, 1, pairs, s->c.data,
                           half, s->start, half * w->start_step, w->start_step, w->p->limits, NULL,
                           NULL, 0, &s->ahead);
  skip_columns(w, s, 2 * half, 2 * pairs * s->b.stride);
  s->panels -= 2 * pairs;
}

void emll_multiply_block(const block *w, bool fused, region c, bool padded) {
  const emll_problem *p = w->p;
  int64_t width = w->path->columns, whole = w->columns & -width;
  int64_t step = p->channels.step;
  span s = {in_units(whole, width),
            size_of(fused ? p->c.type : p->sum_type),
            w->b,
            c,
            w->start.data,
            p->channels.multipliers + w->column * step,
            p->channels.shifts + w->column * step,
            {(uintptr_t)w->b.data, 0}};
  if (p->b_in_place) {
    run_in_place(w, &s);
    skip_columns(w, &s, whole, 0);
  } else if (whole) {
    while (suits_twins(w, &s, fused)) run_twins(w, &s, fused);
    if (s.panels) run_panels(w, &s, fused, w->plan->streams_a || w->plan->streams_b);
    int64_t columns = s.panels * width;
    skip_columns(w, &s, columns, (w->path->direct ? columns : s.panels) * s.b.stride);
  }
  if (whole < w->columns) run_last_columns(w, &s, fused, padded, w->columns - whole);
}
