/* A product of unpacked operands has up to four routes: b is packed into panels or read directly,
 * in the product as given or in its transpose, where a takes b's part. This estimates what each
 * costs, counted in multiply instructions.
 */
#include "route.h"

enum {
  MOVE = 5,      /* packing a vector */
  LANE_SUMS = 3, /* starting a direct kernel's sum, and adding up its lanes */
  ROW_SUM = 10,  /* starting and ending the sum of a row, in moves */
  SHORT_PASS = 2 /* a direct kernel's pass over less than a vector */
};
static const float TRANSPOSING = 1.5f; /* in moves */

/* The vectors in a row of a or a column of b, and the cost of one result on each kind of path. */
typedef struct {
  float vectors, panel_result, direct_result;
} rates;

/* An operand `lies` well if it is row-major, or for b column-major. */
typedef struct {
  int64_t m, n;
  bool a_lies, b_lies, c_lies;
  bool a_has_zero_point, b_has_zero_point;
} product;

static rates rates_of(const emll_problem *p, const emll_variant *direct) {
  rates r = {(float)(p->k * size_of(p->b.type)) / 16,
             (float)in_units(round_up(p->k, p->variant->path->depth) * size_of(p->sum_type),
                             p->variant->path->depth) /
                 16,
             0};
  if (!direct) return r;
  /* It loads more for each multiply: with `up_to` rows, as much as packing would cost. What is left
   * of K after its whole vectors takes a pass for each quarter, and then for each element. */
  int64_t quarter = in_units(4, direct->path->a_size);
  int64_t short_passes = (in_units(p->k, quarter) & 3) + (p->k & (quarter - 1));
  r.direct_result = r.panel_result + MOVE * r.vectors / (float)direct->up_to +
                    (float)(LANE_SUMS + SHORT_PASS * short_passes);
  return r;
}

/* These two count whole rows or columns moved. What is too narrow for vectors goes a lane at a
 * time. */
static float moves_of_b(const emll_problem *p, const emll_path *path, product x) {
  if (path->direct) return 0;
  bool collides = !(x.n * size_of(p->b.type) & (EMLL_COLLIDING_BYTES - 1));
  if (!x.b_lies && suits_in_place(p, x.m + x.a_has_zero_point, x.n, collides))
    return (float)x.n / 2;
  int64_t side = packed_together(path, size_of(p->b.type));
  if (x.b_lies) return (float)(x.n + (x.n & (side - 1)) * (side - 1));
  return (float)(x.n + (path->depth > 1) * (x.n & (path->columns - 1)) * side);
}

static float moves_of_a(const emll_problem *p, const emll_path *path, product x) {
  int64_t size = size_of(p->a.type), side = in_units(16, size);
  bool collides = x.m > 3 && !(p->k * path->a_size & (EMLL_COLLIDING_BYTES - 1));
  bool is_short = p->k & (path->depth - 1) && x.m <= EMLL_MOST_COPIED_ROWS;
  bool packs = path->pack_rows[p->a.type] || (x.a_lies && (collides || is_short));
  float transposing = x.a_lies ? 0 : smaller(x.m, p->k) < side ? (float)side : TRANSPOSING;
  return (float)x.m * (transposing + (float)(packs * in_units(path->a_size, size)));
}

static float moves_of_c(const emll_problem *p) {
  return TRANSPOSING * (float)(p->m * p->n * size_of(p->c.type)) / 16;
}

/* A vector has either order. */
static bool c_lies_transposed(const emll_problem *p) {
  return p->c.order != EMLL_ROW_MAJOR || p->m == 1 || (p->n == 1 && p->c.stride == 1);
}

static product product_of(const emll_problem *p) {
  return (product){p->m,
                   p->n,
                   p->a.order == EMLL_ROW_MAJOR,
                   p->b.order == EMLL_COLUMN_MAJOR,
                   p->c.order == EMLL_ROW_MAJOR,
                   p->a.zero_point,
                   has_b_zero_point(p)};
}

static product transposed_product(const emll_problem *p) {
  return (product){p->n,
                   p->m,
                   p->b.order == EMLL_COLUMN_MAJOR,
                   p->a.order == EMLL_ROW_MAJOR,
                   c_lies_transposed(p),
                   has_b_zero_point(p),
                   p->a.zero_point};
}

static float cost(const emll_problem *p, const emll_path *path, bool transposed, rates r) {
  product x = transposed ? transposed_product(p) : product_of(p);
  float moved = r.vectors * (moves_of_a(p, path, x) + moves_of_b(p, path, x));
  if (!x.c_lies) moved += moves_of_c(p);
  /* A zero point takes the sums of the other operand, and b's also a start for each result. */
  if (x.a_has_zero_point) moved += r.vectors * (float)x.n / 2;
  if (x.b_has_zero_point) moved += (float)x.m * (r.vectors + (float)(x.n / 4 + ROW_SUM));
  int64_t columns = round_up(x.n, path->edge_columns ? path->edge_columns : path->columns);
  /* A further tile of one vector reads all of a again, for few multiplies. */
  if (columns > path->edge_columns) columns += (columns & path->edge_columns) / 4;
  return MOVE * moved +
         (float)(x.m * columns) * (path->direct ? r.direct_result : r.panel_result + 1);
}

emll_route emll_choose_route(const emll_problem *p, const emll_variant *direct,
                             bool may_transpose) {
  rates r = rates_of(p, direct);
  emll_route best = {false, false};
  float lowest = cost(p, p->variant->path, false, r), results = (float)(p->m * p->n);
  float turning = c_lies_transposed(p) ? 0 : MOVE * moves_of_c(p);
#pragma GCC unroll 3
  for (int other = 1; other < 4; other++) {
    emll_route route = {other >> 1, other & 1};
    bool b_lies = route.transposed ? p->a.order == EMLL_ROW_MAJOR : p->b.order == EMLL_COLUMN_MAJOR;
    if ((route.transposed && !may_transpose) || (route.direct && !(direct && b_lies))) continue;
    /* A small call notices each estimate, and the results alone may already cost too much. */
    float least = results * (route.direct ? r.direct_result : r.panel_result + 1);
    if (least + (route.transposed ? turning : 0) >= lowest) continue;
    const emll_path *path = route.direct ? direct->path : p->variant->path;
    float estimate = cost(p, path, route.transposed, r);
    if (estimate < lowest) lowest = estimate, best = route;
  }
  return best;
}
