from __future__ import annotations

from dataclasses import replace

import numpy as np

from kernel_lab.ir import graph as g
from kernel_lab.ir.dtypes import BOOL
from kernel_lab.ir.expr import Const, Expr, Var, all_of, apply, select
from kernel_lab.ir.names import Names
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.graph.steps import Steps
from kernel_lab.support.graphs import reachable


def index_masks(graph: g.Graph, ctx: PassContext) -> g.Graph:
    """Turn a mask of attention that is a triangle or a band into a comparison of indices.

    Before:                              After:
        mask = captured()   # np.tri(n)      mask = less_equal(iota(axis=1) - iota(axis=0), 0)

    NumPy built the mask while the function was traced, so it came as an array. As a comparison it
    costs no memory, and `lower_to_loops` can tell which tiles it rules out, and skip them.
    """
    scores = [t.args[0] for t in graph.tensors if isinstance(t, g.Attention) and not graph.kernels]
    if not scores:
        return graph
    names, made = Names.of(graph), {}

    def operands(name: str) -> tuple[str, ...]:
        return graph[name].args if isinstance(graph[name], g.Pointwise | g.View) else ()

    for name in reachable(scores, operands):
        if isinstance(mask := graph[name], g.Captured) and (steps := _band(mask, names)):
            made[name] = steps
            ctx.note(f"{name} depends only on the distance from the diagonal.")
    return graph.replacing(made)


def _band(mask: g.Captured, names: Names) -> list[g.Tensor]:
    """The steps that compute a mask, if a run of diagonals has one value and the rest another."""
    axes = [n for n, size in enumerate(mask.values.shape) if size > 1]
    values = mask.values.squeeze()
    bits = values.view(f"u{values.itemsize}")
    if len(axes) != 2 or not np.array_equal(bits[1:, 1:], bits[:-1, :-1]):
        return []
    diagonals = np.concatenate([values[:0:-1, 0], values[0]])
    ends = np.flatnonzero(np.diff(diagonals.view(bits.dtype)))
    if len(ends) not in (1, 2) or len(np.unique(diagonals.view(bits.dtype))) > 2:
        return []
    iotas = [
        replace(g.Iota(axis, **mask.header), name=names.fresh(name), dtype="int32")
        for name, axis in zip(("row", "column"), axes, strict=True)
    ]
    row, column = (Var(iota.name, iota.dtype) for iota in iotas)
    *before, last = (int(end) - len(values) + 1 for end in ends)
    inside = all_of([*(column - row > n for n in before), column - row <= last])
    within, outside = (Const(x, mask.dtype) for x in (diagonals[ends[-1]], diagonals[-1]))
    value: Expr = select(inside, within, outside)
    if mask.dtype == BOOL:
        value = inside if within.value else apply("logical_not", inside)
    *steps, result = Steps(mask, names).in_its_place(value)
    # A constant of 16 bits is a float32 in an expression.
    steps = [replace(t, dtype=mask.dtype) if t.dtype == "float32" else t for t in steps]
    return [*iotas, *steps, replace(result, dtype=mask.dtype)]
