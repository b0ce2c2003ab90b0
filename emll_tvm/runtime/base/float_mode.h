/* A thread's rounding, and whether it flushes subnormal floats to zero. */
#pragma once

#include <stdint.h>

/* On ARMv7 and x86-64, the same register also holds the flags of past exceptions. */
static inline uintptr_t float_mode(void) {
#if defined(__aarch64__)
  uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
#elif defined(__arm__)
  uint32_t mode;
  __asm__ volatile("vmrs %0, fpscr" : "=r"(mode));
  return mode & 0x07ff9f00;
#else
  return __builtin_ia32_stmxcsr() & 0xffc0;
#endif
}

static inline void set_float_mode(uintptr_t mode) {
#if defined(__aarch64__)
  __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
#elif defined(__arm__)
  __asm__ volatile("vmsr fpscr, %0" : : "r"(mode) : "memory");
#else
  __builtin_ia32_ldmxcsr((unsigned)mode);
#endif
}
