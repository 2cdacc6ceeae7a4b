"""Runs the host part of a module: which temporaries a call needs, and which launches it makes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from kernel_lab.errors import Error
from kernel_lab.ir import kernel as k
from kernel_lab.ir.evaluate import evaluate, extents, is_known
from kernel_lab.ir.expr import Buffer, Expr
from kernel_lab.ir.traversal import grids, statements
from kernel_lab.target import Target

MAX_HOST_STEPS = 100_000


@dataclass(frozen=True)
class Launch:
    number: int
    """The position of its grid in the module's text."""
    grid: k.Grid
    extents: tuple[int, ...]
    scalars: Mapping[str, Any]
    """The value of every host variable."""
    shared: Mapping[Buffer, int]
    """The length of each shared allocation."""
    shared_bytes: int
    arrays: Mapping[Buffer, Buffer] = field(default_factory=dict)
    """Those that a `Relaunch` gives it in place of its own."""

    def given(self, buffer: Buffer) -> Buffer:
        return self.arrays.get(buffer, buffer)

    @property
    def blocks(self) -> int:
        return math.prod(self.extents)


@dataclass
class Plan:
    temporaries: list[tuple[k.Alloc, tuple[int, ...]]] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)
    """In order, without those that have no blocks."""
    scalars: dict[str, Any] = field(default_factory=dict)
    """The value of every host variable at the end."""


def plan(module: k.Module, scalars: Mapping[str, Any], target: Target) -> Plan:
    """`scalars` has the named extents and the scalar arguments."""
    values, steps = dict(scalars), iter(range(MAX_HOST_STEPS))
    made = Plan(scalars=values)
    numbers = {id(grid): number for number, grid in enumerate(grids(module))}
    named = {grid.name: grid for grid in grids(module)}

    def launch(grid: k.Grid, arrays: Mapping[Buffer, Buffer]) -> None:
        if min(sides := extents(grid.extents, values)) > 0:
            own = _launch(numbers[id(grid)], grid, sides, values, target)
            made.launches.append(replace(own, arrays=arrays) if arrays else own)

    def run(body: k.Body, within: k.Stmt | None = None) -> None:
        if within and next(steps, None) is None:
            raise Error(f"A loop on the host went on for {MAX_HOST_STEPS:,} trips.", within.origin)
        for stmt in body:
            match stmt:
                case k.Let(var, value) | k.Assign(var, value):
                    values[var.name] = evaluate(value, values)
                case k.Assert(condition, message) if not evaluate(condition, values):
                    cause = f"The arguments break the assertion {condition}. {message}"
                    raise Error(cause.rstrip(), stmt.origin)
                case k.Alloc(buffer):
                    made.temporaries.append((stmt, _shape(buffer.shape, values, stmt)))
                case k.If(condition, then, otherwise):
                    run(then if evaluate(condition, values) else otherwise)
                case k.While(condition, inner):
                    while evaluate(condition, values):
                        run(inner, stmt)
                case k.For(var, stop, inner, _, start, step):
                    first, last, stride = extents((start, stop, step), values)
                    if not stride:
                        raise Error(f"The step {step} is 0 for these arguments.", stmt.origin)
                    for values[var.name] in range(first, last, stride):
                        run(inner, stmt)
                case k.Grid():
                    launch(stmt, {})
                case k.Relaunch(name):
                    launch(named[name], stmt.arrays)

    run(module.body)
    return made


def _shape(shape: tuple[Expr, ...], values: Mapping[str, Any], stmt: k.Alloc) -> tuple[int, ...]:
    sizes = extents(shape, values)
    if min(sizes, default=0) < 0:
        raise Error(f"{stmt.buffer.name} would have the shape {sizes}.", stmt.origin)
    return sizes


def _launch(
    number: int, grid: k.Grid, sides: tuple[int, ...], host: Mapping[str, Any], target: Target
) -> Launch:
    shared = _shared_lengths(grid, host)
    size = sum(target.shared_size(length, b.itemsize) for b, length in shared.items())
    return Launch(number, grid, sides, dict(host), shared, size)


def _shared_lengths(grid: k.Grid, host: Mapping[str, Any]) -> dict[Buffer, int]:
    allocations = [
        s for s in statements(grid.body) if isinstance(s, k.Alloc) and s.buffer.space == "shared"
    ]
    is_dynamic = any(extent.variables for alloc in allocations for extent in alloc.buffer.shape)
    values = known_at_launch(grid, host) if is_dynamic else host
    lengths = {}
    for alloc in allocations:
        if not is_known(length := alloc.buffer.length, values):
            raise unknowable_size(alloc)
        _shape(alloc.buffer.shape, values, alloc)
        lengths[alloc.buffer] = int(evaluate(length, values))
    return lengths


def known_at_launch(grid: k.Grid, host: Mapping[str, Any]) -> dict[str, Any]:
    """The host's variables, and the grid's own bindings that follow from them."""
    values = dict(host)
    for stmt in grid.body:
        if isinstance(stmt, k.Let) and stmt.var.is_pure and is_known(stmt.value, values):
            values[stmt.var.name] = evaluate(stmt.value, values)
    return values


def unknowable_size(alloc: k.Alloc) -> Error:
    return Error(
        f"The size of shared buffer {alloc.buffer.name} cannot be known when the kernel is "
        "launched. It may use the arguments' shapes, and bindings of them that always run, but "
        "nothing that a block, a thread, a loop, a branch or memory decides. Use an upper bound.",
        alloc.origin,
    )


def check_limits(launch: Launch, target: Target) -> None:
    """Refuse a launch that the target could not make."""
    check_shared(launch.shared_bytes, launch.grid, target)
    if launch.blocks > min(target.max_grid_side**2, 2**31 - 1):
        raise Error(f"{launch.blocks:,} blocks are too many for {target}.", launch.grid.origin)


def check_shared(size: int, grid: k.Grid, target: Target) -> None:
    if size > target.max_shared_bytes:
        raise Error(
            f"A block needs {size:,} bytes of shared memory, and {target} has "
            f"{target.max_shared_bytes:,}. Use smaller tiles.",
            grid.origin,
        )
