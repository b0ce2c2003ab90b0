"""A layer, which keeps a prepared call for each shape of input that it has recently seen."""

import math

import numpy as np
from numpy.typing import ArrayLike

from emll_tvm.api.arrays import is_dense
from emll_tvm.api.gemm import GemmCall
from emll_tvm.api.session import Session
from emll_tvm.errors import UnsupportedError
from emll_tvm.places.place import Descriptor
from emll_tvm.spec.limits import MAX_EXTENT
from emll_tvm.spec.types import Array

MOST_PREPARED = 16  # for one layer


class PreparedCall:
    """An emll_prepared. It is freed when the layer and every running call have let go of it."""

    def __init__(self, session: Session, descriptor: Descriptor, result: Array) -> None:
        handle = session.create("emll_prepare_gemm", descriptor, self, "emll_free_prepared")
        self.run, self.shape, self.dtype = session.runner(handle), result.shape, result.dtype

    def can_write(self, out: Array, x: Array) -> bool:
        return out.shape == self.shape and out.flags.carray and not np.may_share_memory(out, x)


class Linear:
    """Made by `Pack.linear` and `Pack.load_layers`."""

    def __init__(self, weights: object, product: GemmCall, repacked: bool = False) -> None:
        self.shape: tuple[int, int] = (product._b.n, product._b.k)
        self.repacked = repacked
        self._weights, self._product = weights, product  # the weights keep their handle alive
        self._session, self._can_prepare = product._session, True
        self._prepared: dict[tuple[object, ...], PreparedCall] = {}

    def __call__(
        self, x: ArrayLike, *, out: Array | None = None, x_zero_point: int | None = None
    ) -> Array:
        """[..., K] to [..., N]. `x_zero_point` replaces the layer's for this call."""
        # A small layer spends most of its time in these lines: see scripts/host_speed.py.
        if type(x) is np.ndarray and x_zero_point is None and is_dense(x):
            if out is None:
                if prepared := self._prepared.get((x.shape, x.dtype)):
                    out = np.empty(prepared.shape, prepared.dtype)
                    self._session.run(prepared.run, x, out)
                    return out
            elif type(out) is np.ndarray:
                prepared = self._prepared.get((x.shape, x.dtype, out.dtype))
                if prepared and prepared.can_write(out, x):
                    self._session.run(prepared.run, x, out)
                    return out
        return self._check_and_run(x, out, x_zero_point)

    def _check_and_run(self, given: ArrayLike, out: Array | None, zero_point: int | None) -> Array:
        gemm, x, result = self._product.checked(given, None, out, zero_point)
        suits = is_dense(x) and is_dense(result) and math.prod(x.shape[:-1]) <= MAX_EXTENT
        # A zero point that is given with a call seldom comes again.
        if not (suits and self._can_prepare and zero_point is None):
            return self._product.launch(gemm, x, None, result)
        key = (x.shape, x.dtype) if out is None else (x.shape, x.dtype, result.dtype)
        if not (prepared := self._prepared.get(key)):
            try:
                descriptor = self._product.describe_dense(gemm, x, result)
                prepared = PreparedCall(self._session, descriptor, result)
            except UnsupportedError:  # the first release's packs have only the plain call
                self._can_prepare = False
                return self._product.launch(gemm, x, None, result)
            # A new dict, so that no other thread sees one change under it.
            self._prepared = dict([*(self._prepared | {key: prepared}).items()][-MOST_PREPARED:])
        self._session.run(prepared.run, x, result)
        return result
