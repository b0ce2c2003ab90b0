"""Without tuning records, TVM has fallen back to slow generic code, and not said so
(apache/tvm#15470, #7625). test_disassembly.py shows that every GEMM kernel is a vector one."""

import numpy as np
import pytest

from emll_tvm import Requantize, UnsupportedError
from emll_tvm.spec.workloads import LAYER_TYPES
from emll_tvm.tools.layers import plan_for


@pytest.mark.parametrize("name", LAYER_TYPES)
def test_an_untuned_shape_runs_the_vector_kernel_that_its_plan_names(agent, name):
    kind = LAYER_TYPES[name]
    a, b = (
        np.ones((64, 64), kind.inputs),
        np.ones((64, 64), kind.inputs if kind.dynamic else kind.weights).T,
    )
    options = {"requantize": Requantize(2**-9)} if name.startswith("q") else {}
    with agent.load() as pack:
        if kind.sums == "float16" and agent.manifest.architecture == "armv7":
            with pytest.raises(UnsupportedError, match="f16 sums"):
                plan_for(pack, kind, 64, 64, 64)
            return
        plan = plan_for(pack, kind, 64, 64, 64)
        if kind.dynamic:
            found = pack.linear(b, weights=kind.weights)(a).round()
        else:
            b = pack.pack_weights(b, sums=kind.sums, a_dtype=kind.inputs) if kind.packed else b
            found = pack.gemm(a, b, sums=kind.sums, dtype=kind.result, **options)
    np.testing.assert_array_equal(found, 0 if options else 64)
    assert plan.kernel.decode() in agent.take_reached()
    assert plan.kernel.startswith(b"emll_gemm_") and plan.origin.startswith(b"recipe ")
