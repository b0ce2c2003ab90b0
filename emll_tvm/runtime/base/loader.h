/* Finds the kernel table: loader_shared.c for libemll.so, loader_static.c for libemll.a. */
#pragma once

#include "kernel_table.h"

typedef struct {
  const emll_table *table;
  void *library;
} emll_kernels;

extern const bool emll_loads_libraries;

emll_status emll_open_kernels(const char *path, emll_kernels *kernels);
void emll_close_kernels(emll_kernels *kernels);

/* dlsym. On 32 bits, musl's header would rename it __dlsym_time64, which Android lacks. */
void *emll_find_symbol(void *library, const char *name) __asm__("dlsym");
