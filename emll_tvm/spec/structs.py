"""The structs and constants of emll.h."""

from ctypes import (
    Structure,
    c_char,
    c_double,
    c_float,
    c_int32,
    c_int64,
    c_uint32,
    c_uint64,
    c_void_p,
    sizeof,
)
from typing import Any

import numpy as np

TYPES = {
    np.dtype(name): code
    for code, name in enumerate(
        ("float32", "float16", "int8", "uint8", "int16", "int32", "uint16"), start=1
    )
}
ROW_MAJOR, COLUMN_MAJOR = 0, 1
ROUNDINGS = {"single": 0, "double": 1, "float": 2, "floor": 3, "float_away": 4}
WRAP_AROUND, PACK_BIAS = 1, 2
CORES = {"all": 0, "big": 1}
GPUS = {"opencl": 1}


def fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Sized(Structure):
    def __init__(self, **values: object) -> None:
        super().__init__(sizeof(self), **values)


class Options(Sized):
    _fields_ = (
        ("struct_size", c_uint32),
        ("threads", c_int32),
        *fields(c_void_p, "kernels recipe disable"),
        *fields(c_int32, "cores gpu"),
    )


class Info(Sized):
    _fields_ = (
        ("struct_size", c_uint32),
        ("threads", c_int32),
        ("features", c_char * 64),
        ("recipes", c_char * 128),
        ("gpu", c_char * 64),
    )


class Execution(Structure):
    _fields_ = (
        *fields(c_void_p, "pool scratch"),
        ("scratch_size", c_uint64),
        ("threads", c_int32),
        ("reserved", c_int32 * 5),
    )


class Layout(Structure):
    _fields_ = (
        *fields(c_int32, "type order"),
        *fields(c_int64, "stride batch_stride"),
        ("zero_point", c_int32),
        ("reserved", c_int32 * 3),
    )


class Requantization(Structure):
    _fields_ = (
        *fields(c_int32, "rounding multiplier shift"),
        ("scale", c_float),
        *fields(c_void_p, "multipliers shifts scales"),
        ("offset", c_int32),
        ("reserved", c_int32 * 3),
    )


class GemmDesc(Sized):
    _fields_ = (
        *fields(c_uint32, "struct_size flags"),
        *fields(c_int64, "m n k batch"),
        *fields(c_void_p, "a b c packed_b bias b_zero_points"),
        *fields(Layout, "a_layout b_layout c_layout"),
        *fields(c_double, "alpha beta clamp_min clamp_max"),
        ("requantization", Requantization),
        *fields(c_int32, "sum_type reserved"),
        ("execution", c_void_p),
    )


class QuantizedWeightsDesc(Sized):
    _fields_ = (
        ("struct_size", c_uint32),
        ("bits", c_int32),
        *fields(c_int64, "n k"),
        *fields(c_void_p, "weights bias values scales zero_points"),
        *fields(c_int32, "block_size reserved"),
    )


class RequantizeDesc(Sized):
    _fields_ = (
        *fields(c_uint32, "struct_size reserved"),
        *fields(c_int64, "rows columns"),
        *fields(c_void_p, "sums bias c"),
        *fields(Layout, "sums_layout c_layout"),
        *fields(c_double, "clamp_min clamp_max"),
        ("requantization", Requantization),
    )


class GemmPlan(Sized):
    _fields_ = (
        ("struct_size", c_uint32),
        ("threads", c_int32),
        *fields(c_int64, "block_rows block_columns block_depth"),
        *fields(c_int32, "packs_a packs_b"),
        ("kernel", c_char * 96),
        ("origin", c_char * 64),
        *fields(c_int32, "transposed reserved"),
    )
