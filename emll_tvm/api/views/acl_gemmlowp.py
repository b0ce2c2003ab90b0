"""GEMMLowp, which is Arm Compute Library's product of 8-bit matrices."""

from __future__ import annotations  # so that help() shows ArrayLike by its name

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from emll_tvm.api import checks
from emll_tvm.api.arrays import Output, check_out, dense
from emll_tvm.api.requantize import result_types
from emll_tvm.api.session import Session
from emll_tvm.api.views.acl_stage import ACL_TYPES, NO_BOUNDS, OutputStage
from emll_tvm.api.views.view import View
from emll_tvm.places.place import Descriptor
from emll_tvm.spec.headers import Struct, constant, struct
from emll_tvm.spec.structs import Execution
from emll_tvm.spec.types import S8, S32, U8, Array, DType

GemmLowpDesc = struct("emll_acl_gemmlowp_desc")
QSYMM8 = constant("EMLL_ACL_QSYMM8")


class _Prepared:
    def __init__(self, session: Session, b: Array) -> None:
        self.shape, self.dtype = b.shape, b.dtype
        desc = GemmLowpDesc(k=b.shape[0], n=b.shape[1], b_type=ACL_TYPES[b.dtype])
        descriptor = Descriptor(desc, {"b": dense(b)})
        self.handle = session.create("emll_acl_gemmlowp_prepare", descriptor, self)


class _Call(NamedTuple):
    desc: Struct
    factors: dict[str, Array]
    inputs: dict[str, Array]
    shape: tuple[int, ...]
    dtypes: list[DType]
    b: Array | _Prepared  # keeps its handle alive, even if another thread prepares a new b


class GemmLowp(View):
    """Made by `pack.acl.gemmlowp`.

    a is [..., M, K], and b is [K, N], or has a's batch axes. Without `b`, a method uses the
    prepared one. With a uint8 a, an int8 b is symmetric, and so takes no offset.
    """

    def __init__(
        self, view: View, bias: ArrayLike | None, stage: OutputStage | None, **offsets: int
    ) -> None:
        super().__init__(view._session, view._owner)
        self._offsets = {name: checks.whole_number(name, x) for name, x in offsets.items()}
        checks.require("stage", stage, OutputStage | None, "a pack.acl.OutputStage")
        self._bias, self._stage = bias, stage
        self._prepared: _Prepared | None = None

    def validate(self, a: ArrayLike, b: ArrayLike | None = None) -> None:
        """Raises what `run` would. Of a and b, only the shapes and dtypes matter."""
        call = self._read(a, b)
        self._session.call("emll_acl_gemmlowp_validate", Descriptor(call.desc, call.factors))

    def scratch_size(self, a: ArrayLike, b: ArrayLike | None = None) -> int:
        """The bytes of `scratch` with which `run` uses every thread that it can."""
        call, size = self._read(a, b), np.zeros(1, np.uint64)
        descriptor = Descriptor(call.desc, call.factors)
        self._session.call("emll_acl_gemmlowp_scratch_size", descriptor, size)
        return int(size[0])

    def prepare(self, b: ArrayLike) -> None:
        """Packs a copy of b [K, N], in place of any earlier one."""
        b = checks.as_array("b", b, (U8, S8))
        if b.ndim != 2:
            raise ValueError(f"b has the shape {b.shape}; only a shared [K, N] can be prepared")
        self._prepared = _Prepared(self._session, b)

    def run(
        self,
        a: ArrayLike,
        b: ArrayLike | None = None,
        *,
        out: Array | None = None,
        scratch: Array | None = None,
    ) -> Array:
        """`scratch` is a uint8 vector to work in, in place of the pack's own memory."""
        call = self._read(a, b)
        c = Output("out", out, call.shape, call.dtypes, call.inputs)
        call.desc.c_type = ACL_TYPES[c.dense.dtype]
        reads: dict[str, Array | Descriptor] = {name: dense(x) for name, x in call.inputs.items()}
        if scratch is not None:
            reads["execution"] = _lend(scratch, call.inputs | {"out": c.array})
        return self._call("emll_acl_gemmlowp_run", call.desc, {**reads, **call.factors}, c=c)

    def _read(self, a: ArrayLike, given_b: ArrayLike | None) -> _Call:
        a = checks.as_array("a", a, (U8, S8))
        b = self._prepared if given_b is None else checks.as_array("b", given_b, (U8, S8))
        if b is None:
            raise TypeError("b is missing: pass it, or prepare it first")
        if len(b.shape) < 2 or a.ndim < 2 or a.shape[-1] != b.shape[-2]:
            raise ValueError(f"a is {a.shape} and b {b.shape}; they must be [.., M, K] and [K, N]")
        if b.shape[:-2] not in ((), a.shape[:-2]):
            raise ValueError(f"b has the batch axes {b.shape[:-2]}, but a has {a.shape[:-2]}")
        (m, k), n = a.shape[-2:], b.shape[-1]
        desc = GemmLowpDesc(m=m, n=n, k=k, batch=math.prod(a.shape[:-2]), **self._offsets)
        desc.a_type = ACL_TYPES[a.dtype]
        desc.b_type = QSYMM8 if (a.dtype, b.dtype) == (U8, S8) else ACL_TYPES[b.dtype]
        desc.b_is_batched = len(b.shape) > 2
        inputs = {"a": a}
        if isinstance(b, _Prepared):
            desc.prepared_b = b.handle
        else:
            inputs["b"] = b
        if self._bias is not None:
            inputs["bias"] = checks.vector("bias", self._bias, S32, n)
        desc.stage.min_bound, desc.stage.max_bound = NO_BOUNDS
        factors = self._stage._describe(desc, n) if self._stage else {}
        dtypes = result_types(self._stage.dtype, a.dtype) if self._stage else [S32]
        desc.c_type = ACL_TYPES[dtypes[0]]
        return _Call(desc, factors, inputs, (*a.shape[:-1], n), dtypes, b)


def _lend(scratch: Array, others: dict[str, Array]) -> Descriptor:
    scratch = checks.as_array("scratch", scratch, [U8])
    if scratch.ndim != 1 or not scratch.flags.c_contiguous:
        raise ValueError("scratch must be a contiguous vector")
    check_out(scratch, scratch.shape, others, "scratch")
    return Descriptor(Execution(scratch_size=scratch.size), {"scratch": scratch})
