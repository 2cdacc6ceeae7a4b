from __future__ import annotations

import math
from dataclasses import replace
from functools import cache

from kernel_lab.analysis.positions import Positions
from kernel_lab.analysis.ranges import Scope
from kernel_lab.ir import dtypes
from kernel_lab.ir import graph as g
from kernel_lab.ir.domain import Domain, axes_of
from kernel_lab.ir.expr import ZERO, Const, Var, apply, select
from kernel_lab.ir.names import Names, OperatorNames
from kernel_lab.ir.operator import Operator, sides
from kernel_lab.passes.configs.defaults import stays_on_chip
from kernel_lab.passes.configs.problems import UNBOUNDED, Lines, Room
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.graph.canonicalize import without_dead
from kernel_lab.passes.graph.steps import Steps
from kernel_lab.passes.tiling import as_lines


def online_softmax(graph: g.Graph, ctx: PassContext) -> g.Graph:
    """Find a line's maximum and its sum of exponentials in one read, where it is too long to keep.

    Before:                              After:
        m = maximum.reduce(x)                m, s = max_and_sum.reduce(x, 1)
        s = add.reduce(exp(x - m))

    The sum seems to need the maximum first. But a sum that was taken below one maximum becomes the
    sum below a greater one when it is multiplied by exp(old - new). So pairs of a maximum and a sum
    combine associatively, and each element is such a pair: (x, 1).
    """
    if graph.kernels or not ctx.options.fuse:
        return graph
    found = ((total, _maximum_below(graph, total)) for total in graph.tensors)
    pairs = {m.name: total for total, m in found if m and _is_too_long(graph, m, ctx)}
    if not pairs:
        return graph
    names, made = Names.of(graph), dict[str, list[g.Tensor]]()
    operators = OperatorNames(names)
    for name, total in pairs.items():
        peak, x = graph[name], graph[graph[name].args[0]]
        assert isinstance(peak, g.Reduction) and isinstance(total, g.Reduction)
        ones = replace(g.Full(Const(1, x.dtype), **x.header), name=names.fresh("ones"))
        op, args = operators.named(_max_and_sum(x.dtype)), (x.name, ones.name)
        sums = replace(total, op=op, args=args, component=1, name=names.fresh("sum"), cut="")
        peaks = replace(sums, component=0, name=names.fresh("peak"))
        m, s = Var(peaks.name, x.dtype), Var(sums.name, x.dtype)
        # Where the maximum is not finite, NumPy's x - m has a NaN.
        is_lost = apply("logical_or", apply("isinf", m), apply("isnan", m))
        as_numpy = Steps(total, names).in_its_place(select(is_lost, Const(math.nan, x.dtype), s))
        made[name] = [ones, replace(peak, op=op, args=args)]
        made[total.name] = [peaks, sums, *as_numpy]
        ctx.note(f"{name} and {total.name} are now one reduction, so {x.name} is read once less.")
    return without_dead(graph.replacing(made))


def _maximum_below(graph: g.Graph, total: g.Tensor) -> g.Reduction | None:
    """The `m` of a sum of `exp(x - m)`, if it is the maximum of the same lines of `x`."""
    if not (isinstance(total, g.Reduction) and total.op == "add"):
        return None
    operand: g.Tensor = total
    for op in "exp", "subtract":
        operand = graph[operand.args[0]]
        if not (isinstance(operand, g.Pointwise) and operand.op == op) or operand.cut:
            return None
    x, m = map(graph.__getitem__, operand.args)
    way = own = Domain(axes_of(x.shape))
    while isinstance(m, g.View) and m.fill is None:
        way, m = m.from_root(then=way), graph[m.args[0]]
    if not (
        isinstance(m, g.Reduction) and (m.op, m.args, m.axes) == ("maximum", (x.name,), total.axes)
    ):
        return None
    at = Positions(graph)
    line = (
        ZERO if n in m.axes else i
        for n, i in enumerate(at(own).indices)
        if m.keepdims or n not in m.axes
    )
    return m if at(way).indices == tuple(line) and x.dtype in dtypes.WIDE_FLOATS else None


def _is_too_long(graph: g.Graph, peak: g.Reduction, ctx: PassContext) -> bool:
    x, scope = graph[peak.args[0]], Scope.of(graph)
    outer, inner = g.around(len(x.shape), peak.axes)
    loops, size = as_lines(x.shape, [outer, peak.axes, inner], scope), dtypes.itemsize(x.dtype)
    lines = Lines.of(ctx.target, "persistent", loops, scope, size)
    return 0 < lines.length.size < UNBOUNDED and not stays_on_chip(lines, Room.of([size]))


@cache
def _max_and_sum(dtype: str) -> Operator:
    earlier, later = sides([dtype, dtype])
    (m, s), (own_m, own_s) = earlier, later
    high, low, scale, rises = *(Var(f"t{n}", dtype) for n in range(3)), Var("t3", dtypes.BOOL)
    is_nothing = apply("equal", low, -math.inf)
    bindings = (
        (high, apply("maximum", m, own_m)),
        (low, apply("minimum", m, own_m)),
        (scale, select(is_nothing, Const(0, dtype), apply("exp", low - high))),
        (rises, own_m > m),
    )
    results = high, select(rises, s, own_s) * scale + select(rises, own_s, s)
    identity = Const(-math.inf, dtype), Const(0, dtype)
    return Operator("max_and_sum", earlier, later, bindings, results, identity, commutes=True)
