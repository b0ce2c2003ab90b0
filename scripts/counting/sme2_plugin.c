/* A plugin for QEMU 10. At each getppid, it prints what ran since the one before: outer products,
 * all instructions, bytes loaded, and changes of mode. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

/* Its packages ship no header. */
size_t qemu_plugin_tb_n_insns(void *), qemu_plugin_insn_data(void *, void *, size_t);
void *qemu_plugin_tb_get_insn(void *, size_t);
unsigned qemu_plugin_mem_size_shift(uint32_t);
bool qemu_plugin_mem_is_store(uint32_t);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t, void (*)(uint64_t, void *));
void qemu_plugin_register_vcpu_insn_exec_cb(void *, void (*)(unsigned, void *), int, void *);
void qemu_plugin_register_vcpu_mem_cb(void *, void (*)(unsigned, uint32_t, uint64_t, void *), int,
                                      int, void *);
void qemu_plugin_register_vcpu_syscall_cb(uint64_t, void *);
int qemu_plugin_version = 4;

enum { GETPPID = 173, READS_AND_WRITES = 3, VECTOR_BYTES = 64 };
static size_t outer_products, instructions, bytes_loaded, mode_changes;

static bool is_outer_product(uint32_t word) { return (word & 0xde800000) == 0x80800000; }

static bool moves_za_slice(uint32_t word) { return word >> 25 == 0x70; }

/* smstart and smstop, unless they switch only ZA. */
static bool changes_mode(uint32_t word) { return (word & 0xfffffaff) == 0xd503427f; }

static void on_instruction(unsigned cpu, void *data) {
  uint32_t word = (uint32_t)(uintptr_t)data;
  instructions++, outer_products += is_outer_product(word), mode_changes += changes_mode(word);
  if (moves_za_slice(word) && !(word >> 21 & 1)) bytes_loaded += VECTOR_BYTES;
}

static void on_access(unsigned cpu, uint32_t access, uint64_t address, void *data) {
  if (!qemu_plugin_mem_is_store(access)) bytes_loaded += 1u << qemu_plugin_mem_size_shift(access);
}

static void on_translate(uint64_t id, void *block) {
  for (size_t n = 0; n < qemu_plugin_tb_n_insns(block); n++) {
    void *instruction = qemu_plugin_tb_get_insn(block, n);
    uint32_t word;
    qemu_plugin_insn_data(instruction, &word, sizeof word);
    qemu_plugin_register_vcpu_insn_exec_cb(instruction, on_instruction, 0, (void *)(uintptr_t)word);
    /* QEMU aborts if these are watched, so each counts as a whole vector. */
    if (!moves_za_slice(word))
      qemu_plugin_register_vcpu_mem_cb(instruction, on_access, 0, READS_AND_WRITES, NULL);
  }
}

static void on_syscall(uint64_t id, unsigned cpu, int64_t number) {
  if (number != GETPPID) return;
  fprintf(stderr, "%zu %zu %zu %zu\n", outer_products, instructions, bytes_loaded, mode_changes);
  outer_products = instructions = bytes_loaded = mode_changes = 0;
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv) {
  qemu_plugin_register_vcpu_tb_trans_cb(id, on_translate);
  qemu_plugin_register_vcpu_syscall_cb(id, on_syscall);
  return 0;
}
