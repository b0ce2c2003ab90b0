/* Leaks contexts, and races to store them, to show that a sanitizer is watching. */
#include <pthread.h>

#include "emll.h"

static void *create(void *context) {
  emll_create(NULL, context);
  return NULL;
}

int main(void) {
  static emll_context *context;
  pthread_t threads[3];
  for (int n = 0; n < 3; n++) pthread_create(&threads[n], NULL, create, &context);
  for (int n = 0; n < 3; n++) pthread_join(threads[n], NULL);
  return 0;
}
