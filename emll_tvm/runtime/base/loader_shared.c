#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "loader.h"
#include "status.h"

#if defined(__aarch64__)
enum { OUR_MACHINE = EM_AARCH64 };
#elif defined(__arm__)
enum { OUR_MACHINE = EM_ARM };
#else
enum { OUR_MACHINE = EM_X86_64 };
#endif

const bool emll_loads_libraries = true;
static const char kernels_name[] = "libemll_kernels.so";

static char default_path[PATH_MAX];

static bool kernels_beside(const char *name, char *path) {
  const char *slash = strrchr(name, '/');
  snprintf(path, PATH_MAX, "%.*s%s", slash ? (int)(slash + 1 - name) : 0, name, kernels_name);
  return slash && !access(path, F_OK);
}

/* At load, since our own name may be relative to a working directory that changes later. */
__attribute__((constructor)) static void find_kernels(void) {
  Dl_info self;
  const char *name = dladdr(kernels_name, &self) && self.dli_fname ? self.dli_fname : "";
  char beside[PATH_MAX], target[PATH_MAX];
  bool found = kernels_beside(name, beside) ||
               (strchr(name, '/') && realpath(name, target) && kernels_beside(target, beside));
  if (found && realpath(beside, default_path)) return;
  /* base.apk!/lib/ is no folder, but Android's loader looks there for a bare name. */
  kernels_beside(strstr(name, "!/") ? "" : name, default_path);
}

static const char *machine_name(int machine) {
  return machine == EM_AARCH64  ? "arm64"
         : machine == EM_ARM    ? "armv7"
         : machine == EM_X86_64 ? "x86-64"
                                : "another architecture";
}

/* dlopen maps a file without looking at its length, and the process dies if it is cut short; of a
 * foreign one, glibc says that it does not exist. A name that does not open is left to dlopen. */
static emll_status check_whole(const char *path) {
  FILE *file = fopen(path, "rbe");
  if (!file) return EMLL_OK;
  ElfW(Ehdr) header = {0};
  size_t length = fread(&header, 1, sizeof header, file);
  long size = fseek(file, 0, SEEK_END) ? LONG_MAX : ftell(file);
  /* An interrupted copy may have its full length, and zeros where it stopped. */
  ElfW(Shdr) last = {0};
  long end = (long)header.e_shoff + header.e_shnum * header.e_shentsize;
  if (!fseek(file, end - (long)sizeof last, SEEK_SET)) (void)!fread(&last, sizeof last, 1, file);
  fclose(file);
  if (length ? memcmp(header.e_ident, ELFMAG, length < SELFMAG ? length : SELFMAG) : size)
    return emll_fail(EMLL_BAD_PACK, "%s is not an ELF file: copy the pack again", path);
  bool has_header = length == sizeof header;
  if (has_header && header.e_machine != OUR_MACHINE)
    return emll_fail(EMLL_BAD_PACK, "%s is for %s, not %s: use the pack for this device", path,
                     machine_name(header.e_machine), machine_name(OUR_MACHINE));
  /* The table of sections comes last in the file, unless a tool has stripped it. */
  if (has_header && ((end <= size && last.sh_type) || (!header.e_shnum && header.e_phnum)))
    return EMLL_OK;
  if (has_header && end <= size)
    return emll_fail(EMLL_BAD_PACK, "%s ends in zeros: copy the pack again", path);
  return emll_fail(EMLL_BAD_PACK, "%s is cut short, at %ld bytes: copy the pack again", path, size);
}

emll_status emll_open_kernels(const char *path, emll_kernels *kernels) {
  if (!path) path = default_path;
  EMLL_TRY(check_whole(path));
  /* glibc would expand $LIB or $ORIGIN. The file stays open, or its name could mean another. */
  char plain[32];
  FILE *held = strchr(path, '$') ? fopen(path, "rbe") : NULL;
  if (held) snprintf(plain, sizeof plain, "/proc/self/fd/%d", fileno(held));
  /* Others' RTLD_NOW is RTLD_GLOBAL to 32-bit Android. The kernels import nothing to bind. */
  void *library = dlopen(held ? plain : path, RTLD_LAZY | RTLD_LOCAL);
  if (!library) return emll_fail(EMLL_BAD_PACK, "cannot load the kernels: %s", dlerror());
  const emll_table *table = emll_find_symbol(library, "emll_kernel_table");
  emll_status status = EMLL_OK;
  if (!table) status = emll_fail(EMLL_BAD_PACK, "%s is not the kernel library of a pack", path);
  else if (table->version != EMLL_TABLE_VERSION)
    status = emll_fail(EMLL_BAD_PACK,
                       "%s has version %u, but this runtime loads version %u: use the libemll.so "
                       "of the same pack",
                       path, table->version, EMLL_TABLE_VERSION);
  if (status == EMLL_OK) *kernels = (emll_kernels){table, library};
  else dlclose(library);
  return status;
}

void emll_close_kernels(emll_kernels *kernels) { dlclose(kernels->library); }
