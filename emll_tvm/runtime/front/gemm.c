#include "gemm/gemm.h"

#include <stdio.h>

#include "gpu/gpu.h"
#include "base/status.h"

static inline emll_status check_operands(const emll_gemm_desc *gemm, const emll_problem *p) {
  if (!p->m || !p->n || !p->batch) return EMLL_OK;
  EMLL_REQUIRE(gemm->c, "c is NULL");
  if (!p->k) return EMLL_OK;
  EMLL_REQUIRE(gemm->a, "a is NULL");
  EMLL_REQUIRE(gemm->b || gemm->packed_b, "b is NULL");
  uint64_t a = p->a.dense_bytes, b = p->b.dense_bytes, c = p->c.dense_bytes;
  EMLL_REQUIRE(!overlaps(p->c.data, c, p->a.data, a) && !overlaps(p->c.data, c, p->b.data, b),
               "c overlaps a or b");
  return EMLL_OK;
}

emll_status emll_check_gemm(const emll_context *context, const emll_gemm_desc *gemm) {
  emll_problem problem;
  EMLL_TRY(emll_read_problem(context, gemm, &problem));
  return check_operands(gemm, &problem);
}

emll_status emll_gemm(emll_context *context, const emll_gemm_desc *gemm) {
  emll_problem problem;
  EMLL_TRY(emll_read_problem(context, gemm, &problem));
  EMLL_TRY(check_operands(gemm, &problem));
  if (!problem.m || !problem.n || !problem.batch) return EMLL_OK;
  if (on_gpu(context)) return emll_run_gpu_gemm(context->gpu, &problem);
  emll_plan plan = emll_make_plan(&problem);
  return emll_run_blocks(context, &problem, &plan, gemm->execution);
}

emll_status emll_plan_gemm(emll_context *context, const emll_gemm_desc *gemm,
                           emll_gemm_plan *target) {
  emll_problem problem;
  EMLL_TRY(emll_read_problem(context, gemm, &problem));
  EMLL_REQUIRE(problem.m && problem.n && problem.batch, "an empty result needs no plan");
  if (on_gpu(context)) {
    emll_gemm_plan report;
    emll_plan_gpu_gemm(context->gpu, &problem, &report);
    return emll_write_struct("plan", target, &report, sizeof report);
  }
  emll_plan plan = emll_make_plan(&problem);
  emll_gemm_plan report = {
      .threads = plan.threads,
      .transposed = problem.transposed,
      .block_rows = plan.rows,
      .block_columns = smaller(plan.columns, problem.n),
      .block_depth = plan.depth,
      .packs_a = plan.pack_a || problem.a.order == EMLL_COLUMN_MAJOR,
      .packs_b = !problem.weights && !problem.variant->path->direct && !problem.b_in_place,
  };
  const emll_variant *variant = local_variant(context, &problem);
  const emll_path *path = variant->path;
  emll_strips strips = strips_of(variant, plan.rows);
  int rows = (int)smaller((strips.groups + (strips.tall > 0)) * path->row_group, plan.rows);
  if (problem.b_in_place) rows = (int)ceil_div(plan.rows, ceil_div(plan.rows, EMLL_IN_PLACE_ROWS));
  snprintf(report.kernel, sizeof report.kernel, "emll_gemm_%s%s_%dx%d_%s_%s", path->name,
           problem.b_in_place ? "_in_place" : "", rows, path->columns,
           problem.stage == EMLL_STAGE_FUSED ? "fused" : "sums",
           problem.b_in_place ? variant->in_place_settings : variant->settings);
  const char *recipe = context->kernels.table->recipes[variant->recipe].name;
  if (problem.tuned) snprintf(report.origin, sizeof report.origin, "%s", problem.tuned->origin);
  else snprintf(report.origin, sizeof report.origin, "recipe %s", recipe);
  return emll_write_struct("plan", target, &report, sizeof report);
}
