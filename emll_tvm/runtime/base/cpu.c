#include "cpu.h"

#include <stdio.h>

/* From spec/cores.py and the recipes. What a core `lacks` overrules what Linux advertises. */
static const struct known_core {
  uint32_t part;
  uint16_t lacks;
  uint8_t dotprod_from; /* the first major revision that has it */
  bool little;
} known_cores[] = {EMLL_KNOWN_CORES};

static struct known_core known_core(uint32_t part) {
  for (size_t n = 0; n < sizeof known_cores / sizeof *known_cores; n++)
    if (known_cores[n].part == part) return known_cores[n];
  return (struct known_core){0, 0, UINT8_MAX, false};
}

emll_design emll_design_of(uint32_t part) {
  struct known_core core = known_core(part);
  return core.little ? EMLL_LITTLE_CORE : core.part ? EMLL_BIG_CORE : EMLL_UNKNOWN_DESIGN;
}

#if defined(__aarch64__) || defined(__arm__)
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

/* From Linux's asm/hwcap.h, which older toolchains have without these bits. */
enum { CAP_ASIMDHP = 1 << 10, CAP_CPUID = 1 << 11, CAP_ASIMDDP = 1 << 20, CAP2_I8MM = 1 << 13 };
enum { CAP2_SME2_BIT = 37, GET_STREAMING_LENGTH = 64 }; /* the second is an option of prctl */
enum { AUXV_HWCAP2 = 26, ARMV7_CAP_NEON = 1 << 12, ARMV7_CAP_VFPV4 = 1 << 16 };

/* On these two chips the dot product sometimes traps. UMS312 is the T310's other name. */
static bool has_faulty_dotprod(const char *line) {
  return !strncmp(line, "Hardware", 8) &&
         (strcasestr(line, "T310") || strcasestr(line, "UMS312") || strcasestr(line, "SC9863"));
}

/* The features that a line of /proc/cpuinfo rules out. */
static uint32_t ruled_out(const char *line) {
  if (strncmp(line, "Features", 8) || !strchr(line, '\n')) return 0;
  return (strstr(line, " asimdhp") ? 0 : EMLL_FEATURE_FP16) |
         (strstr(line, " asimddp") ? 0 : EMLL_FEATURE_DOTPROD) |
         (strstr(line, " i8mm") ? 0 : EMLL_FEATURE_I8MM);
}

static void read_cpuinfo(emll_cpu *cpu) {
  FILE *file = fopen("/proc/cpuinfo", "re");
  if (!file) return;
  char line[2048];
  unsigned number = 0, implementer = 0, variant = 0, part;
  int with_dotprod = 0; /* the cores that are known to have it */
  bool is_faulty = false;
  while (fgets(line, sizeof line, file)) {
    cpu->features &= ~ruled_out(line);
    is_faulty |= has_faulty_dotprod(line);
    sscanf(line, "processor : %u", &number);
    sscanf(line, "CPU implementer : %x", &implementer);
    sscanf(line, "CPU variant : %x", &variant);
    if (sscanf(line, "CPU part : %x", &part) != 1 || number >= EMLL_MAX_CPUS) continue;
    cpu->parts[number] = implementer << 12 | part;
    with_dotprod += variant >= known_core(cpu->parts[number]).dotprod_from;
    if ((int)number >= cpu->count) cpu->count = (int)number + 1;
  }
  fclose(file);
  /* Old kernels know fp16 but not the dot product. One that hides both may have its reasons. */
  if (with_dotprod == cpu->count && cpu->features & EMLL_FEATURE_FP16)
    cpu->features |= EMLL_FEATURE_DOTPROD;
  if (is_faulty) cpu->features &= ~(uint32_t)EMLL_FEATURE_DOTPROD;
}

static void detect(emll_cpu *cpu) {
  unsigned long capabilities = getauxval(AT_HWCAP);
#ifdef __arm__
  if (capabilities & ARMV7_CAP_NEON) cpu->features |= EMLL_FEATURE_NEON;
  if (capabilities & ARMV7_CAP_VFPV4) cpu->features |= EMLL_FEATURE_VFPV4;
  read_cpuinfo(cpu);
#else
  if (capabilities & CAP_ASIMDHP) cpu->features |= EMLL_FEATURE_FP16;
  if (capabilities & CAP_ASIMDDP) cpu->features |= EMLL_FEATURE_DOTPROD;
  if (getauxval(AUXV_HWCAP2) & CAP2_I8MM) cpu->features |= EMLL_FEATURE_I8MM;
  if (EMLL_MATRIX_UNIT && getauxval(AUXV_HWCAP2) >> CAP2_SME2_BIT & 1 &&
      (syscall(SYS_prctl, GET_STREAMING_LENGTH, 0, 0, 0, 0) & 0xffff) == EMLL_MATRIX_VECTOR)
    cpu->features |= EMLL_FEATURE_SME2;
  read_cpuinfo(cpu);
  /* The ID register traps unless the kernel says that it emulates it. */
  if (cpu->count == 1 && !cpu->parts[0] && capabilities & CAP_CPUID) {
    uint64_t midr;
    __asm__("mrs %0, midr_el1" : "=r"(midr));
    cpu->parts[0] = (uint32_t)((midr >> 24 & 0xff) << 12 | (midr >> 4 & 0xfff));
  }
#endif
}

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
  /* Older compilers have no names for these bits. */
  enum { ECX_AVX512_VNNI = 1 << 11, EAX_AVX_VNNI = 1 << 4 };
  if (cpu->features & EMLL_FEATURE_AVX512 && c & ECX_AVX512_VNNI)
    cpu->features |= EMLL_FEATURE_AVX512VNNI;
  bool has_subleaf = a >= 1;
  if (cpu->features & EMLL_FEATURE_AVX2 && has_subleaf && __get_cpuid_count(7, 1, &a, &b, &c, &d) &&
      a & EAX_AVX_VNNI)
    cpu->features |= EMLL_FEATURE_AVXVNNI;
}

#endif

void emll_detect_cpu(emll_cpu *cpu) {
  *cpu = (emll_cpu){.count = 1};
  detect(cpu);
  for (int n = 0; n < cpu->count; n++) cpu->features &= ~known_core(cpu->parts[n]).lacks;
}
