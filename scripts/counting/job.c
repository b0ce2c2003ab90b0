/* job KIND M N K: runs a job twice, the second time between two marks for a plugin. */
#include "job.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* As floats, as bytes and as int32, these are ordinary values. */
static void *array(size_t count) { return memset(malloc(4 * count), 0x3c, 4 * count); }

int main(int argc, char **argv) {
  if (argc != 5) return EXIT_FAILURE;
  Job job = {argv[1], atoi(argv[2]), atoi(argv[3]), atoi(argv[4]), .scale = 0.001f};
  job.a = array((size_t)job.m * job.k), job.w = array((size_t)job.n * job.k);
  job.c = array((size_t)job.m * job.n);
  job.bias = strchr(job.kind, 'p') ? array(job.n) : NULL;
  job.a_zero_point = job.kind[0] == 'q' ? 3 : 0;
  job.w_scales = array(job.n);
  if (!prepare(&job)) return EXIT_FAILURE;
  run(&job);
  getppid();
  run(&job);
  getppid();
  return EXIT_SUCCESS;
}
