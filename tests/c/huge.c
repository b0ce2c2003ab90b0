/* Operands beyond 2 GiB, in pages that are mostly never touched. It prints only what goes wrong.
 *
 * "spread": few elements, whose lines or matrices lie up to 4.5 GiB apart.
 * "dense":  every element is read or written, and all but a few are 0.
 */
#define _DEFAULT_SOURCE
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "emll_acl.h"
#include "emll_layers.h"
#include "emll_meta.h"

#define GIB (INT64_C(1) << 30)
#define ARENA_BYTES (9 * GIB)
#define REQUIRE(condition)                                                                    \
  do {                                                                                        \
    if (!(condition)) {                                                                       \
      printf("line %d, case %d: %s (%s)\n", __LINE__, number, #condition, emll_last_error()); \
      exit(100);                                                                              \
    }                                                                                         \
  } while (0)

enum { A, B, C, OPERANDS };
static const int64_t sizes[] = {[EMLL_F32] = 4, [EMLL_F16] = 2, [EMLL_S8] = 1,
                                [EMLL_U8] = 1,  [EMLL_S16] = 2, [EMLL_S32] = 4};
static emll_context *context;
static char *arena;
static int number;

static char *zero_pages(int64_t bytes) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  char *pages = mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
  REQUIRE(pages != MAP_FAILED);
  return pages;
}

typedef struct {
  void *data;
  emll_layout *layout;
  int64_t rows, columns;
} matrix;

static int64_t index_of(matrix x, int64_t batch, int64_t row, int64_t column) {
  bool by_rows = x.layout->order == EMLL_ROW_MAJOR;
  return batch * x.layout->batch_stride + (by_rows ? row : column) * x.layout->stride +
         (by_rows ? column : row);
}

/* From 0 to 3, and another in each case, so that nothing that is left over is right. */
static int value(int operand, int64_t batch, int64_t row, int64_t column) {
  uint64_t key = (uint64_t)((((number * 3 + operand) * 4 + batch) * 64 + row) * 64 + column);
  return (int)(key * key * UINT64_C(0x9e3779b97f4a7c15) >> 62);
}

static void fill(matrix x, int operand, int64_t batches) {
  static const uint16_t halves[] = {0, 0x3c00, 0x4000, 0x4200};
  for (int64_t n = 0; n < batches * x.rows * x.columns; n++) {
    int64_t batch = n / x.columns / x.rows, row = n / x.columns % x.rows, column = n % x.columns;
    int64_t at = index_of(x, batch, row, column);
    int v = value(operand, batch, row, column);
    if (x.layout->type == EMLL_F32) ((float *)x.data)[at] = (float)v;
    else if (x.layout->type == EMLL_S32) ((int32_t *)x.data)[at] = v;
    else if (x.layout->type == EMLL_F16) ((uint16_t *)x.data)[at] = halves[v];
    else if (x.layout->type == EMLL_S16) ((int16_t *)x.data)[at] = (int16_t)v;
    else ((int8_t *)x.data)[at] = (int8_t)v;
  }
}

static double result_at(matrix c, int64_t batch, int64_t row, int64_t column) {
  int64_t at = index_of(c, batch, row, column);
  return c.layout->type == EMLL_F32 ? ((float *)c.data)[at] : (double)((int32_t *)c.data)[at];
}

static void check_product(const emll_gemm_desc *d, matrix c) {
  for (int64_t n = 0; n < d->batch * d->m * d->n; n++) {
    int64_t batch = n / d->n / d->m, row = n / d->n % d->m, column = n % d->n;
    int sum = (int)d->beta * value(C, batch, row, column);
    for (int64_t k = 0; k < d->k; k++)
      sum += (value(A, batch, row, k) - d->a_layout.zero_point) *
             (value(B, batch, k, column) - d->b_layout.zero_point);
    REQUIRE(result_at(c, batch, row, column) == sum);
  }
}

/* The options are bits: the three orders, and whether b is packed first. */
static void spread_product(const emll_type *types, const int64_t *shape, int wide, int options) {
  static int32_t near[OPERANDS][2 * 64 * 64];
  emll_gemm_desc d;
  emll_gemm_desc_init(&d);
  d.batch = shape[0], d.m = shape[1], d.n = shape[2], d.k = shape[3], d.beta = ++number % 3 == 0;
  matrix x[OPERANDS] = {{near[A], &d.a_layout, d.m, d.k},
                        {near[B], &d.b_layout, d.k, d.n},
                        {near[C], &d.c_layout, d.m, d.n}};
  for (int n = A; n < OPERANDS; n++) {
    emll_layout *layout = x[n].layout;
    *layout = (emll_layout){types[n], (emll_order)(options >> n & 1), 64, 64 * 64, 0, {0}};
    layout->zero_point = types[n] == EMLL_U8 ? 1 + n : 0;
    int64_t lines = layout->order == EMLL_ROW_MAJOR ? x[n].rows : x[n].columns;
    int64_t room = ARENA_BYTES / sizes[types[n]];
    if (n == wide) x[n].data = arena;
    if (n == wide && d.batch > 1) layout->batch_stride = room / d.batch;
    if (n == wide && d.batch == 1) layout->stride = room / lines;
    fill(x[n], n, d.batch);
  }
  d.a = x[A].data, d.b = x[B].data, d.c = x[C].data;
  emll_weights *weights = NULL;
  if (options & 8 && d.batch == 1) {
    REQUIRE(emll_pack_weights(context, &d, &weights) == EMLL_OK);
    d.b = NULL, d.packed_b = weights;
  }
  REQUIRE(emll_gemm(context, &d) == EMLL_OK);
  check_product(&d, x[C]);
  emll_free_weights(weights);
}

static void spread_add_mul_add(int64_t rows) {
  enum { CHANNELS = 37 };
  float mul[CHANNELS], add[CHANNELS];
  for (int n = 0; n < CHANNELS; n++) mul[n] = (float)n, add[n] = -7;
  emll_layout layout = {.type = EMLL_F32, .stride = ARENA_BYTES / 4 / rows};
  float *small = calloc((size_t)rows * CHANNELS, sizeof *small);
  matrix wide = {arena, &layout, rows, CHANNELS};
  number++, fill(wide, A, 1);
  emll_acl_add_mul_add_desc d;
  emll_acl_add_mul_add_desc_init(&d);
  d.type = EMLL_ACL_F32, d.rows = rows, d.channels = CHANNELS, d.mul = mul, d.add = add;
  d.x1 = d.out = arena, d.x2 = small, d.x1_stride = d.out_stride = layout.stride;
  REQUIRE(emll_acl_add_mul_add(context, &d) == EMLL_OK);
  for (int64_t row = 0; row < rows; row++)
    for (int n = 0; n < CHANNELS; n++)
      REQUIRE(result_at(wide, 0, row, n) == value(A, 0, row, n) * n - 7);
  free(small);
}

static void spread(void) {
  static const emll_type kinds[][OPERANDS] = {
      {EMLL_F32, EMLL_F32, EMLL_F32}, {EMLL_F16, EMLL_F16, EMLL_F32},
      {EMLL_S8, EMLL_S8, EMLL_S32},   {EMLL_U8, EMLL_U8, EMLL_S32},
      {EMLL_U8, EMLL_S8, EMLL_S32},   {EMLL_S16, EMLL_S8, EMLL_S32}};
  static const int64_t shapes[][4] = {{1, 2, 2, 2}, {1, 2, 35, 32}, {1, 13, 35, 32}, {2, 3, 5, 7}};
  arena = zero_pages(ARENA_BYTES);
  for (int kind = 0; kind < 6; kind++)
    for (int shape = 0; shape < 4; shape++)
      for (int wide = A; wide < OPERANDS; wide++)
        for (int options = 0; options < (wide == B ? 16 : 8); options++)
          spread_product(kinds[kind], shapes[shape], wide, options);
  spread_add_mul_add(2), spread_add_mul_add(9);
}

/* ---- Dense. Elements that are not 0 lie at the start, on either side of 2 GiB, and at the end. */

enum { MARKS = 4, SIDE = 1 << 14, LINES = (1 << 17) + 3 };
#define DENSE_BYTES ((int64_t)SIDE * LINES)
static const int64_t marks[MARKS] = {5, 2 * GIB - 1, 2 * GIB + SIDE, DENSE_BYTES - 1};

static void dense_operand(int wide) {
  static int8_t vector[SIDE];
  static int32_t found[LINES], expected[LINES];
  number++;
  for (int n = 0; n < SIDE; n++) vector[n] = (int8_t)(1 + n % 100);
  for (int n = 0; n < MARKS; n++) expected[marks[n] / SIDE] = (n + 1) * vector[marks[n] % SIDE];
  static const int32_t bias[LINES]; /* so that the runtime cannot swap the operands */
  emll_gemm_desc d;
  emll_gemm_desc_init(&d);
  d.a_layout.type = d.b_layout.type = EMLL_S8, d.c_layout.type = EMLL_S32;
  d.b_layout.order = EMLL_COLUMN_MAJOR, d.k = SIDE, d.bias = bias;
  d.c = memset(found, 1, sizeof found);
  if (wide == A) d.a = arena, d.m = LINES, d.b = vector, d.n = 1;
  else d.b = arena, d.n = LINES, d.a = vector, d.m = 1;
  REQUIRE(emll_gemm(context, &d) == EMLL_OK && !memcmp(found, expected, sizeof found));
}

static void dense_sums(void) {
  int64_t found = 0, expected = 0;
  for (int n = 0; n < MARKS; n++) expected += (n + 1) * (n + 1) << marks[n] % 2 * 16;
  emll_layers_sum_squares_desc d;
  emll_layers_sum_squares_desc_init(&d);
  d.count = DENSE_BYTES / 2, d.input = (const int16_t *)arena, d.sum_of_squares = &found;
  REQUIRE(emll_layers_sum_squares(context, &d) == EMLL_OK && found == expected);
}

/* More than 2^31 elements, in place. */
static void dense_clamp(void) {
  emll_meta_transform_desc d;
  emll_meta_transform_desc_init(&d);
  d.count = DENSE_BYTES, d.input = d.output = arena, d.clamp_min = 1, d.clamp_max = 3;
  REQUIRE(emll_meta_clamp(context, &d) == EMLL_OK && !arena[DENSE_BYTES]);
  for (int n = 0; n < MARKS; n++) {
    REQUIRE(arena[marks[n]] == (n < 3 ? n + 1 : 3));
    arena[marks[n]] = 1;
  }
  REQUIRE(arena[0] == 1 && !memcmp(arena, arena + 1, DENSE_BYTES - 1));
}

static void dense_result(void) {
  enum { COLUMNS = SIDE / 4, PERIOD = 7 };
  static float a[LINES], b[COLUMNS], rows[PERIOD][COLUMNS];
  for (int n = 0; n < LINES; n++) a[n] = (float)(1 + n % PERIOD);
  for (int n = 0; n < COLUMNS; n++) b[n] = (float)(1 + n);
  for (int row = 0; row < PERIOD; row++)
    for (int n = 0; n < COLUMNS; n++) rows[row][n] = a[row] * b[n];
  emll_gemm_desc d;
  emll_gemm_desc_init(&d);
  d.a_layout.type = d.b_layout.type = d.c_layout.type = EMLL_F32;
  d.m = LINES, d.n = COLUMNS, d.k = 1, d.a = a, d.b = b, d.c = arena;
  REQUIRE(emll_gemm(context, &d) == EMLL_OK && !arena[DENSE_BYTES]);
  for (int64_t row = 0; row < LINES; row++)
    REQUIRE(!memcmp(arena + row * SIDE, rows[row % PERIOD], SIDE));
}

static void dense(void) {
  arena = zero_pages(DENSE_BYTES + 1);
  madvise(arena, DENSE_BYTES, MADV_HUGEPAGE); /* only to save page faults */
  for (int n = 0; n < MARKS; n++) arena[marks[n]] = (char)(n + 1);
  dense_operand(A), dense_operand(B), dense_sums(), dense_clamp(), dense_result();
}

int main(int count, char **words) {
  REQUIRE(count == 2 && emll_create(NULL, &context) == EMLL_OK);
  if (!strcmp(words[1], "spread")) spread();
  else if (!strcmp(words[1], "dense")) dense();
  else return 2;
  emll_destroy(context);
  return 0;
}
