/* The format of a weights file, as docs/weights-files.md gives it. Every later release must read
 * these versions, so nothing here may move. All our CPUs are little-endian. */
#pragma once

#include "emll_weights_file.h"
#include "gemm/descriptor.h"

#define EMLL_FILE_MAGIC "EMLLWTS\n"
/* Version 2 adds activations, and 3 has shrunk scales and today's layout of blocks. A file gets the
 * lowest version that it can, so that older packs read it. */
enum { EMLL_ACTIVATIONS_VERSION = 2, EMLL_BLOCKS_VERSION = 3 };
enum { EMLL_FILE_VERSION = 3, EMLL_FILE_ALIGNMENT = 64 };
_Static_assert(EMLL_MAX_COLUMNS == 64 && EMLL_SECTIONS == 5 && EMLL_VECTORS == 5 &&
                   EMLL_PRODUCT_F32_S4 == 7,
               "files hold these products' numbers, and their sections as they lie in memory");

#define EMLL_REQUIRE_OF_FILE(condition, ...)                        \
  do {                                                              \
    if (!(condition)) return emll_fail(EMLL_BAD_FILE, __VA_ARGS__); \
  } while (0)

typedef struct {
  char magic[8];
  uint32_t version, count;
  uint64_t size;
  char reserved[40];
} emll_file_header;

/* Each layer is one of these, and then its arrays. Their sizes follow from the fields. */
typedef struct {
  uint32_t checksum; /* CRC-32 of the rest of the record */
  uint32_t product, n, k, columns, depth;
  uint32_t has_start, packed_zero_point;
  uint32_t vectors; /* a bit for each that is present */
  uint32_t flags;
  uint32_t a_type, c_type;
  int32_t a_zero_point, b_zero_point, c_zero_point;
  int32_t rounding, multiplier, shift;
  float scale;
  int32_t offset;
  double alpha, beta, clamp_min, clamp_max;
  uint32_t activation, is_shrunk;
  char reserved[8];
  char name[EMLL_NAME_BYTES];
} emll_record;
_Static_assert(sizeof(emll_file_header) == 64 && sizeof(emll_record) == 384, "the format changed");

/* The fields that a record and an emll_gemm_desc hold alike, by their names in each. */
#define EMLL_SAVED_FIELDS(F)                                                                     \
  F(a_type, a_layout.type), F(c_type, c_layout.type), F(a_zero_point, a_layout.zero_point),      \
      F(b_zero_point, b_layout.zero_point), F(c_zero_point, c_layout.zero_point),                \
      F(rounding, requantization.rounding), F(multiplier, requantization.multiplier),            \
      F(shift, requantization.shift), F(scale, requantization.scale),                            \
      F(offset, requantization.offset), F(alpha, alpha), F(beta, beta), F(clamp_min, clamp_min), \
      F(clamp_max, clamp_max), F(activation, activation)

/* A layer's arrays are the sections of its weights, and then the vectors of its descriptor. */
enum { EMLL_BIAS_VECTOR = 1, EMLL_ARRAYS = EMLL_SECTIONS + EMLL_VECTORS };

typedef struct {
  emll_weights weights;
  emll_gemm_desc gemm;
} emll_layer;

/* Where `layer` has its pointer to an array. */
void *emll_array_pointer(emll_layer *layer, int array);
uint64_t emll_array_bytes(const emll_record *record, const emll_weights *weights, int array);

/* For qsort, of pointers to names. */
int emll_compare_names(const void *first, const void *second);

uint32_t emll_record_checksum(const emll_record *record);
/* The field that is out of range, or NULL. Only then do the arrays have sizes. */
const char *emll_record_fault(const emll_record *record);
