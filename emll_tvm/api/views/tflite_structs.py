"""The structs and constants of emll_tflite.h."""

from ctypes import Structure, c_double, c_float, c_int32, c_uint32, c_uint64, c_void_p

from emll_tvm.spec.structs import Sized, fields

CACHE_POLICIES = {"never": 0, "if_large_speedup": 1, "always": 2}


class MatrixParams(Structure):
    _fields_ = (
        *fields(c_int32, "type order rows cols zero_point cache_policy"),
        ("reserved", c_int32 * 2),
    )


class GemmDesc(Sized):
    _fields_ = (
        ("struct_size", c_uint32),
        ("rounding", c_int32),
        *fields(MatrixParams, "lhs_params rhs_params dst_params"),
        *fields(c_void_p, "lhs_data rhs_data dst_data bias"),
        *fields(c_int32, "multiplier_fixedpoint multiplier_exponent"),
        *fields(c_void_p, "multiplier_fixedpoint_perchannel multiplier_exponent_perchannel"),
        ("scale_perchannel", c_void_p),
        ("scale", c_float),
        ("reserved", c_int32),
        *fields(c_double, "clamp_min clamp_max"),
        *fields(c_void_p, "cache_key execution"),
    )


class CacheInfo(Sized):
    _fields_ = (*fields(c_uint32, "struct_size entries"), *fields(c_uint64, "bytes limit"))


class CacheLimit(Structure):
    """A uint64_t, which a place can pass only as a struct."""

    _fields_ = (("bytes", c_uint64),)
