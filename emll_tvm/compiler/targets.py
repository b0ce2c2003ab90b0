"""What the compilers are told about each architecture and operating system."""

from dataclasses import dataclass, replace

from emll_tvm.errors import BuildError
from emll_tvm.spec.cores import FEATURES


@dataclass(frozen=True)
class Target:
    architecture: str
    llvm_triple: str
    baseline: tuple[str, ...]  # LLVM features of every kernel
    library_triple: str  # for zig: whose headers the runtime is compiled with
    agent_triple: str
    c_flags: tuple[str, ...] = ()
    zig_flags: tuple[str, ...] = ()  # for the libraries
    small_zig_flags: tuple[str, ...] = ()  # for the runtime of a trimmed pack
    float_abi: str = "hard"  # "soft" passes floats in integer registers, but still uses NEON
    static_agent: bool = True
    os: str = "linux"

    def llvm_features(self, features: tuple[str, ...]) -> list[str]:
        return [*self.baseline, *(flag for feature in features for flag in FEATURES[feature])]


# So that the runtime can tell a CPU without NEON what it lacks.
_WITHOUT_NEON = "-mcpu=generic+v7a+vfp3d16-neon-d32"

_ARM64 = Target(
    "arm64",
    "aarch64-unknown-linux-gnu",
    ("+neon", "+reserve-x18"),  # Android and Apple reserve x18
    "aarch64-linux-gnu.2.17",
    "aarch64-linux-musl",
    c_flags=("-ffixed-x18",),
    # zig ignores -ffixed-x18. And it would build its own routines, although none is called here.
    zig_flags=("-mcpu=generic+reserve_x18", "-rtlib=none"),
)
_ARMV7 = Target(
    "armv7",
    "armv7a-unknown-linux-gnueabihf",
    ("+neon", "+vfp3"),
    "arm-linux-gnueabihf.2.17",
    "arm-linux-musleabihf",
    zig_flags=(_WITHOUT_NEON,),
    small_zig_flags=("-Xclang", "-target-feature", "-Xclang", "+thumb-mode"),  # it ignores -mthumb
)
_X86_64 = Target(
    "x86-64",
    "x86_64-unknown-linux-gnu",
    tuple(FEATURES["avx2"]),
    "x86_64-linux-gnu.2.17",
    "x86_64-linux-gnu.2.17",
    small_zig_flags=("-Os",),  # its kernels are twice the size of Arm's
    static_agent=False,  # it needs no emulator, and zig takes a minute or two to build each musl
)
TARGETS = (
    _ARM64,
    _ARMV7,
    _X86_64,
    # bionic.py says why musl's headers serve for Android.
    replace(_ARM64, os="android", library_triple="aarch64-linux-musl"),
    # Its agent shares the hard-float musl, since none of bionic.LIBRARIES takes or gives a float.
    replace(
        _ARMV7,
        os="android",
        llvm_triple="armv7a-unknown-linux-gnueabi",
        library_triple="arm-linux-musleabi",
        zig_flags=(_WITHOUT_NEON, "-mfloat-abi=softfp", "-rtlib=compiler-rt"),
        float_abi="soft",
    ),
)
SYSTEMS = tuple(dict.fromkeys(target.os for target in TARGETS))


def target_for(architecture: str, os: str = "linux") -> Target:
    if os not in SYSTEMS:
        raise BuildError(f"unknown os {os!r}; it can be {' or '.join(SYSTEMS)}")
    for target in TARGETS:
        if (target.architecture, target.os) == (architecture, os):
            return target
    raise BuildError(f"packs for {os} are for Arm, not {architecture}: use arm64 or armv7")
