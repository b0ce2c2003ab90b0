"""The structs and constants of emll.h that several modules use."""

import numpy as np

from emll_tvm.spec.headers import constant, enum, struct

TYPES = {
    np.dtype(f"{name[0].replace('s', 'i')}{int(name[1:]) // 8}"): code
    for name, code in enum("emll_type").items()
    if code
}
ROW_MAJOR, COLUMN_MAJOR = constant("EMLL_ROW_MAJOR"), constant("EMLL_COLUMN_MAJOR")
WRAP_AROUND, PACK_BIAS = constant("EMLL_WRAP_AROUND"), constant("EMLL_PACK_BIAS")
ROUNDINGS = enum("emll_rounding", "EMLL_ROUND_")
CORES = {name.removesuffix("_cores"): code for name, code in enum("emll_cores").items()}
GPUS = {name: code for name, code in enum("emll_gpu_api", "EMLL_GPU_").items() if code}

Execution = struct("emll_execution")
Layout = struct("emll_layout")
GemmDesc = struct("emll_gemm_desc")
GemmPlan = struct("emll_gemm_plan")
