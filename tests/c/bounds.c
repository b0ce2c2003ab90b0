/* Runs products with every array flush against an inaccessible page, first at its end and then at
 * its start, so that any access outside one is a crash. Also watches the gaps between c's lines,
 * which a test through the agent cannot see. It prints only what goes wrong.
 */
#define _DEFAULT_SOURCE
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "emll.h"

enum { ARENA_BYTES = 1 << 16, GAP = 3, GAP_BYTE = 0x5a, PRODUCTS_OF_A_KIND = 80 };
enum { A, B, C, BIAS, ZERO_POINTS, MULTIPLIERS, SHIFTS, ARRAYS };

static const int64_t sizes[] = {[EMLL_F32] = 4, [EMLL_F16] = 2, [EMLL_S8] = 1,
                                [EMLL_U8] = 1,  [EMLL_S16] = 2, [EMLL_S32] = 4};
static const int64_t extents[] = {1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65};
static const struct kind {
  emll_type a, b, sums, c;
} kinds[] = {
    {EMLL_F32, EMLL_F32, EMLL_F32, EMLL_F32}, {EMLL_F16, EMLL_F16, EMLL_F32, EMLL_F16},
    {EMLL_F16, EMLL_F16, EMLL_F32, EMLL_F32}, {EMLL_F16, EMLL_F16, EMLL_F16, EMLL_F16},
    {EMLL_S8, EMLL_S8, EMLL_S32, EMLL_S32},   {EMLL_S8, EMLL_S8, EMLL_S32, EMLL_S8},
    {EMLL_U8, EMLL_U8, EMLL_S32, EMLL_U8},    {EMLL_U8, EMLL_S8, EMLL_S32, EMLL_S16},
    {EMLL_S8, EMLL_U8, EMLL_S32, EMLL_S8},
};

static char *arenas[ARRAYS];
static bool at_end;

static int64_t choose(int64_t count) {
  static uint64_t state = 1;
  state = state * 6364136223846793005u + 1442695040888963407u;
  return (int64_t)(state >> 33) % count;
}

static void *place(int array, int64_t bytes, int filling) {
  return memset(arenas[array] + (at_end ? ARENA_BYTES - bytes : 0), filling, (size_t)bytes);
}

static const int32_t *place_per_column(int array, int64_t columns, int32_t value) {
  int32_t *values = place(array, 4 * columns, 0);
  for (int64_t n = 0; n < columns; n++) values[n] = value;
  return values;
}

static void *place_matrix(int array, emll_layout *layout, emll_type type, int64_t rows,
                          int64_t columns) {
  layout->type = type, layout->order = (emll_order)choose(2);
  int64_t lines = layout->order ? columns : rows, length = layout->order ? rows : columns;
  layout->stride = length + GAP * choose(2);
  int64_t bytes = ((lines - 1) * layout->stride + length) * sizes[type];
  return place(array, bytes, array == C ? GAP_BYTE : 0);
}

static emll_gemm_desc random_gemm(struct kind kind) {
  emll_gemm_desc gemm;
  emll_gemm_desc_init(&gemm);
  gemm.m = extents[choose(10)], gemm.n = extents[choose(16)], gemm.k = extents[choose(16)];
  gemm.a = place_matrix(A, &gemm.a_layout, kind.a, gemm.m, gemm.k);
  gemm.b = place_matrix(B, &gemm.b_layout, kind.b, gemm.k, gemm.n);
  gemm.c = place_matrix(C, &gemm.c_layout, kind.c, gemm.m, gemm.n);
  gemm.sum_type = kind.sums;
  bool integers = kind.sums == EMLL_S32;
  if (choose(2)) gemm.bias = place(BIAS, gemm.n * (integers ? 4 : sizes[kind.c]), 0);
  if (integers && choose(2)) gemm.a_layout.zero_point = 1;
  else if (integers && choose(2)) gemm.b_zero_points = place_per_column(ZERO_POINTS, gemm.n, 1);

  if (integers && kind.c != EMLL_S32) {
    gemm.requantization.rounding = (emll_rounding)choose(3);
    const int32_t *factors = place_per_column(MULTIPLIERS, gemm.n, 1 << 30);
    if (gemm.requantization.rounding == EMLL_ROUND_FLOAT) {
      gemm.requantization.scales = (const float *)factors; /* the bits of 2.0 */
    } else {
      gemm.requantization.multipliers = factors;
      gemm.requantization.shifts = place_per_column(SHIFTS, gemm.n, -1);
    }
  } else if (choose(2)) {
    gemm.beta = (double)choose(2), gemm.clamp_min = gemm.clamp_max = 0;
  }
  return gemm;
}

/* The operands are zeros, and at most one has a zero point, so every result is 0. */
static bool wrote_exactly_the_result(const emll_gemm_desc *gemm) {
  const emll_layout *layout = &gemm->c_layout;
  int64_t lines = layout->order ? gemm->n : gemm->m, size = sizes[layout->type];
  int64_t length = (layout->order ? gemm->m : gemm->n) * size, stride = layout->stride * size;
  for (int64_t at = 0; at < (lines - 1) * stride + length; at++)
    if (((const char *)gemm->c)[at] != (at % stride < length ? 0 : GAP_BYTE)) return false;
  return true;
}

static const char *fault_of(emll_context *context, emll_gemm_desc gemm) {
  emll_weights *weights = NULL;
  emll_status status = choose(2) ? emll_pack_weights(context, &gemm, &weights) : EMLL_OK;
  if (weights) gemm.b = NULL, gemm.packed_b = weights;
  if (status == EMLL_OK) status = emll_gemm(context, &gemm);
  emll_free_weights(weights);
  if (status == EMLL_UNSUPPORTED && gemm.sum_type == EMLL_F16) return NULL;
  if (status != EMLL_OK) return emll_last_error();
  return wrote_exactly_the_result(&gemm) ? NULL : "a result or a gap is wrong";
}

int main(void) {
  for (int array = 0; array < ARRAYS; array++) {
    char *pages = mmap(NULL, 3 * ARENA_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) return EXIT_FAILURE;
    arenas[array] = pages + ARENA_BYTES;
    if (mprotect(arenas[array], ARENA_BYTES, PROT_READ | PROT_WRITE)) return EXIT_FAILURE;
  }
  emll_context *context;
  if (emll_create(NULL, &context) != EMLL_OK) return EXIT_FAILURE;
  for (size_t kind = 0; kind < sizeof kinds / sizeof *kinds; kind++)
    for (int n = 0; n < 2 * PRODUCTS_OF_A_KIND; n++) {
      at_end = n < PRODUCTS_OF_A_KIND;
      emll_gemm_desc gemm = random_gemm(kinds[kind]);
      const char *fault = fault_of(context, gemm);
      if (fault)
        printf("kind %zu, %dx%dx%d: %s\n", kind, (int)gemm.m, (int)gemm.n, (int)gemm.k, fault);
    }
  emll_destroy(context);
  return EXIT_SUCCESS;
}
