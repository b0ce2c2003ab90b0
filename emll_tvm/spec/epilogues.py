"""An epilogue is what turns a product's sums into its results."""

import re
from typing import NamedTuple

from emll_tvm.spec.headers import enum


class Epilogue(NamedTuple):
    name: str  # in the names of kernels
    steps: tuple[str, ...]  # functions of kernels.compute.epilogues, or activations, in order
    number: str  # as C spells its place in the kernel table

    def after(self, step: str) -> "Epilogue":
        return self._replace(steps=(step, *self.steps))


KEEP_SUMS = Epilogue("sums", (), "EMLL_KEEP_SUMS")
CLAMP = Epilogue("fused", ("clamp",), "EMLL_CLAMP")
# Requantization to 8 bits, with a single rounding and a factor below 0.5, as most layers have it.
SCALE_DOWN = Epilogue("fused", ("scale_down", "narrow"), "EMLL_SCALE_DOWN")

ACTIVATIONS = {
    name: Epilogue(name, (name, "clamp"), f"EMLL_CLAMP + {number}")
    for name, number in enum("emll_activation").items()
    if number
}
# Requantization of any sums by any factor, with each rounding.
ROUNDED = {
    name: Epilogue(name, (f"scale_{name}", "narrow"), f"EMLL_REQUANTIZE + {number}")
    for name, number in enum("emll_rounding", "EMLL_ROUND_").items()
}


def activation_named(text: str) -> str | None:
    """Takes any spelling, such as "Hardswish" or "hard-swish"."""
    letters = re.sub("[-_ ]", "", text.lower())
    return next((name for name in ACTIVATIONS if name.replace("_", "") == letters), None)
