"""Indirect accesses: an index that all lanes load from one place is loaded once, ahead of them.

    for v in T.vectorized(4):            i = ids[row]
        i = ids[row]                     for v in T.vectorized(4):
        y[row, v] = table[i, v]              y[row, v] = table[i, v]

Within the loop `i` is then a constant, so the access to `table` is seen to be contiguous.
"""

from __future__ import annotations

from dataclasses import replace

from kernel_lab.analysis.ranges import Scope
from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import written_in
from kernel_lab.ir.dtypes import is_integer
from kernel_lab.ir.expr import Const, Expr, Var
from kernel_lab.ir.traversal import bound_by, loads, map_operands, operands
from kernel_lab.passes.kernel.editing import unrolled
from kernel_lab.passes.kernel.vectorize.nests import Nest


def with_indices_loaded_first(nest: Nest, scope: Scope) -> k.Body | None:
    """The nest as plain loops around one vector loop, or None if it loads no such index."""
    hoister = _Hoister(nest)
    body = hoister.hoist(nest.body, nest.inside(scope))
    return unrolled(nest.outer, body) if hoister.has_moved_an_index_load else None


class _Hoister:
    """Loop-invariant code motion and unswitching, for the loop over the lanes."""

    def __init__(self, nest: Nest) -> None:
        self.has_moved_an_index_load = False
        self._nest, self._per_lane = nest, {nest.lane}
        self._written = written_in(nest.body)

    def hoist(self, body: k.Body, scope: Scope) -> k.Body:
        before: list[k.Stmt] = []
        kept: list[k.Stmt] = []
        for position, stmt in enumerate(body, 1):
            moved = map_operands(stmt, lambda x: scope.simplify(scope.expand(x, self._per_lane)))
            is_invariant = all(map(self._is_invariant, operands(moved)))
            is_the_only_effect = position == len(body) and all(isinstance(s, k.Let) for s in kept)
            match moved:
                case k.Let(Var(mutable=False), value) if is_invariant:
                    self.has_moved_an_index_load |= is_integer(value.dtype) and not value.is_pure
                    before.append(moved)
                case k.Assert() if is_invariant:
                    before.append(moved)
                case k.If(_, guarded, ()) if is_invariant and is_the_only_effect:
                    inner = self.hoist((*kept, *guarded), scope.copy())
                    return (*before, replace(moved, body=inner))
                case _:
                    self._per_lane.update(bound_by(stmt))
                    kept.append(stmt)
            scope.learn(stmt)
        return (*before, k.For(self._nest.lane, Const(self._nest.width), tuple(kept), "vector"))

    def _is_invariant(self, expr: Expr) -> bool:
        varies = any(var.mutable or var in self._per_lane for var in expr.variables)
        buffers = (load.buffer for load in loads(expr))
        return not varies and not any(b in self._written or b.space == "local" for b in buffers)
