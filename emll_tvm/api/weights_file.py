"""Saves and opens weights files. The runtime writes and checks their layers."""

import os
import secrets
import stat
import struct
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from ctypes import Structure, c_char, c_int32, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import BinaryIO

import numpy as np

from emll_tvm.api.gemm import GemmCall
from emll_tvm.api.session import Session
from emll_tvm.errors import UnsupportedError
from emll_tvm.places.place import Descriptor, Link
from emll_tvm.spec.structs import GemmDesc, Sized, fields
from emll_tvm.spec.types import Array

MAX_LAYERS, NAME_BYTES, COPY_MEMORY = 16384, 256, 1
_HEADER = struct.Struct("<12sIQ40x")  # the magic and the version; the layers; the bytes


class NamedLayer(Structure):
    _fields_ = fields(c_void_p, "name gemm")


class SaveDesc(Sized):
    _fields_ = (
        ("struct_size", c_uint32),
        ("count", c_int32),
        *fields(c_void_p, "layers path memory"),
        ("capacity", c_uint64),
        ("size", c_void_p),
    )


class OpenDesc(Sized):
    _fields_ = (
        *fields(c_uint32, "struct_size flags"),
        *fields(c_void_p, "path memory"),
        ("size", c_uint64),
    )


class LayerInfo(Sized):
    _fields_ = (
        ("struct_size", c_uint32),
        *fields(c_int32, "index count repacked"),
        ("name", c_char * NAME_BYTES),
    )


def save(session: Session, path: Path, products: Mapping[str, GemmCall]) -> None:
    """A place gives each layer as a file of its own, so only one is in memory twice."""
    if not 1 <= len(products) <= MAX_LAYERS:
        raise ValueError(f"there are {len(products)} layers; a file holds 1 to {MAX_LAYERS}")
    names = [_encoded(name) for name in products]
    with _replacing(path) as file:
        file.seek(_HEADER.size)
        for name, product in zip(names, products.values(), strict=True):
            single = _file_of(session, name, product)
            file.write(single[_HEADER.size :].data)
        size = file.tell()
        file.seek(0)
        file.write(_HEADER.pack(single[: _HEADER.size].tobytes(), len(names), size))


class WeightsFile:
    """It is closed when it is collected, so its layers must refer to it."""

    def __init__(self, session: Session, path: Path, pack: object) -> None:
        if not stat.S_ISREG(path.stat().st_mode):
            raise ValueError(f"{path} is not a plain file")
        if session.is_local:
            source = Descriptor(OpenDesc(), [Link(OpenDesc.path.offset, _text(os.fsencode(path)))])
        else:
            data = np.fromfile(path, np.uint8)
            sent = OpenDesc(flags=COPY_MEMORY, size=data.size)
            source = Descriptor(sent, [Link(OpenDesc.memory.offset, data)])
        try:
            handle = session.create("emll_open_weights_file", source, "emll_close_weights_file")
        except (ValueError, UnsupportedError) as error:
            raise type(error)(f"{path}: {error}") from None
        weakref.finalize(self, session.free, handle)
        self._session, self._handle, self._pack = session, handle, pack

    def layers(self) -> Iterator[tuple[str, GemmCall, bool]]:
        """Each with its name, and whether it was repacked."""
        for index in range(self._info(0).count):
            info, gemm = self._info(index), GemmDesc()
            self._session.call_plain("emll_find_layer", self._handle, _Name(info.name), gemm)
            product = GemmCall.from_stored(self._session, gemm)
            yield info.name.decode(errors="surrogateescape"), product, bool(info.repacked)

    def _info(self, index: int) -> LayerInfo:
        info = LayerInfo(index=index)
        self._session.call_plain("emll_get_layer_info", self._handle, info)
        return info


class _Name(Structure):
    _fields_ = (("text", c_char * NAME_BYTES),)


def _encoded(name: object) -> bytes:
    if not isinstance(name, str):
        raise TypeError(f"a layer's name must be a string, not {type(name).__name__}")
    encoded = name.encode(errors="surrogateescape")
    if not 0 < len(encoded) < NAME_BYTES or 0 in encoded:
        raise ValueError(f"the name {name!r} must have 1 to {NAME_BYTES - 1} bytes, and no NUL")
    return encoded


def _text(text: bytes) -> Array:
    return np.frombuffer(text + b"\0", np.uint8)


def _file_of(session: Session, name: bytes, product: GemmCall) -> Array:
    layer = Descriptor(
        NamedLayer(),
        [Link(NamedLayer.name.offset, _text(name))],
        ((NamedLayer.gemm.offset, product.stored()),),
    )

    def write(field: int, array: Array) -> Array:
        desc, target = SaveDesc(count=1, capacity=array.nbytes), Link(field, array, written=True)
        nested = ((SaveDesc.layers.offset, layer),)
        session.call_plain("emll_save_weights_file", Descriptor(desc, [target], nested))
        return array

    [size] = write(SaveDesc.size.offset, np.zeros(1, np.uint64))
    return write(SaveDesc.memory.offset, np.zeros(size, np.uint8))


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """Renaming leaves the old file's contents to whoever has it mapped."""
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not a plain file, so it is left alone")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {path.parent}")
    draft = path.with_name(f".emll-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
