#include "agent.h"

#include <stdbool.h>
#include <stdlib.h>

#include "base/status.h"
#include "base/workers.h"

enum { NAME_BYTES = 48, MAX_BUFFERS = 1 << 16, MAX_ARGUMENTS = 4 };
enum { SENT = 1, RETURNED = 2 };

typedef struct {
  const char *at, *end;
} reader;

typedef struct {
  char *data;
  uint64_t size, flags;
} buffer;

/* Buffer 0 holds the arguments, which are all pointers. */
typedef struct {
  char name[NAME_BYTES];
  uint64_t count;
  buffer *buffers;
} call;

static emll_status take(reader *from, void *into, uint64_t size) {
  EMLL_REQUIRE(size <= (uint64_t)(from->end - from->at), "the request is cut short");
  memcpy(into, from->at, (size_t)size);
  from->at += size;
  return EMLL_OK;
}

static emll_status read_buffer(reader *from, buffer *into) {
  EMLL_TRY(take(from, &into->size, 8));
  EMLL_TRY(take(from, &into->flags, 8));
  /* No byte to spare, which would hide a stray access from a memory checker. */
  size_t bytes = into->size ? (size_t)into->size : sizeof(uint64_t);
  if (into->size >= PTRDIFF_MAX || !(into->data = emll_allocate(bytes)))
    return emll_fail(EMLL_OUT_OF_RESOURCES, "the device is out of memory for an argument");
  return into->flags & SENT ? take(from, into->data, into->size) : EMLL_OK;
}

static emll_status read_call(reader *from, call *into) {
  uint64_t buffers = 0, link[3];
  EMLL_TRY(take(from, into->name, NAME_BYTES));
  into->name[NAME_BYTES - 1] = '\0';
  EMLL_TRY(take(from, &buffers, 8));
  EMLL_REQUIRE(buffers >= 1 && buffers <= MAX_BUFFERS, "the request has a bad number of buffers");
  if (!(into->buffers = calloc((size_t)buffers, sizeof(buffer))))
    return emll_fail(EMLL_OUT_OF_RESOURCES, "the device is out of memory for a request");
  while (into->count < buffers) EMLL_TRY(read_buffer(from, &into->buffers[into->count++]));
  EMLL_REQUIRE(into->buffers[0].size == MAX_ARGUMENTS * sizeof(void *),
               "the request is for another size of pointer");
  while (from->at < from->end) {
    EMLL_TRY(take(from, link, sizeof link));
    uint64_t holder = link[0], offset = link[1], target = link[2];
    EMLL_REQUIRE(holder < buffers && target < buffers && offset < into->buffers[holder].size &&
                     into->buffers[holder].size - offset >= sizeof(void *),
                 "the request has a bad link");
    memcpy(into->buffers[holder].data + offset, &into->buffers[target].data, sizeof(void *));
  }
  return EMLL_OK;
}

emll_status emll_not_offered(const char *name) {
  return emll_fail(EMLL_UNSUPPORTED, "this pack is too old to have %s: build it again", name);
}

static void *write_reply(const call *done, emll_status status, size_t *size) {
  const char *message = status == EMLL_OK ? "" : emll_last_error();
  *size = 8 + strlen(message);
  for (uint64_t n = 0; status == EMLL_OK && n < done->count; n++)
    if (done->buffers[n].flags & RETURNED) *size += (size_t)done->buffers[n].size;
  char *reply = malloc(*size);
  if (!reply) return NULL;
  memcpy(reply, &(uint64_t){status}, 8);
  memcpy(reply + 8, message, strlen(message));
  char *at = reply + 8;
  for (uint64_t n = 0; status == EMLL_OK && n < done->count; n++) {
    if (!(done->buffers[n].flags & RETURNED)) continue;
    memcpy(at, done->buffers[n].data, (size_t)done->buffers[n].size);
    at += done->buffers[n].size;
  }
  return reply;
}

void *emll_serve(const void *request, size_t request_size, size_t *reply_size) {
  call wanted = {0};
  emll_status status = read_call(&(reader){request, (const char *)request + request_size}, &wanted);
  if (status == EMLL_OK) status = emll_dispatch(wanted.name, (void **)wanted.buffers[0].data);
  void *reply = write_reply(&wanted, status, reply_size);
  for (uint64_t n = 0; n < wanted.count; n++) free(wanted.buffers[n].data);
  free(wanted.buffers);
  return reply;
}
