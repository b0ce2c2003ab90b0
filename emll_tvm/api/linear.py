"""A layer, which keeps a prepared call for each of a few shapes of input."""

from __future__ import annotations  # so that help() shows ArrayLike by its name

from functools import partial
from itertools import count

import numpy as np
from numpy.typing import ArrayLike

from emll_tvm.api.arrays import is_dense
from emll_tvm.api.gemm import GemmCall
from emll_tvm.api.session import Session
from emll_tvm.errors import UnsupportedError
from emll_tvm.places.place import Descriptor
from emll_tvm.spec.headers import Struct
from emll_tvm.spec.types import Array

MOST_PREPARED = 16  # for one layer
MISSES_TO_EVICT = 32


class PreparedCall:
    """An emll_prepared. It is freed when the layer and every running call have let go of it."""

    def __init__(self, session: Session, descriptor: Descriptor, result: Array) -> None:
        handle = session.create("emll_prepare_gemm", descriptor, self, "emll_free_prepared")
        self.run, self.shape, self.dtype = session.runner(handle), result.shape, result.dtype

    def can_write(self, out: Array, x: Array) -> bool:
        return out.shape == self.shape and out.flags.carray and not np.may_share_memory(out, x)


class Linear:
    """A layer to call on inputs, which `Pack.linear` and `Pack.load_layers` make."""

    def __init__(self, weights: object, product: GemmCall, repacked: bool = False) -> None:
        self.shape: tuple[int, int] = (product._b.n, product._b.k)
        self.repacked = repacked
        self._weights, self._product = weights, product  # the weights keep their handle alive
        self._session, self._can_prepare = product._session, True
        self._prepared: dict[tuple[object, ...], PreparedCall] = {}
        self._run_plain, self._misses = product.plain_runner(), count(1)

    def __call__(
        self, x: ArrayLike, *, out: Array | None = None, x_zero_point: ArrayLike | None = None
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
        # A zero point that is given with a call seldom comes again, so it is not prepared for.
        if x_zero_point is not None or not self._can_prepare:
            return self._product.run(x, None, out, x_zero_point, self._run_plain)
        return self._product.run(x, None, out, None, partial(self._run_new, out is not None))

    def __repr__(self) -> str:
        weights = "quantized" if self._product._b.dynamic else self._product._b.dtype
        return f"<emll_tvm.Linear from {self.shape[1]} to {self.shape[0]}, with {weights} weights>"

    def _run_new(self, has_out: bool, gemm: Struct, x: Array, result: Array) -> None:
        """Prepares for this shape. A full layer seldom does, or rotating shapes would be slow."""
        key = (x.shape, x.dtype, result.dtype) if has_out else (x.shape, x.dtype)
        has_room = len(self._prepared) < MOST_PREPARED or not next(self._misses) % MISSES_TO_EVICT
        if has_room and key not in self._prepared:
            descriptor = Descriptor(gemm, self._product._parameters)
            try:
                kept = self._prepared | {key: PreparedCall(self._session, descriptor, result)}
                # A new dict, so that no other thread sees one change under it.
                self._prepared = dict([*kept.items()][-MOST_PREPARED:])
            except UnsupportedError:  # the first release's packs have only the plain call
                self._can_prepare = False
        if prepared := self._prepared.get(key):
            return prepared.run(x, result)
        return self._run_plain(gemm, x, result)
