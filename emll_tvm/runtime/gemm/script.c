/* A walk passes plain pointers, and does not say what they point into. So it is made twice, and the
 * second time each base has moved by its own distance. How far a pointer has moved names its base.
 */
#include "script.h"

#include <stddef.h>

enum { FIRST_ADDRESS = 4096, DISTANCE = 64 };

struct emll_recorder {
  emll_step *steps; /* NULL while the calls are only counted */
  int64_t count;
  bool has_moved;
};

void emll_record_call(const emll_arguments *with, const void *a, const void *b, void *c, void *d,
                      const void *next, emll_kernel *kernel, emll_recorder *recorder) {
  int64_t number = recorder->count++;
  if (!recorder->steps) return;
  emll_step *step = &recorder->steps[number];
  const void *pointers[EMLL_POINTERS] = {a, b, c, d, next};
  step->kernel = kernel, step->with = *with;
  for (int n = 0; n < EMLL_POINTERS; n++) {
    if (!recorder->has_moved) step->offsets[n] = (uintptr_t)pointers[n];
    step->bases[n] = (uint8_t)(((uintptr_t)pointers[n] - step->offsets[n]) / DISTANCE);
    if (step->bases[n] != EMLL_FIXED) step->offsets[n] -= FIRST_ADDRESS;
  }
}

static int64_t walk_once(emll_walk *walk, const void *job, emll_recorder recorder) {
  char *bases[EMLL_BASES];
  for (uintptr_t base = 0; base < EMLL_BASES; base++)
    bases[base] = (char *)(FIRST_ADDRESS + recorder.has_moved * base * DISTANCE);
  walk(job, &recorder, bases);
  return recorder.count;
}

int64_t emll_count_steps(emll_walk *walk, const void *job) {
  return walk_once(walk, job, (emll_recorder){NULL});
}

void emll_record_steps(emll_walk *walk, const void *job, emll_step *steps) {
  walk_once(walk, job, (emll_recorder){steps});
  walk_once(walk, job, (emll_recorder){steps, .has_moved = true});
}
