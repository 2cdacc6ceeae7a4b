"""Finds the foralls of a loop that fill a shared tile, and spells them as asynchronous moves."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from kernel_lab.analysis.contiguity import alignment, run_of
from kernel_lab.analysis.ranges import Scope
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import TRUE, Buffer, Cast, Const, Expr, Load, Select, all_of, static
from kernel_lab.ir.names import Names
from kernel_lab.ir.traversal import bound_in, located, substitute
from kernel_lab.passes.kernel.editing import only_store


class Copy(NamedTuple):
    given: k.Forall
    tile: Buffer
    wide: k.Forall | None = None
    """The forall with an asynchronous move in each iteration."""
    obstacle: str = ""
    """Why there is none."""


def copies_in(loop: k.For, scope: Scope, names: Names, unfit: Container[Buffer]) -> list[Copy]:
    """`unfit` are the arrays that are unaligned, or that the kernel writes."""
    scope, found = scope.enter(loop), []
    own = bound_in(loop.body)
    for stmt in loop.body:
        scope.learn(stmt)
        if not (isinstance(stmt, k.Forall) and (store := only_store(stmt.body, "shared"))):
            continue
        if (store.indices, store.buffer.shape) != (stmt.vars, stmt.extents):
            continue  # It does not fill the whole tile.
        source, guard = _as_load(scope.expand(store.value, own), store.buffer.dtype)
        wide, later = None, own - set(stmt.vars)
        if not (source and source.buffer.space == "global"):
            obstacle = "its values are computed, and not only copied"
        elif source.buffer in unfit:
            obstacle = f"{source.buffer.name} is unaligned, or this kernel writes it"
        elif any(not x.is_pure or x.variables & later for x in (guard, *source.indices)):
            obstacle = "its indices depend on values that are not known ahead"
        else:
            wide = _in_vectors(stmt, store.buffer, source, guard, scope, names)
            obstacle = f"the rows of {source.buffer.name} are not aligned runs of several elements"
        wide = wide and located([wide], store.origin)[0]
        found.append(Copy(stmt, store.buffer, wide, obstacle))
    return found


def _as_load(value: Expr, dtype: str) -> tuple[Load | None, Expr]:
    """The element that a value is where a condition holds, if it is 0 elsewhere."""
    match value:
        case Load(buffer) if buffer.dtype == dtype:
            return value, TRUE
        case Cast(operand, to) if to == dtype:
            return _as_load(operand, dtype)
        case Select(condition, then, Const() as zero) if repr(zero.value) in ("0", "0.0"):
            source, guard = _as_load(then, dtype)
            return source, all_of([condition, guard])
    return None, TRUE


def _in_vectors(
    forall: k.Forall, tile: Buffer, source: Load, guard: Expr, scope: Scope, names: Names
) -> k.Forall | None:
    """Copy by the widest vectors that are aligned, and that the guard does not split."""
    (*leading, last), (*rows, columns) = forall.vars, forall.extents
    item, lane = names.var(f"{last.name}v"), names.var("v")
    for lanes in (size // tile.itemsize for size in (16, 8, 4)):
        if lanes < 2 or tile.padding or (static(columns) or 1) % lanes:
            continue
        wide = k.Forall((*leading, item), (*rows, columns // lanes), ())
        inner = scope.enter(wide)
        inner.count(lane, Const(lanes))
        mask, *at = map(
            inner.simplify, substitute((guard, *source.indices), {last: item * lanes + lane})
        )
        run = run_of(inner, source.buffer.offset(tuple(at)), lane, lanes)
        is_a_vector = run and run.step == 1 and alignment(inner, run.start) % lanes == 0
        if run and is_a_vector and lane not in mask.variables:
            start = (*at[:-1], inner.simplify(at[-1] - lane))
            start = (run.start,) if any(lane in x.variables for x in start) else start
            move = k.AsyncMove(tile, (*leading, item * lanes), source.buffer, start, lanes, mask)
            return k.Forall(wide.vars, wide.extents, (move,))
    return None
