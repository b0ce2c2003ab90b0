#include "map.h"

#include <float.h>

#include "status.h"

enum { ELEMENTS_PER_PIECE = 1 << 14 };

typedef struct {
  const emll_map *map;
  const emll_map_call *call;
  int64_t rows, columns; /* of a piece */
  _Atomic(int64_t) next;
} job;

static emll_status find_map(const emll_context *context, const emll_map_call *call,
                            const emll_map **found) {
  EMLL_REQUIRE(context, "context is NULL");
  if (context->gpu) return emll_require_cpu(context, call->operator_name);
  const emll_map *map = is_type(call->key) ? context->kernels.table->maps[call->key] : NULL;
  for (; map && map->name; map++) {
    if (memcmp(map->name, call->name, 2) || strcmp(map->name, call->name) ||
        map->features & ~context->features)
      continue;
    *found = map;
    return EMLL_OK;
  }
  EMLL_TRY(emll_require_operator(context, call->operator_name));
  return emll_fail(EMLL_UNSUPPORTED, "this pack has no %s for %s that this CPU can run",
                   call->operator_name, is_type(call->key) ? name_of(call->key) : "that type");
}

static double bytes_of(const emll_map *map, const emll_map_call *call, int n) {
  bool single = map->reduces && n < map->outputs;
  double row = single || n >= map->matrices ? 1 : (double)call->columns;
  return ((double)(call->rows - 1) * (double)call->operands[n].stride + row) * map->sizes[n];
}

static bool overlap(const emll_map *map, const emll_map_call *call, int output, int other) {
  const emll_operand *x = &call->operands[output], *y = &call->operands[other];
  bool in_place = output == 0 && other >= map->outputs && other < map->matrices &&
                  x->data == y->data && map->sizes[0] == map->sizes[other] &&
                  (x->stride == y->stride || call->rows == 1);
  return !in_place && overlaps(x->data, (uint64_t)bytes_of(map, call, output), y->data,
                               (uint64_t)bytes_of(map, call, other));
}

static emll_status check(const emll_context *context, const emll_map_call *call,
                         const emll_map **found) {
  EMLL_TRY(find_map(context, call, found));
  EMLL_TRY(emll_check_execution(call->execution));
  const emll_map *map = *found;
  const char *name = call->operator_name;
  EMLL_REQUIRE(call->rows >= 0 && call->columns >= 0, "%s: a size is negative", name);
  if (!call->rows || !call->columns) return EMLL_OK;
  for (int n = 0; n < map->operands; n++) {
    const char *role = n < map->outputs ? "an output" : "an input";
    const emll_operand *operand = &call->operands[n];
    EMLL_REQUIRE(operand->data, "%s: %s is NULL", name, role);
    EMLL_REQUIRE(!((uintptr_t)operand->data & (map->sizes[n] - 1u)),
                 "%s: %s is not aligned for its type", name, role);
    EMLL_REQUIRE(operand->stride >= (n < map->outputs && call->rows > 1 ? call->columns : 0),
                 "%s: the stride of %s is less than a row", name, role);
    EMLL_REQUIRE(bytes_of(map, call, n) < (double)PTRDIFF_MAX,
                 "%s: %s is larger than the address space", name, role);
  }
  for (int output = 0; output < map->outputs; output++)
    for (int other = output + 1; other < map->operands; other++)
      EMLL_REQUIRE(!overlap(map, call, output, other), "%s: an output overlaps another argument",
                   name);
  return EMLL_OK;
}

emll_status emll_check_map(const emll_context *context, const emll_map_call *call) {
  const emll_map *map;
  return check(context, call, &map);
}

static void run_piece(const emll_map *map, const emll_map_call *call, int64_t row, int64_t rows,
                      int64_t column, int64_t columns) {
  const emll_operand *o = call->operands;
  char *at[EMLL_MAX_OPERANDS] = {0};
  for (int n = 0; n < map->operands; n++)
    at[n] =
        (char *)o[n].data + (row * o[n].stride + (n < map->matrices ? column : 0)) * map->sizes[n];
  map->kernel(rows, columns, call->constants, at[0], o[0].stride, at[1], o[1].stride, at[2],
              o[2].stride, at[3], o[3].stride, at[4], o[4].stride, at[5], o[5].stride);
}

static void work(void *argument, void *scratch) {
  (void)scratch;
  job *shared = argument;
  const emll_map_call *call = shared->call;
  int64_t across = ceil_div(call->columns, shared->columns), row, next;
  while ((row = (next = atomic_fetch_add(&shared->next, 1)) / across * shared->rows) < call->rows) {
    int64_t column = next % across * shared->columns;
    run_piece(shared->map, call, row, smaller(shared->rows, call->rows - row), column,
              smaller(shared->columns, call->columns - column));
  }
}

emll_status emll_run_map(emll_context *context, const emll_map_call *call) {
  const emll_map *map;
  EMLL_TRY(check(context, call, &map));
  if (!call->rows || !call->columns) return EMLL_OK;
  int threads = (int)smaller(emll_thread_limit(&context->workers, call->execution),
                             call->rows * call->columns / EMLL_ELEMENTS_PER_THREAD);
  if (threads <= 1 || map->reduces) {
    run_piece(map, call, 0, call->rows, 0, call->columns);
    return EMLL_OK;
  }
  int64_t columns = smaller(call->columns, ELEMENTS_PER_PIECE);
  job shared = {map, call, ELEMENTS_PER_PIECE / columns, columns, 0};
  return emll_run(&context->workers, call->execution, threads, false, work, &shared);
}

emll_status emll_find_range(emll_context *context, const char *operator_name, emll_type type,
                            const void *values, int64_t count, void *range) {
  size_t size = (size_t)size_of(type);
  emll_map_call call = {
      operator_name, "range",
      type,          1,
      count,         .operands = {{range, 0}, {(char *)range + size, 0}, {values, 0}}};
  memset(range, 0, 2 * size);
  EMLL_TRY(emll_run_map(context, &call));
  const float *real = range;
  if (type != EMLL_F32 || (real[0] >= -FLT_MAX && real[1] <= FLT_MAX)) return EMLL_OK;
  /* Leaving NaN and the infinities out is slower, so it waits until one has shown up. */
  call.name = "finite_range";
  memset(range, 0, 2 * size);
  return emll_run_map(context, &call);
}
