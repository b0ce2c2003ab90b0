/* emll-agent: answers requests on standard input, each after its length, until that input ends. */
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "agent.h"

static const char greeting[] = "emll-agent 1\n";

static bool answer(uint64_t size) {
  void *request = size <= SIZE_MAX ? malloc((size_t)size) : NULL;
  size_t reply_size = 0;
  bool received = request && fread(request, 1, (size_t)size, stdin) == size;
  void *reply = received ? emll_serve(request, (size_t)size, &reply_size) : NULL;
  free(request);
  bool sent = reply && fwrite(&(uint64_t){reply_size}, 8, 1, stdout) == 1 &&
              fwrite(reply, 1, reply_size, stdout) == reply_size && !fflush(stdout);
  free(reply);
  return sent;
}

int main(void) {
  fputs(greeting, stdout);
  fflush(stdout);
  for (uint64_t size; fread(&size, sizeof size, 1, stdin) == 1;) {
    if (answer(size)) continue;
    fputs("out of memory, or the connection broke\n", stderr);
    return 1;
  }
  return 0;
}
