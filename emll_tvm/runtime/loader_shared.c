#include <dlfcn.h>
#include <limits.h>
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

emll_status emll_open_kernels(const char *path, emll_kernels *kernels) {
  char beside[PATH_MAX];
  if (!path) {
    path_beside_runtime(beside, sizeof beside);
    path = beside;
  }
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
