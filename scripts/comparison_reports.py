"""What compare.py and compare_models.py find, as Markdown tables and as charts."""

import statistics
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from emll_tvm.places.cycle_model.cores import CORES

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Case(NamedTuple):
    core: str
    kind: str
    shape: str


class Result(NamedTuple):
    case: Case
    cycles: int
    speedup: float | None  # over the fastest peer, if any offers the job


def share_of_peak(case: Case, cycles: int) -> float:
    m, n, k = map(int, case.shape.split("x"))
    integers = "8" in case.kind or "s4" in case.kind  # int4 weights are multiplied as int8
    peak = CORES[case.core].peak_macs["s8" if integers else case.kind[:3]]
    return m * n * k / peak / cycles


def table(results: list[Result]) -> str:
    """A row for each shape. A cell sums up a core's kinds: their mean speedup, and the worst."""
    cores = list(dict.fromkeys(result.case.core for result in results))
    rows = [["Shape", *(core.upper() for core in cores)], ["---"] * (1 + len(cores))]
    for shape in dict.fromkeys(result.case.shape for result in results):
        cells = (
            [
                r.speedup
                for r in results
                if r.speedup and (r.case.core, r.case.shape) == (core, shape)
            ]
            for core in cores
        )
        rows.append([shape, *(_summary(cell) if cell else "-" for cell in cells)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _summary(speedups: list[float]) -> str:
    return f"{statistics.geometric_mean(speedups):.2f} ({min(speedups):.2f})"


def draw(suites: dict[str, list[Result]], file: Path) -> None:
    """A panel for each suite, with a dot for each case."""
    from matplotlib.figure import Figure

    columns, rows = min(len(suites), 2), (len(suites) + 1) // 2
    figure = Figure(figsize=(5.5 * columns, 4 * rows), layout="constrained")
    colours: dict[str, str] = {}
    for place, (name, results) in enumerate(suites.items(), start=1):
        panel = figure.add_subplot(rows, columns, place)
        rated = [result for result in results if result.speedup]
        cores = list(dict.fromkeys(result.case.core for result in rated))
        kinds = list(dict.fromkeys(result.case.kind for result in results))
        for number, kind in enumerate(kinds):
            shift = (number + 0.5) / len(kinds) * 0.8 - 0.4
            dots = [
                (cores.index(r.case.core) + shift, r.speedup) for r in rated if r.case.kind == kind
            ]
            if dots:
                colour = colours.setdefault(kind, f"C{len(colours)}")
                panel.plot(*zip(*dots, strict=True), ".", color=colour, label=kind)
        panel.axhline(1, color="black", linewidth=0.8)
        panel.set(title=f"{name}: {len(rated)} cases", yscale="log")
        panel.set_xticks(range(len(cores)), [core.upper() for core in cores])
        low, high = panel.get_ylim()
        ticks = [t for t in (0.25, 0.5, 0.75, 0.9, 1, 1.25, 1.5, 2, 3, 4, 6) if low <= t <= high]
        panel.set_yticks(ticks, [f"{tick}x" for tick in ticks])
        panel.minorticks_off()
        panel.set_ylabel("Modelled speed, against the fastest peer")
        panel.legend(ncols=3)
    _save(figure, file)


def models_table(speedups: dict[str, dict[str, float]]) -> str:
    """`speedups` is by model, and then by core."""
    cores = next(iter(speedups.values()))
    rows = [["Model", *(core.upper() for core in cores)], ["---"] * (1 + len(cores))]
    rows += [[name, *(f"{x:.2f}" for x in row.values())] for name, row in speedups.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def draw_models(speedups: dict[str, dict[str, float]], file: Path) -> None:
    """A group of bars for each model."""
    from matplotlib.figure import Figure

    figure, cores = Figure(figsize=(10, 3.6), layout="constrained"), next(iter(speedups.values()))
    panel, width = figure.add_subplot(), 0.8 / len(cores)
    for number, core in enumerate(cores):
        places = [n - 0.4 + (number + 0.5) * width for n in range(len(speedups))]
        panel.bar(places, [row[core] for row in speedups.values()], width, label=core.upper())
    panel.axhline(1, color="black", linewidth=0.8)
    panel.set_xticks(range(len(speedups)), list(speedups))
    panel.yaxis.set_major_formatter("{x:g}x")
    panel.set_ylabel("Modelled speed, against ONNX Runtime")
    panel.legend(ncols=len(cores))
    _save(figure, file)


def _save(figure: "Figure", file: Path) -> None:
    import matplotlib

    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "emll-tvm"}):
        figure.savefig(file, metadata={"Date": None} if file.suffix == ".svg" else None)
