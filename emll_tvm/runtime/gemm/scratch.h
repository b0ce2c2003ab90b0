/* A thread's scratch memory, and the blocks that must fit into it. */
#pragma once

#include "problem.h"
#include "script.h"

typedef struct {
  int64_t rows, columns, depth; /* of a block */
  int threads;
  bool pack_a;
  bool goes_across; /* a thread's next block has the same rows of a, not the same weights */
  bool spreads_a, spreads_b; /* its lines share a set of L1, and are copied to be transposed */
  bool streams_a, streams_b; /* it is read in the order in which it lies, and can be prefetched */
} emll_plan;

typedef struct {
  char packed_b[512 << 10];
  char packed_a[384 << 10];
  char transposed_a[256 << 10];
  char sums[512 << 10];
  /* Results on their way to a column-major c, or to c's last columns. Packing b and
   * summing its columns borrow it. */
  char staged_c[256 << 10];
  int32_t column_sums[EMLL_BLOCK_SIDE], column_start[EMLL_BLOCK_SIDE], row_sums[EMLL_BLOCK_SIDE];
  emll_row_factors row_factors[EMLL_BLOCK_SIDE];
  /* The last columns of a caller's arrays, with room for a tile to read beyond them. */
  int32_t edge_start[EMLL_MAX_COLUMNS];
  emll_repeated_factor edge_factors;
} emll_gemm_scratch;
_Static_assert(sizeof(emll_gemm_scratch) <= EMLL_USABLE_SCRATCH, "the scratch is too large");

#define EMLL_ROOM(field) ((int64_t)sizeof((emll_gemm_scratch *)0)->field)

/* What `sums` holds for each result. A wide product has its totals after all its sums. */
static inline int64_t sum_bytes(const emll_problem *p) {
  return size_of(p->sum_type) + p->is_wide * (int64_t)sizeof(int64_t);
}

/* Moves the parts of the scratch that a script uses next to each other, and returns their bytes. */
int64_t emll_compact_scratch(const emll_problem *problem, const emll_plan *plan, emll_step *steps,
                             int64_t count);

enum { EMLL_L1_WAYS = 4 };
enum { EMLL_IN_PLACE_DEPTH = 16 }; /* of a block, unless its rows would share a set of L1 */

/* Lines this far apart compete for one set of L1, which holds a little more than `tile_bytes`. */
static inline int64_t l1_way_bytes(const emll_variant *variant) {
  enum { LONGEST = 16 << 10 };
  int64_t l1 = INT64_C(1) << (64 - __builtin_clzll((uint64_t)variant->tile_bytes - 1));
  return smaller(l1 / EMLL_L1_WAYS, LONGEST);
}

/* The columns that a direct path reads may fill a whole set of L1. Large arrays start near the
 * start of a page, as the scratch does, so its copy of a starts half a page further on. */
static inline int64_t packed_a_offset(const emll_path *path) { return path->direct * 2048; }

/* The matrix unit keeps a transposed strip of a in packed_b, after any weights that are there. */
static inline int64_t room_for_b(const emll_problem *p) {
  return EMLL_ROOM(packed_b) >> on_matrix_unit(p->variant->path);
}

static inline char *matrix_strip(const emll_problem *p, emll_gemm_scratch *scratch) {
  return scratch->packed_b + (p->weights ? 0 : room_for_b(p));
}
_Static_assert(EMLL_MATRIX_ROWS *EMLL_LONGEST_MATRIX_K <= EMLL_ROOM(packed_b), "no room");

/* An odd number of cache lines keeps neighbouring rows in different sets of the cache. */
static inline int64_t spread_stride(int64_t length, int64_t size) {
  return in_units((units_for(length * size, EMLL_CACHE_LINE) | 1) * EMLL_CACHE_LINE, size);
}

/* Of the sums and the staged results of a block. Only long rows would share sets of the cache. */
enum { EMLL_LONG_ROW = 512 };
static inline int64_t result_stride(const emll_path *path, int64_t columns) {
  int64_t whole = round_up(columns, path->columns);
  return whole & (EMLL_LONG_ROW - 1) ? whole : whole + EMLL_CACHE_LINE;
}

/* Among blocks of at most that many columns. */
static inline int64_t widest_result_stride(int64_t columns) {
  return columns + (columns >= EMLL_LONG_ROW) * EMLL_CACHE_LINE;
}

/* Elements from one group of packed rows to the next. */
static inline int64_t packed_a_stride(const emll_path *path, int64_t depth) {
  int64_t step_bytes = path->k_per_step * path->row_group * path->a_size + path->block_header;
  return in_units(spread_stride(units_for(depth, path->k_per_step) * step_bytes, 1), path->a_size);
}
