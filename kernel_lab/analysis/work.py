"""Limits on the size of a scan or a reduction. Memory sets no limit: a broadcast takes no room."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

from kernel_lab.analysis.ranges import Scope
from kernel_lab.errors import Error
from kernel_lab.ir import graph as g
from kernel_lab.ir import kernel as k
from kernel_lab.ir.evaluate import evaluate
from kernel_lab.ir.expr import Expr

MAX_ELEMENTS = 2**40
"""More than any device's memory holds."""
MAX_SIMULATED = 2**32
"""The most work that is simulated, which takes some minutes."""


def check_compiled(graph: g.Graph) -> None:
    """A large call has its own specialization, whose facts say how large the named extents are."""
    scope = Scope.of(graph)

    def size(extent: Expr) -> float:
        low, high = scope.interval(extent)
        return max(low if math.isinf(high) else high, 0)

    _check(graph, size, MAX_ELEMENTS, "the limit")


def check_simulated(ir: g.Graph | k.Module, scalars: Mapping[str, Any]) -> None:
    if isinstance(ir, g.Graph):
        _check(ir, lambda n: evaluate(n, scalars), MAX_SIMULATED, "the simulator's limit")


def _check(graph: g.Graph, size: Callable[[Expr], Any], limit: int, whose: str) -> None:
    for tensor in graph.tensors:
        if isinstance(tensor, g.Accumulate | g.Reduction):
            count = math.prod(int(size(n)) for n in graph[tensor.args[0]].shape)
            if count > limit:
                kind = "scan" if isinstance(tensor, g.Accumulate) else "reduction"
                raise Error(
                    f"This {kind} goes through some {count:,} elements, and {whose} is "
                    f"{limit:,}. Reduce before you broadcast, or work in smaller parts.",
                    tensor.origin,
                )
