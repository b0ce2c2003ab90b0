/* The bytes of a file, or the caller's own in their place. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "emll.h"

typedef struct {
  const char *data;
  size_t size;
  void *mapped, *copy; /* `data`, if it is ours to release */
} emll_mapping;

/* Uses `memory` if `path` is NULL. `mapping` starts as zeros, and is closed even after a failure.
 */
emll_status emll_open_mapping(const char *path, const void *memory, uint64_t size, bool copies,
                              emll_mapping *mapping);
void emll_close_mapping(emll_mapping *mapping);
