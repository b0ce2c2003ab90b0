"""The loader's copy of emll.h says what the C compiler reads there."""

import subprocess

from support.structs import layout_claims

from emll_tvm.api import weights_file
from emll_tvm.api.views import emll_structs
from emll_tvm.compiler.catalogue import c_type
from emll_tvm.spec import structs

STRUCTS = {
    "emll_options": structs.Options,
    "emll_info": structs.Info,
    "emll_execution": structs.Execution,
    "emll_requantize_desc": structs.RequantizeDesc,
    "emll_quantized_weights_desc": structs.QuantizedWeightsDesc,
    "emll_layout": structs.Layout,
    "emll_requantization": structs.Requantization,
    "emll_gemm_desc": structs.GemmDesc,
    "emll_gemm_plan": structs.GemmPlan,
    "emll_named_layer": weights_file.NamedLayer,
    "emll_save_desc": weights_file.SaveDesc,
    "emll_open_desc": weights_file.OpenDesc,
    "emll_layer_info": weights_file.LayerInfo,
    "emll_layers_product_desc": emll_structs.ProductDesc,
    "emll_layers_bias_desc": emll_structs.BiasDesc,
    "emll_layers_sum_desc": emll_structs.SumDesc,
    "emll_layers_sum_squares_desc": emll_structs.SumSquaresDesc,
    "emll_layers_convert_desc": emll_structs.ConvertDesc,
    "emll_layers_scaling": emll_structs.Scaling,
}


def claims():
    yield from layout_claims(STRUCTS)
    for dtype, code in structs.TYPES.items():
        yield f"{c_type(dtype.name)} == {code}"
    for rounding, code in structs.ROUNDINGS.items():
        yield f"EMLL_ROUND_{rounding.upper()} == {code}"
    for name in ("ROW_MAJOR", "COLUMN_MAJOR", "WRAP_AROUND", "PACK_BIAS"):
        yield f"EMLL_{name} == {getattr(structs, name)}"


def test_sizes_offsets_and_constants_agree_with_the_header(host_pack):
    lines = ["#include <stddef.h>", '#include "emll_layers.h"', '#include "emll_weights_file.h"']
    lines += [f'_Static_assert({claim}, "{claim}");' for claim in claims()]
    command = ["gcc", "-fsyntax-only", f"-I{host_pack}/include", "-xc", "-"]
    compiled = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert compiled.returncode == 0, compiled.stderr
