/* Stands in for glibc's allocator, and so sees what libc allocates for the runtime too. */
#include <errno.h>

#include "model.h"

static long requests, held, request_to_fail;

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t), __libc_free(void *);

static bool fails(void) { return ++requests == request_to_fail; }
static void *counted(void *memory) { return held += !!memory, memory; }

void *malloc(size_t bytes) { return fails() ? NULL : counted(__libc_malloc(bytes)); }
void *calloc(size_t n, size_t size) { return fails() ? NULL : counted(__libc_calloc(n, size)); }
void *realloc(void *old, size_t bytes) { return fails() ? NULL : __libc_realloc(old, bytes); }
void free(void *memory) { held -= !!memory, __libc_free(memory); }

int posix_memalign(void **memory, size_t alignment, size_t bytes) {
  *memory = fails() ? NULL : counted(__libc_memalign(alignment, bytes));
  return *memory ? 0 : ENOMEM;
}

static void runs_allocate_nothing(int threads) {
  emll_context *context = context_of(threads);
  long before = requests;
  emll_model *model = opened(context, at("tokens"));
  EXPECT(requests > before);
  before = requests;
  for (int length = LONGEST; length > 0; length--) {
    token_run r;
    describe(&r, length);
    r.run.output_count = length % 4;
    EXPECT(emll_shape_outputs(model, &r.run) == EMLL_OK);
    EXPECT(emll_run_model(model, &r.run) == EMLL_OK);
  }
  EXPECT(requests == before);
  emll_close_model(model), emll_destroy(context);
}

static void each_failure_gives_a_status_and_frees_the_rest(void) {
  static char weights[1 << 20];
  size_t size = read_file("tokens/model.weights", weights, sizeof weights);
  emll_model_desc desc = in_memory(weights, size);
  desc.flags = EMLL_COPY_WEIGHTS, desc.runs = 3;
  emll_last_error(); /* which makes room for this thread's messages */
  long n = 1;
  for (emll_model *model = NULL; !model && !failures; n++) {
    long before = held;
    emll_context *context = context_of(2);
    request_to_fail = requests + n;
    emll_status status = emll_open_model(context, &desc, &model);
    request_to_fail = 0;
    EXPECT(model ? runs_tokens(model, LONGEST) : status == EMLL_OUT_OF_RESOURCES);
    emll_close_model(model), emll_destroy(context);
    EXPECT(held == before);
  }
  EXPECT(n > 6);
}

int main(void) {
  read_reference();
  runs_allocate_nothing(1), runs_allocate_nothing(2);
  each_failure_gives_a_status_and_frees_the_rest();
  return failures;
}
