"""The tiles of keys in which a mask may leave a score above -inf, as far as its indices tell."""

from __future__ import annotations

import math
from collections.abc import Iterator

from kernel_lab.analysis.algebra import gap_of
from kernel_lab.analysis.indexing import Indexer
from kernel_lab.analysis.products import is_rearranged
from kernel_lab.ir import graph as g
from kernel_lab.ir.dtypes import FLOATS, INDEX
from kernel_lab.ir.expr import ZERO, Cast, Const, Expr, Var, apply
from kernel_lab.ir.polynomial import Polynomial, term
from kernel_lab.passes.tile_loops import TileLoops

_ROW, _KEY, _STEP = Var("the row"), Var("the key"), Var("the step")
_OPPOSITES = {"less": "greater_equal", "greater": "less_equal"}
_OPPOSITES |= {b: a for a, b in _OPPOSITES.items()}
MAX_OFFSET = 2**24
"""Sums of indices and such constants cannot wrap."""


def visible_steps(graph: g.Graph, scores: g.Tensor, loops: TileLoops) -> tuple[Expr, Expr | None]:
    """The block's first step, and the end of its steps if that may come early."""
    start: Expr = ZERO
    scope, stop = loops.b.scope.copy(), None
    for var, extent in (_ROW, loops.shape[0]), (_KEY, loops.depth), (_STEP, loops.depth_count):
        scope.count(var, extent)
    mask = _Mask(graph, Indexer(loops.at_term(_ROW, _KEY, _STEP), scope))
    for gap in filter(None, map(gap_of, mask.visible(scores))):
        gap = scope.polynomial(gap.expr())
        slope = gap.terms.get((_STEP,), 0)
        within = Polynomial(t for t in gap if all(x.variables <= {_ROW, _KEY} for x in t[0]))
        rest = (gap - within - term((_STEP,), slope)).expr()
        if slope and rest.variables.isdisjoint({_ROW, _KEY, _STEP}):
            # Some element of the tile must have: slope * step + rest + within >= 0.
            most = rest + int(scope.range_of(within)[1])
            if slope < 0:
                stop = apply("minimum", stop or loops.depth_count, most // -slope + 1)
            else:
                start = apply("maximum", start, (slope - 1 - most) // slope)
    stop = stop and scope.simplify(stop)
    return scope.simplify(start), None if stop is loops.depth_count else stop


class _Mask:
    def __init__(self, graph: g.Graph, at: Indexer) -> None:
        self._graph, self._at, self._seen = graph, at, set[object]()

    def visible(self, scores: g.Tensor) -> Iterator[Expr]:
        """Conditions on the indices, without any of which a score is -inf."""
        op, args = self._parts(scores)
        if not self._is_new(scores.name):
            return
        match op, [self._constant(arg) for arg in args]:
            case "where", [_, then, otherwise] if -math.inf in (then, otherwise):
                yield from self._holds(args[0], otherwise == -math.inf)
                yield from self.visible(args[1 if otherwise == -math.inf else 2])
            case "add", _:
                for arg in args:
                    yield from self.visible(arg)
            case "multiply", [float(factor), _] if 0 < factor < math.inf:
                yield from self.visible(args[1])
            case (("multiply" | "divide"), [_, float(factor)]) if 0 < factor < math.inf:
                yield from self.visible(args[0])
            case (("subtract" | "astype"), _):
                yield from self.visible(args[0])

    def _holds(self, test: g.Tensor, outcome: bool) -> Iterator[Expr]:
        op, args = self._parts(test)
        if not self._is_new((test.name, outcome)):
            return
        if op == "logical_not":
            yield from self._holds(args[0], not outcome)
        elif op == ("logical_and" if outcome else "logical_or"):
            for arg in args:
                yield from self._holds(arg, outcome)
        elif op in _OPPOSITES and (a := self._index(args[0])) and (b := self._index(args[1])):
            yield apply(op if outcome else _OPPOSITES[op], a, b)

    def _index(self, tensor: g.Tensor, depth: int = 0) -> Expr | None:
        op, args = self._parts(tensor)
        if tensor.dtype not in ("int32", "int64") or depth > 8:
            return None
        match self._source(tensor):
            case g.Iota(axis) as iota:
                return self._at(iota.scheduled).indices[axis]
            case g.Full(Const(value)) if abs(value) < MAX_OFFSET:
                return Const(value)
            case g.Full(Cast(extent)) if extent.dtype == INDEX:
                return extent
        if op not in ("add", "subtract", "astype"):
            return None
        operands = [x for arg in args if (x := self._index(arg, depth + 1))]
        if len(operands) < len(args):
            return None
        return operands[0] if op == "astype" else apply(op, *operands)

    def _is_new(self, key: object) -> bool:
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def _source(self, tensor: g.Tensor) -> g.Tensor:
        return self._source(self._graph[tensor.args[0]]) if is_rearranged(tensor) else tensor

    def _parts(self, tensor: g.Tensor) -> tuple[str, list[g.Tensor]]:
        if not isinstance(source := self._source(tensor), g.Pointwise):
            return "", []
        return source.op, [self._graph[name] for name in source.args]

    def _constant(self, tensor: g.Tensor) -> float | None:
        match self._source(tensor):
            case g.Full(Const(value)) if tensor.dtype in FLOATS:
                return float(value)
        return None
