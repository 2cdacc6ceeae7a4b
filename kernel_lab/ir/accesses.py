"""The memory that a statement touches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import Buffer, Expr, Load, Op, Select, apply
from kernel_lab.ir.traversal import once, operands, statements


class Access(NamedTuple):
    buffer: Buffer
    indices: tuple[Expr, ...] | None
    """None for a tile operation, which touches a whole region."""
    writes: bool
    guards: tuple[Expr, ...] = ()
    """The conditions within the statement under which it happens."""
    lanes: int = 1
    atomic: bool = False


@once
def accesses(stmt: k.Stmt) -> tuple[Access, ...]:
    """What a statement itself reads and then writes, leaving out the blocks that it holds."""
    return tuple(_accesses(stmt))


def _accesses(stmt: k.Stmt) -> Iterator[Access]:
    for operand in operands(stmt):
        yield from _reads(operand, ())
    match stmt:
        case k.Store(buffer, indices):
            yield Access(buffer, indices, True)
        case k.Move(buffer, indices, source, source_indices, lanes, mask):
            yield Access(source, source_indices, False, (mask,), lanes)
            yield Access(buffer, indices, True, (), lanes)
        case k.Atomic(_, op, buffer, indices):
            yield Access(buffer, indices, op != "load", atomic=True)
        case k.Copy(source, target):
            yield from _whole(reads=[source.buffer], writes=[target.buffer])
        case k.Scan(carry=carry):
            both = *k.tiles_of(stmt), *k.components(carry)
            yield from _whole(reads=both, writes=both)
        case k.Reduce(_, _, k.Region(buffer)):
            yield Access(buffer, None, False)
        case k.Reduce(out=out):
            yield from _whole(reads=k.tiles_of(stmt), writes=k.components(out))
        case k.Dot(left, right, total):
            yield from _whole(reads=[left, right, total], writes=[total])
        case k.WarpDot(left, right, total):
            yield from _whole(reads=[left.buffer, right, total], writes=[total])
        case k.Mma(left, right, total):
            yield from _whole([left.buffer, right.buffer, total.buffer], writes=[total.buffer])
        case k.Relaunch(_, reads, writes):
            yield from _whole(dict(reads).values(), dict(writes).values())
        case k.DivideRows(values, divisors):
            yield from _whole(reads=[values, divisors], writes=[values])
        case k.ClusterGather(own, parts):
            yield from _whole(reads=[own], writes=[parts])
        case k.LookBack(own):
            yield from _whole(reads=k.components(own), writes=k.components(own))
        case k.ThreadScan(values, totals):
            given = k.components(values)
            yield from _whole(reads=given, writes=(*given, *k.components(totals)))


def _whole(reads: Iterable[Buffer], writes: Iterable[Buffer]) -> Iterator[Access]:
    yield from (Access(buffer, None, False) for buffer in reads)
    yield from (Access(buffer, None, True) for buffer in writes)


def all_accesses(body: k.Body) -> Iterator[Access]:
    for stmt in statements(body):
        yield from accesses(stmt)


def written_in(body: k.Body) -> set[Buffer]:
    return {access.buffer for access in all_accesses(body) if access.writes}


def operand_guards(expr: Expr) -> list[tuple[Expr, ...]]:
    """For each operand, the conditions under which it is evaluated."""
    match expr:
        case Select(condition):
            return [(), (condition,), (apply("logical_not", condition),)]
        case Op("logical_and", (first, _)):
            return [(), (first,)]
        case Op("logical_or", (first, _)):
            return [(), (apply("logical_not", first),)]
    return [()] * len(expr.operands)


def _reads(expr: Expr, guards: tuple[Expr, ...]) -> Iterator[Access]:
    if not expr.is_pure:
        for operand, more in zip(expr.operands, operand_guards(expr), strict=True):
            yield from _reads(operand, guards + more)
        if isinstance(expr, Load):
            yield Access(expr.buffer, expr.indices, False, guards)
