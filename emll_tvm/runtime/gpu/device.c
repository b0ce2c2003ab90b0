#include "device.h"

#include <stdio.h>
#include <stdlib.h>

enum { MAX_PLATFORMS = 16 };

/* The first GPU, or else the first device of any type. */
static emll_status find_device(emll_gpu *gpu) {
  cl_handle platforms[MAX_PLATFORMS];
  uint32_t count = 0;
  int32_t error = gpu->cl.GetPlatformIDs(MAX_PLATFORMS, platforms, &count);
  count = error ? 0 : (uint32_t)smaller(count, MAX_PLATFORMS);
  for (uint32_t n = 0; n < 2 * count; n++) {
    uint64_t type = n < count ? CL_DEVICE_TYPE_GPU : CL_DEVICE_TYPE_ALL;
    error = gpu->cl.GetDeviceIDs(platforms[n < count ? n : n - count], type, 1, &gpu->device, NULL);
    if (!error) return EMLL_OK;
  }
  error = error ? error : -1;
  return emll_fail(EMLL_UNSUPPORTED, "no OpenCL device was found: %s (%d)",
                   emll_opencl_error_name(error), error);
}

/* The caller frees `text`. */
static emll_status read_text(emll_gpu *gpu, uint32_t what, char **text) {
  size_t size = 0;
  EMLL_TRY(emll_opencl_status(gpu->cl.GetDeviceInfo(gpu->device, what, 0, NULL, &size),
                              "describe the device"));
  if (!(*text = calloc(size + 1, 1))) return emll_fail(EMLL_OUT_OF_RESOURCES, "out of memory");
  gpu->cl.GetDeviceInfo(gpu->device, what, size, *text, NULL);
  return EMLL_OK;
}

/* Arm has one extension for it, and Khronos another. compiler/opencl_source.py spells both. */
static emll_status find_dot_product(emll_gpu *gpu) {
  char *text;
  EMLL_TRY(read_text(gpu, CL_DEVICE_EXTENSIONS, &text));
  bool is_arms = strstr(text, "cl_arm_integer_dot_product_int8");
  gpu->has_dot = is_arms || strstr(text, "cl_khr_integer_dot_product");
  free(text);
  if (is_arms || !gpu->has_dot) return EMLL_OK;
  /* Some compilers declare its functions only for OpenCL C 3.0, which is not their default. */
  EMLL_TRY(read_text(gpu, CL_DEVICE_VERSION, &text));
  gpu->options = strncmp(text, "OpenCL 3", 8) ? "-DEMLL_KHR_DOT" : "-DEMLL_KHR_DOT -cl-std=CL3.0";
  free(text);
  return EMLL_OK;
}

static emll_status start(emll_gpu *gpu, bool may_use_dot) {
  const emll_opencl *cl = &gpu->cl;
  EMLL_TRY(emll_load_opencl(&gpu->cl));
  EMLL_TRY(find_device(gpu));
  char *text;
  EMLL_TRY(read_text(gpu, CL_DEVICE_NAME, &text));
  snprintf(gpu->name, sizeof gpu->name, "%s", text);
  free(text);
  gpu->options = "";
  if (may_use_dot) EMLL_TRY(find_dot_product(gpu));
  int32_t error = cl->GetDeviceInfo(gpu->device, CL_DEVICE_MAX_MEM_ALLOC_SIZE,
                                    sizeof gpu->largest_buffer, &gpu->largest_buffer, NULL);
  if (!error)
    error = cl->GetDeviceInfo(gpu->device, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof gpu->largest_sides,
                              gpu->largest_sides, NULL);
  if (!error) gpu->context = cl->CreateContext(NULL, 1, &gpu->device, NULL, NULL, &error);
  if (!error) gpu->queue = cl->CreateCommandQueue(gpu->context, gpu->device, 0, &error);
  return emll_opencl_status(error, "open the device");
}

emll_status emll_open_gpu(const emll_table *table, bool may_use_dot, emll_gpu **opened) {
  emll_gpu *gpu = calloc(1, sizeof *gpu + (size_t)table->gpu->source_count * sizeof *gpu->kernels);
  if (!gpu) return emll_fail(EMLL_OUT_OF_RESOURCES, "out of memory for a context");
  gpu->table = table->gpu, gpu->kernel_count = table->gpu->source_count, gpu->holders = 1;
  pthread_mutex_init(&gpu->lock, NULL);
  emll_status status = start(gpu, may_use_dot);
  if (status == EMLL_OK) *opened = gpu;
  else emll_close_gpu(gpu);
  return status;
}

void emll_close_gpu(emll_gpu *gpu) {
  if (atomic_fetch_sub(&gpu->holders, 1) > 1) return;
  if (!emll_opencl_is_inherited()) {
    for (int n = 0; n < gpu->kernel_count; n++)
      if (gpu->kernels[n]) gpu->cl.ReleaseKernel(gpu->kernels[n]);
    if (gpu->queue) gpu->cl.ReleaseCommandQueue(gpu->queue);
    if (gpu->context) gpu->cl.ReleaseContext(gpu->context);
    pthread_mutex_destroy(&gpu->lock);
  }
  free(gpu);
}

void emll_describe_gpu(const emll_gpu *gpu, emll_info *info) {
  snprintf(info->gpu, sizeof info->gpu, "%s", gpu->name);
  snprintf(info->features, sizeof info->features, "%s", gpu->has_dot ? "dotprod" : "");
}

static emll_status fail_to_build(emll_gpu *gpu, cl_handle program, const char *name,
                                 int32_t error) {
  size_t size = 0;
  gpu->cl.GetProgramBuildInfo(program, gpu->device, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
  char *log = calloc(size + 1, 1);
  if (log) gpu->cl.GetProgramBuildInfo(program, gpu->device, CL_PROGRAM_BUILD_LOG, size, log, NULL);
  const char *first_error = log ? strstr(log, "error") : NULL; /* the message has room for little */
  const char *reason = first_error ? first_error : log;
  emll_fail(EMLL_UNSUPPORTED, "OpenCL could not compile %s: %s (%d): %s", name,
            emll_opencl_error_name(error), error, reason ? reason : "");
  free(log);
  return EMLL_UNSUPPORTED;
}

emll_status emll_gpu_kernel(emll_gpu *gpu, int number, cl_handle *kernel) {
  if ((*kernel = gpu->kernels[number])) return EMLL_OK;
  const emll_gpu_source *source = &gpu->table->sources[number];
  int32_t error;
  cl_handle program = gpu->cl.CreateProgramWithSource(gpu->context, 1, &source->text, NULL, &error);
  EMLL_TRY(emll_opencl_status(error, "take a kernel's source"));
  error = gpu->cl.BuildProgram(program, 1, &gpu->device, gpu->options, NULL, NULL);
  if (!error) *kernel = gpu->kernels[number] = gpu->cl.CreateKernel(program, source->name, &error);
  emll_status status = error ? fail_to_build(gpu, program, source->name, error) : EMLL_OK;
  gpu->cl.ReleaseProgram(program); /* its kernel holds it */
  return status;
}

emll_status emll_gpu_buffer(emll_gpu *gpu, uint64_t bytes, cl_handle *buffer) {
  /* On a phone, the CPU maps such memory without a copy. */
  uint64_t flags = CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR;
  int32_t error = -61; /* which OpenCL 1.2 lets a driver give, or not, beyond its limit */
  if (bytes <= PTRDIFF_MAX && bytes <= gpu->largest_buffer)
    *buffer = gpu->cl.CreateBuffer(gpu->context, flags, bytes ? (size_t)bytes : 1, NULL, &error);
  if (!error) return EMLL_OK;
  return emll_fail(
      EMLL_OUT_OF_RESOURCES,
      "OpenCL could not make a buffer of %llu bytes, where the device's limit is %llu: %s (%d)",
      (unsigned long long)bytes, (unsigned long long)gpu->largest_buffer,
      emll_opencl_error_name(error), error);
}

void emll_release_buffer(emll_gpu *gpu, cl_handle buffer) {
  if (buffer && !emll_opencl_is_inherited()) gpu->cl.ReleaseMemObject(buffer);
}

emll_status emll_map_buffer(emll_gpu *gpu, cl_handle buffer, uint64_t bytes, bool fills,
                            char **memory) {
  int32_t error;
  uint64_t flags = fills ? CL_MAP_WRITE_INVALIDATE_REGION : CL_MAP_READ;
  *memory = gpu->cl.EnqueueMapBuffer(gpu->queue, buffer, true, flags, 0, (size_t)bytes, 0, NULL,
                                     NULL, &error);
  return emll_opencl_status(error, fills ? "map an input" : "map the result");
}

emll_status emll_unmap_buffer(emll_gpu *gpu, cl_handle buffer, char *memory) {
  return emll_opencl_status(
      gpu->cl.EnqueueUnmapMemObject(gpu->queue, buffer, memory, 0, NULL, NULL), "unmap a buffer");
}

void emll_forget_kernels(emll_gpu *gpu) {
  while (gpu->launched_count) gpu->cl.ReleaseEvent(gpu->launched[--gpu->launched_count]);
}

emll_status emll_await_kernels(emll_gpu *gpu) {
  int32_t error =
      gpu->launched_count ? gpu->cl.WaitForEvents(gpu->launched_count, gpu->launched) : 0;
  emll_forget_kernels(gpu);
  return emll_opencl_status(error, "run the kernels");
}

/* OpenCL promises groups of one item alone, and allows fewer to a kernel with many registers. */
static int32_t fit_group(emll_gpu *gpu, cl_handle kernel, size_t group[3]) {
  size_t most = 1;
  int32_t error = gpu->cl.GetKernelWorkGroupInfo(kernel, gpu->device, CL_KERNEL_WORK_GROUP_SIZE,
                                                 sizeof most, &most, NULL);
  for (int n = 0; n < 3; n++) {
    while (group[n] > 1 && (group[n] > most || group[n] > gpu->largest_sides[n])) group[n] /= 2;
    most /= group[n];
  }
  return error;
}

emll_status emll_launch_kernel(emll_gpu *gpu, const emll_launch *launch) {
  cl_handle kernel;
  EMLL_TRY(emll_gpu_kernel(gpu, launch->source, &kernel));
  if (gpu->launched_count == sizeof gpu->launched / sizeof(cl_handle))
    EMLL_TRY(emll_await_kernels(gpu));
  size_t group[3] = {launch->group[0], launch->group[1], launch->group[2]};
  int32_t error = launch->keeps_group ? 0 : fit_group(gpu, kernel, group);
  uint32_t next = 0;
  for (; !error && next < sizeof launch->buffers / sizeof(cl_handle) && launch->buffers[next];
       next++)
    error = gpu->cl.SetKernelArg(kernel, next, sizeof(cl_handle), &launch->buffers[next]);
  for (int n = 0; !error && n < launch->integer_count; n++)
    error = gpu->cl.SetKernelArg(kernel, next++, sizeof(int64_t), &launch->integers[n]);
  size_t items[3]; /* whole groups; the kernels skip what lies beyond their loops */
  for (int n = 0; n < 3; n++)
    items[n] = (size_t)round_up((int64_t)launch->items[n], (int64_t)group[n]);
  if (!error)
    error = gpu->cl.EnqueueNDRangeKernel(gpu->queue, kernel, 3, NULL, items, group, 0, NULL,
                                         &gpu->launched[gpu->launched_count]);
  gpu->launched_count += !error;
  return emll_opencl_status(error, "launch a kernel");
}
