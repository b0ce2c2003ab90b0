"""The structs of emll_layers.h."""

from ctypes import Structure, c_double, c_float, c_int32, c_int64, c_uint32, c_void_p

from emll_tvm.spec.structs import Sized, fields


class ProductDesc(Sized):
    _fields_ = (
        ("struct_size", c_uint32),
        *fields(c_int32, "type a_order b_order"),
        *fields(c_int64, "m n k"),
        *fields(c_void_p, "a b c bias"),
        ("beta", c_double),
        ("execution", c_void_p),
    )


class BiasDesc(Sized):
    _fields_ = (
        ("struct_size", c_uint32),
        ("type", c_int32),
        *fields(c_int64, "rows columns"),
        *fields(c_void_p, "input output per_column per_row"),
        *fields(c_double, "constant column_scale row_scale"),
        ("execution", c_void_p),
    )


class SumDesc(Sized):
    _fields_ = (
        ("struct_size", c_uint32),
        ("axis", c_int32),
        *fields(c_int64, "rows columns"),
        *fields(c_void_p, "input sums"),
    )


class SumSquaresDesc(Sized):
    _fields_ = (
        *fields(c_uint32, "struct_size reserved"),
        ("count", c_int64),
        *fields(c_void_p, "input sum sum_of_squares"),
    )


class ConvertDesc(Sized):
    _fields_ = (
        ("struct_size", c_uint32),
        *fields(c_int32, "input_type output_type"),
        ("input_scale", c_float),
        ("count", c_int64),
        *fields(c_void_p, "input output"),
        *fields(c_double, "low high"),
        ("execution", c_void_p),
    )


class Scaling(Structure):
    _fields_ = (("scale", c_float), ("zero_point", c_int32))
