/* A product of unpacked operands has up to four routes: b is packed into panels or read directly,
 * in the product as given or in its transpose, where a takes b's part. This estimates what each
 * costs, counted in multiply instructions.
 */
#include "route.h"

enum {
  MOVE = 5,      /* packing or transposing a vector */
  LANE_SUMS = 3, /* starting a direct kernel's sum, and adding up its lanes */
  SHORT_PASS = 2 /* a direct kernel's pass over less than a vector */
};
/* Rows of a multiple of this length may share a set of L1, and are then copied. */
enum { COLLIDING_BYTES = 8192 };

/* The vectors in a row of a or a column of b, and the cost of one result on each kind of path. */
typedef struct {
  float vectors, panel_result, direct_result;
} rates;

/* An operand `lies` well if it is row-major, or for b column-major. */
typedef struct {
  int64_t m, n;
  bool a_lies, b_lies, c_lies;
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

static float cost(const emll_problem *p, const emll_path *path, product x, rates r) {
  bool collides = x.a_lies && x.m > 3 && !(p->k * path->a_size & (COLLIDING_BYTES - 1));
  bool packs_a = path->pack_rows[p->a.type] || collides ||
                 (p->k & (path->depth - 1) && x.m <= EMLL_MOST_COPIED_ROWS);
  int64_t a_moves = !x.a_lies + packs_a * in_units(path->a_size, size_of(p->a.type));
  float moved = r.vectors * (float)(x.m * a_moves + (path->direct ? 0 : x.n));
  if (!x.c_lies) moved += (float)(x.m * x.n) * (float)size_of(p->c.type) / 16;
  int64_t columns = round_up(x.n, path->edge_columns ? path->edge_columns : path->columns);
  return MOVE * moved +
         (float)(x.m * columns) * (path->direct ? r.direct_result : r.panel_result + 1);
}

emll_route emll_choose_route(const emll_problem *p, const emll_variant *direct,
                             bool may_transpose) {
  rates r = rates_of(p, direct);
  product x = {p->m, p->n, p->a.order == EMLL_ROW_MAJOR, p->b.order == EMLL_COLUMN_MAJOR,
               p->c.order == EMLL_ROW_MAJOR};
  emll_route best = {false, false};
  float lowest = HUGE_VALF;
  for (int transposed = 0; transposed <= may_transpose; transposed++) {
    for (int directly = 0; directly <= (direct && x.b_lies); directly++) {
      float estimate = cost(p, directly ? direct->path : p->variant->path, x, r);
      if (estimate < lowest) lowest = estimate, best = (emll_route){transposed, directly};
    }
    bool is_vector = smaller(x.m, x.n) == 1 && x.c_lies && (x.m == 1 || p->c.stride == 1);
    x = (product){x.n, x.m, x.b_lies, x.a_lies, !x.c_lies || is_vector};
  }
  return best;
}
