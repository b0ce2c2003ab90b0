#include "status.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

enum { MESSAGE_BYTES = 512, LARGEST_STRUCT = 4096 };

/* A key, since older Android loaders have no thread-local storage. */
static pthread_key_t message_key;
static pthread_once_t key_once = PTHREAD_ONCE_INIT;
static bool has_key;
static _Atomic(bool) lost_a_message; /* some thread had no memory for one */

static void create_key(void) { has_key = pthread_key_create(&message_key, free) == 0; }

static char *thread_message(void) {
  pthread_once(&key_once, create_key);
  if (!has_key) return NULL;
  char *message = pthread_getspecific(message_key);
  if (!message && (message = calloc(1, MESSAGE_BYTES)) &&
      pthread_setspecific(message_key, message)) {
    free(message);
    return NULL;
  }
  return message;
}

emll_status emll_fail(emll_status status, const char *format, ...) {
  char *message = thread_message();
  if (message) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, MESSAGE_BYTES, format, arguments);
    va_end(arguments);
  } else {
    lost_a_message = true;
  }
  return status;
}

const char *emll_last_error(void) {
  const char *message = thread_message();
  return message && (*message || !lost_a_message) ? message : "out of memory";
}

static emll_status check_size(const char *name, const void *given, size_t size) {
  EMLL_REQUIRE(given, "%s is NULL", name);
  uint32_t given_size = *(const uint32_t *)given;
  EMLL_REQUIRE(given_size >= size && given_size <= LARGEST_STRUCT,
               "%s->struct_size is %u, not %zu: initialize the struct as emll.h says", name,
               given_size, size);
  return EMLL_OK;
}

emll_status emll_check_struct(const char *name, const void *given, size_t size) {
  EMLL_TRY(check_size(name, given, size));
  for (size_t at = size; at < *(const uint32_t *)given; at++)
    if (((const char *)given)[at])
      return emll_fail(EMLL_UNSUPPORTED, "%s sets a field that this pack is too old to know", name);
  return EMLL_OK;
}

emll_status emll_write_struct(const char *name, void *target, const void *source, size_t size) {
  EMLL_TRY(check_size(name, target, size));
  size_t skipped = sizeof(uint32_t);
  memcpy((char *)target + skipped, (const char *)source + skipped, size - skipped);
  return EMLL_OK;
}
