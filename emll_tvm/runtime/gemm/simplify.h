/* Rewrites a problem as an equal one that runs faster. It is a header so that descriptor.c can
 * inline it, which a small call notices.
 */
#pragma once

#include "route.h"
#include "scratch.h"
#include "tuned_plans.h"

/* A dense vector has either order, so give it the one that needs no transposing. */
static void prefer_order(emll_matrix *matrix, emll_order order, int64_t lines, int64_t length) {
  if (matrix->order != order && lines == 1 && matrix->stride == 1)
    matrix->order = order, matrix->stride = length;
}

static void prefer_orders(emll_problem *p) {
  prefer_order(&p->a, EMLL_ROW_MAJOR, p->m, p->k);
  prefer_order(&p->b, EMLL_COLUMN_MAJOR, p->n, p->k);
  prefer_order(&p->c, EMLL_ROW_MAJOR, p->m, p->n);
}

/* The transposed product is the same, unless something belongs to the columns. */
static bool can_transpose(const emll_problem *p) {
  return !(p->bias || p->b_zero_points || p->data.channel_step) && p->a.type == p->b.type;
}

static void transpose(emll_problem *p) {
  emll_matrix a = p->a;
  int64_t m = p->m;
  p->a = transposed(p->b), p->b = transposed(a), p->c = transposed(p->c);
  p->m = p->n, p->n = m;
}

/* If a batch shares its weights and its rows follow each other, it is one taller product. */
static void stack_batch(emll_problem *p) {
  bool stacked = p->a.order == EMLL_ROW_MAJOR && p->a.batch_stride == p->m * p->a.stride &&
                 p->c.order == EMLL_ROW_MAJOR && p->c.batch_stride == p->m * p->c.stride;
  if (p->batch > 1 && stacked && !p->b.batch_stride) p->m *= p->batch, p->batch = 1;
}

/* One or two columns would leave most lanes of a tile idle. They are better read directly, as the
 * rows of the transposed product. */
INLINE bool is_narrow(const emll_problem *p, const emll_variant *direct) {
  return p->n <= 2 && direct && p->b.type == EMLL_F32 && p->k >= 32 && p->m >= 8 && !p->scales &&
         p->a.order == EMLL_ROW_MAJOR;
}

/* Leaves nothing that belongs to the columns. A single panel of floats is a row-major matrix. */
static void free_columns(emll_problem *p) {
  const emll_weights *weights = p->weights;
  p->row_bias = weights && weights->has_start ? weights->sections[EMLL_START] : p->bias;
  p->bias = NULL, p->weights = NULL;
  if (weights) p->b.data = weights->sections[EMLL_PANELS], p->b.stride = weights->columns;
}

INLINE emll_route route_of(emll_problem *p, const emll_variant *direct) {
  if (is_narrow(p, direct)) return free_columns(p), (emll_route){true, true};
  if (p->weights) return (emll_route){false, false};
  /* The smallest products have no time for estimates. */
  bool few_rows = direct && p->m <= 4 && p->n >= 4 && p->b.order == EMLL_COLUMN_MAJOR;
  return few_rows ? (emll_route){false, true} : emll_choose_route(p, direct, can_transpose(p));
}

INLINE void follow_route(emll_problem *p, const emll_variant *direct, emll_route route) {
  if (route.direct) p->variant = direct;
  if (p->tuned) {
    /* A change of path would change the order of a float's sum. */
    bool may_change =
        direct && !p->weights && p->b.order == EMLL_COLUMN_MAJOR && !is_float(p->b.type);
    if (may_change || p->tuned->variant->path == p->variant->path) p->variant = p->tuned->variant;
    else p->tuned = NULL;
  }
  p->b_in_place = false;
  if (p->weights || p->b.order != EMLL_ROW_MAJOR) return;
  /* Before a clamp, tiles in place add a bias in another order. That must not depend on the core.
   */
  bool shows = p->bias && p->epilogue == EMLL_CLAMP;
  int64_t way_bytes = shows ? EMLL_COLLIDING_BYTES : l1_way_bytes(p->variant);
  bool collides = !(p->b.stride * size_of(p->b.type) & (way_bytes - 1));
  p->b_in_place = suits_in_place(p, p->m + !!p->a.zero_point, p->n, collides);
}

/* NEON keeps what would not repay a change of mode, or would leave most of the unit idle. */
static const emll_variant *matrix_variant(const emll_context *context, const emll_problem *p) {
  const emll_variant *unit = other_variant(context, p->variant->path->product, EMLL_ON_MATRIX_UNIT);
  bool suits = unit && p->m >= EMLL_FEWEST_MATRIX_ROWS && p->n >= EMLL_FEWEST_MATRIX_COLUMNS &&
               p->k && (double)p->m * (double)(p->n * p->k) >= unit->least_work &&
               (!p->product->dynamic || p->k <= EMLL_LONGEST_MATRIX_K);
  return suits ? unit : NULL;
}

INLINE void choose_kernels(const emll_context *context, int recipe, emll_problem *p) {
  const emll_variant *direct = other_variant(context, p->variant->path->product, EMLL_DIRECT);
  bool has_unit = EMLL_MATRIX_UNIT && __builtin_expect(context->matrix_units, 0);
  const emll_variant *unit = has_unit ? matrix_variant(context, p) : NULL;
  if (unit) p->variant = unit;
  p->tuned = context->tuned_shapes & shape_bit(p->m, p->n, p->k) && !p->is_wide
                 ? emll_find_tuned_plan(context, recipe, p)
                 : NULL;
  if (unit) {
    follow_route(p, NULL, (emll_route){false, false});
    /* Threads that share a unit would only take turns on it. */
    if (!p->tuned || p->tuned->thread_limit != p->thread_limit)
      p->thread_limit = (int)smaller(p->thread_limit, context->matrix_units);
    return;
  }
  emll_route route = route_of(p, direct);
  /* Panels add in the same order either way. */
  if (p->tuned && !p->weights && !is_narrow(p, direct) && can_transpose(p) && !route.direct &&
      !p->tuned->variant->path->direct)
    route.transposed = p->tuned->transposed;
  if (p->tuned && p->tuned->fixed && route.transposed != p->tuned->transposed) p->tuned = NULL;
  if ((p->transposed = route.transposed)) {
    transpose(p);
    prefer_orders(p);
    if (!p->row_bias) stack_batch(p); /* which would have too few values for more rows */
  }
  follow_route(p, direct, route);
}
