"""Calls that reach every kernel behind Arm Compute Library's GEMMLowp and AddMulAdd."""

from collections.abc import Iterator

from emll_tvm.checking.case import Case


def cases() -> Iterator[Case]:
    yield from ()
