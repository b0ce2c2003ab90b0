#include "cpu.h"

#include <sched.h>
#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#include "status.h"

static const char *const feature_names[] = {"fp16",   "dotprod", "i8mm", "avx2",
                                            "avx512", "vfpv4",   "neon"};
enum { FEATURES = sizeof feature_names / sizeof *feature_names };

#if defined(__aarch64__) || defined(__arm__)
#include <sys/auxv.h>

/* From Linux's asm/hwcap.h, which older toolchains have without these bits. */
enum { CAP_ASIMDHP = 1 << 10, CAP_CPUID = 1 << 11, CAP_ASIMDDP = 1 << 20, CAP2_I8MM = 1 << 13 };
enum { AUXV_HWCAP2 = 26, ARMV7_CAP_NEON = 1 << 12, ARMV7_CAP_VFPV4 = 1 << 16 };

static void read_parts(emll_cpu *cpu) {
  FILE *file = fopen("/proc/cpuinfo", "re");
  if (!file) return;
  char line[1024];
  unsigned number = 0, implementer = 0, part;
  while (fgets(line, sizeof line, file)) {
    sscanf(line, "processor : %u", &number);
    sscanf(line, "CPU implementer : %x", &implementer);
    if (sscanf(line, "CPU part : %x", &part) != 1 || number >= EMLL_MAX_CPUS) continue;
    cpu->parts[number] = implementer << 12 | part;
    if ((int)number >= cpu->count) cpu->count = (int)number + 1;
  }
  fclose(file);
}

#ifdef __arm__
static void detect(emll_cpu *cpu) {
  unsigned long capabilities = getauxval(AT_HWCAP);
  if (capabilities & ARMV7_CAP_NEON) cpu->features |= EMLL_FEATURE_NEON;
  if (capabilities & ARMV7_CAP_VFPV4) cpu->features |= EMLL_FEATURE_VFPV4;
  read_parts(cpu);
}
#else
static void detect(emll_cpu *cpu) {
  unsigned long capabilities = getauxval(AT_HWCAP);
  if (capabilities & CAP_ASIMDHP) cpu->features |= EMLL_FEATURE_FP16;
  if (capabilities & CAP_ASIMDDP) cpu->features |= EMLL_FEATURE_DOTPROD;
  if (getauxval(AUXV_HWCAP2) & CAP2_I8MM) cpu->features |= EMLL_FEATURE_I8MM;
  read_parts(cpu);
  /* The ID register traps unless the kernel says that it emulates it. */
  if (cpu->count == 1 && !cpu->parts[0] && capabilities & CAP_CPUID) {
    uint64_t midr;
    __asm__("mrs %0, midr_el1" : "=r"(midr));
    cpu->parts[0] = (uint32_t)((midr >> 24 & 0xff) << 12 | (midr >> 4 & 0xfff));
  }
}

#endif

#elif defined(__x86_64__)
#include <cpuid.h>

static void detect(emll_cpu *cpu) {
  const unsigned basic = bit_OSXSAVE | bit_FMA | bit_F16C;
  const unsigned wide = bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL;
  const unsigned saves_ymm = 0x06, saves_zmm = 0xe6; /* the registers that the OS preserves */
  unsigned a, b, c, d, saved;
  if (!__get_cpuid(1, &a, &b, &c, &d) || (c & basic) != basic) return;
  if (!__get_cpuid_count(7, 0, &a, &b, &c, &d)) return;
  __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
  if (b & bit_AVX2 && (saved & saves_ymm) == saves_ymm) cpu->features |= EMLL_FEATURE_AVX2;
  if ((b & wide) == wide && (saved & saves_zmm) == saves_zmm) cpu->features |= EMLL_FEATURE_AVX512;
}

#else
static void detect(emll_cpu *cpu) { (void)cpu; }
#endif

void emll_detect_cpu(emll_cpu *cpu) {
  *cpu = (emll_cpu){.count = 1};
  detect(cpu);
}

int emll_permitted_cpus(void) {
#ifdef __linux__
  cpu_set_t permitted;
  if (!sched_getaffinity(0, sizeof permitted, &permitted)) return CPU_COUNT(&permitted);
#endif
  long online = sysconf(_SC_NPROCESSORS_ONLN);
  return online > 0 ? (int)online : 1;
}

int emll_current_cpu(void) {
#ifdef __linux__
  return sched_getcpu();
#else
  return -1;
#endif
}

emll_status emll_parse_features(const char *source, const char *names, uint32_t *features) {
  while (names && *(names += strspn(names, ", "))) {
    size_t length = strcspn(names, ", ");
    int bit = 0;
    while (bit < FEATURES &&
           (strlen(feature_names[bit]) != length || strncasecmp(feature_names[bit], names, length)))
      bit++;
    if (bit == FEATURES) {
      char known[64];
      emll_name_features(UINT32_MAX, known, sizeof known);
      return emll_fail(EMLL_INVALID_ARGUMENT, "%s names the unknown feature '%.*s'; there are %s",
                       source, (int)length, names, known);
    }
    *features |= 1u << bit;
    names += length;
  }
  return EMLL_OK;
}

void emll_name_features(uint32_t features, char *names, size_t size) {
  names[0] = '\0';
  for (int bit = 0; bit < FEATURES; bit++)
    if (features >> bit & 1) emll_append_name(names, size, feature_names[bit]);
}

void emll_append_name(char *names, size_t size, const char *name) {
  size_t used = strlen(names);
  snprintf(names + used, size - used, "%s%s", used ? "," : "", name);
}
