/* Compiled against a release's headers, whose structs may be smaller than today's. Each struct
 * here ends where a forbidden page begins, so a library that goes beyond `struct_size` crashes. */
#define _DEFAULT_SOURCE
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "emll_weights_file.h"
#include "expect.h"

static void *at_end_of_page(size_t size) {
  size_t page = (size_t)getpagesize();
  char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EXPECT(!mprotect(pages + page, page, PROT_NONE));
  *(uint32_t *)(pages + page - size) = (uint32_t)size; /* struct_size */
  return pages + page - size;
}

#define SIZED(type, name) type *name = at_end_of_page(sizeof(type))
#define INITIALIZED(type, name) \
  SIZED(type, name);            \
  type##_init(name)

static const float a[] = {1, 2, 3, 4, 5, 6}, b[] = {7, 8, 9, 10, 11, 12};

static void expect_product(emll_context *context, emll_gemm_desc *gemm) {
  float c[4] = {0};
  gemm->m = 2, gemm->a = a, gemm->c = c;
  EXPECT(emll_gemm(context, gemm) == EMLL_OK);
  EXPECT(c[0] == 58 && c[1] == 64 && c[2] == 139 && c[3] == 154);
  SIZED(emll_gemm_plan, plan);
  EXPECT(emll_plan_gemm(context, gemm, plan) == EMLL_OK && plan->threads == 1);
}

static void save_and_open(emll_context *context, const emll_gemm_desc *gemm) {
  INITIALIZED(emll_save_desc, save);
  save->count = 1, save->layers = &(emll_named_layer){"layer", gemm}, save->path = "one.weights";
  EXPECT(emll_save_weights_file(save) == EMLL_OK);

  INITIALIZED(emll_open_desc, source);
  source->path = save->path;
  emll_weights_file *file = NULL;
  EXPECT(emll_open_weights_file(context, source, &file) == EMLL_OK);
  SIZED(emll_layer_info, info);
  EXPECT(emll_get_layer_info(file, info) == EMLL_OK && !strcmp(info->name, "layer"));
  INITIALIZED(emll_gemm_desc, found);
  EXPECT(emll_find_layer(file, "layer", found) == EMLL_OK && found->struct_size == sizeof *found);
  expect_product(context, found);
  emll_close_weights_file(file);
}

static void quantized_layer(emll_context *context) {
  INITIALIZED(emll_quantized_weights_desc, source);
  source->n = 1, source->k = 3, source->weights = b;
  emll_weights *weights = NULL;
  EXPECT(emll_pack_quantized_weights(context, source, &weights) == EMLL_OK);
  INITIALIZED(emll_gemm_desc, gemm);
  float c = 0;
  gemm->m = gemm->n = 1, gemm->k = 3, gemm->a = a, gemm->packed_b = weights, gemm->c = &c;
  gemm->a_layout.type = gemm->c_layout.type = EMLL_F32;
  EXPECT(emll_gemm(context, gemm) == EMLL_OK && fabs(c - 50) < 0.5);
  emll_free_weights(weights);
}

int main(void) {
  INITIALIZED(emll_options, options);
  options->threads = 1;
  emll_context *context = NULL;
  EXPECT(emll_create(options, &context) == EMLL_OK);
  SIZED(emll_info, info);
  EXPECT(emll_get_info(context, info) == EMLL_OK && info->threads == 1);

  INITIALIZED(emll_gemm_desc, gemm);
  gemm->n = 2, gemm->k = 3, gemm->b = b;
  gemm->a_layout.type = gemm->b_layout.type = gemm->c_layout.type = EMLL_F32;
  expect_product(context, gemm);
  emll_weights *weights = NULL;
  EXPECT(emll_pack_weights(context, gemm, &weights) == EMLL_OK);
  gemm->b = NULL, gemm->packed_b = weights;
  expect_product(context, gemm);
  save_and_open(context, gemm);
  quantized_layer(context);
  emll_free_weights(weights);
  emll_destroy(context);
  return failures != 0;
}
