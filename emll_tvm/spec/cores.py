"""What we know of CPUs, beyond what their recipes say."""

# What each feature asks of LLVM. The runtime's cpu.c tests the CPU for the same.
FEATURES = {
    "fp16": ["+fullfp16"],
    "dotprod": ["+dotprod"],
    "i8mm": ["+i8mm"],
    "avx2": ["+avx2", "+fma", "+f16c"],
    "avx512": ["+avx512f", "+avx512dq", "+avx512bw", "+avx512vl"],
    "vfpv4": ["+vfp4", "+fp16"],  # fused multiply-add, and conversions of fp16
    "neon": ["+neon"],  # on ARMv7, where it is optional
    "avxvnni": ["+avxvnni"],
    "avx512vnni": ["+avx512f", "+avx512dq", "+avx512bw", "+avx512vl", "+avx512vnni"],
    "sme2": ["+sme2"],
}
MATRIX_FEATURE = "sme2"  # which no pack needs, since NEON can do all that the matrix unit does

# On some phones, such as the Exynos 9810, Linux advertises features that only the first core has.
# So the runtime never uses a feature that one of the phone's cores is known to lack.
_ARMV8_0 = (
    *(0x41D03, 0x41D04, 0x41D07, 0x41D08, 0x41D09),  # Cortex-A53, A35, A57, A72 and A73
    *(0x51800, 0x51801, 0x53001, 0x53002),  # Kryo 2xx, and Exynos M1 to M3
)
_ARMV8_2 = (0x41D05, 0x41D0A, 0x41D0B, 0x51803, 0x51805)  # Cortex-A55, A75, A76, and Kryo Silver
LACKING: dict[int, tuple[str, ...]] = dict.fromkeys(_ARMV8_0, ("fp16", "dotprod", "i8mm", "sme2"))
LACKING |= dict.fromkeys(_ARMV8_2, ("i8mm", "sme2"))

# Linux before 4.14.111 does not report the dot product. These cores have it, from the major
# revision that is given on. The list is that of pytorch/cpuinfo.
DOTPROD_FROM = {0x41D05: 1, 0x41D0A: 2} | dict.fromkeys(
    (
        *(0x41D0B, 0x41D0C, 0x41D0D, 0x48D40),  # Cortex-A76, Neoverse N1, A77, and HiSilicon's A76
        *(0x51804, 0x51805, 0x53003, 0x53004),  # Kryo 4xx, and Exynos M4 and M5
    ),
    0,
)
