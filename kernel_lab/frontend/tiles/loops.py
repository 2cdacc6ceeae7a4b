"""What a `for` can run over, apart from the loops that `T` names."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kernel_lab.errors import Error
from kernel_lab.frontend.tiles.builder import Builder
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import ONE, ZERO, Expr, Var
from kernel_lab.ir.polynomial import normalize

MAX_ITEMS = 1024
ITERATORS = (reversed, enumerate, zip)


@dataclass(frozen=True)
class Loop:
    """What a `for` runs over: the indices that it gives, and the statement around its body."""

    rank: int
    around: Callable[[tuple[Var, ...], k.Body], k.Stmt]
    is_parallel: bool = False
    backward: Callable[[], Loop] | None = None
    is_single: bool = False
    """Whether the loop's only index is 0."""


def counted(b: Builder, kind: k.LoopKind, *bounds: Any, stages: int = 1) -> Loop:
    if not 1 <= len(bounds) <= 3:
        raise Error("A range has a stop, or a start, a stop and perhaps a step.")
    given = [b.index(bound) for bound in bounds]
    # Python evaluates a range once, and a device would do so on every trip.
    given = [x if x.is_pure or not b.folds else b.let("bound", x) for x in given]
    start, stop, step, *_ = (ZERO, *given, ONE) if len(given) == 1 else (*given, ONE)
    return _range(kind, start, stop, step, stages)


def _range(kind: k.LoopKind, start: Expr, stop: Expr, step: Expr, stages: int = 1) -> Loop:
    def around(indices: tuple[Var, ...], body: k.Body) -> k.For:
        return k.For(indices[0], stop, body, kind, start, step, stages)

    def backward() -> Loop:
        minus_trips = (start - stop) // step
        last = start - (minus_trips + 1) * step
        return _range(kind, normalize(last), normalize(start - step), normalize(-step))

    is_single = (start, stop, step) == (ZERO, ONE, ONE)
    return Loop(1, around, False, None if kind == "vector" else backward, is_single)


def iterate(function: Any, args: list[Any], named: dict[str, Any]) -> Any:
    """Call one of `ITERATORS`. A reversed range stays a loop, and anything else becomes a tuple."""
    match args:
        case [range() as forward] if function is reversed:
            return forward[::-1]
        case [Loop(backward=backward)] if function is reversed and backward:
            return backward()
    if any(isinstance(arg, Loop) for arg in args):
        raise Error(f"{function.__name__} cannot take this loop. Loop over range, and index.")
    items = tuple(itertools.islice(function(*args, **named), MAX_ITEMS + 1))
    if len(items) > MAX_ITEMS:
        raise Error(
            f"A loop over {function.__name__} is unrolled, so it may have only {MAX_ITEMS:,} "
            "items. Loop over range, and index."
        )
    return items
