"""Runs the cases on each variant of a pack."""

from collections.abc import Iterator
from dataclasses import dataclass

from emll_tvm.api.manifest import Manifest, Variant
from emll_tvm.api.pack import load
from emll_tvm.checking.gemm_cases import gemm_cases


@dataclass(frozen=True)
class Outcome:
    subject: str
    cases: int = 0
    failures: tuple[str, ...] = ()
    missing_features: tuple[str, ...] = ()  # for want of which nothing ran


def distinct_variants(manifest: Manifest) -> list[Variant]:
    """Recipes that make the same choices share their kernels, which need only one check."""
    return list({(v.path, v.tuning, v.rows): v for v in manifest.variants}.values())


def check_pack(manifest: Manifest, place: str) -> Iterator[Outcome]:
    with load(manifest.folder, on=place) as pack:
        available = set(pack.features)
    for variant in distinct_variants(manifest):
        subject = f"{variant.path} {variant.rows}x{variant.columns} {variant.tuning}"
        if missing := set(variant.features) - available:
            yield Outcome(subject, missing_features=tuple(sorted(missing)))
            continue
        # Otherwise the runtime would choose a faster instruction than the variant's.
        unused = available - {*variant.features, *manifest.features}
        with load(manifest.folder, on=place, recipe=variant.recipe, disable=unused) as pack:
            results = [case.mismatch(pack) for case in gemm_cases(variant)]
        yield Outcome(subject, len(results), tuple(filter(None, results)))
