"""The structs and constants of emll.h."""

from ctypes import (
    Structure,
    c_char,
    c_double,
    c_float,
    c_int32,
    c_int64,
    c_uint32,
    c_void_p,
    sizeof,
)
from typing import Any

import numpy as np

TYPES = {
    np.dtype(name): code
    for code, name in enumerate(("float32", "float16", "int8", "uint8", "int16", "int32"), start=1)
}
ROW_MAJOR, COLUMN_MAJOR = 0, 1
ROUNDINGS = {"single": 0, "double": 1, "float": 2}
WRAP_AROUND = 1


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Sized(Structure):
    def __init__(self, **fields: object) -> None:
        super().__init__(sizeof(self), **fields)


class Options(Sized):
    _fields_ = (
        ("struct_size", c_uint32),
        ("threads", c_int32),
        *_fields(c_void_p, "kernels recipe disable"),
    )


class Info(Sized):
    _fields_ = (
        ("struct_size", c_uint32),
        ("threads", c_int32),
        ("features", c_char * 64),
        ("recipes", c_char * 128),
    )


class Layout(Structure):
    _fields_ = (
        *_fields(c_int32, "type order"),
        *_fields(c_int64, "stride batch_stride"),
        ("zero_point", c_int32),
        ("reserved", c_int32 * 3),
    )


class Requantization(Structure):
    _fields_ = (
        *_fields(c_int32, "rounding multiplier shift"),
        ("scale", c_float),
        *_fields(c_void_p, "multipliers shifts scales"),
        ("reserved", c_int64 * 2),
    )


class GemmDesc(Sized):
    _fields_ = (
        *_fields(c_uint32, "struct_size flags"),
        *_fields(c_int64, "m n k batch"),
        *_fields(c_void_p, "a b c packed_b bias b_zero_points"),
        *_fields(Layout, "a_layout b_layout c_layout"),
        *_fields(c_double, "alpha beta clamp_min clamp_max"),
        ("requantization", Requantization),
        *_fields(c_int32, "sum_type reserved"),
    )


class GemmPlan(Sized):
    _fields_ = (
        ("struct_size", c_uint32),
        ("threads", c_int32),
        *_fields(c_int64, "block_rows block_columns block_depth"),
        *_fields(c_int32, "packs_a packs_b"),
        ("kernel", c_char * 96),
        ("origin", c_char * 64),
    )
