"""Guesses of size, for choices that affect speed and never results."""

from __future__ import annotations

import math

from kernel_lab.analysis.ranges import Scope
from kernel_lab.ir import dtypes
from kernel_lab.ir import graph as g
from kernel_lab.ir.evaluate import evaluate
from kernel_lab.ir.expr import Const, Expr, product

# What a named extent is taken for when the facts give it no size class.
TYPICAL_EXTENT = 1024


def typical(extent: Expr, scope: Scope) -> int:
    if isinstance(extent, Const):
        return int(extent.value)
    guesses = {}
    for var in extent.variables:
        low, high = scope.interval(var)
        guesses[var.name] = int(high if math.isfinite(high) else max(low, TYPICAL_EXTENT))
    return max(int(evaluate(extent, guesses)), 1)


def typical_bytes(tensor: g.Tensor, scope: Scope) -> int:
    return typical(product(tensor.shape), scope) * dtypes.itemsize(tensor.dtype)


def largest_read(graph: g.Graph, segment: tuple[g.Tensor, ...]) -> g.Tensor | None:
    scope, reads = Scope.of(graph), (t for t in segment if isinstance(t, g.Read))
    return max(reads, key=lambda read: typical_bytes(read, scope), default=None)
