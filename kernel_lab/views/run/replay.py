"""A call of a module as plain data, which web/player.js replays through a browser's WebGPU."""

from __future__ import annotations

import base64
import re
from collections.abc import Mapping
from typing import Any

from kernel_lab.analysis.launches import plan
from kernel_lab.codegen import emit
from kernel_lab.errors import Error
from kernel_lab.ir.dtypes import NUMPY
from kernel_lab.ir.kernel import Module
from kernel_lab.runtime.webgpu_calls import (
    CLEAR,
    Dispatch,
    clearing,
    dispatch_of,
    require_uniform_barriers,
)
from kernel_lab.runtime.webgpu_executable import FEATURES
from kernel_lab.runtime.webgpu_memory import Slot, slots_of
from kernel_lab.target import Target
from kernel_lab.views.stepper.lines import Record


def replay(module: Module, scalars: Mapping[str, Any], target: Target) -> Record:
    require_uniform_barriers(module)
    source, made = emit(module, target), plan(module, scalars, target)
    for pattern, what, way_out in FEATURES.values():
        if re.search(pattern, source.text):
            raise Error(f"This needs {what}, which no browser has. {way_out}.")
    report = source.report
    slots = slots_of(module, source, made)
    slots[report.buffer.name] = Slot(report.buffer.name, 0, NUMPY["uint32"], len(report.assertions))
    buffers = {name: _layout(slot) for name, slot in slots.items()}
    kernels = [source.kernels[launch.number] for launch in made.launches]
    zeroed = [alloc.buffer.name for alloc, _ in made.temporaries if alloc.zeroed]
    return {
        "shaders": [source.text, CLEAR],
        "buffers": buffers,
        "launches": [
            _sent(dispatch_of(module, kernel, launch, target), shader=0)
            for kernel, launch in zip(kernels, made.launches, strict=True)
        ],
        "clears": [_sent(clearing(name, buffers[name]["bytes"]), shader=1) for name in zeroed],
        "results": [param.name for param in module.arrays if param.role != "In"],
        "report": report.buffer.name,
        "assertions": [
            f"{message} ({origin.place})" if origin else message
            for message, origin in report.assertions
        ],
        "needs": {
            "threads": max((launch.grid.threads for launch in made.launches), default=0),
            "shared": max((launch.shared_bytes for launch in made.launches), default=0),
            "buffers": max((len(kernel.buffers) for kernel in kernels), default=0),
            "bytes": max(layout["bytes"] for layout in buffers.values()),
        },
    }


def _layout(slot: Slot) -> Record:
    stored = {"dtype": slot.dtype.name, "itemsize": slot.dtype.itemsize, "bytes": slot.size}
    return slot._asdict() | stored


def _sent(dispatch: Dispatch, shader: int) -> Record:
    return dispatch._asdict() | {"shader": shader, "uniform": encoded(dispatch.uniform)}


def encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()
