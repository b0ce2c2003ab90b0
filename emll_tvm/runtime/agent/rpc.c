/* emll-agent.so: the agent as one packed function, for a TVM RPC server. It follows the C ABI of
 * tvm-ffi 0.1 (tvm/ffi/c_api.h), and links to no part of TVM. */
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

#include "agent.h"
#include "base/status.h"
#include "timing.h"

enum { TYPE_BYTES = 66, DELETE_MEMORY = 2 };

typedef struct {
  uint32_t strong_count, weak_count;
  int32_t type;
  uint32_t padding;
  union {
    void (*deleter)(void *self, int flags);
    int64_t alignment;
  };
  const char *data;
  size_t size;
} bytes;

typedef struct {
  int32_t type;
  uint32_t padding;
  union {
    int64_t integer;
    bytes *object;
  };
} value;

static void delete_bytes(void *self, int flags) {
  if (!(flags & DELETE_MEMORY)) return;
  free((void *)((bytes *)self)->data);
  free(self);
}

/* A server gives each session a process. TVM's Python server stops serving for good if one of them
 * ends with any status but 0, and a tuner's candidates may crash or hang. */
static void end_session(int signal) {
  (void)signal;
  _exit(0);
}

static void *greet(size_t *size) {
  void *copy = malloc(*size = sizeof EMLL_GREETING - 1);
  return copy ? __builtin_memcpy(copy, EMLL_GREETING, *size) : NULL;
}

/* () gives the greeting, and (request, seconds) the reply. 0 seconds is no limit. */
__attribute__((visibility("default"))) int __tvm_ffi_emll_serve(void *self, const value *arguments,
                                                                int32_t count, value *result) {
  (void)self;
  static const int fatal[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGABRT, SIGALRM};
  for (size_t n = 0; n < sizeof fatal / sizeof *fatal; n++) signal(fatal[n], end_session);
  void *data = NULL;
  size_t size = 0;
  if (count == 0) data = greet(&size);
  if (count == 2 && arguments[0].type == TYPE_BYTES) {
    alarm((unsigned)arguments[1].integer);
    data = emll_serve(arguments[0].object->data, arguments[0].object->size, &size);
    alarm(0);
  }
  bytes *reply = data ? malloc(sizeof *reply) : NULL;
  if (!reply) _exit(0); /* to raise an error, we would have to link to TVM */
  *reply = (bytes){1, 1, TYPE_BYTES, 0, {delete_bytes}, data, size};
  *result = (value){.type = TYPE_BYTES};
  result->object = reply;
  return 0;
}
