#include "gemm.h"

#include <stdio.h>

#include "status.h"

emll_status emll_gemm(emll_context *context, const emll_gemm_desc *gemm) {
  emll_problem problem;
  EMLL_TRY(emll_read_problem(context, gemm, &problem));
  if (!problem.m || !problem.n || !problem.batch) return EMLL_OK;
  EMLL_REQUIRE(gemm->c, "c is NULL");
  EMLL_REQUIRE(gemm->a || !problem.k, "a is NULL");
  EMLL_REQUIRE(gemm->b || gemm->packed_b || !problem.k, "b is NULL");
  EMLL_REQUIRE(!problem.k || (gemm->c != gemm->a && gemm->c != gemm->b), "c overlaps a or b");
  emll_plan plan = emll_make_plan(&problem, emll_thread_limit(&context->workers, gemm->execution));
  return emll_run_blocks(context, &problem, &plan, gemm->execution);
}

emll_status emll_plan_gemm(emll_context *context, const emll_gemm_desc *gemm,
                           emll_gemm_plan *target) {
  emll_problem problem;
  EMLL_TRY(emll_read_problem(context, gemm, &problem));
  EMLL_REQUIRE(problem.m && problem.n && problem.batch, "an empty result needs no plan");
  emll_plan plan = emll_make_plan(&problem, emll_thread_limit(&context->workers, gemm->execution));
  emll_gemm_plan report = {
      .threads = plan.threads,
      .block_rows = plan.rows,
      .block_columns = smaller(plan.columns, problem.n),
      .block_depth = plan.depth,
      .packs_a = plan.pack_a || problem.a.order == EMLL_COLUMN_MAJOR,
      .packs_b = !problem.weights,
  };
  const emll_variant *variant = problem.variant;
  const emll_path *path = variant->path;
  emll_strips strips = strips_of(variant, plan.rows);
  int rows = (int)smaller((strips.groups + (strips.tall > 0)) * path->row_group, plan.rows);
  snprintf(report.kernel, sizeof report.kernel, "emll_gemm_%s_%dx%d_%s_%s", path->name, rows,
           path->columns, problem.stage == EMLL_STAGE_FUSED ? "fused" : "sums", variant->tuning);
  snprintf(report.origin, sizeof report.origin, "recipe %s",
           context->kernels.table->recipes[variant->recipe].name);
  return emll_write_struct("plan", target, &report, sizeof report);
}
