/* Adapter for Debian's OpenBLAS. */
#include <string.h>

#include "job.h"

enum { ROW_MAJOR = 101, AS_IS = 111, TRANSPOSED = 112 };
void cblas_sgemm(int order, int a_form, int b_form, int m, int n, int k, float alpha,
                 const float *a, int lda, const float *b, int ldb, float beta, float *c, int ldc);

int prepare(const Job *job) { return !strcmp(job->kind, "f32"); }

void run(const Job *j) {
  cblas_sgemm(ROW_MAJOR, AS_IS, TRANSPOSED, j->m, j->n, j->k, 1, j->a, j->k, j->w, j->k, 0, j->c,
              j->n);
}
