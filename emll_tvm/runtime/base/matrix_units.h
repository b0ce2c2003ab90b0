/* The SME2 matrix units of a chip. Several cores usually share one. */
#pragma once

#include "affinity.h"

/* Those that these CPUs can use. If Linux does not say, there is one. */
int emll_count_matrix_units(const emll_cpu *cpu, const emll_cpu_mask *cpus);
