"""Compiles many small ONNX models at the cost of few, by putting them side by side in one."""

from collections import defaultdict

import onnx
from onnx import compose, helper

import emll_tvm
from emll_tvm.graph.importer.conversion import import_model


def is_accepted(model, shapes, folder):
    onnx.save(model, file := folder / "one.onnx")
    try:
        import_model(file, shapes)
    except ValueError:
        return False
    return True


def wrong_node_cases(cases, *where):
    """The problem of each case that has one. `where` is the device, the place and a folder."""
    results = run_compiled([(case.model, {}, [case.feeds]) for case in cases], *where)
    problems = {x.name: _problem(x.check, runs[0]) for x, runs in zip(cases, results, strict=True)}
    return {name: problem for name, problem in problems.items() if problem}


def wrong_random_graphs(graphs, *where):
    results = run_compiled([graph[:3] for graph in graphs.values()], *where)
    return {
        name: problem
        for (name, graph), runs in zip(graphs.items(), results, strict=True)
        for feed, outputs in zip(graph.feeds, runs, strict=True)
        if (problem := _problem(graph.check, feed, outputs))
    }


def _problem(check, *arguments):
    try:
        check(*arguments)
    except AssertionError as error:
        return " ".join(str(error).split())[:300]


def run_compiled(jobs, device, place, folder, threads=2):
    """A job is a model, its shapes and a list of feeds. Gives the outputs for each feed."""
    by_opset, results = defaultdict(list), {}
    for number, (model, _, _) in enumerate(jobs):
        opset = max(entry.version for entry in model.opset_import if not entry.domain)
        by_opset[opset].append(number)
    for opset, numbers in by_opset.items():
        models, shapes, feeds = zip(*(jobs[n] for n in numbers), strict=True)
        onnx.save(_side_by_side(models, opset), file := folder / "together.onnx")
        pack = emll_tvm.compile(file, device, folder / "pack", shapes=_prefixed(shapes))
        with emll_tvm.load_model(pack, on=place, threads=threads) as loaded:
            turns = range(max(map(len, feeds)))
            runs = [loaded.run(_prefixed(each[n % len(each)] for each in feeds)) for n in turns]
        for n, (number, model) in enumerate(zip(numbers, models, strict=True)):
            names = [f"{n}/{output.name}" for output in model.graph.output]
            results[number] = [[run[name] for name in names] for run in runs[: len(feeds[n])]]
    return [results[number] for number in range(len(jobs))]


def _prefixed(mappings):
    return {f"{n}/{name}": x for n, each in enumerate(mappings) for name, x in each.items()}


def _side_by_side(models, opset):
    whole = onnx.GraphProto(name="together")
    for n, model in enumerate(models):
        graph = compose.add_prefix_graph(model.graph, f"{n}/")
        for dim in (dim for x in graph.input for dim in x.type.tensor_type.shape.dim):
            if dim.dim_param:
                dim.dim_param = f"{n}/{dim.dim_param}"
        whole.MergeFrom(graph)
    return helper.make_model(whole, opset_imports=[helper.make_opsetid("", opset)])
