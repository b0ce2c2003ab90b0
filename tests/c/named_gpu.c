/* An OpenCL driver whose one device opens and has a name. It prints, as some real ones do. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DEVICE_NAME = 0x102B, DEVICE_EXTENSIONS = 0x1030 };
static char object;

int32_t clGetPlatformIDs(uint32_t room, void **platforms, uint32_t *count) {
  puts("a driver's banner");
  fflush(stdout);
  if (platforms) *platforms = &object;
  *count = 1;
  return 0;
}

int32_t clGetDeviceIDs(void *platform, uint64_t type, uint32_t room, void **devices, void *count) {
  *devices = &object;
  return 0;
}

int32_t clGetDeviceInfo(void *device, uint32_t what, size_t room, char *value, size_t *size) {
  const char *text = what == DEVICE_NAME         ? "Named GPU"
                     : what == DEVICE_EXTENSIONS ? "cl_arm_integer_dot_product_int8"
                                                 : "";
  if (size) *size = strlen(text) + 1;
  if (value) strncpy(value, text, room);
  return 0;
}

void *clCreateContext(void *options, uint32_t count, void *devices, void *callback, void *data,
                      int32_t *error) {
  *error = 0;
  return &object;
}

void *clCreateCommandQueue(void *context, void *device, uint64_t options, int32_t *error) {
  *error = 0;
  return &object;
}

/* Stands for bionic's function under musl's loader. The stack begins with argc, and then argv. */
void __libc_init(long *stack, void *unused, int (*program)(int, char **), void **structors) {
  exit(structors[2] ? 1 : program((int)stack[0], (char **)(stack + 1)));
}
