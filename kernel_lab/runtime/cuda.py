"""CUDA through CuPy. Everything is queued on CuPy's current stream."""

from __future__ import annotations

import ctypes
import functools
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from kernel_lab import target as targets
from kernel_lab.codegen import emit
from kernel_lab.codegen.cuda import STATIC_SHARED_BYTES
from kernel_lab.errors import Error, first_line
from kernel_lab.installation import command_for
from kernel_lab.ir import kernel as k
from kernel_lab.runtime.cuda_calls import Call, CudaLaunch, LateScalars, argument, prepare
from kernel_lab.runtime.device import Arrays, Device, Scalars
from kernel_lab.runtime.timing import Timing, measure
from kernel_lab.target import VECTOR_BYTES, Target

OPTIONS = ("--std=c++17",)
MAX_CACHED_CALLS = 256


def array_module(array: object) -> Any:
    """NumPy or CuPy. Whoever made a CuPy array has imported CuPy, so this never needs to."""
    cupy = sys.modules.get("cupy")
    return cupy if cupy and isinstance(array, cupy.ndarray) else np


def find() -> CudaDevice | None:
    """CuPy's current GPU."""
    cupy = _cupy()
    return _describe(cupy.cuda.runtime.getDevice()) if cupy else None


def why_missing() -> str:
    if not (version := _driver_version()):
        return (
            "There is no CUDA device: no NVIDIA driver was found. Install one, and then CuPy: "
            f"{command_for('cuda13')} (or cuda12, for an older driver)."
        )
    if not sys.modules.get("cupy"):
        return _install_hint(version)
    return "There is no CUDA device: CuPy sees no GPU of sm_75 or later. Check nvidia-smi."


@functools.cache
def _cupy() -> Any:
    """CuPy, if it is installed and has a GPU."""
    try:
        import cupy
    except ImportError:
        if version := _driver_version():
            warnings.warn(_install_hint(version), stacklevel=2)
        return None
    return cupy if cupy.cuda.is_available() else None


def _install_hint(driver: int) -> str:
    extra = "cuda13" if driver >= 13000 else "cuda12"
    return f"An NVIDIA driver is here, but CuPy is not. Install it: {command_for(extra)}."


def _driver_version() -> int | None:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    return version.value if driver.cuDriverGetVersion(ctypes.byref(version)) == 0 else None


@functools.cache
def _describe(number: int) -> CudaDevice | None:
    cuda = _cupy().cuda
    gpu = cuda.Device(number)
    try:
        typical = targets.cuda(int(gpu.compute_capability))
    except Error:
        return None
    target = replace(
        typical,
        cores=gpu.attributes["MultiProcessorCount"],
        max_shared_bytes=gpu.attributes["MaxSharedMemoryPerBlockOptin"],
    )
    name = cuda.runtime.getDeviceProperties(number)["name"].decode()
    major, minor = divmod(cuda.runtime.driverGetVersion() // 10, 100)
    return CudaDevice(name, f"CUDA {major}.{minor}", target)


@dataclass(frozen=True, eq=False)
class CudaDevice(Device):
    def _load(self, module: k.Module, target: Target) -> CudaExecutable:
        return CudaExecutable(self, module, target)


class CudaExecutable:
    def __init__(self, device: CudaDevice, module: k.Module, target: Target) -> None:
        self._cupy, self._device, self._module = _cupy(), device, module
        self._source = emit(module, target)
        self._compiled = self._cupy.RawModule(code=self._source.text, options=OPTIONS)
        self._params = module.arrays
        self._results = [param.name for param in self._params if param.role != "In"]
        self._late = LateScalars(module)
        self._calls: dict[tuple[str, ...], Call] = {}
        self._functions: dict[tuple[int, str], Any] = {}

    def run(self, arrays: Arrays, scalars: Scalars) -> None:
        try:
            on_device = self._upload(arrays)
            self._bind(on_device, scalars)()
            for name in self._results:
                if on_device[name] is not arrays[name] and arrays[name].size:
                    on_device[name].get(out=_bytes(arrays[name]))
        except MemoryError as error:
            raise self._out_of_memory(error) from None

    def time(self, arrays: Arrays, scalars: Scalars) -> Timing:
        cuda = self._cupy.cuda
        stream = cuda.get_current_stream()

        def repeat(count: int) -> list[float]:
            # All repeats are queued before any is waited for, so Python works ahead of the GPU.
            events = [cuda.Event() for _ in range(count + 1)]
            enqueue()
            events[0].record(stream)
            for event in events[1:]:
                enqueue()
                event.record(stream)
            events[-1].synchronize()
            return [cuda.get_elapsed_time(*pair) / 1e3 for pair in pairwise(events)]

        try:
            on_device = self._upload(arrays)
            for name in self._results:
                if on_device[name] is arrays[name]:
                    on_device[name] = arrays[name].copy()
            enqueue = self._bind(on_device, scalars)
            return measure(repeat, self._device.name)
        except MemoryError as error:
            raise self._out_of_memory(error) from None

    def _upload(self, arrays: Arrays) -> dict[str, Any]:
        """NumPy arrays go as bytes, because not every CuPy knows bfloat16."""
        on_device = {}
        for param in self._params:
            array = arrays[param.name]
            if isinstance(array, self._cupy.ndarray):
                self._check_pointer(param, array.data)
            elif param.role == "Out":
                array = self._cupy.empty(array.nbytes, np.uint8)
            else:
                array = self._cupy.asarray(_bytes(array))
            on_device[param.name] = array
        return on_device

    def _check_pointer(self, param: k.Param, pointer: Any) -> None:
        """A kernel that faults leaves the GPU unusable for the rest of the process."""
        if param.aligned and pointer.ptr % VECTOR_BYTES:
            raise Error(f"{param.name} must start at a multiple of 16 bytes. Pass a copy of it.")
        if pointer.ptr and pointer.device_id != self._cupy.cuda.runtime.getDevice():
            raise Error(
                f"{param.name} is on GPU {pointer.device_id}, which is not the current one. "
                f"Make the call within `with {param.name}.device:`."
            )

    def _bind(self, arrays: dict[str, Any], scalars: Scalars) -> Callable[[], None]:
        """Allocate the temporaries, and give a function that queues the call's work."""
        call, scalars = self._call(scalars), self._late.values(scalars)
        for name, size, _ in call.temporaries:
            arrays[name] = self._cupy.empty(size, np.uint8)
        work = [
            (self._function(launch), launch, self._arguments(launch, arrays, scalars))
            for launch in call.launches
        ]

        def enqueue() -> None:
            for name, size, zeroed in call.temporaries:
                if zeroed and size:
                    arrays[name].data.memset_async(0, size)
            for function, launch, args in work:
                function((launch.blocks,), (launch.threads,), args, shared_mem=launch.dynamic_bytes)

        return enqueue

    def _call(self, scalars: Scalars) -> Call:
        key = tuple([repr(item) for item in scalars.items() if item[0] not in self._late.names])
        if (call := self._calls.get(key)) is None:
            if len(self._calls) >= MAX_CACHED_CALLS:
                self._calls.clear()
            call = prepare(self._module, self._source, scalars, self._device.target)
            self._calls[key] = call
        return call

    def _arguments(self, launch: CudaLaunch, arrays: Arrays, scalars: Scalars) -> tuple[Any, ...]:
        values = list(launch.values)
        for position, var in enumerate(launch.kernel.scalars):
            if var.name in self._late.names:
                values[position] = argument(self._module, var, scalars)
        return (*[arrays[buffer.name] for buffer in launch.kernel.buffers], *values)

    def _function(self, launch: CudaLaunch) -> Any:
        key = self._cupy.cuda.runtime.getDevice(), launch.kernel.name
        if (function := self._functions.get(key)) is None:
            try:
                function = self._compiled.get_function(launch.kernel.name)
            except (self._cupy.cuda.compiler.CompileException, RuntimeError, OSError) as error:
                raise Error(f"CuPy could not compile the kernel: {first_line(error)}") from error
            self._functions[key] = function
        if launch.dynamic_bytes > STATIC_SHARED_BYTES:
            most = max(function.max_dynamic_shared_size_bytes, launch.dynamic_bytes)
            function.max_dynamic_shared_size_bytes = most
        return function

    def _out_of_memory(self, error: MemoryError) -> Error:
        return Error(f"{self._device.name} has too little free memory: {first_line(error)}")


def _bytes(array: Any) -> Any:
    return array.reshape(-1).view(np.uint8)
