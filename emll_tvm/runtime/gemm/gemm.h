/* One GEMM call passes through these steps:
 *
 *   problem.c  checks the descriptor and reduces it to an emll_problem, through simplify.h
 *   route.c    chooses which operand is packed, if either
 *   plan.c     chooses block sizes and threads, within those of a tuned plan if there is one
 *   blocks.c   walks the blocks, and packs their operands
 *   tiles.c    covers each block with calls of the kernels
 *   dynamic.c  does the last two for float inputs and quantized weights
 */
#ifndef EMLL_GEMM_H
#define EMLL_GEMM_H

#include "base/context.h"
#include "base/matrix.h"
#include "base/requantization.h"
#include "strips.h"
#include "weights.h"

/* What turns finished sums into the result. */
typedef enum {
  EMLL_STAGE_NONE,
  EMLL_STAGE_FUSED, /* the GEMM kernel's own clamp or requantization */
  EMLL_STAGE_REQUANTIZE,
  EMLL_STAGE_BLEND,
} emll_stage;

typedef struct {
  int64_t m, n, k, batch;
  emll_matrix a, b, c;
  const emll_weights *weights;
  const emll_variant *variant;
  const emll_tuned_plan *tuned; /* or NULL */
  int thread_limit;
  emll_type sum_type;
  const char *bias;
  const int32_t *b_zero_points;
  emll_stage stage;
  bool reads_c, transposed;
  bool b_in_place; /* it is row-major, and goes to the variant's in-place kernels */
  emll_constant limits[4], factors[2]; /* as in kernel_table.h */
  emll_rounding rounding;
  emll_channels channels;
} emll_problem;

typedef struct {
  int64_t rows, columns, depth; /* of a block */
  int threads;
  bool pack_a;
  bool streams_a, streams_b; /* it is read in the order in which it lies, and can be prefetched */
} emll_plan;

/* Rows of a that end within a step are all copied, up to this many. Of a taller, dense a, only the
 * last strip is. */
enum { EMLL_MOST_COPIED_ROWS = 32 };

/* How unpacked operands reach the kernels. */
typedef struct {
  bool transposed, direct;
} emll_route;

/* Blocks are planned to fit here. */
enum { EMLL_BLOCK_SIDE = 4096 };
typedef struct {
  char packed_b[512 << 10];
  char packed_a[384 << 10];
  char transposed_a[256 << 10];
  char sums[512 << 10];
  char staged_c[256 << 10]; /* results on their way to a column-major c, or to c's last columns */
  int32_t column_sums[EMLL_BLOCK_SIDE], column_start[EMLL_BLOCK_SIDE], row_sums[EMLL_BLOCK_SIDE];
  float row_scales[EMLL_BLOCK_SIDE]; /* of a dynamic product, with these */
  int32_t row_zero_points[EMLL_BLOCK_SIDE];
  int32_t edge_start[EMLL_MAX_COLUMNS], edge_multipliers[EMLL_MAX_COLUMNS],
      edge_shifts[EMLL_MAX_COLUMNS];
} emll_gemm_scratch;
_Static_assert(sizeof(emll_gemm_scratch) <= EMLL_USABLE_SCRATCH, "the scratch is too large");

emll_status emll_find_variant(const emll_context *context, emll_type a, emll_type weights,
                              emll_type sums, const emll_variant **variant);
emll_status emll_variant_of(const emll_context *context, emll_product product,
                            const emll_variant **variant);
emll_status emll_read_problem(const emll_context *context, const emll_gemm_desc *gemm,
                              emll_problem *problem);
/* Refuses what emll_gemm would, and runs nothing. */
emll_status emll_check_gemm(const emll_context *context, const emll_gemm_desc *gemm);
/* `direct` may be NULL. */
emll_route emll_choose_route(const emll_problem *problem, const emll_variant *direct,
                             bool may_transpose);
emll_plan emll_make_plan(const emll_problem *problem);
emll_status emll_run_blocks(emll_context *context, const emll_problem *problem,
                            const emll_plan *plan, const emll_execution *execution);

static inline emll_status check_flags(const emll_gemm_desc *gemm) {
  EMLL_REQUIRE(!(gemm->flags & ~(uint32_t)(EMLL_WRAP_AROUND | EMLL_PACK_BIAS)),
               "flags has an unknown bit set");
  return EMLL_OK;
}

/* Sums each row of `matrix`, from `first` on, onto `initial`. */
static inline void sum_rows(const emll_table *table, const emll_matrix *matrix, const void *first,
                            int64_t rows, int64_t columns, int64_t initial, int32_t *sums) {
  if (matrix->order == EMLL_ROW_MAJOR)
    table->sum_rows[matrix->type](first, matrix->stride, sums, rows, columns, initial);
  else table->sum_columns[matrix->type](first, matrix->stride, sums, columns, rows, initial);
}

/* Packing leaves the columns beyond the last one as they were. */
static inline void clear_last_panel(char *panels, int64_t panel_bytes, int64_t n, int64_t width) {
  if (n & (width - 1)) memset(panels + in_units(n, width) * panel_bytes, 0, (size_t)panel_bytes);
}

/* The kernels for the core that the calling thread is on now. */
static inline const emll_variant *local_variant(const emll_context *context,
                                                const emll_problem *problem) {
  const emll_path *path = problem->variant->path;
  int recipe = local_recipe(context);
  if (problem->tuned && problem->tuned->recipe == recipe) return problem->variant;
  return context->variants[recipe][path->product][path->direct];
}

static inline emll_type sum_type_of(emll_product product) {
  return product >= EMLL_PRODUCT_S8 ? EMLL_S32 : product == EMLL_PRODUCT_F16 ? EMLL_F16 : EMLL_F32;
}

static inline bool requantizes(const emll_problem *problem) {
  return !is_float(problem->c.type) && problem->c.type != EMLL_S32;
}

/* Packing gives a the weights' signedness, which moves its values, and so its zero point. */
static inline uint32_t packed_zero_point(emll_type a, int32_t zero_point, emll_type b) {
  int32_t moved = is_byte(a) ? emll_types[b].lowest - emll_types[a].lowest : 0;
  return (uint32_t)zero_point + (uint32_t)moved;
}

static inline bool has_b_zero_point(const emll_problem *problem) {
  return problem->b.zero_point || problem->b_zero_points;
}

/* Elements from one group of packed rows to the next. An odd number of cache lines keeps the rows
 * of a tile in different sets of the cache. */
static inline int64_t packed_a_stride(const emll_path *path, int64_t depth) {
  int64_t bytes = round_up(depth, path->depth) * path->row_group * path->a_size;
  if (path->product == EMLL_PRODUCT_F32_S4)
    bytes = units_for(depth, EMLL_INT4_BLOCK) *
            (EMLL_INT4_BLOCK * path->row_group * path->a_size + path->block_header);
  return in_units((units_for(bytes, EMLL_CACHE_LINE) | 1) * EMLL_CACHE_LINE, path->a_size);
}

#endif
