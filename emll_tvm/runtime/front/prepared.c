/* A prepared product keeps its checked problem and its plan. If one thread runs it in few kernel
 * calls, it also keeps those calls as a script, and a run only replays them. A larger product walks
 * its blocks again, which takes no time that it would notice.
 */
#include "prepared.h"

#include <stdlib.h>

#include "gemm.h"

enum { MOST_BLOCKS = 32, MOST_STEPS = 256 }; /* of a script */
/* A script that needs no more scratch than this takes it from the stack. That is quicker than
 * borrowing the context's, and threads do not compete for it. */
enum { STACK_SCRATCH = 8 << 10 };
/* Asking which core a thread is on may take a system call. Fewer multiplies do not repay that. */
enum { WORK_TO_ASK_FOR_CORE = 1 << 14 };

/* How the product runs when it is called from a core of one recipe. */
typedef struct {
  emll_step *steps; /* NULL if there is no script */
  int32_t count;
  bool fits_stack; /* its scratch does */
  emll_plan plan;
  emll_problem problem;
} course;

/* An operand is fine if it has none of the `wrong_bits`, and c's last byte is at least `reach`
 * bytes beyond its first. In unsigned arithmetic, that holds too if c ends before the operand
 * begins. */
typedef struct {
  uintptr_t wrong_bits, reach;
} quick_check;

struct emll_prepared {
  quick_check a, b, c;   /* c's `reach` is from its first byte to its last */
  bool replays_in_place; /* one script with its scratch on the stack serves every core */
  bool by_core;
  int course_count;
  emll_context *context;
  const emll_execution *execution; /* NULL, or the copy below */
  emll_execution execution_copy;
  emll_thread_pool pool_copy;
  void *arrays[EMLL_VECTORS];
  uint8_t course_of_recipe[EMLL_MAX_RECIPES + 1];
  course courses[];
};

/* ---- Preparing ---- */

static emll_status out_of_memory(void) {
  return emll_fail(EMLL_OUT_OF_RESOURCES, "out of memory for a prepared call");
}

/* Points `gemm` to copies of all that it refers to. Tiles can read their padding. */
static emll_status copy_arrays(void *allocate(size_t), emll_prepared *prepared,
                               emll_gemm_desc *gemm) {
  for (int n = 0; n < EMLL_VECTORS; n++) {
    void *pointer = vector_pointer(gemm, n);
    const void *given;
    memcpy(&given, pointer, sizeof given);
    if (!given) continue;
    int64_t size = pointer == &gemm->bias && gemm->c_layout.type == EMLL_F16 ? 2 : 4;
    int64_t used = gemm->n * size, padded = (gemm->n + EMLL_MAX_COLUMNS) * size;
    char *copy = prepared->arrays[n] = padded <= PTRDIFF_MAX ? allocate((size_t)padded) : NULL;
    if (!copy) return out_of_memory();
    memcpy(copy, given, (size_t)used);
    memset(copy + used, 0, (size_t)(padded - used));
    memcpy(pointer, &copy, sizeof copy);
  }
  if (!gemm->execution) return EMLL_OK;
  prepared->execution_copy = *gemm->execution;
  if (gemm->execution->pool) {
    prepared->pool_copy = *gemm->execution->pool;
    prepared->execution_copy.pool = &prepared->pool_copy;
  }
  prepared->execution = &prepared->execution_copy;
  return EMLL_OK;
}

static bool has_few_blocks(const emll_problem *p, const emll_plan *plan) {
  double blocks = (double)ceil_div(p->m, plan->rows) * (double)ceil_div(p->n, plan->columns);
  return blocks * (double)p->batch * (double)(p->k ? ceil_div(p->k, plan->depth) : 1) <=
         MOST_BLOCKS;
}

static emll_status set_course(void *allocate(size_t), const emll_context *context,
                              const emll_gemm_desc *gemm, int recipe, course *c) {
  emll_problem *p = &c->problem;
  EMLL_TRY(emll_read_problem(context, gemm, recipe, p));
  p->is_padded = true;
  if (is_empty(p) || on_gpu(context)) return EMLL_OK;
  c->plan = emll_make_plan(p);
  if (c->plan.threads > 1 || !has_few_blocks(p, &c->plan)) return EMLL_OK;
  emll_planned planned = {context, p, &c->plan, recipe};
  int64_t count = emll_count_steps(emll_walk_blocks, &planned);
  if (count > MOST_STEPS) return EMLL_OK;
  if (!(c->steps = allocate((size_t)count * sizeof *c->steps))) return out_of_memory();
  emll_record_steps(emll_walk_blocks, &planned, c->steps);
  c->count = (int32_t)count;
  c->fits_stack = emll_compact_scratch(p, &c->plan, c->steps, count) <= STACK_SCRATCH;
  return EMLL_OK;
}

static void set_quick_checks(emll_prepared *prepared, const emll_problem *p) {
  const emll_matrix *a = p->transposed ? &p->b : &p->a, *b = p->transposed ? &p->a : &p->b;
  uintptr_t last = (uintptr_t)p->c.dense_bytes - 1;
  prepared->a = (quick_check){(uintptr_t)size_of(a->type) - 1, last + (uintptr_t)a->dense_bytes};
  prepared->b = (quick_check){(uintptr_t)size_of(b->type) - 1, last + (uintptr_t)b->dense_bytes};
  prepared->c = (quick_check){(uintptr_t)size_of(p->c.type) - 1, last};
  if (p->is_packed) prepared->b = (quick_check){UINTPTR_MAX, 0};
}

emll_status emll_prepare_with(void *allocate(size_t), emll_context *context,
                              const emll_gemm_desc *given, emll_prepared **made) {
  EMLL_REQUIRE(context, "context is NULL");
  EMLL_TRY(check_descriptor(given));
  emll_gemm_desc gemm = whole_descriptor(given);
  gemm.a = gemm.b = gemm.c = NULL;
  emll_problem p;
  EMLL_TRY(read_problem(context, &gemm, context->planning_recipe, &p));

  /* The first course is for the planning recipe. Others follow if a run will ask for its core. */
  double work = (double)p.m * (double)p.n * (double)p.k * (double)p.batch;
  bool by_core = context->mixed_cores && work >= WORK_TO_ASK_FOR_CORE;
  int recipes[EMLL_MAX_RECIPES + 1] = {context->planning_recipe}, count = 1;
  for (int recipe = 0; by_core && recipe <= EMLL_UNKNOWN_CORE; recipe++)
    if (recipe != recipes[0] && memchr(context->recipe_of_cpu, recipe, (size_t)context->cpu_count))
      recipes[count++] = recipe;

  size_t bytes = sizeof(emll_prepared) + (size_t)count * sizeof(course);
  emll_prepared *prepared = *made = allocate(bytes);
  if (!prepared) return out_of_memory();
  memset(prepared, 0, bytes);
  prepared->context = context, prepared->by_core = by_core, prepared->course_count = count;
  EMLL_TRY(copy_arrays(allocate, prepared, &gemm));
  for (int n = 0; n < count; n++) {
    prepared->course_of_recipe[recipes[n]] = (uint8_t)n;
    EMLL_TRY(set_course(allocate, context, &gemm, recipes[n], &prepared->courses[n]));
  }
  set_quick_checks(prepared, &p);
  prepared->replays_in_place =
      prepared->courses[0].fits_stack && !by_core && !context->workers.confined;
  return EMLL_OK;
}

emll_status emll_prepare_gemm(emll_context *context, const emll_gemm_desc *gemm,
                              emll_prepared **prepared) {
  EMLL_REQUIRE(prepared, "prepared is NULL");
  emll_prepared *made = NULL;
  emll_status status = emll_prepare_with(emll_allocate, context, gemm, &made);
  if (status == EMLL_OK) *prepared = made;
  else emll_free_prepared(made);
  return status;
}

void emll_free_prepared(emll_prepared *prepared) {
  if (!prepared) return;
  for (int n = 0; n < EMLL_VECTORS; n++) free(prepared->arrays[n]);
  for (int n = 0; n < prepared->course_count; n++) free(prepared->courses[n].steps);
  free(prepared);
}

/* ---- Running ---- */

typedef struct {
  const course *course;
  emll_operands operands;
} replay;

INLINE void run_script(const course *own, emll_operands at, void *scratch) {
  _Alignas(16) char on_stack[STACK_SCRATCH];
  uintptr_t bases[EMLL_BASES] = {0, (uintptr_t)at.a, (uintptr_t)at.b, (uintptr_t)at.c,
                                 (uintptr_t)(scratch ? scratch : on_stack)};
  const emll_step *step = own->steps, *end = step + own->count;
  do replay_step(step, bases);
  while (++step < end);
}

static void replay_on_worker(void *job, void *scratch) {
  run_script(((replay *)job)->course, ((replay *)job)->operands, scratch);
}

static emll_status check_alignment(const char *name, const void *data, const emll_matrix *matrix) {
  EMLL_REQUIRE(!matrix->dense_bytes || !((uintptr_t)data & (uintptr_t)(size_of(matrix->type) - 1)),
               "%s is not aligned for %s", name, name_of(matrix->type));
  return EMLL_OK;
}

static __attribute__((noinline)) emll_status run_any(const emll_prepared *prepared, const void *a,
                                                     const void *b, void *c) {
  EMLL_REQUIRE(prepared, "prepared is NULL");
  emll_context *context = prepared->context;
  const course *own = prepared->courses;
  if (prepared->by_core) own += prepared->course_of_recipe[recipe_for(context, EMLL_CURRENT_CORE)];
  const emll_problem *p = &own->problem;
  emll_operands operands = {a, b, c};
  EMLL_REQUIRE(!b || !p->is_packed, "both b and packed_b are set");
  EMLL_TRY(check_alignment("a", a, p->transposed ? &p->b : &p->a));
  EMLL_TRY(check_alignment("b", b, p->transposed ? &p->a : &p->b));
  EMLL_TRY(check_alignment("c", c, &p->c));
  EMLL_TRY(check_operands(p, operands));
  if (is_empty(p)) return EMLL_OK;
  if (on_gpu(context)) return emll_run_gpu_gemm(context->gpu, p, operands);
  if (!own->steps) return emll_run_blocks(context, p, &own->plan, operands, prepared->execution);
  return emll_run(&context->workers, prepared->execution, 1, !own->fits_stack, replay_on_worker,
                  &(replay){own, operands});
}

/* If this fails, run_any finds out why. */
static inline bool pass_quick_checks(const emll_prepared *prepared, uintptr_t a, uintptr_t b,
                                     uintptr_t c) {
  uintptr_t last = c + prepared->c.reach;
  return !((a & prepared->a.wrong_bits) | (b & prepared->b.wrong_bits) |
           (c & prepared->c.wrong_bits)) &&
         a && c && (b | !prepared->b.reach) && last - a >= prepared->a.reach &&
         last - b >= prepared->b.reach;
}

emll_status emll_run_prepared(const emll_prepared *prepared, const void *a, const void *b,
                              void *c) {
  if (__builtin_expect(!prepared || !prepared->replays_in_place ||
                           !pass_quick_checks(prepared, (uintptr_t)a, (uintptr_t)b, (uintptr_t)c),
                       0))
    return run_any(prepared, a, b, c);
  run_script(prepared->courses, (emll_operands){a, b, c}, NULL);
  return EMLL_OK;
}
