"""What the compilers are told about each architecture."""

from dataclasses import dataclass

from emll_tvm.compiler.recipes import FEATURES


@dataclass(frozen=True)
class Architecture:
    llvm_triple: str
    baseline: tuple[str, ...]  # LLVM features of every kernel
    shared_target: str  # for zig: the oldest glibc that the libraries run on
    static_target: str
    c_flags: tuple[str, ...] = ()

    def llvm_features(self, features: tuple[str, ...]) -> list[str]:
        return [*self.baseline, *(flag for feature in features for flag in FEATURES[feature])]


ARCHITECTURES = {
    # Android and Apple reserve x18.
    "arm64": Architecture(
        "aarch64-unknown-linux-gnu",
        ("+neon", "+reserve-x18"),
        "aarch64-linux-gnu.2.17",
        "aarch64-linux-musl",
        ("-ffixed-x18",),
    ),
    "armv7": Architecture(
        "armv7a-unknown-linux-gnueabihf",
        ("+neon", "+vfp3"),
        "arm-linux-gnueabihf.2.17",
        "arm-linux-musleabihf",
    ),
    "x86-64": Architecture(
        "x86_64-unknown-linux-gnu",
        tuple(FEATURES["avx2"]),
        "x86_64-linux-gnu.2.17",
        "x86_64-linux-musl",
    ),
}
