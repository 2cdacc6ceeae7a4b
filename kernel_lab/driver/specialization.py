"""The facts that a program is compiled under. A call with other facts gets a specialization."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from kernel_lab.analysis.overflow import overflows
from kernel_lab.analysis.positions import Positions
from kernel_lab.analysis.products import product_of
from kernel_lab.frontend.tracing.recorder import is_of_extents
from kernel_lab.ir import graph as g
from kernel_lab.ir import kernel as k
from kernel_lab.ir.evaluate import evaluate, extents, is_known
from kernel_lab.ir.expr import Expr, apply
from kernel_lab.support.integers import power_of_two

MAX_32_BIT_ELEMENTS = 2**31 - 2**24
"""A little short of the type's range, since indices run past an array's end before a guard."""
SMALL_CALL = 1 << 14
"""A call with fewer elements takes as long as its launch, so the general program serves it."""
MAX_DIVISOR = 16
"""No larger divisor matters: 16 halves fill a sector, and 16 bytes fill a vector."""
MAX_EXACT_EXTENT = 128
"""A scan's tiling depends on the exact length of a short row, and not only on its size class."""


class Specialization(NamedTuple):
    conditions: tuple[Expr, ...] = ()
    """Divisibility and size classes."""
    unaligned: frozenset[str] = frozenset()
    is_wide: bool = False
    """Whether indices need 64 bits."""

    def __str__(self) -> str:
        unaligned = (f"an unaligned {name}" for name in sorted(self.unaligned))
        wide = ["64-bit indices"] if self.is_wide else []
        return ", ".join([*map(str, self.conditions), *unaligned, *wide])


def stated(ir: g.Graph | k.Module) -> tuple[Expr, ...]:
    """What a program assumes of its arguments."""
    if isinstance(ir, g.Graph):
        return tuple(filter(is_of_extents, ir.facts))  # The kernels' own host code checks the rest.
    arguments = {*ir.symbols, *ir.params}
    asserted = (stmt.condition for stmt in ir.body if isinstance(stmt, k.Assert))
    return tuple(condition for condition in asserted if condition.variables <= arguments)


def hold(ir: g.Graph | k.Module, scalars: Mapping[str, Any]) -> bool:
    return all(evaluate(fact, scalars) for fact in stated(ir))


def for_call(
    ir: g.Graph | k.Module, scalars: Mapping[str, Any], unaligned: frozenset[str]
) -> Specialization:
    size = largest(ir, scalars)
    conditions = tuple(_conditions(ir, scalars)) if size > SMALL_CALL or _has_a_chain(ir) else ()
    is_wide = size > MAX_32_BIT_ELEMENTS or (isinstance(ir, k.Module) and overflows(ir, scalars))
    return Specialization(conditions, unaligned, is_wide)


def _has_a_chain(ir: g.Graph | k.Module) -> bool:
    """Whether a scan's or a reduction's result meets a broadcast or another one.

    Knowing the length of a line may then save launches, which is all that a small call costs.
    """
    made: set[str] = set()
    for tensor in ir.tensors if isinstance(ir, g.Graph) else ():
        is_fed = not made.isdisjoint(tensor.args)
        if is_fed and isinstance(tensor, g.View | g.Anchor):
            return True
        if is_fed or isinstance(tensor, g.Anchor):
            made.add(tensor.name)
    return False


def general(ir: g.Graph | k.Module) -> Specialization:
    """What is known without a call: only whether static sizes already need wide indices."""
    size = largest(ir, dict.fromkeys((symbol.name for symbol in ir.symbols), 1))
    is_wide = size > MAX_32_BIT_ELEMENTS or (isinstance(ir, k.Module) and overflows(ir, {}))
    return Specialization(is_wide=is_wide)


def indexed_shapes(ir: g.Graph | k.Module) -> list[tuple[Expr, ...]]:
    """The shapes that an index runs over. The largest decides how wide indices are."""
    if isinstance(ir, g.Graph):
        at = Positions(ir)
        found = ((t, product_of(ir, t, at)) for t in ir.tensors if isinstance(t, g.Reduction))
        # No index runs over all the terms of a matrix product.
        terms = {name for t, each in found if each for name in (*t.args, each.left, each.right)}
        shapes = [tensor.shape for tensor in ir.tensors if tensor.name not in terms]
    else:
        made = (stmt.buffer for stmt in ir.body if isinstance(stmt, k.Alloc))
        shapes = [buffer.shape for buffer in (*made, *(param.buffer for param in ir.arrays))]
    return list(dict.fromkeys(shapes))


def largest(ir: g.Graph | k.Module, scalars: Mapping[str, Any]) -> int:
    shapes = indexed_shapes(ir)
    known = (shape for shape in shapes if all(is_known(extent, scalars) for extent in shape))
    return max((math.prod(extents(shape, scalars)) for shape in known), default=0)


def _conditions(ir: g.Graph | k.Module, scalars: Mapping[str, Any]) -> Iterator[Expr]:
    scanned = list(_scanned_shapes(ir)) if isinstance(ir, g.Graph) else []
    decide_tiling = {var for shape in scanned for extent in shape for var in extent.variables}
    for symbol in ir.symbols:
        value = scalars[symbol.name]
        if scanned and (value == 1 or (value <= MAX_EXACT_EXTENT and symbol in decide_tiling)):
            yield apply("equal", symbol, value)
            continue
        if (divisor := math.gcd(value, MAX_DIVISOR)) > 1:
            yield apply("equal", symbol % divisor, 0)
        if scanned:
            ceiling = power_of_two(value)
            yield from (symbol > ceiling // 2, symbol <= ceiling)


def _scanned_shapes(graph: g.Graph) -> Iterator[tuple[Expr, ...]]:
    """For each scan or reduction, the extents from its axis on."""
    for tensor in graph.tensors:
        if isinstance(tensor, g.Accumulate | g.Reduction):
            first = tensor.axis if isinstance(tensor, g.Accumulate) else tensor.axes[-1]
            yield graph[tensor.args[0]].shape[first:]


def under(ir: g.Graph | k.Module, assumed: Specialization) -> g.Graph | k.Module:
    """The program with these facts written into it, where the passes can see them."""
    index = "int64" if assumed.is_wide else ir.index
    if isinstance(ir, g.Graph):
        tensors = tuple(
            replace(t, aligned=False)
            if isinstance(t, g.Argument) and t.name in assumed.unaligned
            else t
            for t in ir.tensors
        )
        return replace(ir, tensors=tensors, facts=(*ir.facts, *assumed.conditions), index=index)
    params = tuple(
        replace(p, aligned=False) if isinstance(p, k.Param) and p.name in assumed.unaligned else p
        for p in ir.params
    )
    body = *map(k.Assert, assumed.conditions), *ir.body
    return replace(ir, params=params, body=body, index=index)
