"""Saves and opens weights files. The runtime writes and checks their layers."""

import os
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from struct import calcsize, pack, unpack_from

import numpy as np

from emll_tvm.api import checks
from emll_tvm.api.arrays import c_string
from emll_tvm.api.gemm import GemmCall
from emll_tvm.api.session import Session
from emll_tvm.drafts import replacing
from emll_tvm.errors import UnsupportedError
from emll_tvm.places.place import Descriptor
from emll_tvm.spec.headers import Struct, constant, struct
from emll_tvm.spec.structs import GemmDesc
from emll_tvm.spec.types import Array

MAX_LAYERS, NAME_BYTES = constant("EMLL_MAX_LAYERS"), constant("EMLL_NAME_BYTES")
_HEADER = "<8sIIQ40x"  # the magic, the version, the number of layers, and the file's bytes
_HEADER_BYTES = calcsize(_HEADER)


def save(session: Session, path: Path, products: Mapping[str, GemmCall]) -> None:
    """The runtime encodes one layer at a time, so that only one is ever in memory twice."""
    if not 1 <= len(products) <= MAX_LAYERS:
        raise ValueError(f"there are {len(products)} layers; a file holds 1 to {MAX_LAYERS}")
    names = [_encoded(name) for name in products]
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not a plain file, so it is left alone")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {path.parent}")
    with replacing(path) as draft, draft.open("wb") as file:
        file.seek(_HEADER_BYTES)
        version = 0  # the highest that any layer needs
        for name, product in zip(names, products.values(), strict=True):
            single = _file_of(session, name, product)
            magic, needed, *_ = unpack_from(_HEADER, single.data)
            version = max(version, needed)
            file.write(single[_HEADER_BYTES:].data)
        size = file.tell()
        file.seek(0)
        file.write(pack(_HEADER, magic, version, len(names), size))


class WeightsFile:
    """It is closed when it is collected, so its layers must refer to it."""

    def __init__(self, session: Session, path: Path, owner: object) -> None:
        if not stat.S_ISREG(path.stat().st_mode):
            raise ValueError(f"{path} is not a plain file")
        desc = struct("emll_open_desc")()
        if session.is_local:
            source = Descriptor(desc, {"path": c_string(os.fsencode(path))})
        else:
            data = np.fromfile(path, np.uint8)
            desc.flags, desc.size = constant("EMLL_COPY_MEMORY"), data.size
            source = Descriptor(desc, {"memory": data})
        try:
            file = session.create("emll_open_weights_file", source, self, "emll_close_weights_file")
        except (ValueError, UnsupportedError) as error:
            raise type(error)(f"{path}: {error}") from None
        self._session, self._handle, self._owner = session, file, owner

    def layers(self) -> Iterator[tuple[str, GemmCall, bool]]:
        """Each with its name, and whether it was repacked."""
        for index in range(self._info(0).count):
            info, gemm = self._info(index), GemmDesc()
            self._session.call_plain("emll_find_layer", self._handle, c_string(info.name), gemm)
            product = GemmCall.from_stored(self._session, gemm)
            yield info.name.decode(errors="surrogateescape"), product, bool(info.repacked)

    def _info(self, index: int) -> Struct:
        info: Struct = struct("emll_layer_info")(index=index)
        self._session.call_plain("emll_get_layer_info", self._handle, info)
        return info


def _encoded(name: str) -> bytes:
    checks.require("a layer's name", name, str, "a string")
    encoded = name.encode(errors="surrogateescape")
    if not 0 < len(encoded) < NAME_BYTES or 0 in encoded:
        raise ValueError(f"the name {name!r} must have 1 to {NAME_BYTES - 1} bytes, and no NUL")
    return encoded


def _file_of(session: Session, name: bytes, product: GemmCall) -> Array:
    layer = struct("emll_named_layer")()
    reads = {"layers": Descriptor(layer, {"name": c_string(name), "gemm": product.stored()})}

    def write(field: str, array: Array) -> Array:
        desc = struct("emll_save_desc")(count=1, capacity=array.nbytes)
        session.call_plain("emll_save_weights_file", Descriptor(desc, reads, {field: array}))
        return array

    [size] = write("size", np.zeros(1, np.uint64))
    return write("memory", np.zeros(size, np.uint8))
