"""A loaded pack, and the objects that it makes."""

from __future__ import annotations  # so that help() shows ArrayLike by its name

import os
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from emll_tvm.api import checks
from emll_tvm.api.arrays import Output, dense, readable, rows_and_columns
from emll_tvm.api.dynamic import MatMulNBits, describe_weights
from emll_tvm.api.gemm import WEIGHT_TYPES, GemmCall, Weights
from emll_tvm.api.linear import Linear
from emll_tvm.api.requantize import Requantize, result_types
from emll_tvm.api.session import Session, open_session
from emll_tvm.api.views.acl import Acl
from emll_tvm.api.views.emll import Emll
from emll_tvm.api.views.meta import Meta
from emll_tvm.api.views.onnx import Onnx
from emll_tvm.api.views.tflite import Tflite
from emll_tvm.api.weights_file import WeightsFile, save
from emll_tvm.places.place import Descriptor
from emll_tvm.spec.headers import struct
from emll_tvm.spec.manifest import read_manifest
from emll_tvm.spec.structs import PACK_BIAS, TYPES, GemmDesc
from emll_tvm.spec.types import F32, S16, S32, Array, Clamp


def load(
    path: str | os.PathLike[str],
    *,
    threads: int | None = None,
    cores: str = "all",
    on: str = "local",
    gpu: str | None = None,
    recipe: str | None = None,
    disable: str | Iterable[str] = (),
) -> Pack:
    """Opens the pack in the folder `path`.

    threads: the most that one call uses; left out, every CPU that this process may use.
    cores:   "big" keeps calls off the slowest kind of core, where there are several kinds.
    on:      "local", or another place, such as "qemu:CPU", "adb" or "ssh://HOST".
    gpu:     "opencl" runs 8-bit products on the GPU; such a pack refuses every other call.
    recipe:  use this recipe of the pack on every core, instead of identifying the cores.
    disable: CPU features to leave unused, such as "dotprod".
    """
    return Pack(open_session(read_manifest(path), threads, cores, on, gpu, recipe, disable))


class Pack:
    """A loaded pack of kernels, which `load` makes. Threads may share one."""

    def __init__(self, session: Session) -> None:
        self._session = session
        weakref.finalize(self, session.close)
        info = struct("emll_info")()
        session.call("emll_get_info", info)
        self.threads: int = info.threads
        self.features: tuple[str, ...] = tuple(filter(None, info.features.decode().split(",")))
        self.recipes: tuple[str, ...] = tuple(info.recipes.decode().split(","))
        self.gpu: str | None = info.gpu.decode(errors="replace") or None  # the device's name

    def gemm(
        self,
        a: ArrayLike,
        b: ArrayLike | PackedWeights,
        *,
        out: Array | None = None,
        alpha: float = 1,
        beta: float = 0,
        bias: ArrayLike | None = None,
        a_zero_point: ArrayLike = 0,
        b_zero_point: ArrayLike = 0,
        requantize: Requantize | None = None,
        activation: str | None = None,
        clamp: Clamp | None = None,
        dtype: DTypeLike | None = None,
        sums: DTypeLike | None = None,
        wrap_around: bool = False,
    ) -> Array:
        """clamp(alpha * (a - a_zero_point) @ (b - b_zero_point) + beta * out + bias)

        Shapes and batches follow numpy's matmul. float32 and float16 give their own type, and
        8-bit integers give int32, or what `requantize` makes of that. float16 sums in float32
        unless `sums` is float16, and can keep those sums with `dtype=float32`.
        `a_zero_point` may have a value for each row, and `b_zero_point` one for each column.
        `activation` is "gelu", "silu", "sigmoid" or "hard_swish", and comes before the clamp.
        `wrap_around` lets int32 sums overflow, where a K that long would be refused.
        """
        array = None
        if isinstance(b, PackedWeights):
            weights = b._weights_for(self, sums)
        else:
            array = checks.as_array("b", b, WEIGHT_TYPES)
            if array.ndim == 0:
                raise ValueError("b is a single number; it must have at least one axis")
            k, n = array.shape[-2:] if array.ndim > 1 else (len(array), 1)
            weights = Weights.of(array.dtype, sums, k, n)
        product = GemmCall(
            self._session,
            weights,
            bias=bias,
            alpha=alpha,
            beta=beta,
            b_zero_point=b_zero_point,
            requantize=requantize,
            activation=activation,
            clamp=clamp,
            dtype=dtype,
            wrap_around=wrap_around,
        )
        run_dense = product.plain_runner() if array is None else None
        return product.run(a, array, out, a_zero_point, run_dense)

    def pack_weights(
        self, b: ArrayLike, *, sums: DTypeLike | None = None, a_dtype: DTypeLike | None = None
    ) -> PackedWeights:
        """Copies b [K, N] into the kernels' layout, so that `gemm` need not do so in each call.

        int8 weights have another layout for int16 inputs, which `a_dtype` asks for.
        """
        b = checks.as_matrix("b", b, WEIGHT_TYPES)
        return PackedWeights(self, b, sums, ("a_dtype", a_dtype))

    def linear(
        self,
        weight: ArrayLike | MatMulNBits,
        bias: ArrayLike | None = None,
        *,
        weights: str | None = None,
        x_dtype: DTypeLike | None = None,
        x_zero_point: int = 0,
        weight_zero_point: ArrayLike = 0,
        requantize: Requantize | None = None,
        activation: str | None = None,
        clamp: Clamp | None = None,
        dtype: DTypeLike | None = None,
        sums: DTypeLike | None = None,
        weight_scales: ArrayLike | None = None,
        input_scales: str = "row",
        scale_dtype: DTypeLike | None = None,
    ) -> Linear:
        """The layer x @ weight.T + bias. `weight` is [N, K], as in PyTorch.

        `weights="int8"` or `"int4"` quantizes a float weight, for a layer that takes and gives
        float32. A `MatMulNBits` in place of the weight, or an int8 one with its `weight_scales`,
        gives such a layer too. It quantizes x with a scale for each "row" or "block", as
        `input_scales` says. `scale_dtype="float16"` rounds the scales of int4 weights.

        The other options are those of `gemm`. The layer keeps copies of its arguments.
        """
        weight, bias, weight_scales = map(checks.widened, (weight, bias, weight_scales))
        if weights is not None or isinstance(weight, MatMulNBits) or weight_scales is not None:
            for name, given in (("x_dtype", x_dtype), ("sums", sums)):
                if given is not None and checks.as_dtype(name, given) != F32:
                    raise TypeError(f"{name} is {np.dtype(given)}; quantized weights need float32")
            source = describe_weights(
                weight, bias, weights, weight_scales, input_scales, scale_dtype
            )
            packed: PackedWeights = QuantizedWeights(self, source)
            bias = None
        elif input_scales != "row" or scale_dtype is not None:
            raise ValueError('input_scales and scale_dtype need quantized weights, such as "int4"')
        else:
            b, start = checks.as_matrix("weight", weight, WEIGHT_TYPES).T, None
            if bias is not None and b.dtype.kind != "f":
                zero_point = checks.whole_number("x_zero_point", x_zero_point)
                bias, start = None, (checks.vector("bias", bias, S32, b.shape[1]), zero_point)
            packed = PackedWeights(self, b, sums, ("x_dtype", x_dtype), start)
        product = GemmCall(
            self._session,
            packed._weights,
            bias=bias if bias is None or isinstance(bias, list | tuple) else np.array(bias),
            a_zero_point=x_zero_point,
            b_zero_point=np.array(weight_zero_point),
            requantize=requantize,
            activation=activation,
            clamp=clamp,
            dtype=dtype,
            names=("x", "weight"),
            a_dtype=x_dtype,
            copied=True,
        )
        return Linear(packed, product)

    def save_layers(self, path: str | os.PathLike[str], layers: Mapping[str, Linear]) -> None:
        """Writes a weights file on this computer, in the layout of the pack's place."""
        if not isinstance(layers, Mapping):
            raise TypeError(f"layers must map names to layers, not be {type(layers).__name__}")
        for name, layer in layers.items():
            if not isinstance(layer, Linear):
                raise TypeError(f"{name!r} is {type(layer).__name__}, not a layer from pack.linear")
            if layer._product._session is not self._session:
                raise ValueError(f"{name!r} was made by another pack")
        save(self._session, Path(path), {name: layer._product for name, layer in layers.items()})

    def load_layers(self, path: str | os.PathLike[str]) -> dict[str, Linear]:
        """Maps a weights file. Layers that were saved in another layout are repacked."""
        file = WeightsFile(self._session, Path(path), self)
        return {name: Linear(file, product, repacked) for name, product, repacked in file.layers()}

    def requantize(
        self,
        sums: ArrayLike,
        how: Requantize,
        *,
        bias: ArrayLike | None = None,
        clamp: Clamp | None = None,
        out: Array | None = None,
    ) -> Array:
        """What `gemm` does to its int32 sums, on its own. Columns are the last axis."""
        checks.require("how", how, Requantize, "an emll_tvm.Requantize")
        sums = checks.as_array("sums", sums, [S32])
        rows, columns = rows_and_columns(sums)
        stage = struct("emll_requantize_desc")(rows=rows, columns=columns)
        stage.sums_layout.type = TYPES[S32]
        stage.clamp_min, stage.clamp_max = checks.bounds(clamp)
        factors, inputs = how._describe(stage, columns), {"sums": dense(sums)}
        if bias is not None:
            inputs["bias"] = checks.vector("bias", bias, S32, columns)
        c = Output("out", out, sums.shape, result_types(how.dtype), inputs)
        stage.c_layout.type = TYPES[c.dense.dtype]
        return self._session.call_into("emll_requantize", stage, {**inputs, **factors}, c=c)

    @cached_property
    def emll(self) -> Emll:
        """EMLL's functions."""
        return Emll(self._session, self)

    @cached_property
    def tflite(self) -> Tflite:
        """TFLite's cpu_backend_gemm."""
        return Tflite(self._session, self)

    @cached_property
    def acl(self) -> Acl:
        """Arm Compute Library's GEMMLowp and AddMulAdd."""
        return Acl(self._session, self)

    @cached_property
    def meta(self) -> Meta:
        """TensorFlow's meta kernels."""
        return Meta(self._session, self)

    @cached_property
    def onnx(self) -> Onnx:
        """ONNX's quantization operators."""
        return Onnx(self._session, self)

    def close(self) -> None:
        """Frees the threads and all packed weights now, rather than when the pack is collected."""
        self._session.close()

    def __repr__(self) -> str:
        where = self.gpu or ", ".join(self.recipes)
        return f"<emll_tvm.Pack on {where}, threads={self.threads}, features={self.features}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class PackedWeights:
    """A matrix b in the kernels' layout, which `Pack.pack_weights` makes for `Pack.gemm`."""

    def __init__(
        self,
        pack: Pack,
        b: Array,
        sums: DTypeLike | None,
        inputs: tuple[str, DTypeLike | None],
        start: tuple[Array, int] | None = None,
    ) -> None:
        """`start` is an int32 bias to pack too, with the zero point that most calls will have."""
        weights = Weights.of(b.dtype, sums, *b.shape)
        (k, n), a_types = b.shape, weights.a_types
        a_type = b.dtype if inputs[1] is None else checks.as_dtype(inputs[0], inputs[1])
        if a_type not in a_types:
            raise TypeError(f"{inputs[0]} is {a_type}, which {b.dtype} weights cannot multiply")
        a_types = tuple(other for other in a_types if (other == S16) == (a_type == S16))
        b, layout = readable(b)
        gemm = GemmDesc(n=n, k=k, b_layout=layout, sum_type=TYPES[weights.sum_type])
        gemm.a_layout.type = TYPES[a_type]
        reads = {"b": b}
        if start and n:
            gemm.flags, gemm.a_layout.zero_point = PACK_BIAS, start[1]
            reads["bias"] = start[0]
        handle = pack._session.create("emll_pack_weights", Descriptor(gemm, reads), self)
        self._pack, self._weights = pack, replace(weights, a_types=a_types, handle=handle)
        self.shape: tuple[int, int] = (k, n)
        self.dtype = b.dtype

    def _weights_for(self, pack: Pack, sums: DTypeLike | None) -> Weights:
        if pack is not self._pack:
            raise ValueError("b was packed by another pack")
        if sums is not None and checks.as_dtype("sums", sums) != (packed := self._weights.sum_type):
            raise TypeError(f"sums is {np.dtype(sums)}, but b was packed for {packed}")
        return self._weights

    def __repr__(self) -> str:
        return f"<emll_tvm.PackedWeights of {self.dtype}, with the shape {self.shape}>"

    def __reduce__(self) -> str:
        raise TypeError("packed weights belong to a loaded pack, and cannot be copied or pickled")


class QuantizedWeights(PackedWeights):
    """With their bias. To a product they are float32."""

    def __init__(self, pack: Pack, descriptor: Descriptor) -> None:
        desc = descriptor.struct
        handle = pack._session.create("emll_pack_quantized_weights", descriptor, self)
        self._pack, self.shape, self.dtype = pack, (desc.k, desc.n), F32
        self._weights = Weights(F32, F32, desc.k, desc.n, (F32,), handle, dynamic=True)
