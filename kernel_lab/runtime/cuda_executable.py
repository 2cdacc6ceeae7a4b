"""Launches a module's kernels through CuPy. Everything is queued on CuPy's current stream."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kernel_lab.codegen import emit
from kernel_lab.codegen.cuda.printer import STATIC_SHARED_BYTES
from kernel_lab.errors import Error, first_line
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import Var
from kernel_lab.runtime import cuda_failures, nvrtc
from kernel_lab.runtime.cuda_calls import Call, CudaLaunch, prepare
from kernel_lab.runtime.device import Arrays, Device, Scalars
from kernel_lab.runtime.late_scalars import LateScalars
from kernel_lab.runtime.timing import Timing
from kernel_lab.support.cache import keep
from kernel_lab.target import VECTOR_BYTES, Target

if TYPE_CHECKING:
    from kernel_lab.runtime.cuda import CudaDevice

FAILURES = MemoryError, RuntimeError
"""What CuPy raises for the driver and the runtime."""
_IN_GRAPHS: dict[int, object] = {}
"""What a replay may touch. CuPy does not tell when a graph is gone, so this is kept for good."""


class _Step(NamedTuple):
    """A launch, as CuPy takes it."""

    function: Any
    grid: tuple[int]
    block: tuple[int]
    shared_bytes: int
    arguments: list[Any]
    open_places: list[tuple[int, str]]
    """Where each array and each late scalar goes among the arguments."""


class CudaExecutable:
    def __init__(
        self, cupy: Any, device: CudaDevice, module: k.Module, target: Target, defers_checks: bool
    ) -> None:
        self._cupy, self._device, self._module = cupy, device, module
        self._source, self._defers_checks = emit(module, target), defers_checks
        self._params = {param.name: param for param in module.arrays}
        self._results = [name for name, param in self._params.items() if param.role != "In"]
        self._late = LateScalars(module)
        numbers = (var.name for var in (*module.symbols, *module.params) if isinstance(var, Var))
        self._planned = [name for name in numbers if name not in self._late.names]
        """The scalars that decide what is launched."""
        self._calls: dict[str, tuple[Call, list[_Step]]] = {}
        self._functions: dict[str, Any] = {}
        self._allowed_bytes: dict[str, int] = {}
        self._report = self._source.report
        self._deferred: np.uint64 | None = None
        """The address of the report of the calls that do not wait."""

    def run(self, arrays: Arrays, scalars: Scalars) -> None:
        try:
            stream = self._cupy.cuda.get_current_stream()
            if stream.is_capturing():
                self._capture(arrays, scalars)
                return
            cuda_failures.raise_any(self._cupy)
            on_device, copied = self._upload(arrays)
            fetched = [name for name in self._results if name in copied] if copied else []
            if self._report.assertions:
                ends_on_host = bool(fetched or (copied and not self._results))
                self._run_checked(on_device, scalars, ends_on_host or not self._defers_checks)
            else:
                self._enqueue(*self._bind(on_device, scalars))
            for name in fetched:
                if arrays[name].size:
                    on_device[name].get(out=as_bytes(arrays[name]))
        except FAILURES as error:
            raise failure(self._device, error) from error

    def _run_checked(self, arrays: dict[str, Any], scalars: Scalars, waits: bool) -> None:
        # Reserving it now lets any later call be captured.
        self._deferred = self._deferred or cuda_failures.reserve(self._cupy, self._report)
        words: Any = self._new_report() if waits else self._deferred
        arrays[self._report.buffer.name] = words
        self._enqueue(*self._bind(arrays, scalars))
        if waits:
            self._report.raise_first_failure(words.get())

    def _new_report(self) -> Any:
        return self._cupy.zeros(len(self._report.assertions), np.uint32)

    def _capture(self, arrays: Arrays, scalars: Scalars) -> None:
        """Record the launches into a CUDA graph, which can neither wait nor read the host."""
        for name in self._params:
            if not isinstance(arrays[name], self._cupy.ndarray):
                raise Error(f"A CUDA graph is being captured, so {name} must be on the GPU.")
        on_device, _ = self._upload(arrays)
        if self._report.assertions:
            if not self._deferred:
                raise needs_warm_up("reserves memory for its checks")
            on_device[self._report.buffer.name] = self._deferred
        self._enqueue(*self._bind(on_device, scalars))
        # Memory that another library lent is that library's to keep, as PyTorch's graphs do.
        used = (array for array in on_device.values() if isinstance(array, self._cupy.ndarray))
        own = [x for x in used if not isinstance(x.data.mem, self._cupy.cuda.UnownedMemory)]
        _IN_GRAPHS.update((id(kept), kept) for kept in (self, *own))

    def time(self, arrays: Arrays, scalars: Scalars) -> Timing:
        def bind() -> Callable[[], None]:
            given, copied = self._upload(arrays)
            own = {name: x if name in copied else x.copy() for name, x in given.items()}
            if self._report.assertions:
                own[self._report.buffer.name] = self._new_report()
            return functools.partial(self._enqueue, *self._bind(own, scalars))

        return self._device.time(bind, sum(arrays[name].nbytes for name in self._params))

    def _upload(self, arrays: Arrays) -> tuple[dict[str, Any], list[str]]:
        """Put all arrays on the device. Also gives the names of those that were on the host."""
        cupy, on_device, copied = self._cupy, {}, []
        current = cupy.cuda.runtime.getDevice()
        for name, param in self._params.items():
            array = arrays[name]
            if not isinstance(array, cupy.ndarray):
                is_new = param.role == "Out"
                array = (
                    cupy.empty(array.nbytes, np.uint8) if is_new else cupy.asarray(as_bytes(array))
                )
                copied.append(name)
            elif array.data.ptr % VECTOR_BYTES or array.data.device_id != current:
                _check_pointer(param, array.data, current)
            on_device[name] = array
        return on_device, copied

    def _bind(self, arrays: dict[str, Any], scalars: Scalars) -> tuple[Any, list[_Step], Arrays]:
        """Allocate the temporaries. Gives what `_enqueue` takes."""
        key = repr([scalars[name] for name in self._planned])  # By its text, -0.0 is not 0.0.
        call, steps = self._calls.get(key) or self._prepare(key, scalars)
        for name, size in call.temporaries.items():
            arrays[name] = self._cupy.empty(size, np.uint8)
        zeroed: Any = self._cupy.empty(call.zeroed_bytes, np.uint8) if call.zeroed else None
        for name, part in call.zeroed.items():
            arrays[name] = zeroed[part]
        return zeroed, steps, {**arrays, **self._late.values(scalars)}

    def _enqueue(self, zeroed: Any, steps: list[_Step], values: Arrays) -> None:
        if zeroed is not None:
            zeroed.data.memset_async(0, zeroed.nbytes)
        for function, grid, block, shared_bytes, arguments, open_places in steps:
            filled = arguments.copy()
            for position, name in open_places:
                filled[position] = values[name]
            function(grid, block, tuple(filled), shared_mem=shared_bytes)

    def _prepare(self, key: str, scalars: Scalars) -> tuple[Call, list[_Step]]:
        call = prepare(self._module, self._source, scalars, self._device.target)
        keep(self._calls, key, prepared := (call, [self._step(launch) for launch in call.launches]))
        return prepared

    def _step(self, launch: CudaLaunch) -> _Step:
        kernel, arrays, blocks, threads, shared_bytes, values = launch
        places = list(enumerate(arrays))
        scalars = enumerate((var.name for var in kernel.scalars), len(places))
        arguments = [*[None] * len(places), *values]
        places += [(position, name) for position, name in scalars if name in self._late.names]
        function = self._function(kernel.name, shared_bytes)
        return _Step(function, (blocks,), (threads,), shared_bytes, arguments, places)

    @functools.cached_property
    def _binary(self) -> Any:
        """Machine code runs only on its own architecture, so it is compiled for the device's."""
        return nvrtc.loaded(self._cupy, self._source.text, self._device.target.arch)

    def _function(self, name: str, shared_bytes: int) -> Any:
        if name not in self._functions:
            self._functions[name] = self._binary.get_function(name)
        function, driver = self._functions[name], self._cupy.cuda.driver
        if shared_bytes > self._allowed_bytes.get(name, STATIC_SHARED_BYTES):
            limit = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            driver.funcSetAttribute(function.ptr, limit, shared_bytes)
            self._allowed_bytes[name] = shared_bytes
        return function


def needs_warm_up(work: str) -> Error:
    return Error(
        f"A CUDA graph is being captured, and this program's first call {work}. Call it once "
        "before the capture, with arguments like these."
    )


def _check_pointer(param: k.Param, pointer: Any, current: int) -> None:
    """A kernel that faults leaves the GPU unusable for the rest of the process."""
    if param.aligned and pointer.ptr % VECTOR_BYTES:
        raise Error(f"{param.name} must start at a multiple of 16 bytes. Pass a copy of it.")
    if pointer.ptr and pointer.device_id != current:
        raise Error(
            f"{param.name} is on GPU {pointer.device_id}, which is not the current one. "
            f"Make the call within `with cupy.cuda.Device({pointer.device_id}):`."
        )


def failure(device: Device, error: Exception) -> Error:
    if isinstance(error, MemoryError):
        return Error(f"{device.name} has too little free memory: {first_line(error)}")
    return Error(
        f"{device.name} failed: {first_line(error)}. prog.check looks for the cause. After "
        "a fault in a kernel, the GPU stays unusable until Python is restarted."
    )


def as_bytes(array: Any) -> Any:
    """NumPy arrays travel as bytes, so that their dtype is nothing to CuPy."""
    return array.reshape(-1).view(np.uint8)
