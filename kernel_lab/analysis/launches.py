"""Runs the host part of a module: which temporaries a call needs, and which launches it makes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from kernel_lab.analysis.walker import Threads, Walker
from kernel_lab.errors import Error
from kernel_lab.ir import kernel as k
from kernel_lab.ir.evaluate import evaluate, extents, is_known
from kernel_lab.ir.expr import Buffer, Expr
from kernel_lab.ir.traversal import find_all, grids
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
    """The arrays that a `Relaunch` gives the grid in place of its own."""

    def given(self, buffer: Buffer) -> Buffer:
        return self.arrays.get(buffer, buffer)

    @property
    def blocks(self) -> int:
        return math.prod(self.extents)


@dataclass
class Plan:
    temporaries: list[tuple[k.Alloc, tuple[int, ...]]] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)
    """In launch order. A launch with no blocks is left out."""
    scalars: dict[str, Any] = field(default_factory=dict)
    """The value of every host variable at the end."""


def plan(module: k.Module, scalars: Mapping[str, Any], target: Target) -> Plan:
    """`scalars` has the named extents and the scalar arguments."""
    planner = _Planner(module, scalars, target)
    planner.follow(module.body, Threads())
    return planner.plan


class _Planner(Walker):
    """The host is one thread, which reads no memory."""

    def __init__(self, module: k.Module, scalars: Mapping[str, Any], target: Target) -> None:
        super().__init__(scalars)
        self.plan, self._target, self._steps = Plan(scalars=self.values), target, 0
        self._numbers = {id(grid): number for number, grid in enumerate(grids(module))}
        self._named = {grid.name: grid for grid in grids(module)}

    def knows(self, *exprs: Expr) -> bool:
        return True

    def skips_ahead(self, loop: k.For | k.While, trip: int) -> bool:
        self._steps += 1
        if self._steps > MAX_HOST_STEPS:
            raise Error(f"A loop on the host went on for {MAX_HOST_STEPS:,} trips.", loop.origin)
        return False

    def visit(self, stmt: k.Stmt, here: Threads) -> None:
        match stmt:
            case k.Assert(condition, message) if not evaluate(condition, self.values):
                cause = f"The arguments break the assertion {condition}. {message}"
                raise Error(cause.rstrip(), stmt.origin)
            case k.For(step=step) if not evaluate(step, self.values):
                raise Error(f"The step {step} is 0 for these arguments.", stmt.origin)
            case k.Alloc(buffer):
                self.plan.temporaries.append((stmt, _shape(buffer.shape, self.values, stmt)))
            case k.Grid():
                self._launch(stmt, {})
            case k.Relaunch(name):
                self._launch(self._named[name], stmt.arrays)
            case _:
                super().visit(stmt, here)

    def _launch(self, grid: k.Grid, arrays: Mapping[Buffer, Buffer]) -> None:
        if min(sides := extents(grid.extents, self.values)) > 0:
            shared, number = _shared_lengths(grid, self.values), self._numbers[id(grid)]
            size = sum(self._target.shared_size(n, b.itemsize) for b, n in shared.items())
            launch = Launch(number, grid, sides, dict(self.values), shared, size, arrays)
            self.plan.launches.append(launch)


def _shape(shape: tuple[Expr, ...], values: Mapping[str, Any], stmt: k.Alloc) -> tuple[int, ...]:
    sizes = extents(shape, values)
    if min(sizes, default=0) < 0:
        raise Error(f"{stmt.buffer.name} would have the shape {sizes}.", stmt.origin)
    return sizes


def _shared_lengths(grid: k.Grid, host: Mapping[str, Any]) -> dict[Buffer, int]:
    allocations = [it for it in find_all(grid.body, k.Alloc) if it.buffer.space == "shared"]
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
