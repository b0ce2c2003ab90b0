/* Saves and opens weights files, well and badly, in a folder of its own. It prints only what goes
 * wrong. */
#undef _XOPEN_SOURCE
#define _XOPEN_SOURCE 700
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "emll_weights_file.h"
#include "expect.h"

enum { M = 3, N = 63, K = 13, HEADER = 64, RECORD = 384 };
static float a[M][K], b[K][N], bias[N];
static emll_context *context;

static emll_gemm_desc packed_layer(uint32_t flags) {
  emll_gemm_desc gemm;
  emll_gemm_desc_init(&gemm);
  gemm.flags = flags, gemm.n = N, gemm.k = K, gemm.b = b, gemm.bias = bias, gemm.clamp_min = -20;
  gemm.a_layout.type = gemm.b_layout.type = gemm.c_layout.type = EMLL_F32;
  emll_weights *weights = NULL;
  EXPECT(emll_pack_weights(context, &gemm, &weights) == EMLL_OK);
  gemm.b = NULL, gemm.packed_b = weights;
  if (flags & EMLL_PACK_BIAS) gemm.bias = NULL;
  return gemm;
}

static emll_status open_file(const char *path, const void *memory, uint64_t size, uint32_t flags,
                             emll_weights_file **file) {
  emll_open_desc source;
  emll_open_desc_init(&source);
  source.path = path, source.memory = memory, source.size = size, source.flags = flags;
  return emll_open_weights_file(context, &source, file);
}

static void check_layer(const emll_weights_file *file, const char *name) {
  float c[M][N];
  emll_gemm_desc gemm;
  emll_gemm_desc_init(&gemm);
  EXPECT(emll_find_layer(file, name, &gemm) == EMLL_OK && gemm.n == N && gemm.k == K);
  gemm.m = M, gemm.a = a, gemm.c = c;
  EXPECT(emll_gemm(context, &gemm) == EMLL_OK);
  int wrong = 0;
  for (int m = 0; m < M; m++)
    for (int n = 0; n < N; n++) {
      float sum = bias[n];
      for (int k = 0; k < K; k++) sum += a[m][k] * b[k][n];
      wrong += c[m][n] != (sum < -20 ? -20 : sum);
    }
  EXPECT(!wrong);
}

static void check_and_close(emll_weights_file *file) {
  check_layer(file, "packed bias");
  check_layer(file, "plain");
  emll_layer_info info = {sizeof info, 1, 0, 0, ""};
  EXPECT(emll_get_layer_info(file, &info) == EMLL_OK && info.count == 2 && !info.repacked &&
         !strcmp(info.name, "plain"));
  info.index = 2;
  FAILS(emll_get_layer_info(file, &info), EMLL_INVALID_ARGUMENT, "no layer 2");
  emll_gemm_desc gemm;
  emll_gemm_desc_init(&gemm);
  FAILS(emll_find_layer(file, "other", &gemm), EMLL_INVALID_ARGUMENT, "no layer named other");
  emll_close_weights_file(file);
}

static void on_disk(emll_save_desc save) {
  emll_weights_file *file = NULL, *none = NULL;
  save.path = "model";
  EXPECT(emll_save_weights_file(&save) == EMLL_OK);

  struct rlimit usual, full;
  getrlimit(RLIMIT_FSIZE, &usual);
  full = usual, full.rlim_cur = 1000;
  signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &full);
  emll_status status = emll_save_weights_file(&save);
  setrlimit(RLIMIT_FSIZE, &usual);
  FAILS(status, EMLL_BAD_FILE, "disk full");

  EXPECT(open_file("model", NULL, 0, 0, &file) == EMLL_OK);
  save.count = 1;
  EXPECT(emll_save_weights_file(&save) == EMLL_OK); /* over the mapped one */
  check_and_close(file);

  struct stat found;
  EXPECT(!chmod("model", 0600) && !symlink("model", "link"));
  save.path = "link";
  EXPECT(emll_save_weights_file(&save) == EMLL_OK);
  EXPECT(!lstat("link", &found) && S_ISLNK(found.st_mode) && !unlink("link"));
  EXPECT(!stat("model", &found) && (found.st_mode & 0777) == 0600);

  EXPECT(!symlink("new", "link") && emll_save_weights_file(&save) == EMLL_OK);
  EXPECT(!stat("new", &found) && found.st_size > HEADER && !unlink("new") && !unlink("link"));

  save.path = "missing/model";
  FAILS(emll_save_weights_file(&save), EMLL_BAD_FILE, "folder missing");
  save.path = ".";
  FAILS(emll_save_weights_file(&save), EMLL_BAD_FILE, "a folder");
  FAILS(open_file("missing", NULL, 0, 0, &none), EMLL_BAD_FILE, "missing does not exist");
  EXPECT(open_file(".", NULL, 0, 0, &none) == EMLL_BAD_FILE && !none);
  FAILS(open_file(NULL, NULL, 0, 0, &none), EMLL_INVALID_ARGUMENT, "either path or memory");
  EXPECT(!unlink("model"));
}

static void seal(unsigned char *record) {
  uint32_t crc = UINT32_MAX;
  for (int at = 4; at < RECORD; at++) {
    crc ^= record[at];
    for (int bit = 0; bit < 8; bit++) crc = crc & 1 ? crc >> 1 ^ 0xedb88320 : crc >> 1;
  }
  crc = ~crc;
  memcpy(record, &crc, 4);
}

/* Whatever a field holds, a file is refused or its layer runs within bounds. Each is copied to
 * memory of its exact size, so that a sanitizer would see. */
static void with_wrong_fields(const unsigned char *good, size_t size) {
  static const uint32_t values[] = {0, 1, 2, 3, 4, 6, 7, 8, 16, 31, 62, 64, 1u << 31, UINT32_MAX};
  static float wide_a[4 * N], wide_c[4 * N];
  unsigned char *bad = malloc(size);
  int repacked = 0;
  for (int at = 8; at < HEADER + 112; at += 4)
    for (size_t n = 0; n < sizeof values / sizeof *values; n++) {
      memcpy(bad, good, size);
      memcpy(bad + at, &values[n], 4);
      seal(bad + HEADER);
      emll_weights_file *file;
      if (open_file(NULL, bad, size, 0, &file) != EMLL_OK) continue;
      emll_layer_info info = {sizeof info, 0, 0, 0, ""};
      emll_gemm_desc gemm;
      emll_gemm_desc_init(&gemm);
      EXPECT(!emll_get_layer_info(file, &info) && !emll_find_layer(file, info.name, &gemm));
      repacked += info.repacked;
      gemm.m = 1, gemm.a = wide_a, gemm.c = wide_c;
      emll_gemm(context, &gemm);
      emll_close_weights_file(file);
    }
  EXPECT(repacked);
  free(bad);
}

static void in_memory(emll_save_desc save) {
  uint64_t size = 0;
  save.size = &size;
  EXPECT(emll_save_weights_file(&save) == EMLL_OK);
  unsigned char *block = malloc(size + 4), *memory = block + 4; /* as zipalign leaves an asset */
  save.memory = memory, save.capacity = size - 1;
  FAILS(emll_save_weights_file(&save), EMLL_INVALID_ARGUMENT, "capacity is less");
  save.capacity = size;
  EXPECT(emll_save_weights_file(&save) == EMLL_OK);

  emll_weights_file *file = NULL;
  EXPECT(open_file(NULL, memory, size, 0, &file) == EMLL_OK);
  check_and_close(file);
  FAILS(open_file(NULL, block + 1, size, 0, &file), EMLL_INVALID_ARGUMENT, "not aligned");
  for (uint64_t cut = 1; cut < size; cut += 13)
    FAILS(open_file(NULL, memory, cut, EMLL_COPY_MEMORY, &file), EMLL_BAD_FILE, "cut short");
  with_wrong_fields(memory, size);
  EXPECT(open_file(NULL, memory, size, EMLL_COPY_MEMORY, &file) == EMLL_OK);
  free(block);
  emll_destroy(context);
  EXPECT(emll_create(NULL, &context) == EMLL_OK);
  check_and_close(file);
}

int main(void) {
  char folder[] = "/tmp/emll-weights-XXXXXX";
  if (!mkdtemp(folder) || emll_create(NULL, &context) != EMLL_OK || chdir(folder)) return 1;
  for (int n = 0; n < N; n++) bias[n] = (float)(n - 30);
  for (int k = 0; k < K; k++) {
    for (int m = 0; m < M; m++) a[m][k] = (float)((m + 2 * k) % 7 - 3);
    for (int n = 0; n < N; n++) b[k][n] = (float)((n * n + 3 * k) % 11 - 5);
  }
  emll_gemm_desc first = packed_layer(EMLL_PACK_BIAS), second = packed_layer(0);
  emll_named_layer layers[] = {{"packed bias", &first}, {"plain", &second}};
  emll_save_desc save;
  emll_save_desc_init(&save);
  save.layers = layers, save.count = 2;
  on_disk(save);
  in_memory(save);

  first.bias = bias;
  FAILS(emll_save_weights_file(&save), EMLL_INVALID_ARGUMENT, "second bias");
  first.k--;
  FAILS(emll_save_weights_file(&save), EMLL_INVALID_ARGUMENT, "a packed_b of its n and k");
  layers[0].name = "plain";
  FAILS(emll_save_weights_file(&save), EMLL_INVALID_ARGUMENT, "two layers are named plain");

  emll_free_weights((emll_weights *)first.packed_b);
  emll_free_weights((emll_weights *)second.packed_b);
  emll_destroy(context);
  EXPECT(!rmdir(folder)); /* so no draft was left */
  return failures != 0;
}
