/* A product on the matrix unit, under the condition that the argument names. It is silent when all
 * is well. Older assemblers know SME, though not SME2, and these lines need only the first. */
#undef _XOPEN_SOURCE
#define _XOPEN_SOURCE 700
#include <fenv.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/time.h>

#include "emll.h"
#include "expect.h"

#define SME ".arch armv9-a+sme\n"
enum { SIDE = 96, VECTOR = 64, SET_LENGTH = 63, GET_LENGTH = 64, STREAMING = 1, ZA_IS_ON = 2 };
static float a[SIDE][SIDE], b[SIDE][SIDE], c[SIDE][SIDE];
static emll_prepared *prepared;

static uint64_t mode(void) {
  uint64_t svcr;
  __asm__ volatile(SME "mrs %0, svcr" : "=r"(svcr));
  return svcr;
}

static void multiply(void) {
  memset(c, 0, sizeof c);
  EXPECT(emll_run_prepared(prepared, a, b, c) == EMLL_OK && !(mode() & STREAMING));
}

static void verify(void) {
  for (int m = 0; m < SIDE; m++)
    for (int n = 0; n < SIDE; n++) EXPECT((int)c[m][n] == SIDE * m * n);
}

static void keeps_registers(void) {
  uint64_t kept[8], flags;
  __asm__ volatile(
      "msr fpsr, xzr\n"
      ".irp n, 8, 9, 10, 11, 12, 13, 14, 15\n mov x9, #\\n\n fmov d\\n, x9\n .endr\n"
      "blr %2\n mrs %0, fpsr\n"
      ".irp n, 8, 9, 10, 11, 12, 13, 14, 15\n str d\\n, [%1, #8 * (\\n - 8)]\n .endr"
      : "=&r"(flags)
      : "r"(kept), "r"(multiply)
      : "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13",
        "x14", "x15", "x16", "x17", "x18", "x30", "d8", "d9", "d10", "d11", "d12", "d13", "d14",
        "d15", "cc", "memory");
  for (unsigned n = 0; n < 8; n++) EXPECT(kept[n] == n + 8);
  EXPECT(!(flags & FE_ALL_EXCEPT) && !mode());
}

/* The caller's ZA must be in its buffer afterwards, and its register must say so. */
static void saves_dormant_za(void) {
  static unsigned char held[VECTOR][VECTOR], saved[VECTOR][VECTOR];
  struct {
    void *buffer;
    uint16_t slices;
    char reserved[6];
  } __attribute__((aligned(16))) block = {saved, VECTOR, {0}};
  __asm__ volatile(SME "smstart za");
  for (int n = 0; n < VECTOR; n++) {
    for (int at = 0; at < VECTOR; at++) held[n][at] = (unsigned char)(3 * n + at);
    __asm__ volatile(SME "mov w12, %w0\n ldr za[w12, 0], [%1]"
                     :
                     : "r"(n), "r"(held[n])
                     : "x12", "memory");
  }
  __asm__ volatile(SME "msr tpidr2_el0, %0" : : "r"(&block) : "memory");
  multiply();
  uint64_t pending;
  __asm__ volatile(SME "mrs %0, tpidr2_el0" : "=r"(pending) : : "memory");
  EXPECT(!pending && !memcmp(held, saved, sizeof held) && !(mode() & ZA_IS_ON));
}

static volatile sig_atomic_t interruptions;

/* It uses the unit too, and so would spoil any state that was not kept. */
static void on_signal(int number) {
  (void)number;
  __asm__ volatile(SME "smstart\n zero {za}\n smstop"
                   :
                   :
                   : "d8", "d9", "d10", "d11", "d12", "d13", "d14", "d15");
  interruptions++;
}

static void survives_signals(void) {
  struct sigaction action = {.sa_handler = on_signal};
  sigaction(SIGALRM, &action, NULL);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
  while (interruptions < 200) multiply(), verify();
}

static void borrows_its_length(void) {
  EXPECT(prctl(SET_LENGTH, 32, 0, 0, 0) == 32);
  multiply();
  EXPECT(prctl(GET_LENGTH, 0, 0, 0, 0) == 32);
}

int main(int count, char **arguments) {
  for (int row = 0; row < SIDE; row++)
    for (int k = 0; k < SIDE; k++) a[row][k] = b[row][k] = (float)row;
  emll_context *context;
  emll_gemm_desc gemm;
  emll_gemm_desc_init(&gemm);
  gemm.m = gemm.n = gemm.k = SIDE, gemm.b_layout.order = EMLL_COLUMN_MAJOR;
  gemm.a_layout.type = gemm.b_layout.type = gemm.c_layout.type = EMLL_F32;
  emll_gemm_plan plan = {.struct_size = sizeof plan};
  if (emll_create(NULL, &context) || emll_prepare_gemm(context, &gemm, &prepared)) return 1;
  EXPECT(!emll_plan_gemm(context, &gemm, &plan) && !strcmp(plan.path, "f32_fmopa"));

  const char *condition = arguments[count - 1];
  if (!strcmp(condition, "registers")) keeps_registers();
  if (!strcmp(condition, "dormant")) saves_dormant_za();
  if (!strcmp(condition, "signals")) survives_signals();
  if (!strcmp(condition, "length")) borrows_its_length();
  verify();
  return failures != 0;
}
