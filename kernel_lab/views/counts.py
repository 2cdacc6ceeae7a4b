"""A stage's profile, as the few figures that the views put side by side."""

from __future__ import annotations

import math

from kernel_lab.driver.program import Program, compilation_of
from kernel_lab.driver.stage import Stage
from kernel_lab.errors import Error
from kernel_lab.ir.evaluate import extents
from kernel_lab.runtime import Resources, occupancy_of
from kernel_lab.runtime.sass import typical_route
from kernel_lab.simulator import Profile
from kernel_lab.simulator.work import LineCounts
from kernel_lab.support.formatting import show_bytes
from kernel_lab.target import Target
from kernel_lab.views.inputs import Inputs

# A click on a tab should not start a simulation of minutes, and what is counted unasked, for an
# exported page or a printed diff, should take seconds.
MAX_ELEMENTS, MAX_ELEMENTS_UNASKED = 1 << 24, 1 << 20

Total = tuple[str, str, str]
"""A figure's label, its value and its meaning."""


def largest_array(program: Program, inputs: Inputs) -> int:
    arrays = compilation_of(program).module.arrays
    return max((math.prod(extents(it.buffer.shape, inputs.scalars)) for it in arrays), default=0)


def require_small(program: Program, inputs: Inputs, limit: int, job: str, method: str) -> None:
    if (count := largest_array(program, inputs)) > limit:
        raise Error(
            f"{job} runs the simulator, which is slow on {count:,} elements. Compile for "
            f"smaller arrays, or call {method}(...) and wait."
        )


def profile_of(program: Program, stage: Stage, inputs: Inputs, limit: int) -> Profile:
    require_small(program, inputs, limit, "Counting", "prog.profile")
    return stage.profile(*inputs.make())


def at_sizes(program: Program, inputs: Inputs) -> str:
    symbols = compilation_of(program).module.symbols
    named = ", ".join(f"{var.name} = {inputs.scalars[var.name]}" for var in symbols)
    return f" With {named}." if named else ""


def totals(profile: Profile) -> list[Total]:
    over_floor = f"{profile.dram_bytes / profile.floor_bytes:.2f}" if profile.floor_bytes else "-"
    rows = [
        ("launches", f"{profile.launches:,}", "Kernel launches"),
        ("memsets", f"{profile.memsets:,}", "Memsets that clear temporaries before the launches"),
        ("DRAM", show_bytes(profile.dram_bytes), "Bytes moved, with a perfect cache"),
        ("over the floor", over_floor, "Against moving each argument and result once"),
        ("requested", show_bytes(profile.requested_bytes), "Bytes moved, with no cache"),
        ("coalescing", f"{profile.coalescing:.0%}", "The share of requested bytes that is used"),
        ("bank conflicts", f"{profile.bank_conflicts:.2f}", "Extra passes for each shared access"),
        ("atomic conflicts", f"{profile.atomic_conflicts:.2f}", "Extra turns for each atomic"),
        ("shared", show_bytes(profile.shared_bytes), "Shared memory of one block"),
        ("barriers", f"{profile.barriers:,}", "Barriers that one block executes"),
    ]
    if profile.tensor_core_flops:
        share = profile.tensor_core_flops / (profile.tensor_core_flops + profile.flops)
        rows.append(("on tensor cores", f"{share:.0%}", "Their share of all flops"))
    return rows


def work_of(line: LineCounts) -> dict[str, float]:
    return {name: count for name, count in vars(line).items() if isinstance(count, int | float)}


def usage(kernel: Resources) -> list[Total]:
    held = occupancy_of(kernel)
    return [
        ("threads", f"{kernel.threads:,}", "Threads of one block"),
        ("registers", f"{kernel.registers}", "Registers of one thread"),
        ("spilled", show_bytes(kernel.spill_bytes), "Local memory of one thread"),
        ("shared", show_bytes(kernel.shared_bytes), "Shared memory of one block, if it is fixed"),
        ("resident blocks", f"{held.blocks}", "Blocks that a multiprocessor holds at once"),
        (
            "occupancy",
            f"{held.share:.0%}",
            "Their warps, over the most that it holds, in a large launch",
        ),
        ("resident input", show_bytes(held.resident_bytes), "What those blocks load at a time"),
        ("limited by", held.limited_by, "What leaves no room for another block"),
    ]


def first_limit(kernel: Resources, target: Target) -> str:
    """Which limit a kernel meets first: the memory's bandwidth, or the issue of instructions."""
    try:
        route = typical_route(kernel.sass)
    except Error:  # There is PTX without a disassembler.
        return ""
    moved = route.loaded_bytes + route.stored_bytes
    if not (moved and target.multiprocessor):
        return ""
    rate, budget = route.instructions / moved, target.multiprocessor.instructions_a_byte
    return (
        f"Bound by {'instructions' if rate > budget else 'memory'}, by count: {rate:.1f} "
        f"instructions a byte, where {target.arch} can issue about {budget:.0f}."
    )
