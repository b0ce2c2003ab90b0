/* Gives every function sizes that no address space holds. It prints only what goes wrong. */
#include "calls.h"

enum { BYTES = 4096 };
#define TWO_TO(power) (INT64_C(1) << (power))

/* Many of the products are small modulo 2^32 or 2^64. */
static const int64_t shapes[][2] = {
    {1, INT64_MAX},           {1, TWO_TO(62)},        {4, TWO_TO(62) + 1}, {TWO_TO(32), TWO_TO(32)},
    {INT32_MAX, INT32_MAX},   {INT64_MAX, INT64_MAX}, {1, TWO_TO(32) + 1}, {TWO_TO(16), TWO_TO(16)},
    {TWO_TO(15), TWO_TO(15)}, {3, TWO_TO(30)},        {1, TWO_TO(29)},
};

static bool names_the_size(emll_status status) {
  const char *message = emll_last_error();
  return status == EMLL_INVALID_ARGUMENT &&
         (strstr(message, "larger than the address space") || strstr(message, "2^31 - 1") ||
          strstr(message, "it can be 0 to 65536"));
}

static void strides_and_batches(arguments x) {
  x.rows = x.columns = 4;
  for (int n = 0; n < 6; n++) {
    emll_gemm_desc d = product(x);
    emll_layout *layout = n % 3 == 0 ? &d.a_layout : n % 3 == 1 ? &d.b_layout : &d.c_layout;
    d.batch = 4, d.c_layout.batch_stride = 16;
    *(n < 3 ? &layout->stride : &layout->batch_stride) = PTRDIFF_MAX / 4 + 1;
    REQUIRE(names_the_size(emll_gemm(x.context, &d)), "a stride");
  }
}

/* Half of the largest object is not refused, though a batch stride comes with it. */
static void large_but_possible(arguments x) {
  x.rows = TWO_TO(sizeof(void *) * 4 - 1), x.columns = x.rows - 1;
  x.rows += x.rows < INT32_MAX ? 8 : -1;
  REQUIRE(acl_validate(x) == EMLL_OK, "half of the address space");
}

int main(void) {
  char *in = new_inputs(BYTES), *out = memset(malloc(BYTES), UNWRITTEN, BYTES);
  arguments x = {.in = in, .out = out};
  REQUIRE(create(2, &x.context) == EMLL_OK, "create");
  for (const call *c = calls; c < calls + CALLS; c++) {
    for (size_t n = 0; n < sizeof shapes / sizeof *shapes; n++) {
      x.rows = shapes[n][0], x.columns = shapes[n][1];
      if ((double)x.rows * (double)x.columns * c->widest < (double)PTRDIFF_MAX) continue;
      REQUIRE(names_the_size(c->run(x)), c->name);
      REQUIRE(is_unwritten(out, BYTES), c->name);
    }
  }
  strides_and_batches(x);
  large_but_possible(x);
  emll_destroy(x.context);
  free(in), free(out);
  return 0;
}
