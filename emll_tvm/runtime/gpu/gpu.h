/* What the rest of the runtime knows of a GPU. Only a pack built with --gpu holds the code. */
#pragma once

#include "gemm/problem.h"

emll_status emll_open_gpu(const emll_table *table, bool may_use_dot, emll_gpu **gpu);
/* Weights hold the device too, so it may outlive this call. */
void emll_close_gpu(emll_gpu *gpu);
void emll_describe_gpu(const emll_gpu *gpu, emll_info *info);

/* Of a problem that has been read. It refuses what only the CPU offers. */
emll_status emll_check_gpu_gemm(const emll_problem *problem);
void emll_plan_gpu_gemm(const emll_gpu *gpu, const emll_problem *problem, emll_gemm_plan *report);
emll_status emll_run_gpu_gemm(emll_gpu *gpu, const emll_problem *problem, emll_operands operands);
/* As emll_restrict_plans. */
void emll_restrict_gpu_plans(emll_gpu *gpu, int32_t plan);

/* `bias` is int32, or NULL. */
emll_status emll_pack_gpu_weights(emll_gpu *gpu, emll_weights described, const emll_matrix *b,
                                  const void *bias, emll_weights **weights);
void emll_free_gpu_weights(emll_weights *weights);
