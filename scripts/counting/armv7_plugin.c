/* A QEMU plugin: at each getppid, prints how many instructions ran since the one before. */
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

/* Plugin API version 1 (QEMU 6 to 8). Debian ships no header for it. */
size_t qemu_plugin_tb_n_insns(void *);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t, void (*)(uint64_t, void *));
void qemu_plugin_register_vcpu_tb_exec_cb(void *, void (*)(unsigned, void *), int, void *);
void qemu_plugin_register_vcpu_syscall_cb(uint64_t, void *);
int qemu_plugin_version = 1;

enum { GETPPID = 64 };
static size_t count;

static void on_block(unsigned cpu, void *length) { count += (size_t)length; }

static void on_translate(uint64_t id, void *block) {
  qemu_plugin_register_vcpu_tb_exec_cb(block, on_block, 0, (void *)qemu_plugin_tb_n_insns(block));
}

static void on_syscall(uint64_t id, unsigned cpu, int64_t number) {
  if (number == GETPPID) fprintf(stderr, "instructions: %zu\n", count), count = 0;
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv) {
  qemu_plugin_register_vcpu_tb_trans_cb(id, on_translate);
  qemu_plugin_register_vcpu_syscall_cb(id, on_syscall);
  return 0;
}
