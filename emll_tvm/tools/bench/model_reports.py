"""A model's times as tables and as JSON. Each says if they are modelled."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from emll_tvm.tools.bench.benchmark import Benchmark
from emll_tvm.tools.bench.models import TimedLayer, TimedModel
from emll_tvm.tools.bench.reports import heading, write_report
from emll_tvm.tools.tables import aligned, layer_cells, shapes_line

FORMAT, FORMAT_VERSION = "emll-model-bench", 1
MOST_ROWS = 20
_FIGURES = (0, 1, 2)


def model_report(benchmark: Benchmark, timed: TimedModel) -> Iterator[str]:
    total = f"{timed.seconds * 1e3:,.3f} ms"
    if timed.cycles is not None:
        total = f"{timed.cycles:,} modelled cycles, or {total}"
    threads = f"{timed.threads} thread{'s' * (timed.threads > 1)}"
    yield heading(benchmark, assuming="times")
    yield f"Total {total}, on {threads}, for {shapes_line(timed.inputs)}"
    if not timed.is_largest:
        yield "The shapes below are the largest. This run's are smaller, so no rates are known"
    time, rate = ("modelled cycles", "MAC/cycle") if benchmark.modelled else ("time, us", "GMAC/s")
    ranked = sorted(timed.layers, key=lambda x: -x.seconds)
    rows = [(*_figures([x]), x.layer.kind, *layer_cells(x.layer)) for x in ranked[:MOST_ROWS]]
    if rest := ranked[MOST_ROWS:]:
        rows.append((*_figures(rest), f"{len(rest)} more", "", "", ""))
    yield ""
    yield from aligned(
        [("share", time, rate, "kind", "shape", "operators", "node"), *rows], _FIGURES
    )
    kinds: dict[str, list[TimedLayer]] = {}
    for each in ranked:
        kinds.setdefault(each.layer.kind, []).append(each)
    by_time = sorted(kinds.items(), key=lambda pair: -sum(x.seconds for x in pair[1]))
    sums = [(*_figures(layers), kind, str(len(layers))) for kind, layers in by_time]
    yield ""
    yield from aligned([("share", time, rate, "kind", "layers"), *sums], (*_FIGURES, 4))


def _figures(layers: Sequence[TimedLayer]) -> tuple[str, str, str]:
    """Their share, their time and their rate, all together."""
    share, seconds = f"{sum(x.share for x in layers):.1%}", sum(x.seconds for x in layers)
    cycles = sum(x.cycles or 0 for x in layers)
    has_rate = seconds and all(x.multiplies for x in layers)
    multiplies = sum(x.multiplies or 0 for x in layers)
    rate = f"{multiplies / (cycles or seconds * 1e9):.2f}" if has_rate else "-"
    return share, f"{seconds * 1e6:,.1f}" if layers[0].cycles is None else f"{cycles:,}", rate


def write_model_json(benchmark: Benchmark, timed: TimedModel, path: Path) -> None:
    layers = [
        {
            "node": each.layer.name,
            "operators": each.layer.operators,
            "kind": each.layer.kind,
            "kernel": each.layer.kernel,
            "largest_shape": each.layer.shape,
            "multiplies": each.multiplies,
            "seconds": each.seconds,
            "cycles": each.cycles,
            "share": each.share,
        }
        for each in timed.layers
    ]
    shapes = {name: x.shape for name, x in timed.inputs.items()}
    total = {"threads": timed.threads, "seconds": timed.seconds, "cycles": timed.cycles}
    write_report(benchmark, FORMAT, FORMAT_VERSION, path, shapes=shapes, **total, layers=layers)
