/* Failing with a message, and reading the caller's structs. */
#pragma once

#include <stddef.h>

#include "emll.h"

/* Sets the calling thread's message, and returns `status`. */
__attribute__((format(printf, 2, 3), cold)) emll_status emll_fail(emll_status status,
                                                                  const char *format, ...);

#ifdef __OPTIMIZE_SIZE__
#define INLINE static inline
#define FLATTENED
#else
#define INLINE static inline __attribute__((always_inline))
#define FLATTENED __attribute__((flatten))
#endif

/* For functions that run once, where size matters more than speed. */
#if __has_attribute(minsize)
#define EMLL_SMALL __attribute__((cold, minsize))
#else
#define EMLL_SMALL __attribute__((cold))
#endif

/* Without the hints, a compiler takes what follows a dozen checks for code that rarely runs. */
#define EMLL_TRY(call)                                       \
  do {                                                       \
    emll_status tried = (call);                              \
    if (__builtin_expect(tried != EMLL_OK, 0)) return tried; \
  } while (0)

#define EMLL_REQUIRE(condition, ...)                                                             \
  do {                                                                                           \
    if (__builtin_expect(!(condition), 0)) return emll_fail(EMLL_INVALID_ARGUMENT, __VA_ARGS__); \
  } while (0)

/* Checks a struct that begins with `struct_size` against this release's `size`. One from a later
 * release passes if it leaves its further fields 0. */
emll_status emll_check_struct(const char *name, const void *given, size_t size);

/* Fills a caller's struct that begins with `struct_size`, as far as both releases know it. */
emll_status emll_write_struct(const char *name, void *target, const void *source, size_t size);
