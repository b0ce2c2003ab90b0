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

/* Android has no standard place for it, and some Mali phones keep OpenCL inside the GLES driver. An
 * app may open a vendor's library only by its bare name. */
static const char *const places[] = {
    "libOpenCL.so.1",
    "libOpenCL.so",
    "libOpenCL-pixel.so",
    "libOpenCL-car.so",
    "libGLES_mali.so",
    "libmali.so",
    "libPVROCL.so",
    "/vendor/" LIB "/libOpenCL.so",
    "/system/vendor/" LIB "/libOpenCL.so",
    "/vendor/" LIB "/egl/libGLES_mali.so",
    "/system/vendor/" LIB "/egl/libGLES_mali.so",
    "/vendor/" LIB "/libPVROCL.so",
    "/system/vendor/" LIB "/libPVROCL.so",
};

/* The driver of a Pixel has to be enabled, and hands out its functions itself. */
static emll_status find_functions(void *library, emll_opencl *cl) {
  void (*enable)(void) = (void (*)(void))emll_find_symbol(library, "enableOpenCL");
  if (enable) enable();
  void *(*hand_out)(const char *), *found;
  hand_out = (void *(*)(const char *))emll_find_symbol(library, "loadOpenCLPointer");
#define FIND(result, name, ...)                                                    \
  found = hand_out ? hand_out("cl" #name) : emll_find_symbol(library, "cl" #name); \
  if (!(cl->name = (result (*)(__VA_ARGS__))found))                                \
    return emll_fail(EMLL_UNSUPPORTED, "the OpenCL driver has no %s", "cl" #name);
  EMLL_OPENCL_FUNCTIONS(FIND)
  return EMLL_OK;
}

static emll_status open_driver(emll_opencl *cl) {
  const char *named = getenv("EMLL_OPENCL_LIBRARY");
  void *library;
  if (named && *named) {
    if ((library = dlopen(named, RTLD_LAZY | RTLD_LOCAL))) return find_functions(library, cl);
    return emll_fail(EMLL_UNSUPPORTED, "no OpenCL driver at EMLL_OPENCL_LIBRARY: %s", dlerror());
  }
  /* A library that exists but will not load has the more useful reason. */
  char reason[256] = "";
  bool has_driver = false; /* though perhaps one without a platform */
  for (size_t n = 0; n < sizeof places / sizeof *places; n++) {
    emll_opencl found;
    if ((library = dlopen(places[n], RTLD_LAZY | RTLD_LOCAL)) &&
        find_functions(library, &found) == EMLL_OK) {
      uint32_t platforms = 0;
      *cl = found, has_driver = true;
      if (!cl->GetPlatformIDs(0, NULL, &platforms) && platforms) break;
      continue;
    }
    const char *error = library ? emll_last_error() : dlerror();
    if (!n || !(strstr(error, "No such file") || strstr(error, "not found")))
      snprintf(reason, sizeof reason, "%s", error);
  }
  if (has_driver) return EMLL_OK;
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
  EMLL_TRY(emll_require_own_opencl());
  EMLL_TRY(open_driver(cl));
  loaded_by = getpid();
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
