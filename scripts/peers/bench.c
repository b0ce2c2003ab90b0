/* bench KIND M N K: times one adapter on one job and checks what it computed. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "cycles.h"
#include "job.h"

enum { UNSUPPORTED = 3, WRONG = 4 };
typedef enum { F32, F16, S8, S32 } Type;

/* Floats fill their mantissa, so that no narrower type can hold them. */
static void *randomize(Type type, void *data, size_t count) {
  for (size_t i = 0; i < count; i++) {
    double value = 2.0 * rand() / RAND_MAX - 1;
    if (type == F32) ((float *)data)[i] = value;
    if (type == F16) ((__fp16 *)data)[i] = value;
    if (type == S8) ((int8_t *)data)[i] = value * 127.99;
    if (type == S32) ((int32_t *)data)[i] = value * 50000;
  }
  return data;
}

static void *random_array(Type type, size_t count) {
  return randomize(type, aligned_alloc(64, (4 * count + 4096) & -64), count);
}

/* Nothing that prepare() or the warm-up kept of these operands is of use afterwards. */
static void change_operands(const Job *job, Type type) {
  randomize(type, (void *)job->a, (size_t)job->m * job->k);
  if (!job->bias) randomize(type, (void *)job->w, (size_t)job->n * job->k);
}

static double at(Type type, const void *data, size_t i) {
  if (type == F32) return ((const float *)data)[i];
  if (type == F16) return ((const __fp16 *)data)[i];
  return type == S8 ? ((const int8_t *)data)[i] : ((const int32_t *)data)[i];
}

int main(int argc, char **argv) {
  Job job = {argv[1], atoi(argv[2]), atoi(argv[3]), atoi(argv[4])};
  int requantized = job.kind[0] == 'q', packed = strchr(job.kind, 'p') != NULL;
  Type in = job.kind[1] == '3' ? F32 : job.kind[1] == '1' ? F16 : S8;
  Type sum_type = in == S8 ? S32 : in, out = requantized ? S8 : sum_type;
  size_t m = job.m, n = job.n, k = job.k;
  job.a = random_array(in, m * k);
  job.w = random_array(in, n * k);
  job.bias = packed ? random_array(sum_type, n) : NULL;
  job.c = random_array(out, m * n);
  job.a_zero_point = requantized ? 3 : 0;
  job.scale = 0.01 / sqrt(k);
  if (!prepare(&job)) return UNSUPPORTED;

  CYCLES_MEASURE_WITH(run(&job), change_operands(&job, in));

  double tolerance = in == F32 ? 1e-6 * k : in == F16 ? 1e-3 * k : requantized ? 1.01 : 0;
  for (int sample = 0; sample < 500; sample++) {
    size_t row = rand() % m, column = rand() % n;
    if (sample % 4 == 0)
      row = m - 1 - sample / 4 % m, column = n - 1 - sample / 4 % n; /* the edges */
    double sum = packed ? at(sum_type, job.bias, column) : 0;
    for (size_t i = 0; i < k; i++)
      sum += (at(in, job.a, row * k + i) - job.a_zero_point) * at(in, job.w, column * k + i);
    if (requantized) sum = fmin(127, fmax(-128, sum * job.scale));
    double found = at(out, job.c, row * n + column);
    if (!(fabs(found - sum) <= tolerance)) {
      fprintf(stderr, "c[%zu,%zu] is %g, expected %g\n", row, column, found, sum);
      return WRONG;
    }
  }
  return 0;
}
