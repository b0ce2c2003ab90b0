/* The steps of a product that only move bytes, and so are not TVM's. */
#include "calls.h"

/* Rows of `piece` to 2 * `piece` bytes, each in two moves that may overlap. */
INLINE void copy_short_rows(const emll_arguments *with, const char *from, char *to, size_t piece) {
  int64_t from_stride = with->a_stride, to_stride = with->c_stride;
  size_t last = (size_t)with->columns - piece;
#pragma GCC unroll 1
  for (int64_t rows = with->rows; rows; rows--, from += from_stride, to += to_stride) {
    memcpy(to, from, piece);
    memcpy(to + last, from + last, piece);
  }
}

static __attribute__((noinline)) void copy_long_rows(const emll_arguments *with, const char *from,
                                                     char *to) {
  for (int64_t row = 0; row < with->rows; row++, to += with->c_stride) {
    /* A core's own prefetcher takes a few lines to notice a new row. */
    uintptr_t next = (uintptr_t)from + (uintptr_t)((row + 1) * with->a_stride);
    for (uintptr_t line = 0; line < 3; line++)
      __builtin_prefetch((const void *)(next + line * EMLL_CACHE_LINE));
    memcpy(to, from + row * with->a_stride, (size_t)with->columns);
  }
}

void emll_copy_bytes(const emll_arguments *with, const void *a, const void *b, void *c, void *d,
                     const void *next) {
  (void)b, (void)d, (void)next;
  int64_t bytes = with->columns;
  if (bytes < 2) copy_short_rows(with, a, c, 1);
  else if (bytes < 4) copy_short_rows(with, a, c, 2);
  else if (bytes < 8) copy_short_rows(with, a, c, 4);
  else if (bytes < 16) copy_short_rows(with, a, c, 8);
  else if (bytes <= 32) copy_short_rows(with, a, c, 16);
  else if (bytes <= 64) copy_short_rows(with, a, c, 32);
  else copy_long_rows(with, a, c);
}

void emll_prefetch_bytes(const emll_arguments *with, const void *a, const void *b, void *c, void *d,
                         const void *next) {
  enum { READ = 0, INTO_L2 = 2 };
  (void)b, (void)c, (void)d, (void)next;
  for (int64_t row = 0; row < with->rows; row++)
    for (int64_t at = 0; at < with->columns + EMLL_CACHE_LINE - 1; at += EMLL_CACHE_LINE)
      __builtin_prefetch((const char *)a + row * with->a_stride + smaller(at, with->columns - 1),
                         READ, INTO_L2);
}

void emll_fill_bytes(const emll_arguments *with, const void *a, const void *b, void *c, void *d,
                     const void *next) {
  (void)a, (void)b, (void)d, (void)next;
  memset(c, (int)with->initial, (size_t)with->columns);
}
