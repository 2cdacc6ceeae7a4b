"""Finds the NVIDIA GPU that CuPy can use, or the reason why there is none."""

from __future__ import annotations

import ctypes
import functools
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernel_lab import target as targets
from kernel_lab.errors import Error, first_line
from kernel_lab.ir import kernel as k
from kernel_lab.runtime import cuda_failures
from kernel_lab.runtime.cuda_executable import (
    FAILURES,
    CudaExecutable,
    as_bytes,
    failure,
    needs_warm_up,
)
from kernel_lab.runtime.cuda_timing import time_on_gpu
from kernel_lab.runtime.device import Device
from kernel_lab.runtime.nvrtc import loaded
from kernel_lab.runtime.timing import Timing
from kernel_lab.support.installation import command_for, installed_version
from kernel_lab.target import Target

_TRIAL = 'extern "C" __global__ void trial() {}'


def array_module(array: object) -> Any:
    """NumPy or CuPy. Whoever made a CuPy array has imported CuPy, so this never needs to."""
    cupy = sys.modules.get("cupy")
    return cupy if cupy and isinstance(array, cupy.ndarray) else np


def find() -> CudaDevice | None:
    """CuPy's current GPU, if CuPy can compile for it."""
    found = _find()
    return None if isinstance(found, str) else found


def why_missing() -> str:
    return f"There is no CUDA device: {_find()}"


def require_cupy() -> Any:
    if isinstance(cupy := _cupy(), str):
        raise Error(f"An array on an NVIDIA GPU needs CuPy, but {cupy}")
    return cupy


def synchronize() -> None:
    """Wait for the GPUs, and raise a failure that `checks="deferred"` or a CUDA graph put off."""
    if sys.modules.get("cupy") and (device := find()):
        try:
            cuda_failures.wait(_cupy())
            cuda_failures.raise_any(_cupy())
        except FAILURES as error:
            raise failure(device, error) from error


def _find() -> CudaDevice | str:
    """The GPU, or why there is none."""
    cupy = _cupy()
    return cupy if isinstance(cupy, str) else _describe(cupy.cuda.runtime.getDevice())


@functools.cache
def _cupy() -> Any:
    """CuPy if it sees a GPU, and else the reason."""
    try:
        import cupy

        if cupy.cuda.is_available():
            return cupy
        cause = "CuPy sees no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES."
    except ModuleNotFoundError:
        cause = "an NVIDIA driver is here, but CuPy is not."
    except (ImportError, OSError, RuntimeError) as error:
        cause = f"CuPy cannot start ({first_line(error)})."
    return _unusable(cause)


def _unusable(cause: str) -> str:
    """Why CUDA is unusable, and what to do. A user who has a driver also gets a warning."""
    if not (driver := _driver_version()):
        if installed_version("cupy-cuda13x") or installed_version("cupy-cuda12x"):
            return "CuPy is installed, but no NVIDIA driver was found. Install one."
        return (
            "no NVIDIA driver was found. Install one, and then CuPy: "
            f"{command_for('cuda13')} (or cuda12, for an older driver)."
        )
    if driver < 12000:
        reason = "the NVIDIA driver is older than CUDA 12. Update it."
    else:
        extra = "cuda13" if driver >= 13000 else "cuda12"
        reason = f"{cause} This driver takes one CuPy, with its compiler: {command_for(extra)}."
    warnings.warn(f"kernel_lab will not use CUDA: {reason}", stacklevel=2)
    return reason


def _driver_version() -> int | None:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    return version.value if driver.cuDriverGetVersion(ctypes.byref(version)) == 0 else None


@functools.cache
def _describe(number: int) -> CudaDevice | str:
    cupy = _cupy()
    gpu, runtime = cupy.cuda.Device(number), cupy.cuda.runtime
    try:
        typical = targets.cuda(int(gpu.compute_capability))
    except Error as error:
        return error.cause
    try:
        # Only a kernel that loads shows that NVRTC and the driver suit each other.
        loaded(cupy, _TRIAL, typical.arch).get_function("trial")
    except Exception as error:
        return _unusable(f"no kernel can be compiled and loaded ({first_line(error)}).")
    target = replace(
        typical,
        cores=gpu.attributes["MultiProcessorCount"],
        max_shared_bytes=gpu.attributes["MaxSharedMemoryPerBlockOptin"],
    )
    name = runtime.getDeviceProperties(number)["name"].decode()
    major, minor = divmod(runtime.driverGetVersion() // 10, 100)
    return CudaDevice(name, f"CUDA {major}.{minor}", target)


@dataclass(frozen=True, eq=False)
class CudaDevice(Device):
    def _load(self, module: k.Module, target: Target, defers_checks: bool) -> CudaExecutable:
        return CudaExecutable(_cupy(), self, module, target, defers_checks)

    def time(self, bind: Callable[[], Callable[[], object]], size: int) -> Timing:
        """The time of any work on this GPU. See `time_on_gpu`."""
        try:
            return time_on_gpu(_cupy(), bind, size, self)
        except FAILURES as error:
            raise failure(self, error) from error

    def time_copy(self, size: int) -> Timing:
        """The driver's own copy of so many bytes."""

        def bind() -> Callable[[], object]:
            source, target = (_cupy().empty(size, np.uint8) for _ in range(2))
            return lambda: target.data.copy_from_device_async(source.data, size)

        return self.time(bind, 2 * size)

    def resident(self, array: Any) -> Any:
        cupy = _cupy()
        try:
            stream = cupy.cuda.get_current_stream()
            if stream.is_capturing():
                raise needs_warm_up("uploads the arrays that it captured")
            # The array outlives this call, so it must not come from the caller's allocator.
            with cupy.cuda.using_allocator(cupy.get_default_memory_pool().malloc):
                kept = cupy.asarray(as_bytes(array))
            stream.synchronize()  # Any stream may read it later.
        except FAILURES as error:
            raise failure(self, error) from error
        return kept
