"""A benchmark's results as a table, as JSON and as a plot. Each says if they are modelled."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from emll_tvm.drafts import replacing
from emll_tvm.spec.release import VERSION
from emll_tvm.spec.workloads import Workload
from emll_tvm.tools.bench.benchmark import Benchmark, Result

FORMAT, FORMAT_VERSION = "emll-bench", 1
PLOT_SUFFIXES = (".png", ".svg", ".pdf")
MAX_BARS = 200


def heading(benchmark: Benchmark, gpu: str | None = None, assuming: str = "time and GOP/s") -> str:
    if gpu:
        return f"Measured on {benchmark.place}, OpenCL device {gpu}, copies included"
    clock = f"{benchmark.hertz / 1e9:.3g} GHz"
    if benchmark.modelled:
        return f"Modelled on {benchmark.core}; {assuming} assume a nominal {clock}"
    cpus = benchmark.cluster.cpus if benchmark.cluster else ()
    details = [
        benchmark.core,
        cpus and f"CPU{'s' * (len(cpus) > 1)} {','.join(map(str, cpus))}",
        benchmark.hertz and f"up to {clock}",
    ]
    return ", ".join([f"Measured on {benchmark.place}", *(str(each) for each in details if each)])


class Table:
    """The columns have fixed widths, so that each row can be printed as soon as it is ready."""

    def __init__(
        self, workloads: Sequence[Workload], modelled: bool, with_model: bool = False
    ) -> None:
        self._width = max(len("workload"), *(len(str(workload)) for workload in workloads))
        self._modelled, self._with_model = modelled, with_model

    def header(self) -> str:
        times = "modelled cycles", "time, us", "modelled, us", "measured / modelled"
        return self._line("workload", times, "GOP/s", "of peak", "plan")

    def row(self, result: Result) -> str:
        name = str(result.workload)
        if result.seconds is None:
            return f"{name:{self._width}}  skipped: {result.reason}"
        share = "-" if result.share_of_peak is None else f"{result.share_of_peak:.0%}"
        notes = [str(result.origin)]
        if result.cpus and result.cpus != result.workload.threads:
            notes.append(f"only {result.cpus} of its threads had a CPU")
        if result.outcome == "wrong":
            notes.append("WRONG RESULT")
        times = [str(result.cycles), f"{result.seconds * 1e6:.2f}", "-", "-"]
        if modelled := result.modelled_seconds:
            times[2:] = f"{modelled * 1e6:.2f}", f"{result.seconds / modelled:.2f}"
        return self._line(name, times, f"{result.gops:.2f}", share, "; ".join(notes))

    def _line(self, name: str, times: Sequence[str], gops: str, share: str, plan: str) -> str:
        widths = 17 * self._modelled, 12, 14 * self._with_model, 21 * self._with_model
        shown = "".join(f"{x:>{width}}" for x, width in zip(times, widths, strict=True) if width)
        return f"{name:{self._width}}{shown}{gops:>9}{share:>9}  {plan}"


def write_json(benchmark: Benchmark, results: Sequence[Result], path: Path) -> None:
    rows = [asdict(each) | {"workload": each.workload._asdict()} for each in results]
    write_report(benchmark, FORMAT, FORMAT_VERSION, path, results=rows)


def write_report(
    benchmark: Benchmark, name: str, version: int, path: Path, **fields: object
) -> None:
    """JSON in the format of that name, which says where the figures in `fields` come from."""
    report = {
        "format": name,
        "version": version,
        "written_by": VERSION,
        "device": benchmark.manifest.device,
        "place": benchmark.place,
        "modelled": benchmark.modelled,
        "core": benchmark.core,
        "clock_hz": benchmark.hertz or None,
        **fields,
    }
    with replacing(path) as draft:
        draft.write_text(json.dumps(report, indent=1) + "\n")


def write_plot(benchmark: Benchmark, results: Sequence[Result], path: Path) -> None:
    """A bar for each right result."""
    from matplotlib.figure import Figure

    shown = [result for result in results if result.outcome == "right"]
    figure = Figure(figsize=(8, 1.4 + 0.28 * len(shown)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        [f"{each.workload}{', OpenCL' if each.gpu else ''}" for each in shown],
        [each.gops or 0 for each in shown],
        color=["C1" if each.gpu else "C0" for each in shown],
    )
    labels = [
        f"{each.gops:.1f}" + (f" ({each.share_of_peak:.0%} of peak)" if each.share_of_peak else "")
        for each in shown
    ]
    axes.bar_label(bars, labels, padding=3)
    axes.margins(x=0.4, y=0.01)
    axes.invert_yaxis()
    axes.set_xlabel("GOP/s, modelled" if benchmark.modelled else "GOP/s")
    headings = dict.fromkeys(heading(benchmark, result.gpu) for result in results)
    figure.suptitle("\n".join(headings), parse_math=False, wrap=True)
    with replacing(path) as draft:
        figure.savefig(draft, format=path.suffix[1:] or None)
