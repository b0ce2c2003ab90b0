/* emll-agent: answers requests on standard input, each after its length, until that input ends. */
#include <poll.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent.h"

static bool answer(uint64_t size, FILE *requests, FILE *replies) {
  void *request = size <= SIZE_MAX ? malloc((size_t)size) : NULL;
  size_t reply_size = 0;
  bool received = request && fread(request, 1, (size_t)size, requests) == size;
  void *reply = received ? emll_serve(request, (size_t)size, &reply_size) : NULL;
  free(request);
  bool sent = reply && fwrite(&(uint64_t){reply_size}, 8, 1, replies) == 1 &&
              fwrite(reply, 1, reply_size, replies) == reply_size && !fflush(replies);
  free(reply);
  return sent;
}

static void *exit_at_hangup(void *unused) {
  while (poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLRDHUP}, 1, -1) < 0) continue;
  _exit(0);
  return unused;
}

/* An agent that was sent to a device leaves nothing there: no file, and no call that runs on after
 * its client has gone, of which sshd would send no signal. */
static void leave_no_trace(const char *program) {
  unlink(program);
  pthread_t watcher;
  pthread_create(&watcher, NULL, exit_at_hangup, NULL);
}

int main(int count, char **arguments) {
  if (count == 2 && !strcmp(arguments[1], "--pushed")) leave_no_trace(arguments[0]);
  /* Some OpenCL drivers print, so the replies take standard output for themselves. */
  FILE *requests = fdopen(STDIN_FILENO, "rb"), *replies = fdopen(dup(STDOUT_FILENO), "wb");
  if (!requests || !replies) return 1;
  dup2(STDERR_FILENO, STDOUT_FILENO);
  fwrite(EMLL_GREETING, 1, strlen(EMLL_GREETING), replies);
  fflush(replies);
  for (uint64_t size; fread(&size, sizeof size, 1, requests) == 1;) {
    if (answer(size, requests, replies)) continue;
    static const char message[] = "out of memory, or the connection broke\n";
    ssize_t written = write(STDERR_FILENO, message, sizeof message - 1);
    (void)written;
    return 1;
  }
  return 0;
}
