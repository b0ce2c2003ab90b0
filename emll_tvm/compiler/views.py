"""Which of the other libraries' interfaces a trimmed pack has use for.

One that it has no use for keeps its functions, so that any program links with any pack. They fail.
"""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

# The operators behind each include/emll_NAME.h, whose sources are views/NAME*.c.
VIEWS = {
    "acl": "gemm_s8 gemm_u8 requantize add_mul_add",
    "layers": "gemm_f32 gemm_f16 gemm_s8 gemm_u8 quantize dequantize requantize bias sum",
    "meta": "gemm_u8 quantize dequantize requantize bias clamp",
    "onnx": "quantize dequantize",
    "tflite": "gemm_f32 gemm_s8 gemm_u8 gemm_s16",
}
_DECLARATION = re.compile(r"EMLL_API ((?:emll_status|void) \w+\([^)]*\));")


def unused_views(operators: Collection[str]) -> list[str]:
    return [view for view, needs in VIEWS.items() if set(needs.split()).isdisjoint(operators)]


def refusals_source(views: Iterable[str], headers: Path) -> str:
    """The view "model" stands for the functions that run a model."""
    lines = ['#include "base/status.h"']
    for view in views:
        header = headers / f"emll_{view}.h"
        remedy = "link the libemll of a pack that emll-tvm compile wrote"
        if view in VIEWS:
            needs = ", ".join(VIEWS[view].split())
            remedy = f"it has none of {needs}: add those that you need to --ops"
        message = (
            f"this pack was trimmed of {header.name}{', since' if view in VIEWS else ':'} {remedy}"
        )
        body = f'{{ return emll_fail(EMLL_UNSUPPORTED, "{message}"); }}'
        lines.append(f'#include "{header.name}"')
        for function in _DECLARATION.findall(header.read_text()):
            lines.append(f"{function} {'{}' if function.startswith('void') else body}")
    return "\n".join([*lines, ""])
