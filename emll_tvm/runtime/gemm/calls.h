/* Calls a kernel, or records the call if `recorder` is not NULL. kernel_call.h says what each kind
 * of kernel reads, and the other arguments are left unset.
 */
#pragma once

#include "base/matrix.h"
#include "script.h"

/* Memory as a kernel takes it. The stride is in elements. */
typedef struct {
  char *data;
  int64_t stride;
} region;

INLINE void call(emll_recorder *recorder, emll_kernel *kernel, const emll_arguments *with,
                 const void *a, const void *b, void *c, const void *d, const void *next) {
  if (__builtin_expect(recorder != NULL, 0))
    emll_record_call(with, a, b, c, (void *)d, next, kernel, recorder);
  else kernel(with, a, b, c, (void *)d, next);
}

static inline void move(emll_recorder *recorder, emll_kernel *kernel, region from, region to,
                        int64_t rows, int64_t columns) {
  emll_arguments with;
  with.a_stride = from.stride, with.c_stride = to.stride, with.rows = rows, with.columns = columns;
  call(recorder, kernel, &with, from.data, NULL, to.data, NULL, NULL);
}

/* These count in bytes. The first copies at least one in each row. */
emll_kernel emll_copy_bytes, emll_fill_bytes, emll_prefetch_bytes;

static inline void fill_bytes(emll_recorder *recorder, char *first, int value, int64_t count) {
  emll_arguments with;
  with.columns = count, with.initial = value;
  call(recorder, emll_fill_bytes, &with, NULL, NULL, first, NULL, NULL);
}

/* `size` is that of an element. */
static inline void copy_rows(emll_recorder *recorder, region from, region to, int64_t rows,
                             int64_t columns, int64_t size) {
  from.stride *= size, to.stride *= size;
  move(recorder, emll_copy_bytes, from, to, rows, columns * size);
}

/* Sums each row of `matrix`, from `first` on, onto `initial`. */
static inline void sum_rows(emll_recorder *recorder, const emll_table *table,
                            const emll_matrix *matrix, const void *first, int64_t rows,
                            int64_t columns, int64_t initial, int32_t *sums) {
  bool by_rows = matrix->order == EMLL_ROW_MAJOR;
  emll_arguments with;
  with.a_stride = matrix->stride, with.initial = initial;
  with.rows = by_rows ? rows : columns, with.columns = by_rows ? columns : rows;
  emll_kernel *kernel = (by_rows ? table->sum_rows : table->sum_columns)[matrix->type];
  call(recorder, kernel, &with, first, NULL, sums, NULL, NULL);
}
