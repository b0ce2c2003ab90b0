/* What we use of OpenCL 1.2, from a library that is opened at run time. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "emll.h"

/* Each kind of handle is a pointer, cl_int and cl_uint have 32 bits, and bit fields 64. */
typedef struct cl_object *cl_handle;

enum {
  CL_DEVICE_TYPE_GPU = 1 << 2,
  CL_DEVICE_MAX_WORK_ITEM_SIZES = 0x1005,
  CL_DEVICE_MAX_MEM_ALLOC_SIZE = 0x1010,
  CL_DEVICE_NAME = 0x102B,
  CL_DEVICE_VERSION = 0x102F,
  CL_DEVICE_EXTENSIONS = 0x1030,
  CL_PROGRAM_BUILD_LOG = 0x1183,
  CL_KERNEL_WORK_GROUP_SIZE = 0x11B0,
  CL_MEM_READ_WRITE = 1 << 0,
  CL_MEM_ALLOC_HOST_PTR = 1 << 4,
  CL_MAP_READ = 1 << 0,
  CL_MAP_WRITE_INVALIDATE_REGION = 1 << 2,
};
#define CL_DEVICE_TYPE_ALL UINT64_C(0xFFFFFFFF)

#define EMLL_OPENCL_FUNCTIONS(F)                                                                   \
  F(int32_t, GetPlatformIDs, uint32_t, cl_handle *, uint32_t *)                                    \
  F(int32_t, GetDeviceIDs, cl_handle, uint64_t, uint32_t, cl_handle *, uint32_t *)                 \
  F(int32_t, GetDeviceInfo, cl_handle, uint32_t, size_t, void *, size_t *)                         \
  F(cl_handle, CreateContext, const intptr_t *, uint32_t, const cl_handle *, void *, void *,       \
    int32_t *)                                                                                     \
  F(cl_handle, CreateCommandQueue, cl_handle, cl_handle, uint64_t, int32_t *)                      \
  F(cl_handle, CreateProgramWithSource, cl_handle, uint32_t, const char *const *, const size_t *,  \
    int32_t *)                                                                                     \
  F(int32_t, BuildProgram, cl_handle, uint32_t, const cl_handle *, const char *, void *, void *)   \
  F(int32_t, GetProgramBuildInfo, cl_handle, cl_handle, uint32_t, size_t, void *, size_t *)        \
  F(cl_handle, CreateKernel, cl_handle, const char *, int32_t *)                                   \
  F(int32_t, GetKernelWorkGroupInfo, cl_handle, cl_handle, uint32_t, size_t, void *, size_t *)     \
  F(int32_t, SetKernelArg, cl_handle, uint32_t, size_t, const void *)                              \
  F(cl_handle, CreateBuffer, cl_handle, uint64_t, size_t, void *, int32_t *)                       \
  F(void *, EnqueueMapBuffer, cl_handle, cl_handle, uint32_t, uint64_t, size_t, size_t, uint32_t,  \
    const void *, void *, int32_t *)                                                               \
  F(int32_t, EnqueueUnmapMemObject, cl_handle, cl_handle, void *, uint32_t, const void *, void *)  \
  F(int32_t, EnqueueNDRangeKernel, cl_handle, cl_handle, uint32_t, const size_t *, const size_t *, \
    const size_t *, uint32_t, const void *, void *)                                                \
  F(int32_t, WaitForEvents, uint32_t, const cl_handle *)                                           \
  F(int32_t, Finish, cl_handle)                                                                    \
  F(int32_t, ReleaseEvent, cl_handle)                                                              \
  F(int32_t, ReleaseMemObject, cl_handle)                                                          \
  F(int32_t, ReleaseKernel, cl_handle)                                                             \
  F(int32_t, ReleaseProgram, cl_handle)                                                            \
  F(int32_t, ReleaseCommandQueue, cl_handle)                                                       \
  F(int32_t, ReleaseContext, cl_handle)

typedef struct {
#define EMLL_DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
  EMLL_OPENCL_FUNCTIONS(EMLL_DECLARE)
#undef EMLL_DECLARE
} emll_opencl;

/* The library stays loaded: drivers start threads, and few survive being unloaded. */
emll_status emll_load_opencl(emll_opencl *cl);

/* A forked child lacks the driver's threads, so any call of the driver could wait for ever. */
bool emll_opencl_is_inherited(void);
emll_status emll_require_own_opencl(void);

/* EMLL_OK for an `error` of 0. Otherwise it fails with "OpenCL could not <action>: <error>". */
emll_status emll_opencl_status(int32_t error, const char *action);
const char *emll_opencl_error_name(int32_t error);
