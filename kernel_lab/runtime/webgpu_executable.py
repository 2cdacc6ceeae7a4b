"""Runs a module's WGSL through wgpu."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from kernel_lab.analysis.launches import Launch, check_limits, plan
from kernel_lab.codegen import Kernel, emit
from kernel_lab.errors import Error
from kernel_lab.integers import ceil_div
from kernel_lab.ir.kernel import Grid, Module
from kernel_lab.runtime import loop_limit
from kernel_lab.runtime.device import Arrays, Device, Scalars
from kernel_lab.runtime.timing import Timing, measure
from kernel_lab.runtime.webgpu_memory import Memory, stored_dtype
from kernel_lab.target import Target

# The features beyond the standard: what in a text needs each, and how to do without it.
FEATURES = {
    "shader-f64": (r"\bf64\b|\dlf\b", "float64", "Compute in float32, with astype or dtype="),
    "shader-int64": (
        r"\b[iu]64\b|\dl[iu]\b",
        "64-bit integers",
        "NumPy sums integers in int64, so ask for less with dtype=np.int32",
    ),
    "shader-int64-atomic-all-ops": (r"atomic<[iu]64>", "64-bit atomics", "Use a 32-bit dtype"),
}
MAX_CACHED_PIPELINES = 64


class _Dispatch(NamedTuple):
    pipeline: Any
    groups: list[Any]
    sides: tuple[int, int]


@dataclass
class _Call:
    memory: Memory
    buffers: dict[str, Any] = field(default_factory=dict)
    zeroed: list[Any] = field(default_factory=list)
    dispatches: list[_Dispatch] = field(default_factory=list)
    flags: list[tuple[Any, Grid]] = field(default_factory=list)
    """Where each probed launch reports that its loops were cut short."""


class WebGpuExecutable:
    def __init__(self, device: Device, handle: Any, module: Module, target: Target) -> None:
        self._device, self._gpu, self._module, self._target = device, handle, module, target
        self._source = emit(module, target)
        self._shaders: dict[bool, tuple[Any, tuple[Kernel, ...]]] = {}
        self._pipelines: dict[tuple[Any, ...], tuple[Any, list[Any]]] = {}
        self._helpers_loop = "for (" in self._source.helpers
        for feature, (pattern, what, way_out) in FEATURES.items():
            if feature not in handle.features and re.search(pattern, self._source.text):
                raise Error(f"{device.name} has no {what} (the feature {feature}). {way_out}.")

    def run(self, arrays: Arrays, scalars: Scalars) -> None:
        with self._prepared(arrays, scalars) as call:
            self._submit(call)
            self._check_probes(call)
            for param in self._module.arrays:
                if param.role != "In":
                    call.memory.download(call.buffers[param.name], arrays[param.name])

    def time(self, arrays: Arrays, scalars: Scalars) -> Timing:
        with self._prepared(arrays, scalars) as call:
            self._submit(call)
            self._check_probes(call)
            return measure(lambda n: [self._seconds(call) for _ in range(n)], self._device.name)

    # Preparing a call

    @contextmanager
    def _prepared(self, arrays: Arrays, scalars: Scalars) -> Iterator[_Call]:
        from wgpu import GPUError

        made = plan(self._module, scalars, self._target)
        probed = [self._check(launch) for launch in made.launches]
        call = _Call(Memory(self._gpu, self._device.name, self._module.index))
        try:
            for param in self._module.arrays:
                array = arrays[param.name]
                if not isinstance(array, np.ndarray):
                    raise Error(f"WebGPU takes NumPy arrays. Pass {param.name}.get().")
                call.buffers[param.name] = call.memory.allocate(param.buffer, array.size)
                if param.role != "Out":
                    call.memory.upload(call.buffers[param.name], array)
            for alloc, shape in made.temporaries:
                temporary = call.memory.allocate(alloc.buffer, math.prod(shape))
                call.buffers[alloc.buffer.name] = temporary
                call.zeroed += [temporary] if alloc.zeroed else []
            for launch, is_probed in zip(made.launches, probed, strict=True):
                call.dispatches.append(self._dispatch(call, launch, is_probed))
            yield call
        except GPUError as error:
            cause = " ".join(str(error).split())[:600]
            raise Error(f"{self._device.name} refused the kernel: {cause}") from error
        finally:
            call.memory.free()

    def _check(self, launch: Launch) -> bool:
        """Refuse what the adapter cannot do, and say whether the launch must be probed."""
        limits, kernel = self._gpu.limits, self._source.kernels[launch.number]
        shared_bytes = limits["max-compute-workgroup-storage-size"]
        check_limits(launch, self._target)
        check_limits(launch, replace(self._device.target, max_shared_bytes=shared_bytes))
        for what, count, limit in (
            ("threads", launch.grid.threads, "max-compute-invocations-per-workgroup"),
            ("buffers", len(kernel.buffers), "max-storage-buffers-per-shader-stage"),
        ):
            if count > limits[limit]:
                raise Error(
                    f"A kernel needs {count} {what}, and {self._device.name} allows "
                    f"{limits[limit]}. Compile with target='webgpu' on this machine.",
                    launch.grid.origin,
                )
        is_limited = "llvmpipe" in self._device.name
        return is_limited and (loop_limit.may_pass_limit(launch) or self._helpers_loop)

    def _dispatch(self, call: _Call, launch: Launch, is_probed: bool) -> _Dispatch:
        kernel = self._source.kernels[launch.number]
        pipeline, layouts = self._pipeline(launch, is_probed)
        bound = [[call.buffers[buffer.name] for buffer in kernel.buffers]]
        if kernel.scalars:
            fields = [("", stored_dtype(var.dtype, self._module.index)) for var in kernel.scalars]
            values = tuple(np.asarray(launch.scalars[var.name])[()] for var in kernel.scalars)
            bound[0].append(call.memory.uniform(np.array([values], np.dtype(fields, align=True))))
        if is_probed:
            bound.append([call.memory.create(16, "STORAGE|COPY_SRC")])
            call.flags.append((bound[1][0], launch.grid))
        groups = [
            self._gpu.create_bind_group(
                layout=layout,
                entries=[{"binding": n, "resource": {"buffer": b}} for n, b in enumerate(buffers)],
            )
            for layout, buffers in zip(layouts, bound, strict=True)
        ]
        rows = ceil_div(launch.blocks, self._target.max_grid_side)
        return _Dispatch(pipeline, groups, (ceil_div(launch.blocks, rows), rows))

    def _pipeline(self, launch: Launch, is_probed: bool) -> tuple[Any, list[Any]]:
        shader, kernels = self._shader(is_probed)
        kernel = kernels[launch.number]
        lengths = {name: max(launch.shared[buffer], 1) for buffer, name in kernel.dynamic.items()}
        key = launch.number, is_probed, *lengths.values()
        if key not in self._pipelines:
            if len(self._pipelines) >= MAX_CACHED_PIPELINES:
                self._pipelines.clear()
            kinds = [
                "storage" if b in kernel.written else "read-only-storage" for b in kernel.buffers
            ]
            layouts = [self._layout(kinds + ["uniform"] * bool(kernel.scalars))]
            layouts += [self._layout(["storage"])] if is_probed else []
            pipeline = self._gpu.create_compute_pipeline(
                layout=self._gpu.create_pipeline_layout(bind_group_layouts=layouts),
                compute={"module": shader, "entry_point": kernel.name, "constants": lengths},
            )
            self._pipelines[key] = pipeline, layouts
        return self._pipelines[key]

    def _layout(self, kinds: list[str]) -> Any:
        entries = [
            {"binding": number, "visibility": "COMPUTE", "buffer": {"type": kind}}
            for number, kind in enumerate(kinds)
        ]
        return self._gpu.create_bind_group_layout(entries=entries)

    def _shader(self, is_probed: bool) -> tuple[Any, tuple[Kernel, ...]]:
        if is_probed not in self._shaders:
            source = self._source
            if is_probed:
                source = loop_limit.ProbedPrinter(self._module, self._target).source()
            shader = self._gpu.create_shader_module(code=source.text)
            self._shaders[is_probed] = shader, source.kernels
        return self._shaders[is_probed]

    # Making it

    def _submit(self, call: _Call, stamps: Any = None) -> None:
        """With `stamps`, an empty pass marks the start, so that the time of clearing counts."""
        encoder = self._gpu.create_command_encoder()
        if stamps:
            start = {"query_set": stamps, "beginning_of_pass_write_index": 0}
            encoder.begin_compute_pass(timestamp_writes=start).end()
        for buffer in call.zeroed:
            encoder.clear_buffer(buffer)
        end = {"query_set": stamps, "end_of_pass_write_index": 1} if stamps else None
        work = encoder.begin_compute_pass(timestamp_writes=end)
        for pipeline, groups, sides in call.dispatches:
            work.set_pipeline(pipeline)
            for number, group in enumerate(groups):
                work.set_bind_group(number, group)
            work.dispatch_workgroups(*sides)
        work.end()
        self._gpu.queue.submit([encoder.finish()])

    def _check_probes(self, call: _Call) -> None:
        for flag, grid in call.flags:
            if any(self._gpu.queue.read_buffer(flag)):
                raise loop_limit.too_many_trips(grid, "needed more")

    def _seconds(self, call: _Call) -> float:
        """By the device's timestamps, or by the host's clock where it has none."""
        queue = self._gpu.queue
        has_stamps = "timestamp-query" in self._gpu.features
        stamps = self._gpu.create_query_set(type="timestamp", count=2) if has_stamps else None
        start = time.perf_counter()
        self._submit(call, stamps)
        queue.on_submitted_work_done_sync()
        waited = time.perf_counter() - start
        if stamps is None:
            return waited
        ticks = call.memory.create(16, "QUERY_RESOLVE|COPY_SRC")
        encoder = self._gpu.create_command_encoder()
        encoder.resolve_query_set(stamps, 0, 2, ticks, 0)
        queue.submit([encoder.finish()])
        first, last = queue.read_buffer(ticks).cast("Q")
        return (last - first) * _tick_seconds(queue) if 0 < first < last else waited


def _tick_seconds(queue: Any) -> float:
    # wgpu 0.33 has no wrapper for this call, and a tick is not a nanosecond on every GPU.
    from wgpu.backends.wgpu_native._ffi import lib

    return float(lib.wgpuQueueGetTimestampPeriod(queue._internal)) * 1e-9
