"""Guesses of size, for choices that affect speed and never results."""

from __future__ import annotations

import math
from collections.abc import Sequence

from kernel_lab.analysis.ranges import Scope
from kernel_lab.ir import graph as g
from kernel_lab.ir.evaluate import evaluate
from kernel_lab.ir.expr import Const, Expr, product

# What a named extent is taken for when the facts give it no size class.
TYPICAL_EXTENT = 1024
# A tensor that is so many times smaller than another stays in the cache.
NEGLIGIBLE = 8


def typical(extent: Expr, scope: Scope) -> int:
    if isinstance(extent, Const):
        return int(extent.value)
    guesses = {}
    for var in extent.variables:
        low, high = scope.interval(var)
        guesses[var.name] = int(high if math.isfinite(high) else max(low, TYPICAL_EXTENT))
    return max(int(evaluate(extent, guesses)), 1)


def large(tensors: Sequence[g.Tensor], scope: Scope) -> list[g.Tensor]:
    """The tensors whose traffic matters, the largest first."""
    sizes = {t.name: typical(product(t.shape), scope) for t in tensors}
    least = max(sizes.values(), default=0) / NEGLIGIBLE
    return sorted((t for t in tensors if sizes[t.name] >= least), key=lambda t: -sizes[t.name])
