"""Calls that reach every kernel behind EMLL's functions."""

from collections.abc import Iterator

from emll_tvm.checking.case import Case


def cases() -> Iterator[Case]:
    yield from ()
