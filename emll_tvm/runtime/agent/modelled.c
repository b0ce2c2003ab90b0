/* Times a GEMM or a model on the cycle model. */
#include <stdlib.h>

#include "base/status.h"
#include "front/gemm.h"
#include "front/prepared.h"
#include "models.h"

#ifdef __aarch64__
#include <elf.h>
#include <sys/auxv.h>

#include "../../places/cycle_model/cycles.h"

/* Addresses decide the sets of the model's caches, and the heap's depend on earlier requests. So
 * the operands move to an arena, aligned to more than a way of any cache. Its margins take the
 * prefetches that overshoot. */
enum { ARENA_ALIGNMENT = 1 << 20, MARGIN = 1 << 20, OPERANDS = 4 };

/* What is left of the arena. */
static char *free_space, *end;

static void *take(size_t bytes) {
  char *taken = free_space;
  if (bytes > (size_t)(end - taken)) return NULL;
  free_space += round_up((int64_t)bytes, EMLL_CACHE_LINE);
  return taken;
}

static char *move(const void *data, size_t bytes) {
  char *copy = take(bytes);
  return data ? memcpy(copy, data, bytes) : NULL;
}

static const emll_weights *move_weights(const emll_weights *from) {
  emll_weights *weights = (emll_weights *)move(from, sizeof *from);
  for (emll_section n = 0; n < EMLL_SECTIONS; n++)
    weights->sections[n] = move(from->sections[n], emll_section_bytes(from, n));
  return weights;
}

/* Otherwise each new kernel would run once more, only to show where its prefetches are. */
static void find_prefetches(void) {
  static bool found;
  const Elf64_Phdr *segments = (const Elf64_Phdr *)getauxval(AT_PHDR);
  uintptr_t base = 0;
  for (size_t n = 0; !found && n < getauxval(AT_PHNUM); n++) {
    const Elf64_Phdr *it = &segments[n];
    if (it->p_type == PT_PHDR) base = (uintptr_t)segments - it->p_vaddr;
    /* Code that shares a segment with the file's header shares it with constants too. */
    if (it->p_type == PT_LOAD && it->p_flags & PF_X && it->p_offset)
      cycles_mark(CYCLES_SCAN, (void *)(base + it->p_vaddr), (long)it->p_filesz);
  }
  found = true;
}

__attribute__((noinline)) static emll_status count_cycles(emll_context *context,
                                                          const emll_gemm_desc *moved,
                                                          void *scratch, double *cycles) {
  emll_execution execution = {.scratch = scratch, .scratch_size = EMLL_SCRATCH_BYTES, .threads = 1};
  emll_gemm_desc gemm = *moved;
  gemm.execution = &execution;
  emll_prepared *prepared;
  emll_status status = emll_prepare_with(take, context, &gemm, &prepared);
  if (status != EMLL_OK) return status;
  int64_t count = -1; /* which ends the loop where there is no model */
  CYCLES_COUNT(status = emll_run_prepared(prepared, gemm.a, gemm.b, gemm.c), count);
  *cycles = (double)count;
  return status;
}

emll_status emll_model_gemm(emll_context *context, const emll_gemm_desc *given, double *cycles) {
  EMLL_TRY(emll_check_gemm(context, given));
  emll_gemm_desc gemm = whole_descriptor(given);
  emll_type result = gemm.c_layout.type;
  size_t a = (size_t)(gemm.m * gemm.k * size_of(gemm.a_layout.type));
  size_t b = gemm.packed_b ? emll_weights_bytes(gemm.packed_b)
                           : (size_t)(gemm.k * gemm.n * size_of(gemm.b_layout.type));
  size_t c = (size_t)(gemm.m * gemm.n * size_of(result));
  size_t bias = (size_t)(gemm.n * size_of(is_float(result) ? result : EMLL_S32));
  size_t bytes =
      a + b + c + 2 * bias + OPERANDS * EMLL_CACHE_LINE + EMLL_SCRATCH_BYTES + 2 * MARGIN;
  void *arena;
  if (posix_memalign(&arena, ARENA_ALIGNMENT, bytes))
    return emll_fail(EMLL_OUT_OF_RESOURCES, "out of memory for the operands");

  free_space = (char *)arena + MARGIN, end = (char *)arena + bytes;
  gemm.a = move(gemm.a, a);
  if (gemm.packed_b) gemm.packed_b = move_weights(gemm.packed_b);
  else gemm.b = move(gemm.b, b);
  gemm.bias = move(gemm.bias, bias);
  gemm.c = move(gemm.c, c);

  find_prefetches();
  /* The stack's address depends on the environment. */
  volatile char padding[(uintptr_t)&gemm % ARENA_ALIGNMENT + 1];
  padding[0] = 0;
  emll_status status = count_cycles(context, &gemm, take(EMLL_SCRATCH_BYTES), cycles);
  (void)padding[0];
  memcpy(given->c, gemm.c, c);
  free(arena);
  return status;
}

static double cycles_so_far(void) {
  int64_t cycles = 0;
  cycles_mark(CYCLES_READ_CLOCK, &cycles, 0);
  return (double)cycles;
}

emll_status emll_count_model_cycles(emll_model *model, const emll_run_desc *run, double *steps) {
  find_prefetches();
  cycles_expose_prefetches();
  cycles_mark(CYCLES_WARM_UP, 0, 0);
  emll_status status = emll_run_model(model, run);
  if (status == EMLL_OK) status = emll_time_steps(model, run, cycles_so_far, steps);
  cycles_mark(CYCLES_PAUSE, 0, 0);
  return status;
}

#else
emll_status emll_count_model_cycles(emll_model *model, const emll_run_desc *run, double *steps) {
  (void)model, (void)run;
  return emll_model_gemm(NULL, NULL, steps);
}

emll_status emll_model_gemm(emll_context *context, const emll_gemm_desc *given, double *cycles) {
  (void)context, (void)given, (void)cycles;
  return emll_fail(EMLL_UNSUPPORTED, "the cycle model runs only arm64 code");
}
#endif
