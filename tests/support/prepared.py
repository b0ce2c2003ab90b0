"""Sends a pack's products through the prepared call, whatever their descriptor."""

import numpy as np

from emll_tvm.places.place import Descriptor


class _Owner:
    pass


def prepare_every_product(pack):
    """Python itself prepares only dense layers."""
    session, plain = pack._session, pack._session.call

    def call(function, *arguments):
        if function != "emll_gemm":
            return plain(function, *arguments)
        [(gemm, reads, writes)], owner = arguments, _Owner()
        arrays = {name: x for name, x in reads.items() if name not in ("a", "b")}
        handle = session.create(
            "emll_prepare_gemm", Descriptor(gemm, arrays), owner, "emll_free_prepared"
        )
        a, b = (np.broadcast_to(reads[x], reads[x].shape) if x in reads else 0 for x in "ab")
        return session.call_plain("emll_run_prepared", handle, a, b, writes["c"])

    session.call = call
    return pack
