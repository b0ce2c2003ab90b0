#include "mapping.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "status.h"
#include "workers.h"

/* On 32 bits, mmap's offset is one word to Android and glibc, and an aligned pair to musl. Three
 * words of 0 are an offset of 0 to all of them. */
void *map_file(void *at, size_t size, int protection, int flags, int descriptor, long, long,
               long) __asm__("mmap");

static emll_status map_path(const char *path, emll_mapping *mapping) {
  FILE *stream = fopen(path, "rbe");
  if (!stream)
    return emll_fail(EMLL_BAD_FILE, "%s %s", path,
                     access(path, F_OK) ? "does not exist" : "cannot be read");
  long size = fseek(stream, 0, SEEK_END) ? -1 : ftell(stream);
  void *mapped =
      size ? map_file(NULL, (size_t)size, PROT_READ, MAP_PRIVATE, fileno(stream), 0, 0, 0) : NULL;
  fclose(stream);
  if (mapped == MAP_FAILED)
    return emll_fail(EMLL_BAD_FILE, "cannot map %s: it is no plain file, or too large", path);
  mapping->data = mapping->mapped = mapped, mapping->size = (size_t)size;
  return EMLL_OK;
}

emll_status emll_open_mapping(const char *path, const void *memory, uint64_t size, bool copies,
                              emll_mapping *mapping) {
  if (path) return map_path(path, mapping);
  EMLL_REQUIRE(size <= PTRDIFF_MAX, "size exceeds the address space");
  mapping->data = memory, mapping->size = (size_t)size;
  if (copies && size) {
    if (!(mapping->copy = emll_allocate(mapping->size)))
      return emll_fail(EMLL_OUT_OF_RESOURCES, "out of memory for a copy of the weights");
    mapping->data = memcpy(mapping->copy, memory, mapping->size);
  }
  EMLL_REQUIRE(!((uintptr_t)mapping->data & 3), "memory is not aligned to 4 bytes");
  return EMLL_OK;
}

void emll_close_mapping(emll_mapping *mapping) {
  if (mapping->mapped) munmap(mapping->mapped, mapping->size);
  free(mapping->copy);
}
