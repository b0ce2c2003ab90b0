"""emll-tvm inspect."""

import re

import pytest
from support.command import output_of

from emll_tvm.spec.manifest import read_manifest
from emll_tvm.spec.workloads import LAYER_TYPES


def planned_kernel(pack, kind, place):
    output = output_of("inspect", pack, "--shape", "64x64x64", "--type", kind, "--on", place)
    return re.search(r"^kernel +(\w+)$", output, re.MULTILINE)[1]


def test_contents_list_every_variant(arm64_pack):
    rows = [line.split()[:3] for line in output_of("inspect", arm64_pack).splitlines()]
    for variant in read_manifest(arm64_pack).variants:
        assert [variant.recipe, variant.path, f"{variant.rows}x{variant.columns}"] in rows


def test_kernels_are_listed_one_a_line(host_pack):
    listed = output_of("inspect", host_pack, "--kernels").splitlines()
    assert listed == read_manifest(host_pack).kernels


@pytest.mark.parametrize("kind", LAYER_TYPES)
def test_a_plan_names_a_kernel_of_the_pack(host_pack, kind):
    assert planned_kernel(host_pack, kind, "local") in read_manifest(host_pack).kernels


@pytest.mark.parametrize(
    ("cpu", "path"),
    [
        ("cortex-a53", "s8_smlal"),
        ("cortex-a55", "s8_sdot"),
        ("cortex-a72", "s8_smlal"),
        ("cortex-a76", "s8_sdot"),
        ("cortex-x2", "s8_smmla"),
    ],
)
def test_each_core_gets_its_own_instruction_and_tuning(arm64_pack, cpu, path):
    [variant] = [v for v in read_manifest(arm64_pack).variants if (v.recipe, v.path) == (cpu, path)]
    kernel = planned_kernel(arm64_pack, "s8", f"qemu:{cpu}")
    assert kernel.startswith(f"emll_gemm_{path}_") and kernel.endswith(variant.settings)


@pytest.mark.parametrize(("option", "expected"), [("--asm", "\tsdot\t"), ("--tir", "prim_func")])
def test_the_code_of_a_kernel(arm64_pack, option, expected):
    kernel = next(name for name in read_manifest(arm64_pack).kernels if "gemm_s8_sdot" in name)
    assert expected in output_of("inspect", arm64_pack, option, kernel)


def test_a_misspelled_kernel_gets_a_suggestion(host_pack):
    kernel = read_manifest(host_pack).kernels[-1]
    assert f"the nearest is {kernel}" in output_of(
        "inspect", host_pack, "--asm", kernel[1:], status=1
    )


@pytest.mark.parametrize(
    ("shape", "status", "message"),
    [("3x4", 2, "is not MxNxK"), ("0x4x4", 1, "empty"), (f"{2**64}x1x1", 1, "too large")],
)
def test_a_bad_shape(host_pack, shape, status, message):
    assert message in output_of("inspect", host_pack, "--shape", shape, status=status)
