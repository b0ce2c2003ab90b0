/* EMLL's GEMMs and its fully connected layer. */
#include "emll_layers.h"
#include "status.h"
#include "types.h"

static emll_status multiply(emll_context *context, const emll_layers_product_desc *product,
                            emll_order c_order) {
  emll_type type = product->type;
  EMLL_REQUIRE(is_float(type) || is_byte(type), "type must be f32, f16, s8 or u8");
  /* EMLL asks this even of an operand that an empty result leaves unread. */
  EMLL_REQUIRE(product->a || !product->m || !product->k, "a is NULL");
  EMLL_REQUIRE(product->b || !product->k || !product->n, "b is NULL");
  EMLL_REQUIRE(product->c || !product->m || !product->n, "c is NULL");
  emll_gemm_desc gemm;
  emll_gemm_desc_init(&gemm);
  gemm.flags = EMLL_WRAP_AROUND;
  gemm.m = product->m, gemm.n = product->n, gemm.k = product->k;
  gemm.a = product->a, gemm.b = product->b, gemm.c = product->c;
  gemm.a_layout.type = gemm.b_layout.type = type;
  gemm.c_layout.type = gemm.sum_type = is_float(type) ? type : EMLL_S32;
  gemm.a_layout.order = product->a_order;
  gemm.b_layout.order = product->b_order;
  gemm.c_layout.order = c_order;
  gemm.bias = product->bias;
  gemm.beta = product->beta;
  gemm.execution = product->execution;
  return emll_gemm(context, &gemm);
}

emll_status emll_layers_gemm(emll_context *context, const emll_layers_product_desc *product) {
  EMLL_TRY(emll_check_struct("product", product, sizeof *product));
  EMLL_REQUIRE(!product->bias, "emll_layers_gemm takes no bias");
  return multiply(context, product, EMLL_COLUMN_MAJOR);
}

emll_status emll_layers_fc(emll_context *context, const emll_layers_product_desc *product) {
  EMLL_TRY(emll_check_struct("product", product, sizeof *product));
  EMLL_REQUIRE(product->type == EMLL_F32 && product->beta == 0,
               "emll_layers_fc takes f32, and no beta");
  return multiply(context, product, EMLL_ROW_MAJOR);
}
