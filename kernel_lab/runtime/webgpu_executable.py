"""Runs a module's WGSL through wgpu."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kernel_lab.analysis.launches import Launch, check_limits, plan
from kernel_lab.codegen import emit
from kernel_lab.codegen.source import Kernel
from kernel_lab.errors import Error
from kernel_lab.ir.kernel import Grid, Module
from kernel_lab.runtime import loop_limit
from kernel_lab.runtime.device import Arrays, Device, Scalars
from kernel_lab.runtime.timing import Timing
from kernel_lab.runtime.webgpu_calls import (
    CLEAR,
    Dispatch,
    announce_prints,
    clearing,
    dispatch_of,
    require_uniform_barriers,
)
from kernel_lab.runtime.webgpu_memory import Memory, Resident, slots_of
from kernel_lab.runtime.webgpu_probe import ProbedPrinter, check_probe
from kernel_lab.runtime.webgpu_timing import time_pass
from kernel_lab.support.cache import keep
from kernel_lab.target import WEBGPU, Target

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


class _Bound(NamedTuple):
    """A dispatch with its buffers."""

    pipeline: Any
    group: Any
    sides: tuple[int, int]


class _Report(NamedTuple):
    """Where one launch records its failed assertions, and what its probe found."""

    buffer: Any
    grid: Grid
    is_probed: bool


@dataclass
class _Call:
    memory: Memory
    zeroed: list[Any] = field(default_factory=list)
    """The buffers to clear, in the form that bind groups take."""
    dispatches: list[_Bound] = field(default_factory=list)
    reports: list[_Report] = field(default_factory=list)


class WebGpuExecutable:
    def __init__(self, device: Device, handle: Any, module: Module, target: Target) -> None:
        require_uniform_barriers(module)
        announce_prints(module)
        self._device, self._gpu, self._module, self._target = device, handle, module, target
        self._source = emit(module, target)
        self._shaders: dict[bool, tuple[Any, tuple[Kernel, ...]]] = {}
        self._pipelines: dict[tuple[Any, ...], tuple[Any, Any]] = {}
        self._limits_loops = "llvmpipe" in device.name
        for feature, (pattern, what, way_out) in FEATURES.items():
            if feature not in handle.features and re.search(pattern, self._source.text):
                raise Error(f"{device.name} has no {what} (the feature {feature}). {way_out}.")

    def run(self, arrays: Arrays, scalars: Scalars) -> None:
        with self._prepared(arrays, scalars) as call:
            for words in self._make(call):
                self._source.report.raise_first_failure(words)
            for param in self._module.arrays:
                if param.role != "In":
                    call.memory.download(param.name, arrays[param.name])

    def time(self, arrays: Arrays, scalars: Scalars) -> Timing:
        with self._prepared(arrays, scalars) as call:
            self._make(call)
            # A new buffer is zeroed already, so only a repeat has anything to clear.
            again = [*map(self._clearing, call.zeroed), *call.dispatches]
            submit = partial(self._submit, again)
            return time_pass(self._gpu, call.memory, submit, self._device.name)

    # Preparing a call

    @contextmanager
    def _prepared(self, arrays: Arrays, scalars: Scalars) -> Iterator[_Call]:
        from wgpu import GPUError

        made = plan(self._module, scalars, self._target)
        probed = [self._check(launch) for launch in made.launches]
        call = _Call(memory := Memory(self._gpu, self._device.name))
        try:
            kept = {name: it for name, it in arrays.items() if isinstance(it, Resident)}
            memory.allocate(slots_of(self._module, self._source, made), kept)
            for param in self._module.arrays:
                if isinstance(array := arrays[param.name], Resident):
                    memory.keep(param.name, array)
                elif not isinstance(array, np.ndarray):
                    raise Error(f"WebGPU takes NumPy arrays. Pass {param.name}.get().")
                elif param.role != "Out":
                    memory.upload(param.name, array)
            call.zeroed = [memory.resource(a.buffer.name) for a, _ in made.temporaries if a.zeroed]
            for launch, is_probed in zip(made.launches, probed, strict=True):
                call.dispatches.append(self._bind(call, launch, is_probed))
            yield call
        except GPUError as error:
            cause = " ".join(str(error).split())[:600]
            raise Error(f"{self._device.name} refused the kernel: {cause}") from error
        finally:
            call.memory.free()

    def _check(self, launch: Launch) -> bool:
        """Refuse what the adapter cannot do, and say whether the launch must be probed."""
        limits, kernel = self._gpu.limits, self._source.kernels[launch.number]
        check_limits(launch, self._target)
        check_limits(launch, self._device.target)
        is_probed = "Metal" in self._device.driver or launch.grid.threads > WEBGPU.max_threads
        if self._limits_loops:
            is_probed |= loop_limit.may_pass_limit(launch) or "for (" in self._source.helpers
        buffers = {*kernel.buffers, self._source.report.buffer} if is_probed else kernel.buffers
        for what, count, limit in (
            ("threads", launch.grid.threads, "max-compute-invocations-per-workgroup"),
            ("buffers", len(buffers), "max-storage-buffers-per-shader-stage"),
        ):
            if count > limits[limit]:
                raise Error(
                    f"A kernel needs {count} {what}, and {self._device.name} allows "
                    f"{limits[limit]}. Compile with target='webgpu' on this machine.",
                    launch.grid.origin,
                )
        return is_probed

    def _bind(self, call: _Call, launch: Launch, is_probed: bool) -> _Bound:
        shader, kernels = self._shader(is_probed)
        dispatch = dispatch_of(self._module, kernels[launch.number], launch, self._target)
        report = self._source.report
        bound = [call.memory.resource(it) for it in dispatch.buffers if it != report.buffer.name]
        if report.buffer.name in dispatch.buffers:
            size = report.buffer.itemsize * (len(report.assertions) + ProbedPrinter.spare_words)
            words = call.memory.create(size, "STORAGE|COPY_SRC")
            call.reports.append(_Report(words, launch.grid, is_probed))
            bound.append({"buffer": words})
        if dispatch.uniform:
            bound.append({"buffer": call.memory.uniform(dispatch.uniform)})
        pipeline, layout = self._pipeline(shader, dispatch, is_probed)
        return _Bound(pipeline, self._group(layout, bound), dispatch.sides)

    def _clearing(self, resource: Any) -> _Bound:
        shader = self._gpu.create_shader_module(code=CLEAR)
        dispatch = clearing("", resource["size"])
        pipeline, layout = self._pipeline(shader, dispatch, is_probed=False)
        return _Bound(pipeline, self._group(layout, [resource]), dispatch.sides)

    def _group(self, layout: Any, resources: list[Any]) -> Any:
        entries = [{"binding": n, "resource": it} for n, it in enumerate(resources)]
        return self._gpu.create_bind_group(layout=layout, entries=entries)

    def _pipeline(self, shader: Any, dispatch: Dispatch, is_probed: bool) -> tuple[Any, Any]:
        entry, constants = dispatch.entry, dispatch.constants
        key = entry, is_probed, *constants.values()
        if key not in self._pipelines:
            layout = self._layout(dispatch.kinds)
            pipeline = self._gpu.create_compute_pipeline(
                layout=self._gpu.create_pipeline_layout(bind_group_layouts=[layout]),
                compute={"module": shader, "entry_point": entry, "constants": constants},
            )
            keep(self._pipelines, key, (pipeline, layout))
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
                source = ProbedPrinter(self._module, self._target, self._limits_loops).source()
            shader = self._gpu.create_shader_module(code=source.text)
            self._shaders[is_probed] = shader, source.kernels
        return self._shaders[is_probed]

    # Running a call

    def _make(self, call: _Call) -> list[Sequence[int]]:
        """Run the launches, see that the adapter finished them, and give their reports."""
        self._submit(call.dispatches, None)
        reports, first_spare = [], len(self._source.report.assertions)
        for buffer, grid, is_probed in call.reports:
            reports.append(words := self._gpu.queue.read_buffer(buffer).cast("I"))
            if is_probed:
                check_probe(words[first_spare:], grid, self._device.name)
        return reports

    def _submit(self, dispatches: list[_Bound], timestamp_writes: Any) -> None:
        encoder = self._gpu.create_command_encoder()
        work = encoder.begin_compute_pass(timestamp_writes=timestamp_writes)
        for pipeline, group, sides in dispatches:
            work.set_pipeline(pipeline)
            work.set_bind_group(0, group)
            work.dispatch_workgroups(*sides)
        work.end()
        self._gpu.queue.submit([encoder.finish()])
