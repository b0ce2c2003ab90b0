"""Calls that reach every kernel behind ONNX's quantization operators."""

from collections.abc import Iterator

from emll_tvm.checking.case import Case


def cases() -> Iterator[Case]:
    yield from ()
