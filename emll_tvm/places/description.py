"""What a device is: its architecture, system, features and cores, as Linux reports them."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass

from emll_tvm.errors import PlaceError
from emll_tvm.spec.cores import DOTPROD_FROM, LACKING
from emll_tvm.spec.manifest import ANDROID_ABIS
from emll_tvm.spec.recipes import little_parts

# Prints a device's facts, in any POSIX shell or Android's. All but the last command may fail.
SURVEY = (
    'exec 2>/dev/null; echo; echo "machine: $(uname -m)"; echo "bits: $(getconf LONG_BIT)"; '
    'echo "abi: $(getprop ro.product.cpu.abi)"; grep Cpus_allowed_list /proc/self/status; '
    "for f in /sys/devices/system/cpu/cpu*/cpu_capacity "
    "/sys/devices/system/cpu/cpu*/cpufreq/cpuinfo_max_freq; "
    'do read -r n <"$f" && echo "$f: $n"; done; cat /proc/cpuinfo'
)

# The words that /proc/cpuinfo must show for each feature.
_FLAGS = {
    "arm64": {"fp16": "asimdhp", "dotprod": "asimddp", "i8mm": "i8mm", "sme2": "sme2"},
    "armv7": {"neon": "neon", "vfpv4": "vfpv4"},
    "x86-64": {
        "avx2": "avx2 fma f16c",
        "avx512": "avx512f avx512dq avx512bw avx512vl",
        "avxvnni": "avx_vnni",
        "avx512vnni": "avx512_vnni",
    },
}
# runtime/base/cpu.c knows these chips too, and gives the reason.
_DOTPROD_TRAPS = re.compile("T310|UMS312|SC9863", re.IGNORECASE)

_MACHINES = {"aarch64": "arm64", "armv7l": "armv7", "armv8l": "armv7", "x86_64": "x86-64"}
_MACHINES |= {abi: architecture for architecture, abi in ANDROID_ABIS.items()}


@dataclass(frozen=True)
class Cluster:
    """Cores of one design and one top speed."""

    cpus: tuple[int, ...]
    part: int  # implementer << 12 | part number; 0 if unknown
    max_khz: int  # 0 if unknown


@dataclass(frozen=True)
class Description:
    name: str  # of the place
    architecture: str
    os: str
    features: tuple[str, ...]  # that every core has
    clusters: tuple[Cluster, ...]  # the fastest first; none if the place cannot tell

    def require_little_cores(self) -> None:
        if len(self.clusters) < 2:
            raise ValueError(f"{self.name} shows no little cores: leave --cluster out")


def architecture_of(machine: str) -> str:
    """Our name for what `uname -m` prints, or for an Android ABI."""
    return _MACHINES.get(machine, machine)


def parse_survey(name: str, text: str) -> Description:
    """`text` is the output of SURVEY."""
    facts: dict[str, str] = defaultdict(str)
    parts: dict[int, int] = {}
    flags: list[set[str]] = []
    variants: dict[int, int] = {}  # each core's major revision
    cpu = 0
    for key, value in re.findall(r"^(.+?)[ \t]*:[ \t]*(.*?)\s*?$", text, re.MULTILINE):
        facts[key] = value
        if key == "processor" and value.isdecimal():
            parts[cpu := int(value)] = 0
        elif key == "CPU variant":
            variants[cpu] = int(value, 16)
        elif key == "CPU part":
            parts[cpu] = int(facts["CPU implementer"] or "0", 16) << 12 | int(value, 16)
        elif key in ("Features", "flags"):
            flags.append(set(value.split()))
    if not facts["machine"]:
        raise PlaceError(f"{name} did not say what it is: it must run Linux or Android, with sh")
    if sum(map(bool, parts.values())) == 1:  # before Linux 3.8, one entry stood for every core
        parts = dict.fromkeys(parts, max(parts.values()))
    architecture = _architecture(facts)
    cores = {(part, variants.get(cpu, 0)) for cpu, part in parts.items()}
    features = _features(architecture, flags, cores, facts["Hardware"])
    system = "android" if facts["abi"] else "linux"
    return Description(name, architecture, system, features, _clusters(parts, facts))


def _architecture(facts: dict[str, str]) -> str:
    """The architecture of the device's programs, which may be 32-bit on a 64-bit kernel."""
    if facts["abi"]:
        return architecture_of(facts["abi"])
    kernel = architecture_of(facts["machine"])
    return "armv7" if (kernel, facts["bits"]) == ("arm64", "32") else kernel


def _features(
    architecture: str, flags: list[set[str]], cores: set[tuple[int, int]], hardware: str
) -> tuple[str, ...]:
    """`cores` are by ID and major revision. runtime/base/cpu.c follows the same rules."""
    common = set.intersection(*flags) if flags else set()
    if "asimdhp" in common and all(n >= DOTPROD_FROM.get(part, math.inf) for part, n in cores):
        common |= {"asimddp"} if cores else set()
    if "asimd" in common:  # a 64-bit kernel's name for NEON, even to a 32-bit program
        common |= {"neon", "vfpv4"}
    if _DOTPROD_TRAPS.search(hardware):
        common -= {"asimddp"}
    needs = _FLAGS.get(architecture, {})
    lacking = {feature for part, _ in cores for feature in LACKING.get(part, ())}
    offered = (feature for feature, words in needs.items() if set(words.split()) <= common)
    return tuple(feature for feature in offered if feature not in lacking)


def _clusters(parts: dict[int, int], facts: dict[str, str]) -> tuple[Cluster, ...]:
    def number(cpu: int, file: str) -> int:
        text = facts[f"/sys/devices/system/cpu/cpu{cpu}/{file}"]
        return int(text) if text.isdecimal() else 0

    def strength(cluster: Cluster) -> tuple[int, bool, int]:
        capacity = max(number(cpu, "cpu_capacity") for cpu in cluster.cpus)
        return capacity, cluster.part not in little_parts(), cluster.max_khz

    allowed = {
        cpu
        for first, last in re.findall(r"(\d+)-?(\d*)", facts["Cpus_allowed_list"])
        for cpu in range(int(first), int(last or first) + 1)
    }
    groups = defaultdict(list)
    for cpu in sorted(parts.keys() & allowed or parts):
        groups[parts[cpu], number(cpu, "cpufreq/cpuinfo_max_freq")].append(cpu)
    clusters = (Cluster(tuple(cpus), *kind) for kind, cpus in groups.items())
    return tuple(sorted(clusters, key=strength, reverse=True))
