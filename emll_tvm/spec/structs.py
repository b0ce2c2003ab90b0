"""The structs and constants of emll.h that several modules use."""

import numpy as np

from emll_tvm.spec.headers import constant, enum, struct
from emll_tvm.spec.types import SHORT_NAMES, c_type

TYPES = {np.dtype(name): constant(c_type(name)) for name in SHORT_NAMES}
ROW_MAJOR, COLUMN_MAJOR = constant("EMLL_ROW_MAJOR"), constant("EMLL_COLUMN_MAJOR")
WRAP_AROUND, PACK_BIAS = constant("EMLL_WRAP_AROUND"), constant("EMLL_PACK_BIAS")
ROUNDINGS = enum("emll_rounding", "EMLL_ROUND_")
ACTIVATION_CODES = enum("emll_activation")
CORES = {name.removesuffix("_cores"): code for name, code in enum("emll_cores").items()}
GPUS = {name: code for name, code in enum("emll_gpu_api", "EMLL_GPU_").items() if code}

Execution = struct("emll_execution")
Layout = struct("emll_layout")
GemmDesc = struct("emll_gemm_desc")
GemmPlan = struct("emll_gemm_plan")
