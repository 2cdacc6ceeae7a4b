"""Which values may be an infinity or a NaN that the program itself put there.

WGSL lets a driver assume that no float is infinite, and turn one into anything. But a maximum of
finite data starts from -inf. So wherever such a constant may flow, floats are held and compared as
their bits, and the driver sees only integers.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator

from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import FLOATS, is_packed
from kernel_lab.ir.expr import Buffer, Const, Expr, Load, Op, Select, Var
from kernel_lab.ir.traversal import find_all, grids, statements
from kernel_lab.support.graphs import reachable

Holder = Var | Buffer
_CHOICES = ("maximum", "minimum", "negative")
"""The operations whose result is one of their operands, but for the sign."""
_CONSTANTS = "constants"


class Infinities:
    def __init__(self, module: k.Module) -> None:
        flows: dict[Hashable, set[Hashable]] = defaultdict(set)
        for grid in grids(module):
            for stmt in statements(grid.body):
                for source, holder in _flows(stmt):
                    flows[_key(source, grid)].add(_key(holder, grid))
        for stmt in find_all(module.body, k.Relaunch):
            for own, other in stmt.arrays.items():
                flows[own].add(other)
                flows[other].add(own)
        starts: list[Hashable] = [_CONSTANTS]
        self._reached = set(reachable(starts, flows.__getitem__))

    def reach(self, value: Expr | Buffer, grid: k.Grid) -> bool:
        return any(_key(source, grid) in self._reached for source in _sources(value))


def _key(source: Holder | Const, grid: k.Grid) -> Hashable:
    """Two kernels may use one name for unrelated values, unless it is that of an array."""
    if isinstance(source, Const):
        return _CONSTANTS
    return source if isinstance(source, Buffer) and source.space == "global" else (source, id(grid))


def _flows(stmt: k.Stmt) -> Iterator[tuple[Holder | Const, Holder]]:
    holder: Holder
    value: Expr | Buffer
    match stmt:
        case k.Let(holder, value) | k.Assign(holder, value):
            pass
        case k.Store(holder, _, value) | k.Move(holder, _, value):
            pass
        case k.Atomic(var, _, holder, _, operand):
            yield from [(holder, var)] if var else []
            value = operand or holder
        case _:
            return
    if _is_held_as_a_float(holder):
        yield from ((source, holder) for source in _sources(value))


def _sources(value: Expr | Buffer) -> Iterator[Holder | Const]:
    """What a value may be a copy of, less the finite constants."""
    match value:
        case _ if not _is_held_as_a_float(value):
            pass
        case Const() if not math.isfinite(value.value):
            yield value
        case Var() | Buffer():
            yield value
        case Load(buffer):
            yield from _sources(buffer)
        case Select(_, then, otherwise):
            yield from (*_sources(then), *_sources(otherwise))
        case Op(name, args) if name in _CHOICES:
            yield from (source for arg in args for source in _sources(arg))


def _is_held_as_a_float(value: Expr | Buffer) -> bool:
    return value.dtype in FLOATS and not (
        isinstance(value, Buffer) and is_packed(value.dtype, value.space)
    )
