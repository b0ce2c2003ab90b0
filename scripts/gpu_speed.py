#!/usr/bin/env python3
"""Times the scheduled OpenCL GEMM beside an unscheduled one, with one result in each work item.

Both come from the same definition, read the same reshaped operands, and are checked against numpy.
"""

import argparse
import ctypes
import sys
import time
from ctypes import byref, c_char_p, c_int64, c_size_t, c_uint64, c_void_p
from functools import partial

import numpy as np

from emll_tvm.compiler.opencl_source import opencl_source
from emll_tvm.kernels.schedules import opencl as schedules
from emll_tvm.spec.gpu_plans import PADDING, STEP, GpuPlan

SIZE, TARGET = 512, 4
ANY_DEVICE, COPY_HOST_MEMORY, DEVICE_NAME = c_uint64(2**32 - 1), c_uint64(1 << 5), 0x102B


class Device:
    """The first that OpenCL has."""

    def __init__(self) -> None:
        self._cl, platform, self._id = ctypes.CDLL("libOpenCL.so.1"), c_void_p(), c_void_p()
        self.call("GetPlatformIDs", 1, byref(platform), None)
        self.call("GetDeviceIDs", platform, ANY_DEVICE, 1, byref(self._id), None)
        name = ctypes.create_string_buffer(1024)
        self.call("GetDeviceInfo", self._id, DEVICE_NAME, c_size_t(len(name)), name, None)
        self.name = name.value.decode()
        self._context = self.create("Context", None, 1, byref(self._id), None, None)
        self.queue = self.create("CommandQueue", self._context, self._id, c_uint64(0))

    def call(self, function: str, *arguments: object) -> None:
        if error := getattr(self._cl, f"cl{function}")(*arguments):
            sys.exit(f"cl{function} failed with {error}")

    def create(self, kind: str, *arguments: object) -> c_void_p:
        function, error = getattr(self._cl, f"clCreate{kind}"), ctypes.c_int()
        function.restype = c_void_p
        return c_void_p(function(*arguments, byref(error)) or sys.exit(f"no {kind}: {error.value}"))

    def buffer(self, array: np.ndarray) -> c_void_p:
        return self.create(
            "Buffer", self._context, COPY_HOST_MEMORY, c_size_t(array.nbytes), array.ctypes
        )

    def kernel(self, plan: GpuPlan | None, arguments: list[c_void_p | c_int64]) -> c_void_p:
        source = c_char_p(
            opencl_source("gemm", partial(schedules.gemm, plan=plan, dtype="int32")).encode()
        )
        program = self.create("ProgramWithSource", self._context, 1, byref(source), None)
        self.call("BuildProgram", program, 0, None, b"", None, None)
        kernel = self.create("Kernel", program, b"gemm")
        for number, value in enumerate(arguments):
            self.call("SetKernelArg", kernel, number, c_size_t(ctypes.sizeof(value)), byref(value))
        return kernel

    def seconds(
        self, kernel: c_void_p, items: tuple[int, int], group: tuple[int, int] | None
    ) -> float:
        sizes, start = c_size_t * 2, time.perf_counter()
        self.call(
            "EnqueueNDRangeKernel",
            self.queue,
            kernel,
            2,
            None,
            sizes(*items),
            group and sizes(*group),
            0,
            None,
            None,
        )
        self.call("Finish", self.queue)
        return time.perf_counter() - start


def reshaped(lines: np.ndarray) -> np.ndarray:
    return lines.reshape(-1, PADDING, SIZE // STEP, STEP).swapaxes(1, 2).copy()


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    a, w = np.random.default_rng(0).integers(-128, 128, (2, SIZE, SIZE), np.int8)
    device, zeros, plan = Device(), np.zeros((SIZE, SIZE), np.int32), GpuPlan()
    limits, tiles = np.iinfo(np.int32), SIZE // PADDING
    integers = (tiles, tiles, SIZE // STEP, SIZE, 1, SIZE, 0, 0, limits.min, limits.max, 0, 0)
    group, times = (plan.group_columns, plan.group_rows), {}
    for name, choice in (("unscheduled", None), ("scheduled", plan)):
        buffers = [device.buffer(x) for x in (reshaped(a), reshaped(w), *[zeros] * 4)]
        kernel = device.kernel(choice, [*buffers, *map(c_int64, integers)])
        items = (SIZE // plan.columns, SIZE // plan.rows) if choice else (SIZE, SIZE)
        # The unscheduled kernel gets the better of our work group and the driver's.
        groups = [group] if choice else [group, None]
        times[name] = min(device.seconds(kernel, items, g) for g in groups for _ in range(20))
        c = np.empty_like(zeros)
        device.call(
            "EnqueueReadBuffer",
            device.queue,
            buffers[-1],
            1,
            c_size_t(0),
            c_size_t(c.nbytes),
            c.ctypes,
            0,
            None,
            None,
        )
        np.testing.assert_array_equal(c, a.astype(np.float64) @ w.T)
        print(f"{name:12}{times[name] * 1e3:8.2f} ms")
    speedup = times["unscheduled"] / times["scheduled"]
    print(f"{SIZE}x{SIZE}x{SIZE} on {device.name}: {speedup:.1f}x, and the target is {TARGET}x")
    sys.exit(speedup < TARGET)


if __name__ == "__main__":
    main()
