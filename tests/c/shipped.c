/* An app's use of a pack: a product that is large enough for threads. Prints "ok", or why not.
 * With COMPAT it calls sgemm, whose beta shows that both sides pass floats the same way. */
#include <stdio.h>

#ifdef COMPAT
#include <Gemm.h>
#else
#include <emll.h>
#endif

enum { SIZE = 160 };
static float a[SIZE][SIZE], b[SIZE][SIZE], c[SIZE][SIZE];

/* c = a * b + 2 * c */
static int multiply(void) {
#ifdef COMPAT
  return sgemm(0, 0, *b, *a, *c, SIZE, SIZE, SIZE, 2, 0); /* by columns, so all is transposed */
#else
  emll_options options;
  emll_options_init(&options);
  options.threads = 3;
  emll_gemm_desc gemm;
  emll_gemm_desc_init(&gemm);
  gemm.m = gemm.n = gemm.k = SIZE;
  gemm.a = a, gemm.b = b, gemm.c = c, gemm.beta = 2;
  gemm.a_layout.type = gemm.b_layout.type = gemm.c_layout.type = EMLL_F32;
  emll_context *context = NULL;
  emll_status status = emll_create(&options, &context);
  if (status == EMLL_OK) status = emll_gemm(context, &gemm);
  emll_destroy(context);
  return status;
#endif
}

int main(void) {
  for (int i = 0; i < SIZE; i++)
    for (int j = 0; j < SIZE; j++) a[i][j] = (float)i, b[i][j] = (float)j, c[i][j] = 1;
  if (multiply()) return puts(emll_last_error()), 1;
  for (int i = 0; i < SIZE; i++)
    for (int j = 0; j < SIZE; j++)
      if (c[i][j] != (float)(SIZE * i * j + 2)) return puts("a wrong result"), 1;
  puts("ok");
  return 0;
}
