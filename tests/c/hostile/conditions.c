/* Linked into a pack's agent with ld --wrap, to make every hidden assumption fail:
 *
 * - Arguments, packed weights and scratch touch an inaccessible page, at their start or at their
 * end as FLUSH_AT says. Whatever was not written is NaN, and the scratch is so again in each call.
 * - Calls run on a stack of 128 KiB.
 * - Kernels are called through shim.S, which notes each in the file that REACHED names.
 *
 * It serves one thread. support/hostile.py builds it.
 */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/workers.h"

enum { MAX_ALLOCATIONS = 256, GUARD_BYTES = 64 << 10, STACK_BYTES = 128 << 10 };

/* Shared with shim.S. */
unsigned char *reached;
long running = -1;

#define KERNEL(number, name) #name,
static const char *const names[] = {
#include "kernels.h"
};

static struct allocation {
  char *data, *pages;
  size_t size, page_bytes;
} allocations[MAX_ALLOCATIONS];
static bool flush_at_start;
static int nans; /* a file of them, since mapping it is faster than filling the scratch */

void __real_free(void *memory);
int __real_main(void);
emll_status __real_emll_dispatch(const char *name, void **arguments);

static void stop(const char *reason) {
  fprintf(stderr, "%s %s\n", running < 0 ? "the runtime" : names[running], reason);
  _exit(1);
}

void report_lost_register(void) { stop("changed a register that its caller keeps"); }

static void report_fault(int signal) {
  (void)signal;
  stop("touched memory that it was not given");
}

static void poison(const struct allocation *it) {
  int access = PROT_READ | PROT_WRITE;
  if (it->size == EMLL_USABLE_SCRATCH) {
    if (mmap(it->pages, it->page_bytes, access, MAP_PRIVATE | MAP_FIXED, nans, 0) == MAP_FAILED)
      stop("cannot map its scratch");
    return;
  }
  if (mprotect(it->pages, it->page_bytes, access)) stop("is out of memory");
  memset(it->pages, 0xff, it->page_bytes);
}

/* A size is a multiple of its elements', so those stay aligned. No kernel may ask for more. */
int __wrap_posix_memalign(void **memory, size_t alignment, size_t size) {
  (void)alignment;
  struct allocation *it = allocations;
  while (it->data)
    if (++it == allocations + MAX_ALLOCATIONS) stop("holds too many allocations");
  size_t page = (size_t)getpagesize(), bytes = (size + page - 1) / page * page;
  char *all = mmap(NULL, bytes + 2 * GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (all == MAP_FAILED) stop("is out of memory");
  char *pages = all + GUARD_BYTES;
  *it = (struct allocation){flush_at_start ? pages : pages + bytes - size, pages, size, bytes};
  poison(it);
  *memory = it->data;
  return 0;
}

void __wrap_free(void *memory) {
  for (struct allocation *it = allocations; memory && it < allocations + MAX_ALLOCATIONS; it++) {
    if (it->data != memory) continue;
    munmap(it->pages - GUARD_BYTES, it->page_bytes + 2 * GUARD_BYTES);
    *it = (struct allocation){0};
    return;
  }
  __real_free(memory);
}

emll_status __wrap_emll_dispatch(const char *name, void **arguments) {
  for (struct allocation *it = allocations; it < allocations + MAX_ALLOCATIONS; it++)
    if (it->size == EMLL_USABLE_SCRATCH) poison(it);
  return __real_emll_dispatch(name, arguments);
}

static void *serve(void *status) {
  *(int *)status = __real_main();
  return NULL;
}

int __wrap_main(void) {
  flush_at_start = !strcmp(getenv("FLUSH_AT"), "start");
  nans = open(getenv("NANS"), O_RDONLY);
  reached = mmap(NULL, sizeof names / sizeof *names, PROT_READ | PROT_WRITE, MAP_SHARED,
                 open(getenv("REACHED"), O_RDWR), 0);
  if (nans < 0 || reached == MAP_FAILED) stop("cannot open its files");
  signal(SIGSEGV, report_fault);

  int status = 1;
  pthread_t thread;
  pthread_attr_t small;
  pthread_attr_init(&small);
  if (pthread_attr_setstacksize(&small, STACK_BYTES) ||
      pthread_attr_setguardsize(&small, GUARD_BYTES) ||
      pthread_create(&thread, &small, serve, &status))
    stop("cannot start its thread");
  pthread_join(thread, NULL);
  return status;
}
