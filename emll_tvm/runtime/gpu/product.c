/* An 8-bit product on the GPU. The host only copies: each operand goes to the device as it is, and
 * kernels reshape it, sum its rows or columns, multiply, and apply the output stage.
 */
#include <stdio.h>
#include <stdlib.h>

#include "device.h"
#include "gemm/calls.h"
#include "gemm/tuned_plans.h"
#include "gemm/wide.h"

enum { STEP = 4, PADDING = 16 }; /* as in spec/gpu_plans.py */
enum { BIAS, B_ZERO_POINTS, MULTIPLIERS, SHIFTS, COLUMN_ARRAYS };

/* The rows of a or the columns of b: as given, reshaped to signed bytes, and summed. */
typedef struct emll_gpu_operand {
  int64_t lines, k;
  cl_handle given, reshaped, sums;
} operand;

static int64_t padded(int64_t lines) { return round_up(lines, PADDING); }

static void release(emll_gpu *gpu, operand *x) {
  emll_release_buffer(gpu, x->given), emll_release_buffer(gpu, x->reshaped),
      emll_release_buffer(gpu, x->sums);
}

static emll_status allocate(emll_gpu *gpu, operand *x) {
  EMLL_TRY(emll_gpu_buffer(gpu, (uint64_t)(padded(x->lines) * round_up(x->k, STEP)), &x->reshaped));
  EMLL_TRY(emll_gpu_buffer(gpu, (uint64_t)(x->lines * x->k), &x->given));
  return emll_gpu_buffer(gpu, (uint64_t)padded(x->lines) * sizeof(int32_t), &x->sums);
}

/* The matrix's rows are the operand's lines. */
static emll_status send(emll_gpu *gpu, const emll_matrix *matrix, const char *first,
                        const operand *x) {
  int64_t lines = x->lines, k = x->k, panels = units_for(lines, PADDING),
          steps = units_for(k, STEP);
  if (!lines) return EMLL_OK;
  if (k) {
    bool by_lines = matrix->order == EMLL_ROW_MAJOR;
    region dense = {NULL, by_lines ? k : lines};
    EMLL_TRY(emll_map_buffer(gpu, x->given, (uint64_t)(lines * k), true, &dense.data));
    copy_rows(NULL, (region){(char *)first, matrix->stride}, dense, by_lines ? lines : k,
              dense.stride, 1);
    EMLL_TRY(emll_unmap_buffer(gpu, x->given, dense.data));
    int64_t flip = matrix->type == EMLL_U8 ? 0x80 : 0;
    emll_launch reshape = {EMLL_GPU_RESHAPE,
                           {x->given, x->reshaped},
                           7,
                           {lines, k, by_lines ? k : 1, by_lines ? 1 : lines, flip, panels, steps},
                           {PADDING, (size_t)steps, (size_t)panels},
                           {PADDING, 4, 1}};
    EMLL_TRY(emll_launch_kernel(gpu, &reshape));
  }
  emll_launch sum = {EMLL_GPU_SUM_LINES, {x->reshaped, x->sums},       2,
                     {panels, steps},    {PADDING, (size_t)panels, 1}, {PADDING, 1, 1}};
  return emll_launch_kernel(gpu, &sum);
}

static emll_status finish(emll_gpu *gpu, emll_status status) {
  int32_t error = gpu->cl.Finish(gpu->queue);
  if (status == EMLL_OK) status = emll_await_kernels(gpu);
  else emll_forget_kernels(gpu);
  return status == EMLL_OK ? emll_opencl_status(error, "run the kernels") : status;
}

static emll_status require_bytes(emll_type a, emll_type b) {
  if (is_byte(a) && is_byte(b)) return EMLL_OK;
  return emll_fail(EMLL_UNSUPPORTED,
                   "this context runs on the GPU, which multiplies only 8-bit matrices, not %s",
                   name_of(is_byte(a) ? b : a));
}

emll_status emll_pack_gpu_weights(emll_gpu *gpu, emll_weights described, const emll_matrix *b,
                                  const void *bias, emll_weights **packed) {
  EMLL_TRY(require_bytes(described.product == EMLL_PRODUCT_S16_S8 ? EMLL_S16 : EMLL_S8, b->type));
  EMLL_TRY(emll_require_own_opencl());
  uint64_t bias_bytes = bias ? (uint64_t)described.n * sizeof(int32_t) : 0;
  struct {
    emll_weights weights;
    operand columns;
    int32_t bias[];
  } *all = bias_bytes < PTRDIFF_MAX ? malloc(sizeof *all + (size_t)bias_bytes) : NULL;
  if (!all) return emll_fail(EMLL_OUT_OF_RESOURCES, "out of memory for packed weights");
  all->weights = described, all->columns = (operand){described.n, described.k};
  all->weights.gpu = gpu, all->weights.operand = &all->columns;
  if (bias) all->weights.sections[EMLL_START] = memcpy(all->bias, bias, (size_t)bias_bytes);
  emll_note_bias(&all->weights);
  atomic_fetch_add(&gpu->holders, 1);

  emll_matrix columns = transposed(*b);
  pthread_mutex_lock(&gpu->lock);
  emll_status status = allocate(gpu, &all->columns);
  if (status == EMLL_OK) status = finish(gpu, send(gpu, &columns, b->data, &all->columns));
  pthread_mutex_unlock(&gpu->lock);
  emll_release_buffer(gpu, all->columns.given);
  all->columns.given = NULL;
  if (status == EMLL_OK) *packed = &all->weights;
  else emll_free_gpu_weights(&all->weights);
  return status;
}

void emll_free_gpu_weights(emll_weights *weights) {
  release(weights->gpu, weights->operand);
  emll_close_gpu(weights->gpu);
  free(weights);
}

emll_status emll_check_gpu_gemm(const emll_problem *p) {
  EMLL_TRY(require_bytes(p->a.type, p->b.type));
  if (!p->scales) return EMLL_OK;
  return emll_fail(EMLL_UNSUPPORTED,
                   "this context runs on the GPU, which takes no alpha and no beta");
}

void emll_restrict_gpu_plans(emll_gpu *gpu, int32_t plan) {
  gpu->restricted = plan != EMLL_ALL_PLANS, gpu->only_plan = plan;
}

static bool suits(const emll_gpu *gpu, const emll_problem *p, const emll_tuned_gpu_plan *tuned) {
  return tuned->n == p->n && tuned->k == p->k && tuned->m == p->m &&
         (emll_type)tuned->a_type == p->a.type && (emll_type)tuned->b_type == p->b.type &&
         (emll_type)tuned->c_type == p->c.type && tuned->packed == (p->weights != NULL) &&
         is_layer(p) && (gpu->has_dot || !tuned->plan.dot) && !strcmp(tuned->device, gpu->name);
}

/* Of a wide product, the GPU computes only the sums, and the CPU requantizes them. */
static int64_t result_size(const emll_problem *p) {
  return size_of(p->is_wide ? EMLL_S32 : p->c.type);
}

static const emll_tuned_gpu_plan *tuned_for(const emll_gpu *gpu, const emll_problem *p) {
  for (int32_t n = 0; !p->is_wide && n < gpu->table->tuned_count; n++)
    if ((!gpu->restricted || n == gpu->only_plan) && suits(gpu, p, &gpu->table->tuned[n]))
      return &gpu->table->tuned[n];
  return NULL;
}

static const emll_gpu_plan *plan_for(const emll_gpu *gpu, const emll_problem *p) {
  const emll_tuned_gpu_plan *tuned = tuned_for(gpu, p);
  if (tuned) return &tuned->plan;
  const emll_gpu_plan *plan = gpu->table->plans;
  while (plan->result_size != result_size(p) || plan->dot != gpu->has_dot) plan++;
  return plan;
}

void emll_plan_gpu_gemm(const emll_gpu *gpu, const emll_problem *p, emll_gemm_plan *report) {
  const emll_gpu_plan *plan = plan_for(gpu, p);
  *report = (emll_gemm_plan){.threads = 1,
                             .block_rows = plan->rows * plan->group_rows,
                             .block_columns = plan->columns * plan->group_columns,
                             .block_depth = p->k,
                             .packs_a = true,
                             .packs_b = !p->weights,
                             .origin = "the default for OpenCL"};
  const emll_tuned_gpu_plan *tuned = tuned_for(gpu, p);
  if (tuned) snprintf(report->origin, sizeof report->origin, "%s", tuned->origin);
  snprintf(report->kernel, sizeof report->kernel, "%s", gpu->table->sources[plan->source].name);
}

/* Reshaping makes unsigned values signed, which moves their zero point too. */
static int32_t signed_zero_point(emll_type type, int32_t zero_point) {
  return (int32_t)packed_zero_point(type, zero_point, EMLL_S8);
}

static const int32_t *bias_of(const emll_problem *p) {
  return (const int32_t *)(p->bias      ? p->bias
                           : p->weights ? p->weights->sections[EMLL_START]
                                        : NULL);
}

static emll_status send_columns(emll_gpu *gpu, const emll_problem *p, cl_handle buffer) {
  int64_t length = padded(p->n), step = p->data.channel_step;
  size_t bytes = (size_t)length * COLUMN_ARRAYS * sizeof(int32_t);
  const int32_t *bias = p->is_wide ? NULL : bias_of(p);
  char *memory;
  EMLL_TRY(emll_map_buffer(gpu, buffer, bytes, true, &memory));
  int32_t *arrays = memset(memory, 0, bytes);
  if (bias) memcpy(arrays + BIAS * length, bias, (size_t)p->n * sizeof(int32_t));
  for (int64_t n = 0; n < p->n; n++) {
    arrays[B_ZERO_POINTS * length + n] =
        signed_zero_point(p->b.type, p->b_zero_points ? p->b_zero_points[n] : p->b.zero_point);
    memcpy(&arrays[MULTIPLIERS * length + n], &p->data.multipliers[n * step], sizeof(int32_t));
    memcpy(&arrays[SHIFTS * length + n], &p->data.shifts[n * step], sizeof(int32_t));
  }
  return emll_unmap_buffer(gpu, buffer, memory);
}

/* What a call allocates, and releases when it ends. */
typedef struct {
  operand a, b;
  cl_handle columns, c;
} buffers;

static emll_status multiply(emll_gpu *gpu, const emll_problem *p, emll_operands at, buffers *own) {
  const emll_gpu_plan *plan = plan_for(gpu, p);
  const operand *a = &own->a, *b = p->weights ? p->weights->operand : &own->b;
  int64_t m = padded(p->m), n = padded(p->n), size = result_size(p);
  uint64_t c_bytes = m * n > INT64_MAX / 4 ? UINT64_MAX : (uint64_t)(m * n * size);
  EMLL_TRY(emll_gpu_buffer(gpu, c_bytes, &own->c));
  EMLL_TRY(allocate(gpu, &own->a));
  if (!p->weights) EMLL_TRY(allocate(gpu, &own->b));
  EMLL_TRY(emll_gpu_buffer(gpu, (uint64_t)n * COLUMN_ARRAYS * sizeof(int32_t), &own->columns));
  EMLL_TRY(send_columns(gpu, p, own->columns));

  bool by_rows = p->c.order == EMLL_ROW_MAJOR || p->is_wide, scales = requantizes(p);
  emll_epilogue_data stage = p->data;
  if (p->is_wide) stage.low.whole = INT32_MIN, stage.high.whole = INT32_MAX, stage.zero_point = 0;
  emll_launch gemm = {
      plan->source,
      {a->reshaped, b->reshaped, a->sums, b->sums, own->columns, own->c},
      12,
      {m / PADDING, n / PADDING, units_for(p->k, STEP), by_rows ? n : 1, by_rows ? 1 : m, p->k,
       p->epilogue >= EMLL_REQUANTIZE ? p->epilogue - EMLL_REQUANTIZE : EMLL_ROUND_SINGLE,
       signed_zero_point(p->a.type, p->a.zero_point), stage.low.whole, stage.high.whole,
       stage.zero_point, scales ? stage.offset : 0},
      {(size_t)(n / plan->columns), (size_t)(m / plan->rows), 1},
      {(size_t)plan->group_columns, (size_t)plan->group_rows, 1},
      gpu->restricted && tuned_for(gpu, p)};
  emll_matrix columns = transposed(p->b);
  for (int64_t batch = 0; batch < p->batch; batch++) {
    if (!batch || p->a.batch_stride)
      EMLL_TRY(send(gpu, &p->a, at.a + offset_in(&p->a, batch, 0, 0), a));
    if (!p->weights && (!batch || p->b.batch_stride))
      EMLL_TRY(send(gpu, &columns, at.b + offset_in(&p->b, batch, 0, 0), b));
    EMLL_TRY(emll_launch_kernel(gpu, &gemm));
    EMLL_TRY(emll_await_kernels(gpu));
    region result = {NULL, by_rows ? n : m},
           c = {at.c + offset_in(&p->c, batch, 0, 0), p->c.stride};
    EMLL_TRY(emll_map_buffer(gpu, own->c, c_bytes, false, &result.data));
    if (p->is_wide)
      emll_requantize_wide(p->table, p->stage, &p->data, bias_of(p), result, &p->c, c.data, p->m,
                           p->n);
    else copy_rows(NULL, result, c, by_rows ? p->m : p->n, by_rows ? p->n : p->m, size);
    EMLL_TRY(emll_unmap_buffer(gpu, own->c, result.data));
  }
  return EMLL_OK;
}

emll_status emll_run_gpu_gemm(emll_gpu *gpu, const emll_problem *p, emll_operands operands) {
  EMLL_TRY(emll_require_own_opencl());
  buffers own = {{p->m, p->k}, {p->n, p->k}};
  pthread_mutex_lock(&gpu->lock);
  emll_status status = finish(gpu, multiply(gpu, p, operands, &own));
  pthread_mutex_unlock(&gpu->lock);
  release(gpu, &own.a), release(gpu, &own.b);
  emll_release_buffer(gpu, own.columns), emll_release_buffer(gpu, own.c);
  return status;
}
