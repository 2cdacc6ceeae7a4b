"""The operator of a scan or a reduction, as templates and passes use it: on bundles."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from kernel_lab.errors import Origin
from kernel_lab.frontend.tiles.builder import Builder, Macro
from kernel_lab.frontend.tiles.bundles import Bundle, each, named
from kernel_lab.ir import operations
from kernel_lab.ir.expr import Buffer, Const, Expr, apply, select
from kernel_lab.ir.operator import Operator
from kernel_lab.ir.traversal import substitute

Value = Any
"""What a name in the tile language stands for: a number, known now or only at run time."""
Array = Any
"""The same for a buffer, or a part of one."""


class Combiner:
    def __init__(self, op: str | Operator, stored: Iterable[str]) -> None:
        self.op, self.stored = op, Bundle(stored)
        """As statements name it, and the dtypes that memory holds the components in."""
        self.operator = Operator.of(op, self.stored[0])
        self.dtype, self.neutral = Bundle(self.operator.dtypes), Bundle(self.operator.identity)
        self.combine = Macro(self.emit)
        self.identity = self.neutral
        """What an exclusive scan starts with. A sum's is 0.0, but it is computed from -0.0."""
        if isinstance(op, str):
            self.identity = Bundle([Const(operations.identity(op, *self.dtype), *self.dtype)])

    @staticmethod
    def over(op: str | Operator, buffers: Iterable[Buffer]) -> Combiner:
        return Combiner(op, (buffer.dtype for buffer in buffers))

    def emit(self, b: Builder, earlier: Sequence[Expr], later: Sequence[Expr]) -> Bundle:
        """The two combined. Results get names, as one may overwrite another's operand."""
        op, given = self.operator, (*earlier, *later)
        if isinstance(self.op, str):
            return Bundle([apply(self.op, *given)])
        known: dict[Expr, Expr] = {}
        for var, value in zip((*op.earlier, *op.later), given, strict=True):
            known[var] = b.let(var.name, value) if value.operands else value
        origins = (_called_at(b.origin, op.origins.get(n)) for n in range(len(op.expressions)))
        for var, value in op.bindings:
            known[var] = b.let(var.name, substitute(value, known), at=next(origins))
        results = Bundle(substitute(op.results, known))
        return Bundle(each(b.let, named(op.name, results), results, False, Bundle(origins)))

    def starting(self, position: Expr, length: Expr, reverse: bool, value: Bundle) -> Bundle:
        """An element of an exclusive scan."""
        if self.identity == self.neutral:
            return value
        is_first = apply("equal", position, length - 1 if reverse else 0)
        return Bundle(select(is_first, *sides) for sides in zip(self.identity, value, strict=True))


def _called_at(call: Origin | None, body: Origin | None) -> Origin | None:
    """An operator's body is inlined as a helper's is."""
    if not (call and body):
        return call
    return replace(body, callers=(*body.callers, *call.lines), nodes=call.nodes)
