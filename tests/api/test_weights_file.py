"""Packed weights on disk, from Python."""

import gc
import os
import resource
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest
from support.c_programs import SOURCES, outcome
from support.saved_layers import LAYERS, VERSION_1, K, N, check_layers, make_layers, pattern

import emll_tvm
from emll_tvm.compiler.linking import C_FLAGS, LINK_FLAGS
from emll_tvm.places.qemu import qemu_command
from emll_tvm.processes import zig
from emll_tvm.reference import dynamic

HEADER, RECORD = 64, 384
# Where 8-bit weights have the layouts of smlal, sdot, smmla, ARMv7 and x86.
PLACES = {
    "cortex-a53": "arm64_pack",
    "cortex-a76": "arm64_pack",
    "max": "arm64_pack",
    "cortex-a7": "armv7_pack",
    "host": "host_pack",
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.weights"


def as_documented(weight, columns, depth, **changes):
    """A file of one float32 layer, written from docs/weights-files.md alone."""
    n, k = weight.shape
    padded = np.pad(weight, ((0, -n % columns), (0, -k % depth)))
    shape = (len(padded) // columns, columns, padded.shape[1] // depth, depth)
    panels = padded.reshape(shape).transpose(0, 2, 1, 3).tobytes()
    panels += bytes(-len(panels) % 64)
    words = {"kind": 0, "n": n, "k": k, "columns": columns, "depth": depth, "has_start": 0}
    words |= {"packed_zero_point": 0, "vectors": 0, "flags": 0, "a_type": 1, "c_type": 1}
    name = changes.pop("name", b"w")
    fields = (*(words | changes).values(), 1, 0, -np.inf, np.inf, name)
    record = struct.pack("<11I32x4d16x256s", *fields)
    header = struct.pack("<8sIIQ40x", b"EMLLWTS\n", 1, 1, HEADER + RECORD + len(panels))
    return header + struct.pack("<I", zlib.crc32(record)) + record + panels


def layout_of(file):
    return struct.unpack_from("<2I", file.read_bytes(), HEADER + 16)


def test_files_from_every_layout_open_in_every_other(request, tmp_path):
    packs, layouts = {}, {}
    for cpu, folder in PLACES.items():
        on = "local" if cpu == "host" else f"qemu:{cpu}"
        pack = packs[cpu] = emll_tvm.load(request.getfixturevalue(folder), on=on, threads=1)
        layers = make_layers(pack)
        pack.save_layers(tmp_path / cpu, layers)
        pack.save_layers(tmp_path / "s8", {"s8": layers["s8"]})
        layouts[cpu] = layout_of(tmp_path / "s8")
    assert len(set(layouts.values())) >= 3  # smlal and ARMv7 agree, as may sdot and x86
    has_vnni = any("vnni" in feature for feature in packs["host"].features)
    for reader, pack in packs.items():
        for writer in PLACES:
            layers = pack.load_layers(tmp_path / writer)
            check_layers(layers)
            assert layers["s8"].repacked == (layouts[reader] != layouts[writer])
            assert reader != writer or not any(layer.repacked for layer in layers.values())
            pack.save_layers(tmp_path / "again", layers)
            if has_vnni and "host" in (reader, writer):  # whose bias has another zero point in it
                check_layers(pack.load_layers(tmp_path / "again"))
            else:
                assert (tmp_path / "again").read_bytes() == (tmp_path / reader).read_bytes()
        pack.close()


def test_version_1_still_opens(pack):
    check_layers(pack.load_layers(VERSION_1))


def test_a_saved_file_is_as_documented(host, path):
    weight = pattern("float32", N, K)
    host.save_layers(path, {"w": host.linear(weight)})
    assert path.read_bytes() == as_documented(weight, *layout_of(path))


@pytest.mark.parametrize("shape", [(1, 1), (0, 5), (5, 0), (64, 64), (130, 67)])
@pytest.mark.parametrize("layout", [(1, 1), (4, 2), (32, 16), (64, 64)])
def test_layouts_that_no_path_has_yet(host, path, shape, layout):
    weight = pattern("float32", *shape)
    path.write_bytes(as_documented(weight, *layout))
    layer = host.load_layers(path)["w"]
    assert layer.repacked
    np.testing.assert_array_equal(layer(np.eye(shape[1], dtype=np.float32)), weight.T)


def test_calls_keep_the_choices_that_the_layer_left_them(host, path):
    made = make_layers(host) | {"open": host.linear(pattern("float16", N, K))}
    host.save_layers(path, made)
    loaded = host.load_layers(path)
    for name, (x_type, *_) in LAYERS.items():
        x = pattern(x_type, 2, K)
        assert loaded[name](x).dtype == made[name](x).dtype
    x = pattern("int8", 2, K)
    found, expected = (
        layers["u8 by s8"](x, x_zero_point=-3, out=np.empty((2, N), "int16"))
        for layers in (loaded, made)
    )
    np.testing.assert_array_equal(found, expected)
    x, out = pattern("float16", 2, K), np.empty((2, N), np.float32)
    np.testing.assert_allclose(
        loaded["open"](x, out=out), x.astype(float) @ pattern("float64", N, K).T
    )
    with pytest.raises(TypeError, match="out is float32"):  # its bias is float16
        loaded["f16"](x, out=out)


@pytest.mark.parametrize("input_scales", ["row", "block"])
def test_weights_in_blocks_are_repacked_without_loss(arm64_pack, host, path, input_scales):
    n, k = 137, 100
    scales, points = pattern("float32", n, 2), pattern("uint8", n, 2)
    weights = {
        "4": emll_tvm.MatMulNBits(
            pattern("uint8", n, 2, 32), scales, points[:, 0], k=k, block_size=64
        ),
        "8": emll_tvm.MatMulNBits(
            pattern("uint8", n, 2, 64), scales, points, k=k, block_size=64, bits=8
        ),
        "halves": emll_tvm.MatMulNBits(
            pattern("uint8", n, 2, 32), scales.astype("f2"), k=k, block_size=64
        ),
        "16": emll_tvm.MatMulNBits(
            pattern("uint8", n, 7, 8), pattern("float32", n, 7), k=k, block_size=16
        ),
        "columns": pattern("float32", n, k),
    }
    options = {name: {"input_scales": input_scales} for name in weights}
    options["columns"]["weights"] = "int8"
    with emll_tvm.load(arm64_pack, on="qemu:max") as pack:
        pack.save_layers(
            path, {name: pack.linear(w, **options[name]) for name, w in weights.items()}
        )
    x = pattern("float32", 3, k)
    for name, layer in host.load_layers(path).items():
        expected = dynamic.linear(x, weights[name], **options[name])
        assert layer.repacked and not expected.mismatches(layer(x)).any(), name


def test_float16_sums_need_a_cpu_that_has_them(arm64_pack, host, path):
    weight = pattern("float16", N, K)
    host.save_layers(path, {"half": host.linear(weight, sums="float16")})
    with emll_tvm.load(arm64_pack, on="qemu:max") as pack:
        found = pack.load_layers(path)["half"](np.eye(K, dtype=np.float16))
        np.testing.assert_array_equal(found, weight.T)
    with (
        emll_tvm.load(arm64_pack, on="qemu:cortex-a53") as pack,
        pytest.raises(emll_tvm.UnsupportedError, match="with f16 sums"),
    ):
        pack.load_layers(path)


def mapped_kib(path):
    """How much of the file is resident in this process; None if it is not mapped."""
    _, found, rest = Path("/proc/self/smaps").read_text().partition(f"{path}\n")
    return int(rest.split("Rss:")[1].split()[0]) if found else None


def test_opening_maps_the_file_and_the_last_layer_unmaps_it(host, path):
    host.save_layers(path, {"large": host.linear(np.ones((4096, 2048), np.float32))})
    layer = host.load_layers(path)["large"]
    gc.collect()
    assert mapped_kib(path) < 4096
    assert (layer(np.ones(2048, np.float32)) == 2048).all()
    assert mapped_kib(path) >= 32768
    del layer
    assert mapped_kib(path) is None


def test_layers_outlive_the_replacement_of_their_file(host, path):
    host.save_layers(path, make_layers(host))
    layers = host.load_layers(path)
    host.save_layers(path, {"only": layers["s8"]})
    check_layers(layers)
    assert list(host.load_layers(path)) == ["only"]
    host.close()
    with pytest.raises(ValueError, match="the pack is closed"):
        layers["f32"](np.ones(K, np.float32))


def test_a_failed_save_leaves_the_old_file_and_nothing_else(host, host_pack, path):
    layer = host.linear(np.ones((N, K), np.float32))
    path.write_text("old")
    with emll_tvm.load(host_pack) as other:
        foreign = other.linear(np.ones((1, 1), np.float32))
    for layers, error, message in [
        ({}, ValueError, "there are 0 layers"),
        ([layer], TypeError, "must map names to layers"),
        ({"a": layer, "b": np.ones(3)}, TypeError, "'b' is ndarray"),
        ({"a": foreign}, ValueError, "another pack"),
        ({1: layer}, TypeError, "must be a string"),
        *(({name: layer}, ValueError, "1 to 255 bytes") for name in ("", "a\0b", "é" * 128)),
    ]:
        with pytest.raises(error, match=message):
            host.save_layers(path, layers)
    with pytest.raises(ValueError, match="not a plain file"):
        host.save_layers(path.parent, {"a": layer})
    with pytest.raises(FileNotFoundError, match="there is no folder"):
        host.save_layers(path.parent / "no/file", {"a": layer})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))  # as a full disk
    try:
        with pytest.raises(OSError, match="too large"):
            host.save_layers(path, {"a": layer})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_text() == "old" and os.listdir(path.parent) == [path.name]


def bad_files():
    weight = pattern("float32", N, K)
    good = as_documented(weight, 16, 1)

    def patched(at, value):
        return good[:at] + struct.pack("<I", value) + good[at + 4 :]

    def changed(**changes):
        return as_documented(weight, 16, 1, **changes)

    yield b"", "is empty"
    yield b"PK\3\4" * 100, "not a file of packed weights"
    yield from ((good[:size], f"cut short, at {size} bytes") for size in (3, 40, 64, 500))
    yield patched(8, 4), "has version 4, but this pack reads versions 1 to 3"
    yield patched(12, 0), "claims 0 layers"
    yield patched(12, 2**32 - 1), "claims 4294967295 layers"
    yield patched(12, 2), "ends within layer 1"
    yield patched(20, 1), "cut short"
    yield good + bytes(64), "goes on after its last layer"
    yield patched(HEADER + 16, 8), "layer 0 has an invalid checksum"
    yield changed(n=8), "goes on after its last layer"
    yield changed(n=2**31 - 1), "ends within layer 0"
    yield changed(n=2**31 - 1, k=2**31 - 1), "invalid shape"
    yield changed(n=2**31, k=0), "invalid shape"
    yield changed(has_start=1), "ends within layer 0"
    yield changed(kind=99), "invalid kind of weights"
    yield changed(kind=6), "invalid set of arrays"
    yield changed(kind=7, has_start=1, k=65537), "invalid shape"
    yield changed(vectors=32), "invalid set of arrays"
    yield changed(c_type=8), "invalid type of c"
    yield changed(name=b"x" * 256), "invalid name"
    yield as_documented(weight, 12, 1), "invalid layout"
    yield as_documented(weight, 16, 128), "invalid layout"


def test_a_bad_file_is_refused_with_its_cause(pack, path):
    for contents, message in bad_files():
        path.write_bytes(contents)
        with pytest.raises(ValueError, match=f"model.weights: .*{message}"):
            pack.load_layers(path)
    with pytest.raises(FileNotFoundError):
        pack.load_layers(path.with_name("missing"))
    with pytest.raises(ValueError, match="not a plain file"):
        pack.load_layers(path.parent)


@pytest.mark.parametrize("libc", ["gnu", "musl"])
def test_from_c_on_32_bits_where_libraries_disagree_about_mmap(armv7_pack, tmp_path, libc):
    compiler = {
        "gnu": ["arm-linux-gnueabihf-gcc", "-pthread"],
        # With the agent's flags, or zig would take minutes to build another musl.
        "musl": [zig(), "cc", "-target", "arm-linux-musleabihf", *C_FLAGS, *LINK_FLAGS],
    }[libc]
    inputs = [f"-I{armv7_pack}/include", SOURCES / "weights_file.c", armv7_pack / "lib/libemll.a"]
    subprocess.run([*compiler, "-static", *inputs, "-o", tmp_path / "app"], check=True)
    assert outcome(*qemu_command("cortex-a7", "armv7"), tmp_path / "app") == (0, "")
