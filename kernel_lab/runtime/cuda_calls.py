"""A call's CUDA launches as plain numbers, for whatever then makes them."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from kernel_lab.analysis.launches import Launch, check_limits, check_shared, plan
from kernel_lab.codegen import Kernel, Source
from kernel_lab.codegen.cuda import aligned
from kernel_lab.ir.dtypes import INDEX, NUMPY
from kernel_lab.ir.kernel import Module
from kernel_lab.runtime.device import Scalars
from kernel_lab.target import Target


class Temporary(NamedTuple):
    name: str
    size: int
    zeroed: bool


class CudaLaunch(NamedTuple):
    kernel: Kernel
    blocks: int
    threads: int
    dynamic_bytes: int
    values: tuple[Any, ...]
    """The arguments after the pointers, each a NumPy scalar of the parameter's type."""


class Call(NamedTuple):
    temporaries: list[Temporary]
    launches: list[CudaLaunch]


def prepare(module: Module, source: Source, scalars: Scalars, target: Target) -> Call:
    made = plan(module, scalars, target)
    temporaries = [
        Temporary(alloc.buffer.name, math.prod(shape) * alloc.buffer.itemsize, alloc.zeroed)
        for alloc, shape in made.temporaries
    ]
    launches = [_launch(module, source.kernels[one.number], one, target) for one in made.launches]
    return Call(temporaries, launches)


def _launch(module: Module, kernel: Kernel, launch: Launch, target: Target) -> CudaLaunch:
    check_limits(launch, target)
    values = [
        NUMPY[module.index if var.dtype == INDEX else var.dtype].type(launch.scalars[var.name])
        for var in kernel.scalars
    ]
    size = 0
    for buffer, offset_name in kernel.dynamic.items():
        if offset_name:
            values.append(NUMPY["int32"].type(size))
        size += aligned(launch.shared[buffer] * buffer.itemsize)
    check_shared(size, launch.grid, target)
    return CudaLaunch(kernel, launch.blocks, launch.grid.threads, size, tuple(values))
