/* Prints and counts what goes wrong. */
#include <stdio.h>

#include "emll.h"

static int failures;

#define EXPECT(condition)                                                    \
  do {                                                                       \
    if (!(condition)) {                                                      \
      printf("line %d: %s (%s)\n", __LINE__, #condition, emll_last_error()); \
      failures++;                                                            \
    }                                                                        \
  } while (0)

#define FAILS(call, status, message) \
  EXPECT((call) == (status) && strstr(emll_last_error(), message))
