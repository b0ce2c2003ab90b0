/* Starts a program on Android's own libc, in place of the NDK's crtbegin_dynamic.o.
 *
 * Android's loader has run every constructor when it jumps to _start, with the stack as the kernel
 * made it. libc takes that stack, main, and the program's arrays of constructors and destructors.
 * Of those it reads only the destructors, which may be null; the agent has none.
 */
#include <stddef.h>

typedef struct {
  void *preinit, *init, *fini;
  size_t counts[3]; /* of later releases */
} structors;

int main(int count, char **arguments);
_Noreturn void __libc_init(void *stack, void (*unused)(void), int (*program)(int, char **),
                           const structors *arrays);

__attribute__((used)) static void enter_libc(void *stack) {
  static const structors none;
  __libc_init(stack, NULL, main, &none);
}

/* A frame pointer and a return address of 0 end a backtrace. */
__asm__(
    ".pushsection .text\n"
    ".balign 4\n"
    ".global _start\n"
    ".type _start, %function\n"
    "_start:\n"
#ifdef __aarch64__
    "mov x0, sp\n"
    "mov x29, xzr\n"
    "mov x30, xzr\n"
#else
    "mov r0, sp\n"
    "mov r11, #0\n"
    "mov lr, #0\n"
#endif
    "b enter_libc\n"
    ".popsection\n");
