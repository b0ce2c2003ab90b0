"""Runs the cases on each variant of a pack."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from emll_tvm.api.pack import Pack, load
from emll_tvm.errors import UnsupportedError
from emll_tvm.spec.manifest import ListedVariant, Manifest
from emll_tvm.tools.check import acl_cases, emll_cases, meta_cases, onnx_cases
from emll_tvm.tools.check.case import Case
from emll_tvm.tools.check.dynamic_cases import WEIGHTS, DynamicCase, dynamic_cases
from emll_tvm.tools.check.gemm_cases import GemmCase, gemm_cases, stage_cases
from emll_tvm.tools.check.tuned_cases import tuned_cases, tuned_layers

ELEMENTWISE = {
    "output stages": stage_cases,
    "EMLL": emll_cases.cases,
    "ACL": acl_cases.cases,
    "TensorFlow meta": meta_cases.cases,
    "ONNX": onnx_cases.cases,
}


@dataclass(frozen=True)
class Outcome:
    subject: str
    cases: int = 0
    failures: tuple[str, ...] = ()
    missing_features: tuple[str, ...] = ()  # for want of which nothing ran


def distinct_variants(manifest: Manifest) -> list[ListedVariant]:
    """Recipes that make the same choices share their kernels, which need only one check."""
    return list({(v.path, v.tuning, v.rows): v for v in manifest.variants}.values())


def products(
    manifest: Manifest,
) -> Iterator[tuple[str, ListedVariant, Iterator[GemmCase | DynamicCase], int]]:
    """Each subject, with its cases and the threads that they need."""
    for variant in distinct_variants(manifest):
        subject = f"{variant.path} {variant.rows}x{variant.columns} {variant.tuning}"
        cases = dynamic_cases if variant.product in WEIGHTS else gemm_cases
        yield subject, variant, cases(variant), 0
    for variant, workload in tuned_layers(manifest):
        subject = f"{workload}, tuned for {variant.recipe}"
        yield subject, variant, tuned_cases(workload), workload.threads


def check_pack(manifest: Manifest, place: str) -> Iterator[Outcome]:
    load_pack = partial(load, manifest.folder, on=place)
    with load_pack() as pack:
        available = set(pack.features)
    for subject, variant, cases, threads in products(manifest):
        if missing := set(variant.features) - available:
            yield Outcome(subject, missing_features=tuple(sorted(missing)))
            continue
        # Otherwise the runtime would choose a faster instruction than the variant's.
        unused = available - {*variant.features, *manifest.features}
        with load_pack(recipe=variant.recipe, disable=unused, threads=threads or None) as pack:
            results = [case.mismatch(pack) for case in cases]
        yield Outcome(subject, len(results), tuple(filter(None, results)))
    yield from check_elementwise(manifest, load_pack, available - set(manifest.features))


def check_elementwise(
    manifest: Manifest, load_pack: Callable[..., Pack], optional: set[str]
) -> Iterator[Outcome]:
    """With the CPU's optional features and without, since some operators have a kernel for each."""
    for unused in (set(), optional) if optional else (optional,):
        with load_pack(disable=unused) as pack:
            for subject, cases in ELEMENTWISE.items():
                results = list(_mismatches(manifest, pack, cases()))
                subject += f", without {', '.join(sorted(unused))}" if unused else ""
                if results:
                    yield Outcome(subject, len(results), tuple(filter(None, results)))


def _mismatches(manifest: Manifest, pack: Pack, cases: Iterator[Case]) -> Iterator[str | None]:
    has_halves = manifest.architecture != "armv7" or "vfpv4" in pack.features
    for case in (case for case in cases if case.operator in manifest.operators):
        try:
            yield case.mismatch(pack)
        except UnsupportedError as error:
            if has_halves or "f16" not in str(error):
                raise
