/* Facts about element types, and small arithmetic on extents. */
#ifndef EMLL_TYPES_H
#define EMLL_TYPES_H

#include <stdbool.h>

#include "kernel_table.h"

typedef struct {
  const char *name;
  int32_t size, lowest, highest;
} emll_type_facts;

static const emll_type_facts emll_types[EMLL_TYPES] = {
    [EMLL_DEFAULT_TYPE] = {"unset", 0, 0, 0},
    [EMLL_F32] = {"f32", 4, 0, 0},
    [EMLL_F16] = {"f16", 2, 0, 0},
    [EMLL_S8] = {"s8", 1, INT8_MIN, INT8_MAX},
    [EMLL_U8] = {"u8", 1, 0, UINT8_MAX},
    [EMLL_S16] = {"s16", 2, INT16_MIN, INT16_MAX},
    [EMLL_S32] = {"s32", 4, INT32_MIN, INT32_MAX},
    [EMLL_U16] = {"u16", 2, 0, UINT16_MAX},
};

static inline int64_t size_of(emll_type type) { return emll_types[type].size; }
static inline const char *name_of(emll_type type) { return emll_types[type].name; }
static inline bool is_type(emll_type type) { return type >= EMLL_F32 && type <= EMLL_U16; }
static inline bool is_float(emll_type type) { return type == EMLL_F32 || type == EMLL_F16; }
static inline bool is_byte(emll_type type) { return type == EMLL_S8 || type == EMLL_U8; }

static inline bool is_dynamic(emll_product product) { return product >= EMLL_PRODUCT_F32_S8; }

static inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

/* Whether two ranges of memory share a byte. An empty one shares none. */
static inline bool overlaps(const void *a, uint64_t a_bytes, const void *b, uint64_t b_bytes) {
  uintptr_t first = (uintptr_t)a, second = (uintptr_t)b;
  return first < second ? second - first < a_bytes && b_bytes : first - second < b_bytes && a_bytes;
}

/* Small products spend a noticeable time planning, so powers of two are not divided by. */
static inline int64_t round_up(int64_t a, int64_t power_of_two) {
  return (a + power_of_two - 1) & -power_of_two;
}
static inline int64_t in_units(int64_t a, int64_t power_of_two) {
  return a >> __builtin_ctzll((uint64_t)power_of_two);
}
static inline int64_t units_for(int64_t a, int64_t power_of_two) {
  return in_units(a + power_of_two - 1, power_of_two);
}

#endif
