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
    ranges = {var.name: scope.interval(var) for var in extent.variables}
    unknown = sum(math.isinf(high) for _, high in ranges.values())
    # Arrays of more axes are not larger for it, so the unknown extents share one guess.
    each = round(TYPICAL_EXTENT ** min(2 / max(unknown, 1), 1))
    guesses = {n: max(low, each) if math.isinf(high) else high for n, (low, high) in ranges.items()}
    return max(int(evaluate(extent, guesses)), 1)


def large(tensors: Sequence[g.Tensor], scope: Scope) -> list[g.Tensor]:
    """The tensors whose traffic matters, the largest first."""
    sizes = {t.name: typical(product(t.shape), scope) for t in tensors}
    least = max(sizes.values(), default=0) / NEGLIGIBLE
    return sorted((t for t in tensors if sizes[t.name] >= least), key=lambda t: -sizes[t.name])
