"""Translates assignments: a name becomes a constant, a binding, a mutable local or a tile."""

from __future__ import annotations

import ast
from typing import Any

import numpy as np

from kernel_lab.errors import Error
from kernel_lab.frontend.tiles import (
    bundles,
    elementwise,
    indexing,
    ordering,
    syntax,
)
from kernel_lab.frontend.tiles.builder import Builder
from kernel_lab.frontend.tiles.bundles import Bundle
from kernel_lab.frontend.tiles.elementwise import Tile, as_tile, materialize
from kernel_lab.frontend.tiles.expressions import ExpressionParser, unsupported
from kernel_lab.ir import dtypes
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import BOOL, FLOATS, INDEX
from kernel_lab.ir.expr import THREAD, Buffer, Const, Expr, Var
from kernel_lab.ir.traversal import bound_by

_NUMBERS = (bool, int, float, np.number, np.bool_)


class AssignmentParser(ExpressionParser):
    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self.types: list[Expr] = []
        """For each mutable local with no declared type, in order, a value of its type."""
        self.is_settled = True
        """False once an assignment has widened one of `types`, so that parsing must be redone."""
        self._inferred: dict[Var, int] = {}
        self._declared = 0

    def _assignment(self, targets: list[ast.expr], node: ast.expr, again: set[str]) -> None:
        match targets, node:
            case [ast.Name(name)], ast.Call() if not self.frame.scope_of(name):
                start = len(self.b.statements)
                value = self.value(node, wanted=self.frame.renamed.get(name, name))
                parts = value if isinstance(value, Bundle) else (value,)
                made = [bound_by(stmt) for stmt in self.b.statements[start:][-len(parts) :]]
                if made == [(part,) for part in parts] and (parts[0].mutable or name not in again):
                    self.frame.scopes[-1][name] = value
                else:
                    self._bind(name, value, name in again)
            case [ast.Tuple(parts)], ast.Tuple(items) if len(parts) == len(items):
                names = {
                    item: getattr(part, "id", "_") for part, item in zip(parts, items, strict=True)
                }
                taken = again.union(["_"], *self.frame.scopes)
                wanted = {item: name for item, name in names.items() if name not in taken}
                self._assign(targets[0], self.values(items, wanted=wanted), again)
            case [ast.Subscript() as place], ast.IfExp(mask, source, ast.Constant(0)) if _is_a_move(
                *self.b.apart(lambda: self.values([place, source]))[1]
            ):
                condition, loaded, vector = self.values([mask, source, place])
                self.b.emit(indexing.move(vector, loaded, self.b.truth(condition)))
            case _:
                value = self.value(node)
                value = ordering.settled(self.b, value) if targets[1:] else value
                for target in targets:
                    self._assign(target, value, again)

    def _augment(self, target: ast.expr, op: ast.operator, node: ast.expr, again: set[str]) -> None:
        """Python finds the place, reads it, and only then evaluates the right side."""
        old = self.value(target)
        (place, old), value = self.after((indexing.place_of(old), old), node)
        if isinstance(old, Buffer | k.Region):
            self._store(
                indexing.region_of(old), _of_its_kind(self.b, old, self.operate(op, old, value))
            )
        elif isinstance(target, ast.Subscript):
            self._store(place, self.operate(op, old, value))
        else:
            self._assign(target, self.operate(op, old, value), again)

    def _assign(self, target: ast.expr, value: Any, again: set[str]) -> None:
        match target:
            case ast.Name("_") if not self.is_text:
                pass
            case ast.Name(name):
                self._bind(name, value, name in again)
            case ast.Subscript():
                value, place = self.after(value, target)
                bundles.each(self._store, indexing.place_of(place), value)
            case ast.Tuple(parts) | ast.List(parts):
                if not isinstance(value, tuple | list | range) or len(value) != len(parts):
                    given = f"{len(value)} values" if isinstance(value, tuple) else "one value"
                    raise Error(f"Cannot unpack {given} into {len(parts)} names.")
                items = tuple(map(self._under_its_name, parts, value))
                for part, item in zip(parts, ordering.settled(self.b, items), strict=True):
                    self._unpack(part, item, again)
            case _:
                raise unsupported(target)

    def _under_its_name(self, target: ast.expr, value: Any) -> Any:
        """Compute a tile before any target changes, into a fragment with its target's name."""
        if isinstance(target, ast.Name) and isinstance(value, Tile) and not value.element.is_pure:
            return materialize(self.b, value, target.id)
        return value

    def _unpack(self, target: ast.expr, value: Any, again: set[str]) -> None:
        """In `m, n = x.shape`, a new name for a named extent needs no binding."""
        match target, value:
            case ast.Name(name), Var(mutable=False) if name not in again and value is not THREAD:
                if not self.frame.scope_of(name):
                    self.frame.scopes[-1][name] = value
                    return
        self._assign(target, value, again)

    def _store(self, place: Any, value: Any) -> None:
        if not isinstance(place, k.Region | Tile):
            raise Error("Only the kernel's arrays can be assigned into.")
        if isinstance(place, k.Region) and not place.shape:
            number = self.b.scalar(value, dtypes.computed_as(place.buffer.dtype))
            self.b.emit(k.Store(place.buffer, place.at(()), number))
        elif isinstance(place, k.Region) and _is_a_move(place, value):
            self.b.emit(indexing.move(place, value))
        else:
            indexing.assign(self.b, place, value)

    def _bind(self, name: str, value: Any, is_assigned_again: bool) -> None:
        scope = self.frame.scope_of(name)
        old = scope and scope[name]
        first = old[0] if isinstance(old, Bundle) else old
        is_outer = scope is not None and scope is not self.frame.scopes[-1]
        becomes_a_tile = isinstance(value, elementwise.Array) and not is_outer
        if isinstance(first, Var) and first.mutable and not becomes_a_tile:
            bundles.each(self._update, old, value)
        elif is_outer and isinstance(old, Buffer) and old in self.b.carried and _is_own_tile(value):
            if as_tile(self.b, value).shape != as_tile(self.b, old).shape:
                raise Error(f"In a run-time loop or branch, {name} must keep its shape.")
            self._store(k.Region.whole(old), _of_its_kind(self.b, old, value))
        elif is_outer:
            raise Error(f"What {name} stands for cannot change at run time. Use a new name.")
        elif isinstance(value, Expr):
            var = self._mutable(name, value) if is_assigned_again else self.b.let(name, value)
            self.frame.scopes[-1][name] = var
        elif isinstance(value, Tile) and (is_assigned_again or not value.element.is_pure):
            self.frame.scopes[-1][name] = materialize(self.b, value, name)
        elif isinstance(value, Bundle) and isinstance(value[0], Expr):
            self.frame.scopes[-1][name] = bundles.each(
                self.b.let, bundles.named(name, value), value
            )
        else:
            self.frame.scopes[-1][name] = ordering.settled(self.b, value)

    def _make_mutable(self, stmt: ast.stmt) -> None:
        """Once a run-time loop or branch may assign a name, its value needs a place of its own."""
        scope = self.frame.scopes[-1]
        for name in sorted(syntax.assigned(stmt) & scope.keys()):
            if isinstance(old := scope[name], _NUMBERS):
                scope[name] = self._mutable(name, old)
            elif _is_own_tile(old) and old not in self.b.carried and name in syntax.rebound(stmt):
                scope[name] = materialize(self.b, as_tile(self.b, old), name)
                self.b.carried.add(scope[name])

    def _mutable(self, name: str, value: Any) -> Var:
        number, self._declared = self._declared, self._declared + 1
        if number == len(self.types):
            self.types.append(Const(0, self.b.common_type([value])))
        self._widen(number, value)
        var = self.b.let(name, self.b.scalar(value, self.types[number].dtype), mutable=True)
        self._inferred[var] = number
        return var

    def _update(self, var: Var, value: Any) -> None:
        if isinstance(value, elementwise.Array):
            raise Error(
                f"{var.name} is a number, and a run-time loop or branch cannot make it a tile. "
                "Start it as one: T.fragment(shape, dtype, fill=value)."
            )
        if var in self._inferred:
            self._widen(self._inferred[var], value)
            # Until the type has settled, a constant may not fit it.
            value = self.b.scalar(value) if not self.is_settled else value
        self.b.emit(k.Assign(var, self.b.scalar(value, var.dtype)))

    def _widen(self, number: int, value: Any) -> None:
        held = self.types[number]
        if self.is_settled or isinstance(held, Var):
            wider = self.b.either_type([held, value])
        else:  # What seems to be an index now may be a narrow integer on the next reading.
            wider = self.b.common_type([held, value])
        if (wider := dtypes.computed_as(wider)) not in (held.dtype, BOOL):
            # Unlike a 0, any index at all does not fit a narrow integer, so it stays an index.
            is_widened_to_index = wider == INDEX and held.dtype != BOOL
            self.types[number] = Var("any") if is_widened_to_index else Const(0, wider)
            self.is_settled = False


def _is_a_move(place: Any, value: Any) -> bool:
    """Whether this assignment goes between a local array and memory."""
    is_pair = isinstance(place, k.Region) and isinstance(value, k.Region) and bool(place.shape)
    return is_pair and (place.buffer.space == "local") != (value.buffer.space == "local")


def _is_own_tile(value: Any) -> bool:
    """Whether it is a value, and not a view of memory that others see."""
    is_private = isinstance(value, Buffer) and value.space in ("fragment", "local")
    return is_private or isinstance(value, Tile)


def _of_its_kind(b: Builder, array: Buffer | k.Region, value: Any) -> Any:
    """Like NumPy's `+=`, an update does not drop fractions in silence."""
    buffer = indexing.region_of(array).buffer
    if (dtype := as_tile(b, value).element.dtype) in FLOATS and buffer.dtype not in FLOATS:
        raise Error(
            f"{buffer.name} holds {buffer.dtype}, and this is {dtype}. Convert one of them."
        )
    return value
