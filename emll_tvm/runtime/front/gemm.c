#include "gemm.h"

#include <stdio.h>

#include "gemm/strips.h"

emll_status emll_check_gemm(const emll_context *context, const emll_gemm_desc *gemm) {
  emll_problem problem;
  EMLL_TRY(read_problem(context, gemm, EMLL_CURRENT_CORE, &problem));
  return check_operands(&problem, (emll_operands){gemm->a, gemm->b, gemm->c});
}

emll_status emll_gemm(emll_context *context, const emll_gemm_desc *gemm) {
  emll_problem problem;
  EMLL_TRY(read_problem(context, gemm, EMLL_CURRENT_CORE, &problem));
  emll_operands operands = {gemm->a, gemm->b, gemm->c};
  EMLL_TRY(check_operands(&problem, operands));
  if (is_empty(&problem)) return EMLL_OK;
  if (on_gpu(context)) return emll_run_gpu_gemm(context->gpu, &problem, operands);
  emll_plan plan = emll_make_plan(&problem);
  return emll_run_blocks(context, &problem, &plan, operands, gemm->execution);
}

/* As the names of the kernels have it. */
static const char *name_of_epilogue(emll_epilogue epilogue) {
  static const char activations[EMLL_ACTIVATIONS][16] = {EMLL_ACTIVATION_NAMES};
  if (epilogue > EMLL_CLAMP) return activations[epilogue - EMLL_CLAMP];
  return epilogue == EMLL_KEEP_SUMS ? "sums" : "fused";
}

/* Programs that were compiled against the first release have no room for the path. */
static emll_status write_plan(emll_gemm_plan *target, const emll_gemm_plan *report) {
  bool has_path = target && target->struct_size >= sizeof *target;
  return emll_write_struct("plan", target, report,
                           has_path ? sizeof *report : offsetof(emll_gemm_plan, path));
}

emll_status emll_plan_gemm(emll_context *context, const emll_gemm_desc *gemm,
                           emll_gemm_plan *target) {
  emll_problem problem;
  EMLL_TRY(read_problem(context, gemm, EMLL_CURRENT_CORE, &problem));
  EMLL_REQUIRE(!is_empty(&problem), "an empty result needs no plan");
  if (on_gpu(context)) {
    emll_gemm_plan report;
    emll_plan_gpu_gemm(context->gpu, &problem, &report);
    return write_plan(target, &report);
  }
  emll_plan plan = emll_make_plan(&problem);
  emll_gemm_plan report = {
      .threads = plan.threads,
      .transposed = problem.transposed,
      .block_rows = plan.rows,
      .block_columns = smaller(plan.columns, problem.n),
      .block_depth = plan.depth,
      .packs_a = plan.pack_a,
      .packs_b = !problem.weights && !problem.variant->path->direct && !problem.b_in_place,
  };
  const emll_variant *variant = variant_for(context, EMLL_CURRENT_CORE, &problem);
  const emll_path *path = variant->path;
  emll_strips strips = strips_of(variant, plan.rows);
  int rows = (int)smaller((strips.groups + (strips.tall > 0)) * path->row_group, plan.rows);
  if (problem.b_in_place) rows = (int)ceil_div(plan.rows, ceil_div(plan.rows, EMLL_IN_PLACE_ROWS));
  if (on_matrix_unit(path)) rows = variant->rows;
  snprintf(report.kernel, sizeof report.kernel, "emll_gemm_%s%s_%dx%d_%s_%s", path->name,
           problem.b_in_place ? "_in_place" : "", rows, path->columns,
           name_of_epilogue(problem.tile_epilogue),
           problem.b_in_place ? variant->in_place_settings : variant->settings);
  snprintf(report.path, sizeof report.path, "%s", path->name);
  const char *recipe = context->kernels.table->recipes[variant->recipe].name;
  if (problem.tuned) snprintf(report.origin, sizeof report.origin, "%s", problem.tuned->origin);
  else snprintf(report.origin, sizeof report.origin, "recipe %s", recipe);
  return write_plan(target, &report);
}
