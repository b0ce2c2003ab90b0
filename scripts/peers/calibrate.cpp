// Runs Arm Compute Library micro-kernels whose speed on real cores Arm has published.
// Link it with libarm_compute_core-static.a from Debian 12's libarm-compute-dev (20.08).
#include <cstdlib>
#include <cstring>
#include "cycles.h"

namespace arm_gemm {
using F32 = void(const float *, const float *, float *, int, int, int);
using S8 = void(const signed char *, const signed char *, int *, int, int, int);
F32 a64_sgemm_asimd_12x8, a64_sgemm_asimd_12x8_a53, a64_sgemm_asimd_12x8_a55r1,
    a64_sgemm_asimd_12x8_x1;
S8 a64_gemm_s8_12x8, a64_gemm_s8_12x8_a55r1, a64_gemm_s8_12x8_x1, a64_gemm_s8_4x4,
    a64_interleaved_s8s32_mmla_12x8;
} // namespace arm_gemm

// One panel of A against `panels` panels of B, as the library's own driver calls it.
template <class In, class Out>
void run(void kernel(const In *, const In *, Out *, int, int, int), int panels, int depth) {
  void *a = calloc(1 << 20, 1), *b = calloc(1 << 20, 1), *c = calloc(1 << 20, 1);
  CYCLES_MEASURE(kernel((In *)a, (In *)b, (Out *)c, 1, panels, depth));
}

int main(int, char **argv) {
#define OFFER(kernel) \
  if (!strcmp(argv[1], #kernel)) return run(arm_gemm::kernel, atoi(argv[2]), atoi(argv[3])), 0
  OFFER(a64_sgemm_asimd_12x8);
  OFFER(a64_sgemm_asimd_12x8_a53);
  OFFER(a64_sgemm_asimd_12x8_a55r1);
  OFFER(a64_sgemm_asimd_12x8_x1);
  OFFER(a64_gemm_s8_12x8);
  OFFER(a64_gemm_s8_12x8_a55r1);
  OFFER(a64_gemm_s8_12x8_x1);
  OFFER(a64_gemm_s8_4x4);
  OFFER(a64_interleaved_s8s32_mmla_12x8);
  return 1;
}
