/* Stands between the runtime and the real OpenCL library, counts the objects that are alive, and
 * changes what the environment asks for:
 *
 *   MOCK_DOT     the extension for dot products that the device offers, which is defined here
 *   MOCK_PREFIX  goes before each kernel's source
 *   MOCK_GROUP   the most items that a kernel's work group may have
 *   MOCK_BUFFER  the size of the largest buffer, which is reported but not enforced
 *   MOCK_STOPPED every kernel ends abnormally, which shows in its event alone
 *
 * With -DPIXEL, it does nothing until it is enabled, as the driver of those phones.
 */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Atomic int mock_alive; /* threads release their buffers at the same time */
int mock_dot_kernels;
int mock_calls_left = -1; /* the call that finds it 0 fails */

static void *real_function(const char *name) {
  static void *library;
  if (!library) library = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_LOCAL);
  return dlsym(library, name);
}
#define REAL(name) ((__typeof__(&name))real_function(#name))
#ifdef PIXEL
static int is_enabled;
void enableOpenCL(void) { is_enabled = 1; }
#define FAILS (!is_enabled)
#else
#define FAILS (mock_calls_left-- == 0)
#endif

#define PASS(name, parameters, ...) \
  cl_int name parameters { return FAILS ? CL_OUT_OF_RESOURCES : REAL(name)(__VA_ARGS__); }
#define CREATE(type, name, parameters, ...)               \
  type name parameters {                                  \
    if (FAILS) return *error = CL_OUT_OF_RESOURCES, NULL; \
    type made = REAL(name)(__VA_ARGS__, error);           \
    mock_alive += made != NULL;                           \
    return made;                                          \
  }
#define RELEASE(name, type)    \
  cl_int name(type object) {   \
    mock_alive--;              \
    return REAL(name)(object); \
  }

typedef const cl_event *events;
PASS(clGetPlatformIDs, (cl_uint n, cl_platform_id *p, cl_uint *found), n, p, found)
PASS(clGetDeviceIDs,
     (cl_platform_id p, cl_device_type t, cl_uint n, cl_device_id *d, cl_uint *found), p, t, n, d,
     found)
PASS(clBuildProgram,
     (cl_program p, cl_uint n, const cl_device_id *d, const char *options,
      void (*f)(cl_program, void *), void *user),
     p, n, d, options, f, user)
PASS(clGetProgramBuildInfo,
     (cl_program p, cl_device_id d, cl_program_build_info what, size_t n, void *value,
      size_t *size),
     p, d, what, n, value, size)
PASS(clSetKernelArg, (cl_kernel k, cl_uint n, size_t size, const void *value), k, n, size, value)
CREATE(cl_context, clCreateContext,
       (const cl_context_properties *p, cl_uint n, const cl_device_id *d,
        void (*f)(const char *, const void *, size_t, void *), void *user, cl_int *error),
       p, n, d, f, user)
CREATE(cl_command_queue, clCreateCommandQueue,
       (cl_context c, cl_device_id d, cl_command_queue_properties p, cl_int *error), c, d, p)
CREATE(cl_kernel, clCreateKernel, (cl_program p, const char *name, cl_int *error), p, name)
CREATE(cl_mem, clCreateBuffer,
       (cl_context c, cl_mem_flags flags, size_t size, void *host, cl_int *error), c, flags, size,
       host)
CREATE(void *, clEnqueueMapBuffer,
       (cl_command_queue q, cl_mem m, cl_bool waits, cl_map_flags flags, size_t first, size_t size,
        cl_uint count, events after, cl_event *done, cl_int *error),
       q, m, waits, flags, first, size, count, after, done)
RELEASE(clReleaseContext, cl_context)
RELEASE(clReleaseCommandQueue, cl_command_queue)
RELEASE(clReleaseProgram, cl_program)
RELEASE(clReleaseKernel, cl_kernel)
RELEASE(clReleaseMemObject, cl_mem)
RELEASE(clReleaseEvent, cl_event)

static size_t setting(const char *name) { return getenv(name) ? (size_t)atol(getenv(name)) : 0; }

cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device,
                                cl_kernel_work_group_info what, size_t room, void *value,
                                size_t *size) {
  if (FAILS) return CL_OUT_OF_RESOURCES;
  cl_int error = REAL(clGetKernelWorkGroupInfo)(kernel, device, what, room, value, size);
  if (what == CL_KERNEL_WORK_GROUP_SIZE && setting("MOCK_GROUP"))
    *(size_t *)value = setting("MOCK_GROUP");
  return error;
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions,
                              const size_t *first, const size_t *items, const size_t *group,
                              cl_uint count, events after, cl_event *done) {
  if (FAILS) return CL_OUT_OF_RESOURCES;
  if (setting("MOCK_GROUP") && group[0] * group[1] * group[2] > setting("MOCK_GROUP"))
    return CL_INVALID_WORK_GROUP_SIZE;
  cl_int error = REAL(clEnqueueNDRangeKernel)(queue, kernel, dimensions, first, items, group, count,
                                              after, done);
  mock_alive += done && !error;
  return error;
}

cl_int clWaitForEvents(cl_uint count, events awaited) {
  cl_int error = REAL(clWaitForEvents)(count, awaited);
  return setting("MOCK_STOPPED") ? CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST : error;
}

cl_int clFinish(cl_command_queue queue) { return REAL(clFinish)(queue); }

cl_int clEnqueueUnmapMemObject(cl_command_queue queue, cl_mem buffer, void *mapped, cl_uint count,
                               events after, cl_event *done) {
  mock_alive--;
  return REAL(clEnqueueUnmapMemObject)(queue, buffer, mapped, count, after, done);
}

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info what, size_t room, void *value,
                       size_t *size) {
  if (what == CL_DEVICE_MAX_MEM_ALLOC_SIZE && setting("MOCK_BUFFER"))
    return *(cl_ulong *)value = setting("MOCK_BUFFER"), CL_SUCCESS;
  if (what != CL_DEVICE_EXTENSIONS || !getenv("MOCK_DOT"))
    return REAL(clGetDeviceInfo)(device, what, room, value, size);
  int length = snprintf(value, value ? room : 0, "cl_khr_icd %s", getenv("MOCK_DOT"));
  if (size) *size = (size_t)length + 1;
  return CL_SUCCESS;
}

cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char **texts,
                                     const size_t *lengths, cl_int *error) {
  static const char arm_dot[] =
      "int arm_dot(char4 a, char4 b) { return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }\n";
  static const char khr_dot[] =
      "int dot_4x8packed_ss_int(uint a, uint b) {\n"
      "  int4 p = convert_int4(as_char4(a)) * convert_int4(as_char4(b));\n"
      "  return p.x + p.y + p.z + p.w;\n"
      "}\n";
  const char *dot = getenv("MOCK_DOT") && strstr(getenv("MOCK_DOT"), "khr") ? khr_dot : arm_dot;
  if (count != 1 || lengths) abort();
  if (FAILS) return *error = CL_OUT_OF_RESOURCES, NULL;
  int uses_dot = getenv("MOCK_DOT") && strstr(texts[0], "arm_dot");
  const char *parts[] = {uses_dot                ? dot
                         : getenv("MOCK_PREFIX") ? getenv("MOCK_PREFIX")
                                                 : "",
                         texts[0]};
  mock_alive++;
  mock_dot_kernels += uses_dot;
  return REAL(clCreateProgramWithSource)(context, 2, parts, NULL, error);
}
