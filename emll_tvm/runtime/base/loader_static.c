#include "loader.h"
#include "status.h"

extern const emll_table emll_kernel_table;
const bool emll_loads_libraries = false;

emll_status emll_open_kernels(const char *path, emll_kernels *kernels) {
  EMLL_REQUIRE(!path, "options->kernels must be NULL with libemll.a, which holds its own kernels");
  *kernels = (emll_kernels){&emll_kernel_table, NULL};
  return EMLL_OK;
}

void emll_close_kernels(emll_kernels *kernels) { (void)kernels; }
