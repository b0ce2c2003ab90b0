"""Runs the cases on each variant of a pack."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from emll_tvm.api.pack import Pack, load
from emll_tvm.errors import UnsupportedError
from emll_tvm.spec.manifest import ListedVariant, Manifest
from emll_tvm.tools.check.case import Case
from emll_tvm.tools.check.dynamic_cases import DynamicCase, dynamic_cases
from emll_tvm.tools.check.gemm_cases import GemmCase, gemm_cases, stage_cases
from emll_tvm.tools.check.tuned_cases import tuned_cases, tuned_layers
from emll_tvm.tools.check.view_cases import acl_cases, emll_cases, meta_cases, onnx_cases

ELEMENTWISE = {
    "output stages": stage_cases,
    "EMLL": emll_cases,
    "ACL": acl_cases,
    "TensorFlow meta": meta_cases,
    "ONNX": onnx_cases,
}


@dataclass(frozen=True)
class Outcome:
    subject: str
    cases: int = 0
    failures: tuple[str, ...] = ()
    missing_features: tuple[str, ...] = ()  # if there are any, nothing ran

    @classmethod
    def of(cls, subject: str, mismatches: Iterable[str | None]) -> "Outcome":
        """`mismatches` has an entry for each case, which is None if its result was right."""
        found = list(mismatches)
        return cls(subject, len(found), tuple(filter(None, found)))


def distinct_variants(manifest: Manifest) -> list[ListedVariant]:
    """Recipes with the same settings share their kernels, which need only one check."""
    return list({(v.path, v.settings, v.rows): v for v in manifest.variants}.values())


def products(
    manifest: Manifest,
) -> Iterator[tuple[str, ListedVariant, Iterator[GemmCase | DynamicCase], int]]:
    """For each variant and tuned layer: a title, the variant, its cases and their threads."""
    for variant in distinct_variants(manifest):
        subject = f"{variant.path} {variant.rows}x{variant.columns} {variant.settings}"
        cases = dynamic_cases if variant.layer_type.dynamic else gemm_cases
        yield subject, variant, cases(variant, manifest), 0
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
            yield Outcome.of(subject, (case.mismatch(pack) for case in cases))
    yield from check_elementwise(manifest, load_pack, available - set(manifest.features))


def check_elementwise(
    manifest: Manifest, load_pack: Callable[..., Pack], optional: set[str]
) -> Iterator[Outcome]:
    """Runs with and without the CPU's optional features, which select different kernels."""
    for unused in (set(), optional) if optional else (optional,):
        with load_pack(disable=unused) as pack:
            for subject, cases in ELEMENTWISE.items():
                subject += f", without {', '.join(sorted(unused))}" if unused else ""
                if (outcome := Outcome.of(subject, _mismatches(manifest, pack, cases()))).cases:
                    yield outcome


def _mismatches(manifest: Manifest, pack: Pack, cases: Iterator[Case]) -> Iterator[str | None]:
    has_halves = manifest.architecture != "armv7" or "vfpv4" in pack.features
    for case in (case for case in cases if case.operator in manifest.operators):
        try:
            yield case.mismatch(pack)
        except UnsupportedError as error:
            if has_halves or "f16" not in str(error):
                raise
