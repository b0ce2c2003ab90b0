"""The kernels behind our view of EMLL."""

from collections.abc import Iterator

from emll_tvm.spec.maps import Map


def _quantize() -> Iterator[Map]:
    for dtype in ("uint8", "uint16", "int8", "int16"):
        asymmetric = dtype.startswith("u")
        yield Map(
            "layers_quantize",
            dtype,
            ("quantize",),
            "emll.quantize_asymmetric" if asymmetric else "emll.quantize_symmetric",
            (dtype,),
            {"x": "float32"},
            constants=dict.fromkeys(("factor", "offset") if asymmetric else ("factor",), "float32"),
            options={"dtype": dtype},
            lanes=64,
            prefetch=256,
        )


def _requantize() -> Iterator[Map]:
    for bits, dtypes in ((32, ("uint8", "int8", "uint16", "int16")), (16, ("uint8", "int8"))):
        for dtype in dtypes:
            yield Map(
                f"layers_requantize_{bits}",
                dtype,
                ("requantize",),
                "emll.requantize",
                (dtype,),
                {"x": f"int{bits}"},
                constants=dict.fromkeys(("shift", "multiplier", "zero_point"), f"int{bits}"),
                options={"dtype": dtype},
                lanes=64 if dtype.endswith("8") else 32,
                prefetch=256,
            )


def _bias() -> Iterator[Map]:
    for dtype, scalar in (("int32", "int32"), ("float32", "float32"), ("float16", "float32")):
        for name, inputs in (("layers_bias", ("x", "per_column")), ("layers_row_bias", ("x",))):
            yield Map(
                name,
                dtype,
                ("bias",),
                "emll.bias",
                (dtype,),
                dict.fromkeys(inputs, dtype),
                per_row={"per_row": dtype},
                constants=dict.fromkeys(("constant", "row_scale", "column_scale"), scalar),
                lanes=16,
                row_invariant=inputs[1:],
                fuses=dtype != "int32" and len(inputs) > 1,
            )


MAPS = [
    *_quantize(),
    Map(
        "layers_dequantize",
        "float32",
        ("dequantize",),
        "emll.dequantize",
        ("float32",),
        {"x": "int32"},
        constants={"scale": "float32"},
        lanes=64,
        prefetch=1024,
    ),
    *_requantize(),
    *_bias(),
    Map(
        "layers_sum_squares",
        "int16",
        ("sum",),
        "emll.value_and_square",
        ("uint32", "int64"),
        {"x": "int16"},
        lanes=16,
        combine="emll.add_pairs",
    ),
]
