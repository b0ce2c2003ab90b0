/* What the agents that use the device's own libc need, in place of what the static one has. */
#include <stdint.h>
#include <time.h>

#include "agent/models.h"
#include "base/status.h"

#if defined(__arm__) && defined(_REDIR_TIME64)
/* For 32-bit Android, musl's header gives the clock a name and a struct that bionic lacks. */
int bionic_clock(clockid_t clock, long *seconds_and_nanoseconds) __asm__("clock_gettime");

int clock_gettime(clockid_t clock, struct timespec *time) {
  long found[2] = {0};
  int status = bionic_clock(clock, found);
  *time = (struct timespec){.tv_sec = found[0], .tv_nsec = found[1]};
  return status;
}
#endif

/* In place of modelled.c, which needs the compiler's own library. */
emll_status emll_model_gemm(emll_context *context, const emll_gemm_desc *gemm, double *cycles) {
  (void)context, (void)gemm, (void)cycles;
  return emll_fail(EMLL_UNSUPPORTED, "the cycle model runs only the static agent");
}

emll_status emll_count_model_cycles(emll_model *model, const emll_run_desc *run, double *steps) {
  (void)model, (void)run;
  return emll_model_gemm(NULL, NULL, steps);
}
