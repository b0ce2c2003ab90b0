/* An OpenCL device, with its queue, its compiled kernels and its buffers. */
#pragma once

#include <pthread.h>

#include "gpu.h"
#include "gpu_table.h"
#include "opencl.h"

struct emll_gpu {
  emll_opencl cl;
  const emll_gpu_table *table; /* valid until the context ends, which weights may outlive */
  cl_handle device, context, queue;
  _Atomic(int) holders;
  pthread_mutex_t lock; /* held during a call, since a kernel keeps its arguments */
  bool has_dot;
  const char *options; /* for the driver's compiler */
  bool restricted; /* by the tuner, to the tuned plan of the number `only_plan`, if there is one */
  int32_t only_plan;
  uint64_t largest_buffer;
  size_t largest_sides[16]; /* of a work group. A device has 3 dimensions or more */
  cl_handle launched[8];    /* the events of kernels that have not been awaited */
  uint32_t launched_count;
  char name[64];
  int kernel_count;
  cl_handle kernels[]; /* by source, each compiled at its first use */
};

emll_status emll_gpu_kernel(emll_gpu *gpu, int source, cl_handle *kernel);
emll_status emll_gpu_buffer(emll_gpu *gpu, uint64_t bytes, cl_handle *buffer);
void emll_release_buffer(emll_gpu *gpu, cl_handle buffer);

/* Waits for the queue, and gives the buffer's memory to read, or to fill anew. */
emll_status emll_map_buffer(emll_gpu *gpu, cl_handle buffer, uint64_t bytes, bool fills,
                            char **memory);
emll_status emll_unmap_buffer(emll_gpu *gpu, cl_handle buffer, char *memory);

/* A kernel's parameters are buffers and then integers. */
typedef struct {
  int source;
  cl_handle buffers[6]; /* ends early with NULL */
  int integer_count;
  int64_t integers[12];
  size_t items[3];
  size_t group[3];  /* it shrinks to what the device allows */
  bool keeps_group; /* unless the tuner is trying this very one */
} emll_launch;

emll_status emll_launch_kernel(emll_gpu *gpu, const emll_launch *launch);
/* Only its event tells that a kernel was stopped, as by a watchdog: clFinish and a map succeed. */
emll_status emll_await_kernels(emll_gpu *gpu);
/* In its place, after a failure whose message is to stay. */
void emll_forget_kernels(emll_gpu *gpu);
