"""The structs and constants of emll_acl.h."""

from ctypes import Structure, c_float, c_int32, c_int64, c_uint32, c_void_p

import numpy as np

from emll_tvm.spec.structs import Sized, fields

F32, F16, S32, QASYMM8, QASYMM8_SIGNED, QSYMM8, QSYMM8_PER_CHANNEL, QSYMM16 = range(1, 9)
TYPES = {
    np.dtype("float32"): F32,
    np.dtype("float16"): F16,
    np.dtype("int32"): S32,
    np.dtype("uint8"): QASYMM8,
    np.dtype("int8"): QASYMM8_SIGNED,
    np.dtype("int16"): QSYMM16,
}
STAGES = {"quantize_down": 1, "quantize_down_fixedpoint": 2, "quantize_down_float": 3}
ACTIVATIONS = {"identity": 0, "relu": 1, "bounded_relu": 2, "lu_bounded_relu": 3}


class Stage(Structure):
    _fields_ = (
        *fields(c_int32, "kind result_offset multiplier right_shift"),
        ("real_multiplier", c_float),
        *fields(c_int32, "min_bound max_bound"),
        ("reserved", c_int32 * 3),
        *fields(c_void_p, "multipliers right_shifts real_multipliers"),
    )


class QuantizeDownDesc(Sized):
    _fields_ = (
        ("struct_size", c_uint32),
        ("c_type", c_int32),
        *fields(c_int64, "rows columns"),
        *fields(c_void_p, "sums bias c"),
        *fields(c_int64, "sums_stride c_stride"),
        ("stage", Stage),
    )


class GemmLowpDesc(Sized):
    _fields_ = (
        ("struct_size", c_uint32),
        *fields(c_int32, "a_type b_type c_type"),
        *fields(c_int64, "m n k batch"),
        *fields(c_void_p, "a b c prepared_b bias"),
        *fields(c_int32, "a_added_offset b_added_offset b_is_batched reserved"),
        *fields(c_int64, "a_stride b_stride c_stride a_batch_stride b_batch_stride c_batch_stride"),
        ("stage", Stage),
        ("execution", c_void_p),
    )


class Quantization(Structure):
    _fields_ = (("scale", c_float), ("zero_point", c_int32))


class AddMulAddDesc(Sized):
    _fields_ = (
        ("struct_size", c_uint32),
        ("type", c_int32),
        *fields(c_int64, "rows channels"),
        *fields(c_void_p, "x1 x2 mul add sum out"),
        *fields(c_int64, "x1_stride x2_stride sum_stride out_stride"),
        *fields(Quantization, "x1_quantization x2_quantization mul_quantization add_quantization"),
        *fields(Quantization, "sum_quantization out_quantization"),
        ("activation", c_int32),
        *fields(c_float, "upper_bound lower_bound"),
        ("reserved", c_int32),
        ("execution", c_void_p),
    )
