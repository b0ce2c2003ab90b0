/* EMLL's GEMMs and its fully connected layer. */
#include "base/status.h"
#include "emll_layers.h"
#include "front/gemm.h"

enum { HALF_BLOCK_DEPTH = 256 };

/* One running sum in fp16 stalls: 2048 + 1 is 2048. So, as in EMLL, each block of K has its own,
 * and c collects them. The whole product is checked first, so that a refusal leaves c alone. */
static emll_status multiply_in_blocks(emll_context *context, const emll_gemm_desc *whole) {
  EMLL_TRY(emll_check_gemm(context, whole));
  if (!whole->m || !whole->n) return EMLL_OK;
  bool a_by_rows = whole->a_layout.order == EMLL_ROW_MAJOR;
  bool b_by_rows = whole->b_layout.order == EMLL_ROW_MAJOR;
  emll_gemm_desc block = *whole;
  block.a_layout.stride = a_by_rows ? whole->k : whole->m;
  block.b_layout.stride = b_by_rows ? whole->n : whole->k;
  for (int64_t k = 0; k < whole->k; k += HALF_BLOCK_DEPTH) {
    block.k = smaller(HALF_BLOCK_DEPTH, whole->k - k);
    block.a = (const uint16_t *)whole->a + k * (a_by_rows ? 1 : whole->m);
    block.b = (const uint16_t *)whole->b + k * (b_by_rows ? whole->n : 1);
    EMLL_TRY(emll_gemm(context, &block));
    block.beta = 1;
  }
  return EMLL_OK;
}

static emll_status multiply(emll_context *context, const emll_layers_product_desc *product,
                            emll_order c_order) {
  emll_type type = product->type;
  EMLL_REQUIRE(is_float(type) || is_byte(type), "type must be f32, f16, s8 or u8");
  /* EMLL refuses a NULL operand even if the result is empty, so that it is never read. */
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
  if (type == EMLL_F16 && gemm.k > HALF_BLOCK_DEPTH) return multiply_in_blocks(context, &gemm);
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
