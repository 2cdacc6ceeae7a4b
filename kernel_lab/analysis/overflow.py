"""Whether a kernel's index arithmetic is seen to leave 32 bits, as a hash or a resampling may."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from kernel_lab.analysis.bounds import Interval
from kernel_lab.analysis.ranges import Scope
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import INDEX
from kernel_lab.ir.expr import Expr
from kernel_lab.ir.traversal import operands


def overflows(module: k.Module, scalars: Mapping[str, Any]) -> bool:
    """`scalars` has those named extents that are known. What has no known bound is let pass."""
    start = Scope.of(module)
    start.ranges |= {v: (scalars[v.name],) * 2 for v in module.symbols if v.name in scalars}
    start.ranges |= _ranges_of_locals(module.body, start.copy())
    visits = start.walk(module.body)
    return any(_is_large(operand, scope) for stmt, scope in visits for operand in operands(stmt))


def _ranges_of_locals(body: k.Body, start: Scope) -> dict[Expr, Interval]:
    """All that a mutable index is ever given, such as `[0, m)` for `h = (h * a + c) % m`."""
    ranges: dict[Expr, Interval] = {}
    for stmt, scope in start.walk(body):
        match stmt:
            case k.Let(var, value) | k.Assign(var, value) if var.mutable and var.dtype == INDEX:
                low, high = scope.interval(value)
                least, most = ranges.get(var, (low, high))
                ranges[var] = min(low, least), max(high, most)
    return ranges


def _is_large(expr: Expr, scope: Scope) -> bool:
    ends = scope.interval(expr) if expr.dtype == INDEX else ()
    is_beyond = any(2**31 <= abs(end) < math.inf for end in ends)
    return is_beyond or any(_is_large(operand, scope) for operand in expr.operands)
