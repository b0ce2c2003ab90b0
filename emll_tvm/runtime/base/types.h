/* Facts about element types and products, and small arithmetic on extents.
 *
 * The compiler writes facts.h from the tables in emll_tvm/spec; see compiler/facts.py.
 */
#pragma once

#include <stdbool.h>

#include "emll.h"
#include "facts.h"

typedef struct {
  char name[7];
  uint8_t size;
  int32_t lowest, highest;
} emll_type_facts;

typedef uint32_t emll_product; /* an EMLL_PRODUCT_ constant */

/* As ScaleBlocks in spec/products.py. All is 0 for a product without blocks. */
typedef struct {
  uint8_t bits, size;
  uint8_t scale_size; /* in bytes; 0 if the weights of a column share one float */
  uint8_t zero_points, input_scales;
  uint8_t unused[7]; /* makes a product's facts 32 bytes, which a shift finds */
} emll_scale_blocks;

typedef struct {
  char operator_name[14]; /* as `build --ops` has it */
  uint16_t inputs;        /* a bit for each type that a may have */
  uint8_t weights, sums;
  uint8_t result; /* that a tile stores after its epilogue. s8 stands for u8 too */
  bool dynamic;   /* each row of a is quantized as it is packed */
  emll_scale_blocks blocks;
} emll_product_facts;

/* Hidden, so that code reaches them without a table of addresses. */
#pragma GCC visibility push(hidden)
extern const emll_type_facts emll_types[EMLL_TYPES];
extern const emll_product_facts emll_products[EMLL_PRODUCTS];
#pragma GCC visibility pop

static inline int64_t size_of(emll_type type) { return emll_types[type].size; }
static inline const char *name_of(emll_type type) { return emll_types[type].name; }
static inline bool is_type(emll_type type) { return (unsigned)type - 1 < EMLL_TYPES - 1; }
static inline bool is_float(emll_type type) { return EMLL_IS_FLOAT(type); }
static inline bool is_byte(emll_type type) { return type == EMLL_S8 || type == EMLL_U8; }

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
