"""How much of each array a call can touch, found without running it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Mapping
from typing import Any

from kernel_lab.analysis.launches import plan
from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import accesses
from kernel_lab.ir.evaluate import extents, is_known
from kernel_lab.ir.expr import Buffer
from kernel_lab.ir.traversal import blocks
from kernel_lab.target import Target


def bytes_out_of_reach(
    module: k.Module, scalars: Mapping[str, Any], target: Target, captured: Container[str]
) -> int:
    """The bytes of arguments that outnumber the accesses to them, as in a gather's large table.

    The module is at thread level.
    """
    counts: dict[Buffer, float] = defaultdict(float)

    def count(body: k.Body, times: float, known: Mapping[str, Any]) -> None:
        for stmt in body:
            for access in accesses(stmt):
                counts[access.buffer] += times * access.lanes
            if trips := _trips(stmt, known):
                for block in blocks(stmt):
                    count(block, times * trips, known)

    for launch in plan(module, scalars, target).launches:
        count(launch.grid.body, launch.blocks * launch.grid.threads, launch.scalars)
    buffers = (param.buffer for param in module.arrays if param.name not in captured)
    spare = ((math.prod(extents(b.shape, scalars)) - counts[b]) * b.itemsize for b in buffers)
    return int(sum(max(size, 0) for size in spare))


def _trips(stmt: k.Stmt, known: Mapping[str, Any]) -> float:
    if not isinstance(stmt, k.For):
        return math.inf if isinstance(stmt, k.While) else 1
    ends = stmt.start, stmt.stop, stmt.step
    if not all(end.is_pure and is_known(end, known) for end in ends):
        return math.inf
    start, stop, step = extents(ends, known)
    return len(range(start, stop, step)) if step else math.inf
