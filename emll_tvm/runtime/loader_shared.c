#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>

#include "loader.h"
#include "status.h"

static void path_beside_runtime(char *path, size_t size) {
  static const char anchor;
  Dl_info self;
  const char *name = dladdr(&anchor, &self) && self.dli_fname ? self.dli_fname : "";
  const char *slash = strrchr(name, '/');
  snprintf(path, size, "%.*slibemll_kernels.so", slash ? (int)(slash + 1 - name) : 0, name);
}

/* dlopen maps a file without looking at its length, and the process dies if it is cut short. A name
 * that does not open, such as one inside an APK, is left to dlopen. */
static emll_status check_whole(const char *path) {
  FILE *file = strchr(path, '/') ? fopen(path, "rbe") : NULL;
  if (!file) return EMLL_OK;
  ElfW(Ehdr) header;
  bool ours = fread(&header, sizeof header, 1, file) == 1 &&
              !memcmp(header.e_ident, ELFMAG, SELFMAG) && header.e_ehsize == sizeof header;
  long size = fseek(file, 0, SEEK_END) ? LONG_MAX : ftell(file);
  fclose(file);
  if (!ours || header.e_shoff + (uint64_t)header.e_shnum * header.e_shentsize <= (uint64_t)size)
    return EMLL_OK;
  return emll_fail(EMLL_BAD_PACK, "%s is cut short, at %ld bytes: copy the pack again", path, size);
}

emll_status emll_open_kernels(const char *path, emll_kernels *kernels) {
  char beside[PATH_MAX];
  if (!path) {
    path_beside_runtime(beside, sizeof beside);
    path = beside;
  }
  EMLL_TRY(check_whole(path));
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) return emll_fail(EMLL_BAD_PACK, "cannot load the kernels: %s", dlerror());
  const emll_table *table = dlsym(library, "emll_kernel_table");
  emll_status status = EMLL_OK;
  if (!table) status = emll_fail(EMLL_BAD_PACK, "%s is not the kernel library of a pack", path);
  else if (table->version != EMLL_TABLE_VERSION)
    status = emll_fail(EMLL_BAD_PACK,
                       "%s has version %u, but this runtime loads version %u: use the libemll.so "
                       "of the same pack",
                       path, table->version, EMLL_TABLE_VERSION);
  if (status == EMLL_OK) *kernels = (emll_kernels){table, library};
  else dlclose(library);
  return status;
}

void emll_close_kernels(emll_kernels *kernels) { dlclose(kernels->library); }
