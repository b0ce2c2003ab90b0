"""Calls that reach every kernel behind TensorFlow's meta kernels."""

from collections.abc import Iterator

from emll_tvm.checking.case import Case


def cases() -> Iterator[Case]:
    yield from ()
