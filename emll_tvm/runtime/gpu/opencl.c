#include "opencl.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/loader.h"
#include "base/status.h"

#if UINTPTR_MAX > UINT32_MAX
#define LIB "lib64"
#else
#define LIB "lib"
#endif

/* Android has no standard place for it, and some Mali phones keep OpenCL inside the GLES driver. */
static const char *const places[] = {
    "libOpenCL.so.1",
    "libOpenCL.so",
    "/vendor/" LIB "/libOpenCL.so",
    "/system/vendor/" LIB "/libOpenCL.so",
    "/vendor/" LIB "/egl/libGLES_mali.so",
    "/system/vendor/" LIB "/egl/libGLES_mali.so",
    "libmali.so",
};

static emll_status open_library(void **library) {
  const char *named = getenv("EMLL_OPENCL_LIBRARY");
  if (named && *named) {
    if ((*library = dlopen(named, RTLD_LAZY | RTLD_LOCAL))) return EMLL_OK;
    return emll_fail(EMLL_UNSUPPORTED, "no OpenCL driver at EMLL_OPENCL_LIBRARY: %s", dlerror());
  }
  /* A library that exists but will not load has the more useful reason. */
  char reason[256] = "";
  for (size_t n = 0; n < sizeof places / sizeof *places; n++) {
    if ((*library = dlopen(places[n], RTLD_LAZY | RTLD_LOCAL))) return EMLL_OK;
    const char *error = dlerror();
    if (!n || !(strstr(error, "No such file") || strstr(error, "not found")))
      snprintf(reason, sizeof reason, "%s", error);
  }
  return emll_fail(
      EMLL_UNSUPPORTED,
      "no OpenCL driver was found (%s): install one, or name it in EMLL_OPENCL_LIBRARY", reason);
}

static _Atomic(pid_t) loaded_by;

bool emll_opencl_is_inherited(void) { return loaded_by && loaded_by != getpid(); }

emll_status emll_require_own_opencl(void) {
  if (!emll_opencl_is_inherited()) return EMLL_OK;
  return emll_fail(
      EMLL_UNSUPPORTED,
      "OpenCL does not survive a fork: spawn the process, or fork before using the GPU");
}

emll_status emll_load_opencl(emll_opencl *cl) {
  void *library;
  EMLL_TRY(emll_require_own_opencl());
  EMLL_TRY(open_library(&library));
  loaded_by = getpid();
#define FIND(result, name, ...)                                                     \
  if (!(cl->name = (result (*)(__VA_ARGS__))emll_find_symbol(library, "cl" #name))) \
    return emll_fail(EMLL_UNSUPPORTED, "the OpenCL driver has no %s", "cl" #name);
  EMLL_OPENCL_FUNCTIONS(FIND)
  return EMLL_OK;
}

const char *emll_opencl_error_name(int32_t error) {
  static const struct {
    int32_t error;
    const char *name;
  } names[] = {{-1, "CL_DEVICE_NOT_FOUND"},
               {-2, "CL_DEVICE_NOT_AVAILABLE"},
               {-3, "CL_COMPILER_NOT_AVAILABLE"},
               {-4, "CL_MEM_OBJECT_ALLOCATION_FAILURE"},
               {-5, "CL_OUT_OF_RESOURCES"},
               {-6, "CL_OUT_OF_HOST_MEMORY"},
               {-11, "CL_BUILD_PROGRAM_FAILURE"},
               {-12, "CL_MAP_FAILURE"},
               {-14, "CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST"},
               {-30, "CL_INVALID_VALUE"},
               {-54, "CL_INVALID_WORK_GROUP_SIZE"},
               {-55, "CL_INVALID_WORK_ITEM_SIZE"},
               {-61, "CL_INVALID_BUFFER_SIZE"},
               {-1001, "CL_PLATFORM_NOT_FOUND_KHR"}};
  for (size_t n = 0; n < sizeof names / sizeof *names; n++)
    if (names[n].error == error) return names[n].name;
  return "an error";
}

emll_status emll_opencl_status(int32_t error, const char *action) {
  if (!error) return EMLL_OK;
  return emll_fail(error <= -4 && error >= -6 ? EMLL_OUT_OF_RESOURCES : EMLL_UNSUPPORTED,
                   "OpenCL could not %s: %s (%d)", action, emll_opencl_error_name(error), error);
}
