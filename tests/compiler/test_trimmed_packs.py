"""build --workloads."""

import re

import numpy as np
import pytest
from support.command import output_of
from support.elf import Binary

import emll_tvm
from emll_tvm.compiler.catalogue import Catalogue
from emll_tvm.compiler.devices import recipes_for
from emll_tvm.compiler.linking import Linker
from emll_tvm.compiler.targets import target_for
from emll_tvm.compiler.trimming import trimmed_catalogue
from emll_tvm.compiler.tuned_plans import winners
from emll_tvm.compiler.views import VIEWS
from emll_tvm.spec.headers import RUNTIME
from emll_tvm.spec.logs import choices_in, shipped_logs
from emll_tvm.spec.manifest import read_manifest
from emll_tvm.tools.check.view_cases import acl_cases, meta_cases, onnx_cases

PLACE = "qemu:cortex-a55"


@pytest.fixture(scope="module")
def trimmed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trimmed")
    (folder / "layers.csv").write_text("type,m,n,k\nf16f32p,7,64,32\n")
    return emll_tvm.build("cortex-a55", folder / "pack", workloads=folder / "layers.csv")


def catalogue(types, named=(), device="cortex-a55"):
    recipes = recipes_for([device])
    return trimmed_catalogue(recipes, types, named, winners(choices_in(shipped_logs()), recipes))


def test_a_trimmed_pack_holds_one_product_and_passes_its_check(trimmed):
    assert [(v.product, v.direct) for v in read_manifest(trimmed).variants] == [("f16_f32", False)]
    assert "match the reference" in output_of("check", trimmed, "--on", PLACE)


@pytest.mark.parametrize(("m", "n", "k"), [(1, 1, 1), (1, 70, 300), (33, 5, 19)])
def test_it_runs_other_shapes_of_its_type(trimmed, m, n, k):
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-2, 3, shape).astype("f2") for shape in ((m, k), (n, k)))
    with emll_tvm.load(trimmed, on=PLACE) as pack:
        for found in (pack.linear(w)(x), pack.gemm(x, w.T)):
            np.testing.assert_array_equal(found, x.astype("f8") @ w.T.astype("f8"))


@pytest.mark.parametrize(
    ("dtype", "sums", "name"), [("f2", "float16", "gemm_f16"), ("f4", None, "gemm_f32")]
)
def test_other_products_say_how_to_get_them(trimmed, dtype, sums, name):
    ones, advice = np.ones((2, 2), dtype), f"without {name}: add it to --ops"
    with (
        emll_tvm.load(trimmed, on=PLACE) as pack,
        pytest.raises(emll_tvm.UnsupportedError, match=advice),
    ):
        pack.gemm(ones, ones, sums=sums)


def test_interfaces_that_were_left_out_say_how_to_get_them(trimmed):
    with emll_tvm.load(trimmed, on=PLACE) as pack:
        assert not pack.meta.is_supported_and_enabled()
        for case in (*acl_cases(), *meta_cases(), *onnx_cases()):
            with pytest.raises(emll_tvm.UnsupportedError, match=f"{case.operator}.* to --ops"):
                case.run(pack)


def test_any_program_still_links_with_it(trimmed):
    headers = "".join(header.read_text() for header in trimmed.glob("include/emll*.h"))
    declared = set(re.findall(r"^EMLL_API [^(]*?(\w+)\(", headers, re.M))
    assert declared and declared <= Binary(trimmed / "lib/libemll.so").symbols.keys()


@pytest.mark.parametrize("core", ["cortex-a55", "cortex-a7"])
def test_a_core_s_pack_for_int8_layers_is_under_100_kb(tmp_path, core):
    (tmp_path / "layers.csv").write_text("type,m,n,k\nf32s8p,7,64,32\n")
    pack = emll_tvm.build(core, tmp_path / "pack", workloads=tmp_path / "layers.csv")
    libraries = (pack / "lib/libemll.so", pack / "lib/libemll_kernels.so")
    assert sum(library.stat().st_size for library in libraries) < 100_000
    assert "match the reference" in output_of("check", pack, "--on", f"qemu:{core}")


def test_every_view_is_listed():
    assert {source.stem.partition("_")[0] for source in RUNTIME.glob("views/*.c")} == set(VIEWS)


def test_ops_are_added_whole():
    whole = Catalogue(recipes_for(["cortex-a55"]), ["gemm_f16", "clamp"])
    both = catalogue(["f16f32p", "q8p"], ["gemm_f16", "clamp"])
    assert both.operators == ["gemm_f16", "gemm_s8", "clamp"]
    assert whole.kernels.keys() < both.kernels.keys()


def test_only_unpacked_types_keep_the_direct_kernels():
    assert not any(path.direct for path in catalogue(["f32p"]).paths)
    assert any(path.direct for path in catalogue(["f32p", "f32"]).paths)


def test_only_the_plans_of_its_types_are_kept():
    recipes = recipes_for(["arm64"])
    tuned = Catalogue(recipes, choices=winners(choices_in(shipped_logs()), recipes)).tuned
    types = {choice.record.workload.type for choice, _ in tuned}
    assert types
    for name in types | {"s8p", "f32"}:
        kept = [choice for choice, _ in catalogue([name], device="arm64").tuned]
        assert kept == [choice for choice, _ in tuned if choice.record.workload.type == name]


def test_a_type_that_the_core_cannot_compute_is_refused(tmp_path):
    (tmp_path / "layers.csv").write_text("type,m,n,k\nf16p,7,64,32\n")
    options = ("--device", "cortex-a53", "--workloads", tmp_path / "layers.csv")
    output = output_of("build", *options, "--out", tmp_path / "pack", status=1)
    assert "no kernel for cortex-a53 computes the type f16p; f16f32" in output


def test_builds_that_overlap_do_not_get_each_other_s_runtime(tmp_path):
    """The runtime of a pack with only floats has no code for integers."""
    objects = []
    for operator in ("gemm_f32", "gemm_s8"):
        (folder := tmp_path / operator).mkdir()
        linker = Linker(target_for("arm64"), None, folder, trimmed_to=[operator])
        objects += linker._compile([RUNTIME / "gemm/descriptor.c"])
    assert [b"gives only floats" in each.read_bytes() for each in objects] == [True, False]
