/* A script is the list of kernel calls that one thread makes for a product. It is recorded once,
 * and can then be replayed on any operands.
 */
#pragma once

#include "base/kernel_table.h"

/* What a recorded pointer is relative to. Packed weights, for one, stay where they are. */
typedef enum { EMLL_FIXED, EMLL_IN_A, EMLL_IN_B, EMLL_IN_C, EMLL_IN_SCRATCH, EMLL_BASES } emll_base;
enum { EMLL_POINTERS = 5 }; /* that an emll_kernel takes after its arguments */

typedef struct {
  emll_kernel *kernel;
  uint8_t bases[EMLL_POINTERS];
  uintptr_t offsets[EMLL_POINTERS];
  emll_arguments with;
} emll_step;

typedef struct emll_recorder emll_recorder;

/* Makes a product's calls through `recorder`, for operands and scratch at these addresses. It must
 * not touch them: they are made up. */
typedef void emll_walk(const void *job, emll_recorder *recorder, char *const bases[EMLL_BASES]);

int64_t emll_count_steps(emll_walk *walk, const void *job);
void emll_record_steps(emll_walk *walk, const void *job, emll_step *steps);

/* What a walk does in place of calling a kernel. */
void emll_record_call(const emll_arguments *with, const void *a, const void *b, void *c, void *d,
                      const void *next, emll_kernel *kernel, emll_recorder *recorder);

static inline void replay_step(const emll_step *step, const uintptr_t bases[EMLL_BASES]) {
#define POINTER(n) (void *)(bases[step->bases[n]] + step->offsets[n])
  step->kernel(&step->with, POINTER(0), POINTER(1), POINTER(2), POINTER(3), POINTER(4));
#undef POINTER
}
