/* Starts main with the same stack and heap addresses in every run. Link with --wrap=main.
 *
 * Addresses decide which lines compete for a set of the model's caches. Without this file, the
 * environment would move the stack, and the length of the program's path would move the heap.
 */
#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>

enum { ALIGNMENT = 1 << 20 }; /* a multiple of the size of a way, in every modelled cache */
enum { LARGE = 4096 };        /* more than any block that the C library frees before main */

int __real_main(int argc, char **argv);

int __wrap_main(int argc, char **argv) {
  mallopt(M_MMAP_MAX, 0); /* so that large blocks come from the heap too */
  void *volatile top = malloc(LARGE);
  top = malloc(2 * ALIGNMENT - (uintptr_t)top % ALIGNMENT);

  volatile char padding[(uintptr_t)&top % ALIGNMENT + 1];
  padding[0] = 0;
  int status = __real_main(argc, argv);
  (void)padding[0];
  return status;
}
