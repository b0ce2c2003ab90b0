/* Threads that run one model at once. With an argument, it also forks among them. */
#define _DEFAULT_SOURCE
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "model.h"

enum { CALLERS = 4, FORKS = 10 };
static emll_model *model;
static token_data alone[LONGEST + 1]; /* by length, from one thread */

/* Gives NULL if every run had the same bits as on one thread. */
static void *call(void *number) {
  token_run r;
  for (int n = 0; n < 3 * LONGEST; n++) {
    int length = (n + 5 * (int)(intptr_t)number) % LONGEST + 1;
    describe(&r, length);
    r.run.threads = n % 3;
    bool is_bad = n % 7 == 0; /* one run's failure must not reach the others */
    if (is_bad) r.data.ids[0] = VOCABULARY;
    if (emll_run_model(model, &r.run) != (is_bad ? EMLL_INVALID_ARGUMENT : EMLL_OK)) return model;
    if (!is_bad && memcmp(&r.data, &alone[length], sizeof r.data)) return model;
  }
  return NULL;
}

static bool runs_in_a_child(void) {
  pid_t child = fork();
  if (!child) {
    alarm(20);
    bool works = runs_tokens(model, LONGEST);
    emll_close_model(model);
    _exit(!works);
  }
  int status = 1;
  return waitpid(child, &status, 0) == child && !status;
}

static void share(int threads, int runs, bool forks) {
  emll_context *context = context_of(threads);
  emll_model_desc desc = at("tokens");
  desc.runs = runs;
  model = opened(context, desc);
  emll_model_info info = {.struct_size = sizeof info};
  EXPECT(emll_get_model_info(model, &info) == EMLL_OK && info.runs == runs);
  pthread_t callers[CALLERS];
  for (intptr_t n = 0; n < CALLERS; n++)
    EXPECT(!pthread_create(&callers[n], NULL, call, (void *)n));
  for (int n = 0; forks && !failures && n < FORKS; n++) EXPECT(runs_in_a_child());
  for (int n = 0; n < CALLERS; n++) {
    void *failed;
    EXPECT(!pthread_join(callers[n], &failed) && !failed);
  }
  emll_close_model(model), emll_destroy(context);
}

int main(int count, char **arguments) {
  (void)arguments;
  read_reference();
  emll_context *context = context_of(1);
  model = opened(context, at("tokens"));
  for (int length = 1; length <= LONGEST; length++) {
    token_run r;
    describe(&r, length);
    EXPECT(emll_run_model(model, &r.run) == EMLL_OK && is_right(&r, length));
    alone[length] = r.data;
  }
  emll_close_model(model), emll_destroy(context);
  for (int threads = 1; threads <= 3; threads++)
    share(threads, 1, count > 1), share(threads, 2, false), share(threads, CALLERS + 1, false);
  return failures;
}
