/* QuantizeLinear and DequantizeLinear. A tensor is cut into slices: matrices in which the scales
 * belong to the rows, or to the columns. */
#include "base/map.h"
#include "base/requantization.h"
#include "base/status.h"
#include "emll_onnx.h"

enum { Y, X, SCALE, ZERO_POINT, OPERANDS };

typedef struct {
  const char *name, *rows, *columns, *symmetric_columns; /* the operator, and its kernels */
} direction;

static const direction quantize = {"quantize", "onnx_quantize_rows", "onnx_quantize_columns",
                                   "onnx_quantize_symmetric_columns"};
static const direction dequantize = {"dequantize", "onnx_dequantize_rows",
                                     "onnx_dequantize_columns",
                                     "onnx_dequantize_symmetric_columns"};

typedef struct {
  emll_context *context;
  const direction *kernels;
  emll_type type;
  const char *data[OPERANDS];
  int64_t sizes[OPERANDS];
  int64_t outer, length, inner; /* the elements before the axis, along it, and after it */
  int64_t block;                /* 0 if a scale holds for all of `outer` */
  int64_t slices;
  _Atomic(int64_t) next;
} tensor;

static emll_status read_shape(const emll_onnx_linear_desc *given, tensor *t) {
  int32_t rank = given->rank, axis = given->axis;
  EMLL_REQUIRE(rank >= 0, "rank is negative");
  EMLL_REQUIRE(given->shape || !rank, "shape is NULL");
  EMLL_REQUIRE(given->block_size >= 0, "block_size is negative");
  bool per_tensor = given->scale_count == 1;
  EMLL_REQUIRE(per_tensor || (axis >= -rank && axis < rank), "axis is %d, but x has %d axes", axis,
               rank);
  axis = per_tensor ? -1 : axis < 0 ? axis + rank : axis;
  t->outer = t->length = t->inner = 1;
  double bytes = sizeof(float);
  for (int32_t n = 0; n < rank; n++) {
    EMLL_REQUIRE(given->shape[n] >= 0, "shape[%d] is negative", n);
    bytes *= (double)larger(given->shape[n], 1);
    EMLL_REQUIRE(bytes < (double)PTRDIFF_MAX, "shape is larger than the address space");
    *(n < axis ? &t->outer : n == axis ? &t->length : &t->inner) *= given->shape[n];
  }
  t->block = per_tensor ? 0 : smaller(given->block_size, larger(t->length, 1));
  int64_t scales = t->block ? t->outer * ceil_div(t->length, t->block) * t->inner : t->length;
  EMLL_REQUIRE(given->scale_count == scales,
               "scale_count is %lld, but this shape, axis and block_size take 1 or %lld",
               (long long)given->scale_count, (long long)scales);
  return EMLL_OK;
}

/* Checks the whole tensor first. If a slice's own check failed, earlier ones would be written. */
static emll_status check_operands(const tensor *t, int64_t count, int64_t scales) {
  static const char *const names[OPERANDS] = {"y", "x", "scale", "zero_point"};
  uint64_t y_bytes = (uint64_t)(count * t->sizes[Y]);
  for (int n = 0; n < OPERANDS; n++) {
    const char *at = t->data[n];
    if (n == ZERO_POINT && !at) continue;
    uint64_t bytes = (uint64_t)((n < SCALE ? count : scales) * t->sizes[n]);
    bool in_place = n < SCALE && at == t->data[Y] && bytes == y_bytes;
    EMLL_REQUIRE(at, "%s is NULL", names[n]);
    EMLL_REQUIRE(!((uintptr_t)at & (uintptr_t)(t->sizes[n] - 1)), "%s is not aligned for its type",
                 names[n]);
    EMLL_REQUIRE(in_place || !overlaps(t->data[Y], y_bytes, at, bytes), "y overlaps %s", names[n]);
  }
  const int32_t *zero_points = t->type == EMLL_S32 ? (const void *)t->data[ZERO_POINT] : NULL;
  for (int64_t n = 0; zero_points && n < scales; n++)
    EMLL_REQUIRE(!zero_points[n], "zero_point is %d, but that of int32 must be 0", zero_points[n]);
  return EMLL_OK;
}

/* Restates the tensor as an equal one with fewer slices, and counts them. */
static void plan_slices(tensor *t) {
  if (!t->block && t->inner == 1) { /* scales along the last axis: all rows are one block */
    t->inner = t->length;
    t->block = t->length = t->outer;
    t->outer = 1;
  } else if (t->block && t->length % t->block == 0) {
    t->length *= t->outer;
    t->outer = 1;
  }
  t->slices = t->outer * (!t->block ? 1 : t->inner == 1 ? 2 : ceil_div(t->length, t->block));
}

typedef struct {
  bool by_rows;
  int64_t first, first_scale, rows, columns;
} slice;

static slice slice_of(const tensor *t, int64_t n) {
  if (!t->block) return (slice){true, n * t->length * t->inner, 0, t->length, t->inner};
  int64_t blocks = ceil_div(t->length, t->block);
  if (t->inner > 1) {
    int64_t along = n % blocks * t->block;
    return (slice){false, (n / blocks * t->length + along) * t->inner, n * t->inner,
                   smaller(t->block, t->length - along), t->inner};
  }
  /* Along the last axis, each block is a row. Whole ones come first, then any short one. */
  int64_t whole = t->length / t->block, first = n / 2 * t->length, first_scale = n / 2 * blocks;
  if (n % 2 == 0) return (slice){true, first, first_scale, whole, t->block};
  return (slice){true, first + whole * t->block, first_scale + whole, 1, t->length % t->block};
}

static emll_status run_slice(const tensor *t, int64_t number, const emll_execution *execution) {
  slice s = slice_of(t, number);
  const direction *kernels = t->kernels;
  const char *by_columns = t->data[ZERO_POINT] ? kernels->columns : kernels->symmetric_columns;
  emll_map_call call = {.operator_name = kernels->name,
                        .name = s.by_rows ? kernels->rows : by_columns,
                        .key = t->type,
                        .rows = s.rows,
                        .columns = s.columns,
                        .operands[ZERO_POINT] = {emll_zeros, 0},
                        .execution = execution};
  for (int n = 0; n < OPERANDS && t->data[n]; n++) {
    call.operands[n].data = t->data[n] + (n < SCALE ? s.first : s.first_scale) * t->sizes[n];
    call.operands[n].stride = n < SCALE ? s.columns : s.by_rows;
  }
  return emll_run_map(t->context, &call);
}

/* On one thread, a slice of a checked tensor cannot fail. */
static void claim_slices(void *job, void *scratch) {
  static const emll_execution alone = {.threads = 1};
  (void)scratch;
  tensor *t = job;
  for (int64_t n; (n = atomic_fetch_add(&t->next, 1)) < t->slices;) run_slice(t, n, &alone);
}

/* Threads share each slice if those are large, and otherwise take whole ones. */
static emll_status run_slices(tensor *t, int64_t count, const emll_execution *execution) {
  emll_workers *workers = &t->context->workers;
  int64_t threads =
      smaller(emll_thread_limit(workers, execution), count / EMLL_ELEMENTS_PER_THREAD);
  slice largest = slice_of(t, 0);
  if (largest.rows * largest.columns < threads * EMLL_ELEMENTS_PER_THREAD)
    return emll_run(workers, execution, (int)threads, false, claim_slices, t);
  for (int64_t n = 0; n < t->slices; n++) EMLL_TRY(run_slice(t, n, execution));
  return EMLL_OK;
}

static emll_status run(emll_context *context, const emll_onnx_linear_desc *given,
                       const direction *kernels) {
  EMLL_REQUIRE(context, "context is NULL");
  EMLL_TRY(emll_check_struct("linear", given, sizeof *given));
  EMLL_TRY(emll_require_cpu(context, kernels->name));
  EMLL_TRY(emll_require_operator(context, kernels->name));
  EMLL_TRY(emll_check_execution(given->execution));
  emll_type type = given->type;
  bool quantizes = kernels == &quantize;
  EMLL_REQUIRE(is_type(type) && !is_float(type) && !(quantizes && type == EMLL_S32),
               "type is %s; it can be s8, u8, s16 or u16, or s32 to dequantize",
               is_type(type) ? name_of(type) : "unknown");
  int64_t real = sizeof(float), whole = size_of(type);
  tensor t = {.context = context,
              .kernels = kernels,
              .type = type,
              .data = {given->y, given->x, (const char *)given->scale, given->zero_point},
              .sizes = {quantizes ? whole : real, quantizes ? real : whole, real, whole}};
  EMLL_TRY(read_shape(given, &t));
  int64_t count = t.outer * t.length * t.inner;
  if (!count) return EMLL_OK;
  EMLL_TRY(check_operands(&t, count, given->scale_count));
  if (type == EMLL_S32) t.data[ZERO_POINT] = NULL;
  plan_slices(&t);
  return run_slices(&t, count, given->execution);
}

emll_status emll_onnx_quantize_linear(emll_context *context, const emll_onnx_linear_desc *linear) {
  return run(context, linear, &quantize);
}

emll_status emll_onnx_dequantize_linear(emll_context *context,
                                        const emll_onnx_linear_desc *linear) {
  return run(context, linear, &dequantize);
}
