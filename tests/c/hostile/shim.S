/* Stands between the runtime and each kernel. It fills the vector registers with NaN and those that
 * a callee must keep with marks, and looks at the marks afterwards. It keeps its own state off the
 * stack, so that the kernel finds its arguments there. kernels.h has a KERNEL line for each.
 *
 * The NaN is one in every float format, and has the register's number in its low bits.
 */
        .section .note.GNU-stack, "", %progbits
        .lcomm saved, 256
        .text

#if defined(__aarch64__)
#define KERNEL(number, name) \
        .global __wrap_##name; __wrap_##name: ldr x16, =__real_##name; mov x17, number; b checked; .ltorg
#define KEPT 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29
#define KEPT_VECTORS 8, 9, 10, 11, 12, 13, 14, 15

checked:
        ldr x9, =running
        str x17, [x9]
        ldr x9, =reached
        ldr x9, [x9]
        mov w10, 1
        strb w10, [x9, x17]
        ldr x9, =saved
        mov x10, sp
        stp x10, x30, [x9], 16
        .irp n, KEPT
        str x\n, [x9], 8
        mov x\n, -100 - \n
        .endr
        .irp n, KEPT_VECTORS
        str d\n, [x9], 8
        .endr
        .irp n, 0, 1, 2, 3, 4, 5, 6, 7, KEPT_VECTORS, 16, 17, KEPT, 30, 31
        mov x10, -100 - \n
        dup v\n\().2d, x10
        .endr
        blr x16
        ldr x9, =saved
        ldp x10, x30, [x9], 16
        cmp sp, x10
        b.ne lost
        .irp n, KEPT
        cmn x\n, 100 + \n
        b.ne lost
        ldr x\n, [x9], 8
        .endr
        .irp n, KEPT_VECTORS
        fmov x10, d\n
        cmn x10, 100 + \n
        b.ne lost
        ldr d\n, [x9], 8
        .endr
        ldr x9, =running
        mov x10, -1
        str x10, [x9]
        ret
lost:   b report_lost_register
        .ltorg

#elif defined(__arm__)
        .syntax unified
        .arm
        .fpu neon
/* With only one free register, the kernel's address and number wait below the arguments. */
#define KERNEL(number, name) \
        .global __wrap_##name; .type __wrap_##name, %function; __wrap_##name: \
        ldr ip, =__real_##name; push {ip}; ldr ip, =number; push {ip}; b checked; .ltorg
#define KEPT 4, 5, 6, 7, 8, 9, 10, 11
#define KEPT_VECTORS 8, 9, 10, 11, 12, 13, 14, 15

checked:
        ldr ip, =saved + 8
        stm ip!, {r4-r11, lr}
        vstm ip, {d8-d15}
        pop {r4, lr}
        ldr r5, =saved
        str sp, [r5]
        ldr r5, =running
        str r4, [r5]
        ldr r5, =reached
        ldr r5, [r5]
        mov r6, #1
        strb r6, [r5, r4]
        .irp n, 0, 1, 2, 3, KEPT, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
        mov ip, #-100 - \n
        vdup.32 d\n, ip
        .endr
        .irp n, KEPT
        mov r\n, #-100 - \n
        .endr
        blx lr
        ldr ip, =saved
        ldr r0, [ip], #8
        mov r1, sp
        cmp r0, r1
        .irp n, KEPT
        cmneq r\n, #100 + \n
        .endr
        .irp n, KEPT_VECTORS
        vmov r0, r1, d\n
        cmneq r0, #100 + \n
        cmneq r1, #100 + \n
        .endr
        blne report_lost_register
        ldm ip!, {r4-r11, lr}
        vldm ip, {d8-d15}
        ldr r0, =running
        mov r1, #-1
        str r1, [r0]
        bx lr
        .ltorg

#elif defined(__x86_64__)
#define KERNEL(number, name) \
        .global __wrap_##name; __wrap_##name: \
        lea __real_##name(%rip), %r11; movq $(number), running(%rip); jmp checked
#define KEPT rbx, rbp, r12, r13, r14, r15

checked:
        mov reached(%rip), %r10
        add running(%rip), %r10
        movb $1, (%r10)
        popq saved(%rip)
        mov %rsp, saved + 8(%rip)
        .set at, 16
        .irp r, KEPT
        mov %\r, saved + at(%rip)
        mov $-at, %\r
        .set at, at + 8
        .endr
        .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
#ifdef __AVX512F__
        vpternlogd $0xff, %zmm\n, %zmm\n, %zmm\n
        .endr
        .irp n, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
        vpternlogd $0xff, %zmm\n, %zmm\n, %zmm\n
#else
        vpcmpeqd %ymm\n, %ymm\n, %ymm\n
#endif
        .endr
        call *%r11
        cmp saved + 8(%rip), %rsp
        jne lost
        .set at, 16
        .irp r, KEPT
        cmp $-at, %\r
        jne lost
        mov saved + at(%rip), %\r
        .set at, at + 8
        .endr
        vzeroupper
        movq $-1, running(%rip)
        pushq saved(%rip)
        ret
lost:   call report_lost_register
#endif

#include "kernels.h"
