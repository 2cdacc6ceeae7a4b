"""A call's CUDA launches as plain numbers, independent of the library that launches them."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from kernel_lab.analysis.divergence import refuse_missed_barriers
from kernel_lab.analysis.launches import Launch, check_limits, check_shared, plan
from kernel_lab.codegen.cuda.printer import aligned
from kernel_lab.codegen.source import Kernel, Source
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import NUMPY
from kernel_lab.runtime.device import Scalars
from kernel_lab.support.integers import round_up
from kernel_lab.target import Target

ALIGNMENT = 256
"""The alignment of an allocation. Temporaries that share one still share no cache line."""


class CudaLaunch(NamedTuple):
    kernel: Kernel
    arrays: tuple[str, ...]
    blocks: int
    threads: int
    dynamic_bytes: int
    values: tuple[Any, ...]
    """The arguments after the pointers, each a NumPy scalar of the parameter's type."""


class Call(NamedTuple):
    temporaries: dict[str, int]
    """The bytes of each that need not be cleared."""
    zeroed: dict[str, slice]
    """The others share one allocation, which one memset clears."""
    zeroed_bytes: int
    launches: list[CudaLaunch]


def prepare(module: k.Module, source: Source, scalars: Scalars, target: Target) -> Call:
    made = plan(module, scalars, target)
    temporaries, zeroed, end = {}, {}, 0
    for alloc, shape in made.temporaries:
        size = math.prod(shape) * alloc.buffer.itemsize
        if alloc.zeroed and size:
            start = round_up(end, ALIGNMENT)
            end = start + size
            zeroed[alloc.buffer.name] = slice(start, end)
        else:
            temporaries[alloc.buffer.name] = size
    launches = [_launch(module, source.kernels[one.number], one, target) for one in made.launches]
    return Call(temporaries, zeroed, end, launches)


def _launch(module: k.Module, kernel: Kernel, launch: Launch, target: Target) -> CudaLaunch:
    check_limits(launch, target)
    refuse_missed_barriers(launch)
    values = [NUMPY[module.storable(v.dtype)].type(launch.scalars[v.name]) for v in kernel.scalars]
    size = 0
    for buffer, offset_name in kernel.dynamic.items():
        if offset_name:
            values.append(NUMPY["int32"].type(size))
        size += aligned(launch.shared[buffer] * buffer.itemsize)
    check_shared(size, launch.grid, target)
    arrays = tuple(launch.given(buffer).name for buffer in kernel.buffers)
    return CudaLaunch(kernel, arrays, launch.blocks, launch.grid.threads, size, tuple(values))
