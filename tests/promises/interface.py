"""Lists what a Python program or a shell script may rely on, in the emll_tvm that is imported.

scripts/record_release.py runs this file on a release, and the tests call it on today's code. It
reaches every class through public names, so a class may move or change its own name.
"""

import inspect
import json
import sys
import tomllib
from importlib import import_module
from pathlib import Path

import click
import numpy as np

import emll_tvm

NAMED_IN_THE_DOCS = (
    "reference.gemm.gemm",
    "reference.dynamic.linear",
    "reference.dynamic.input_error",
)
SPECIAL_METHODS = ("__call__", "__enter__", "__exit__", "__getitem__", "__iter__")


def python_names(pack_folder):
    """Maps each name to a function's parameters, an exception's bases, or None for a value."""
    roots = {name: getattr(emll_tvm, name) for name in (*emll_tvm.__all__, "__version__")}
    for name in NAMED_IN_THE_DOCS:
        module, _, function = name.rpartition(".")
        roots[name] = getattr(import_module(f"emll_tvm.{module}"), function)
    found = {name: _describe(value) for name, value in roots.items()}
    # Users get these classes from a pack, and never call their constructors.
    found |= dict.fromkeys(("Pack", "PackedWeights", "Linear"), "class")
    with emll_tvm.load(pack_folder) as pack:
        for owner, instance in _instances(pack, roots["reference.gemm.gemm"]).items():
            for name in dir(instance):
                if not name.startswith("_") or name in SPECIAL_METHODS:
                    found[f"{owner}.{name}"] = _describe(getattr(instance, name), name)
    return found


def _instances(pack, reference_gemm):
    """Real objects, since a class does not show the attributes that its constructor sets."""
    x = np.ones((2, 2), np.float32)
    nibbles, scales = np.zeros((1, 1, 16), np.uint8), np.ones((1, 1), np.float32)
    return {
        "Pack": pack,
        "PackedWeights": pack.pack_weights(x),
        "Linear": pack.linear(x),
        "Requantize": emll_tvm.Requantize(0.5),
        "MatMulNBits": emll_tvm.MatMulNBits(nibbles, scales, k=32),
        "reference.gemm.gemm()": reference_gemm(x, x),
        **{f"Pack.{v}": getattr(pack, v) for v in ("emll", "tflite", "acl", "meta", "onnx")},
        "Pack.emll.quantize()": pack.emll.quantize(x, np.uint8),
        "Pack.tflite.Matrix()": pack.tflite.Matrix(x),
        "Pack.tflite.cache_info()": pack.tflite.cache_info(),
        "Pack.acl.OutputStage()": pack.acl.OutputStage("quantize_down_float", real_multiplier=1),
        "Pack.acl.gemmlowp()": pack.acl.gemmlowp(),
    }


def _describe(value, name=""):
    if inspect.isclass(value) and issubclass(value, Exception):
        return {"bases": [base.__name__ for base in value.__mro__]}
    if inspect.isbuiltin(value) or name in SPECIAL_METHODS[1:]:
        return "method"  # Python fixes its parameters
    if not callable(value):
        return "value"
    parameters = inspect.signature(value).parameters.values()
    return {"parameters": {p.name: _describe_parameter(p, n) for n, p in enumerate(parameters)}}


def _describe_parameter(parameter, position):
    facts = ["by name"] if parameter.kind != parameter.POSITIONAL_ONLY else []
    if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
        facts.append(f"at position {position}")
    if parameter.default is not parameter.empty:
        facts.append(f"default {parameter.default!r}")
    elif parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        facts = [f"default of {parameter.kind.description}"]
    return facts


def commands():
    """In the form of `python_names`, with an option or an argument for each parameter."""
    project = tomllib.loads((Path(emll_tvm.__file__).parents[1] / "pyproject.toml").read_text())
    module, _, function = project["project"]["scripts"]["emll-tvm"].partition(":")
    main = getattr(import_module(module), function)
    context = click.Context(main)
    every = {f"emll-tvm {n}": main.get_command(context, n) for n in main.list_commands(context)}
    return {
        name: {"parameters": dict(_describe_options(command))}
        for name, command in {"emll-tvm": main, **every}.items()
    }


def _describe_options(command):
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for option in command.params:
        facts = [f"takes {choice}" for choice in getattr(option.type, "choices", ())]
        facts.append("a switch" if getattr(option, "is_flag", False) else "has a value")
        facts += ["may be repeated"] if option.multiple else []
        if not option.required:
            default = option.default if isinstance(option.default, str | int) else None
            facts.append(f"default {default!r}")
        for name in [f"argument {arguments.index(option)}"] if option in arguments else option.opts:
            yield name, facts


if __name__ == "__main__":
    names = python_names(sys.argv[1]) | commands()
    lines = (f"{json.dumps(name)}: {json.dumps(facts)}" for name, facts in names.items())
    print("{", ",\n".join(lines), "}", sep="\n")
