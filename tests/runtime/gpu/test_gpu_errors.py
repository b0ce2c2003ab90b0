"""A failure of OpenCL gives the driver's reason, falls back to nothing and leaks nothing."""

import itertools
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import emll_tvm
from emll_tvm import BuildError, Requantize, UnsupportedError, load

A, B = np.int8([[1, 2, 3]]), np.int8([[4], [5], [6]])


def last_line_of(code, gpu_pack):
    """In a process of its own, since OpenCL reads the environment once."""
    start = "import sys, numpy as np, emll_tvm; pack = emll_tvm.load(sys.argv[1], gpu='opencl'); "
    done = subprocess.run(
        [sys.executable, "-c", start + code, gpu_pack], capture_output=True, text=True
    )
    return done.stderr.splitlines()[-1]


def test_without_a_driver_the_pack_still_loads_for_the_cpu(gpu_pack, monkeypatch, tmp_path):
    monkeypatch.setenv("EMLL_OPENCL_LIBRARY", str(tmp_path / "absent.so"))
    with pytest.raises(UnsupportedError, match=r"no OpenCL driver.*absent\.so: cannot open"):
        load(gpu_pack, gpu="opencl")
    with load(gpu_pack) as pack:
        assert pack.gemm(A, B) == 32
    monkeypatch.setenv("EMLL_OPENCL_LIBRARY", "libm.so.6")
    with pytest.raises(UnsupportedError, match="driver has no clGetPlatformIDs"):
        load(gpu_pack, gpu="opencl")


@pytest.mark.parametrize("name", ["libOpenCL-pixel.so", "libGLES_mali.so", "libPVROCL.so"])
def test_a_phone_s_driver_is_found_by_its_own_name(gpu_pack, monkeypatch, tmp_path, name):
    """The usual names lead to a library that is no driver, and the mock to the real one."""
    real = subprocess.check_output(["gcc", "-print-file-name=libOpenCL.so.1"], text=True).strip()
    source = (Path(__file__).parents[2] / "c/opencl_mock.c").read_text()
    compiler = ["gcc", "-shared", "-fPIC", "-xc", "-", "-DPIXEL" if "pixel" in name else "-UPIXEL"]
    text = source.replace("libOpenCL.so.1", real)
    subprocess.run([*compiler, "-o", tmp_path / name], input=text, text=True, check=True)
    for usual in ("libOpenCL.so.1", "libOpenCL.so"):
        subprocess.run([*compiler, "-o", tmp_path / usual], input=b"", check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    assert last_line_of("sys.exit(str(pack.gemm(np.int8([2]), np.int8([3]))))", gpu_pack) == "6"


def test_no_device(gpu_pack, monkeypatch, tmp_path):
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    assert "no OpenCL device was found: CL_PLATFORM_NOT_FOUND_KHR" in last_line_of("", gpu_pack)


def test_a_buffer_over_the_limit(gpu_pack, monkeypatch):
    monkeypatch.setenv("POCL_MEMORY_LIMIT", "1")  # GiB in all
    line = last_line_of(
        "a = np.ones((2**14, 1), 'i1'); pack.gemm(a, np.ones((1, 2**15), 'i1'))", gpu_pack
    )
    assert re.match(
        r"MemoryError: .* 2147483648 bytes.* limit is \d+: CL_INVALID_BUFFER_SIZE", line
    )


def test_the_limit_holds_where_the_driver_does_not_enforce_it(gpu_pack, mock, monkeypatch):
    monkeypatch.setenv("MOCK_BUFFER", "2000")
    with load(gpu_pack, gpu="opencl") as pack, pytest.raises(MemoryError, match="limit is 2000"):
        pack.gemm(np.ones((32, 1), np.int8), np.ones((1, 16), np.int8))


def test_a_kernel_that_is_stopped_gives_no_result(gpu_pack, mock, monkeypatch):
    monkeypatch.setenv("MOCK_STOPPED", "1")
    out = np.int32([[-1]])
    with load(gpu_pack, gpu="opencl") as pack:
        for call in (lambda: pack.gemm(A, B, out=out), lambda: pack.pack_weights(B)):
            with pytest.raises(UnsupportedError, match="run the kernels: CL_EXEC_STATUS_ERROR"):
                call()
    assert out == -1


def test_a_forked_child_is_refused_and_can_close_the_pack(gpu_pack):
    code = """import os, signal
a = np.int8([[3]])
b = pack.pack_weights(a)
if not os.fork():
    signal.alarm(20)
    for call in (lambda: pack.gemm(a, b), lambda: emll_tvm.load(sys.argv[1], gpu='opencl')):
        try: call()
        except emll_tvm.UnsupportedError as error:
            print('a fork' in str(error), end=' ', file=sys.stderr)
    pack.close()
    sys.exit()
print(os.wait()[1], pack.gemm(a, b), file=sys.stderr)"""
    assert last_line_of(code, gpu_pack) == "True True 0 [[9]]"


def test_a_kernel_that_does_not_compile(gpu_pack, mock, monkeypatch):
    out = np.int32([[-1]])
    with load(gpu_pack, gpu="opencl") as pack:
        monkeypatch.setenv("MOCK_PREFIX", "#error this driver dislikes it\n")
        with pytest.raises(UnsupportedError, match=r"compile emll_cl_.*this driver dislikes it"):
            pack.gemm(A, B, out=out)
        assert out == -1
        monkeypatch.delenv("MOCK_PREFIX")
        assert pack.gemm(A, B) == 32


def test_any_call_of_the_driver_may_fail(gpu_pack, mock):
    for calls in itertools.count(step=2):
        mock["calls_left"].value, out = calls, np.int32([[-1]])
        try:
            with load(gpu_pack, gpu="opencl") as pack:
                pack.gemm(A, pack.pack_weights(B), out=out)
        except (MemoryError, UnsupportedError) as error:
            assert "CL_OUT_OF_RESOURCES" in str(error) and out == -1
        else:
            assert out == 32
        assert mock["alive"].value == 0, calls
        if mock["calls_left"].value >= 0:
            break
    assert calls > 50


def test_nothing_falls_back_to_the_cpu(gpu_pack, tmp_path):
    with load(gpu_pack, gpu="opencl") as pack:
        with pytest.raises(UnsupportedError, match="GPU, which takes no alpha"):
            pack.gemm(A, B, alpha=2)
        with pytest.raises(UnsupportedError, match="GPU, which has no separate output stage"):
            pack.requantize(np.int32([[1]]), Requantize(0.5))
        with pytest.raises(UnsupportedError, match="GPU, which has no layers with float inputs"):
            pack.linear(np.ones((1, 1), np.float32), weights="int8")
        with pytest.raises(ValueError, match="on a GPU cannot be saved"):
            pack.save_layers(tmp_path / "layers", {"a": pack.linear(B.T)})
        with load(gpu_pack) as cpu:
            cpu.save_layers(tmp_path / "layers", {"a": cpu.linear(B.T)})
        with pytest.raises(UnsupportedError, match="GPU, which has no weights files"):
            pack.load_layers(tmp_path / "layers")


@pytest.mark.parametrize("rows", [1, 2**16])  # threads share many short slices in another way
def test_onnx_operators_are_refused(gpu_pack, rows):
    x, scales = np.ones((rows, 2, 8), np.float32), np.float32([1, 2])
    refusal = pytest.raises(UnsupportedError, match="GPU, which has no quantize")
    with load(gpu_pack, gpu="opencl") as pack, refusal:
        pack.onnx.quantize_linear(x, scales, axis=1)


def test_a_pack_without_gpu_kernels_says_so(host_pack, tmp_path):
    with pytest.raises(UnsupportedError, match="--gpu opencl"):
        load(host_pack, gpu="opencl")
    with pytest.raises(ValueError, match="it can be opencl"):
        load(host_pack, gpu="vulkan")
    with pytest.raises(BuildError, match="needs gemm_s8 or gemm_u8"):
        emll_tvm.build("host", tmp_path / "pack", ops="gemm_f32", gpu="opencl")


def test_our_constants_are_those_of_opencl_s_header():
    ours = (Path(emll_tvm.__file__).parent / "runtime/gpu").glob("opencl.[ch]")
    text = "".join(file.read_text() for file in ours)
    claims = [f"{name} == ({value})" for name, value in re.findall(r"(CL_\w+) = ([^,]+),", text)]
    claims += [f"{name} == {code}" for code, name in re.findall(r'{(-\d+), "(\w+)"}', text)]
    assert len(claims) > 20
    lines = ["#define CL_TARGET_OPENCL_VERSION 120", "#include <CL/cl_ext.h>"]
    lines += [f'_Static_assert({claim}, "{claim}");' for claim in claims]
    subprocess.run(
        ["gcc", "-fsyntax-only", "-xc", "-"], input="\n".join(lines), text=True, check=True
    )
