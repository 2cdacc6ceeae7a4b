"""A call's WebGPU dispatches as plain data, independent of the library that submits them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kernel_lab.analysis.launches import Launch
from kernel_lab.analysis.uniformity import Uniformity
from kernel_lab.codegen.source import Kernel
from kernel_lab.errors import Error
from kernel_lab.ir import kernel as k
from kernel_lab.ir.traversal import find_all, grids
from kernel_lab.runtime.webgpu_memory import part_name, stored_dtype
from kernel_lab.support.integers import ceil_div
from kernel_lab.support.notices import announce
from kernel_lab.target import VECTOR_BYTES, WEBGPU, Target

# A dispatch, unlike clear_buffer, can stand within the pass that is timed.
CLEAR = """
@group(0) @binding(0) var<storage, read_write> words: array<vec4u>;

@compute @workgroup_size(256)
fn clear(@builtin(global_invocation_id) at: vec3u, @builtin(num_workgroups) groups: vec3u) {
    for (var i = at.x; i < arrayLength(&words); i += groups.x * 256) { words[i] = vec4u(); }
}
"""


class Dispatch(NamedTuple):
    entry: str
    constants: dict[str, int]
    """The value of each `override`."""
    buffers: list[str]
    kinds: list[str]
    """The type of each binding: the buffers', and then the uniform's if there is one."""
    uniform: bytes
    sides: tuple[int, int]


def dispatch_of(module: k.Module, kernel: Kernel, launch: Launch, target: Target) -> Dispatch:
    constants = {name: max(launch.shared[buffer], 1) for buffer, name in kernel.dynamic.items()}
    kinds = ["storage" if b in kernel.written else "read-only-storage" for b in kernel.buffers]
    uniform = b""
    if kernel.scalars:
        fields = [("", stored_dtype(var.dtype, module.index)) for var in kernel.scalars]
        values = tuple(np.asarray(launch.scalars[var.name])[()] for var in kernel.scalars)
        uniform = np.array([values], np.dtype(fields, align=True)).tobytes()
        kinds.append("uniform")
    rows = ceil_div(launch.blocks, target.max_grid_side)
    sides = ceil_div(launch.blocks, rows), rows
    names = [
        part_name(launch.given(buffer).name, kernel.buffers[:n].count(buffer))
        if kernel.buffers.count(buffer) > 1
        else launch.given(buffer).name
        for n, buffer in enumerate(kernel.buffers)
    ]
    return Dispatch(kernel.name, constants, names, kinds, uniform, sides)


def clearing(name: str, size: int) -> Dispatch:
    blocks = min(ceil_div(size, WEBGPU.max_threads * VECTOR_BYTES), WEBGPU.max_grid_side)
    return Dispatch("clear", {}, [name], ["storage"], b"", (blocks, 1))


def announce_prints(module: k.Module) -> None:
    if find_all(module.body, k.Print):
        announce(
            f"WebGPU cannot print, so {module.name} runs without. To see the lines, pass on='sim'."
        )


def require_uniform_barriers(module: k.Module) -> None:
    """Refuse a barrier in divergent control flow. Some adapters accept one, and then misbehave."""
    for grid in grids(module):
        barriers = find_all(grid.body, k.Barrier)
        for barrier in filter(Uniformity(grid).is_divergent, barriers) if barriers else ():
            raise Error(
                "This needs a barrier in divergent flow: some threads of a block may miss it, "
                "which WebGPU forbids. Move it out of any branch or loop that depends on the "
                "thread. prog.check shows which threads miss it.",
                barrier.origin,
            )
