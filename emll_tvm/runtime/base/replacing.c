#include "replacing.h"

#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "status.h"

/* Each libc has its own struct stat, so this asks the kernel, whose layout is fixed. */
#if defined(__x86_64__)
enum { STATUS_CALL = SYS_newfstatat, MODE_WORD = 6 };
#elif defined(__aarch64__)
enum { STATUS_CALL = SYS_newfstatat, MODE_WORD = 4 };
#else
enum { STATUS_CALL = SYS_fstatat64, MODE_WORD = 4 };
#endif
enum { ATTEMPTS = 100 }; /* another thread, or a process that died, may hold a draft's name */

/* 0 if there is no such file. */
static uint32_t mode_of(const char *path, int flags) {
  _Alignas(8) uint32_t status[36] = {0};
  syscall(STATUS_CALL, AT_FDCWD, path, status, flags);
  return status[MODE_WORD];
}

typedef struct {
  char target[PATH_MAX], draft[PATH_MAX + 32];
  void (*write)(FILE *, const void *);
  const void *what;
} job;

static const char *draft_name(job *it, int attempt) {
  snprintf(it->draft, sizeof it->draft, "%s.%d-%d.tmp", it->target, getpid(), attempt);
  return it->draft;
}

static bool fill(const job *it, FILE *file) {
  uint32_t mode = mode_of(it->target, 0);
  if (mode) fchmod(fileno(file), mode & 07777);
  it->write(file, it->what);
  return !(fflush(file) || ferror(file) || fsync(fileno(file)));
}

/* A file that gets a name only when it is whole leaves nothing behind if we are killed. Some file
 * systems cannot make one, and Android does not let an app name it. */
static bool write_nameless(job *it) {
  const char *slash = strrchr(it->target, '/');
  snprintf(it->draft, PATH_MAX, "%.*s.", slash ? (int)(slash + 1 - it->target) : 0, it->target);
  int descriptor = open(it->draft, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  FILE *file = descriptor < 0 ? NULL : fdopen(descriptor, "wb");
  if (!file) return false;
  char open_name[32];
  snprintf(open_name, sizeof open_name, "/proc/self/fd/%d", descriptor);
  bool whole = fill(it, file), named = false;
  for (int n = 0; whole && !named && n < ATTEMPTS; n++)
    named = !linkat(AT_FDCWD, open_name, AT_FDCWD, draft_name(it, n), AT_SYMLINK_FOLLOW);
  fclose(file);
  return named;
}

emll_status emll_replace_file(const char *path, void write(FILE *, const void *),
                              const void *what) {
  job it = {.write = write, .what = what};
  /* realpath follows a link only to a file that exists. */
  FILE *first = mode_of(path, 0) || !mode_of(path, AT_SYMLINK_NOFOLLOW) ? NULL : fopen(path, "abe");
  if (first) fclose(first);
  if (!realpath(path, it.target)) snprintf(it.target, PATH_MAX, "%s", path);
  uint32_t mode = mode_of(it.target, 0);
  if (mode && !S_ISREG(mode))
    return emll_fail(EMLL_BAD_FILE, "cannot write %s: is it a folder or a device?", path);
  bool whole = write_nameless(&it);
  FILE *file = NULL;
  for (int n = 0; !whole && !file && n < ATTEMPTS; n++) file = fopen(draft_name(&it, n), "wbxe");
  if (!whole && !file)
    return emll_fail(EMLL_BAD_FILE, "cannot create %s: is its folder missing or read-only?", path);
  if (file) whole = fill(&it, file), whole &= !fclose(file);
  if (whole && !rename(it.draft, it.target)) return EMLL_OK;
  unlink(it.draft);
  return emll_fail(EMLL_BAD_FILE, "cannot write %s: is the disk full?", path);
}
