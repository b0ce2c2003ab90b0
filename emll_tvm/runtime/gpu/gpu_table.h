/* The OpenCL kernels of a pack. It is part of the kernel table, and has that table's version. */
#pragma once

#include <stdint.h>

/* The first two sources, as in compiler/opencl_table.py. */
enum { EMLL_GPU_RESHAPE, EMLL_GPU_SUM_LINES };

typedef struct {
  const char *name, *text;
} emll_gpu_source;

typedef struct {
  int32_t source;
  int32_t result_size;
  int32_t dot;           /* whether it needs a dot product of bytes */
  int32_t rows, columns; /* of a work item's tile */
  int32_t group_rows, group_columns;
} emll_gpu_plan;

/* What the tuner chose for one layer on one device. */
typedef struct {
  int32_t m, n, k;
  int32_t a_type, b_type, c_type; /* each an emll_type */
  int32_t packed;
  const char *device, *origin;
  emll_gpu_plan plan;
} emll_tuned_gpu_plan;

typedef struct emll_gpu_table {
  int32_t source_count, plan_count, tuned_count;
  const emll_gpu_source *sources;
  const emll_gpu_plan *plans; /* the defaults */
  const emll_tuned_gpu_plan *tuned;
} emll_gpu_table;
