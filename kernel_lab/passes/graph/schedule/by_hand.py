"""A schedule that the user writes."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass
from typing import Any

from kernel_lab.errors import Error, unknown
from kernel_lab.frontend.source import callers_line
from kernel_lab.ir import graph as g
from kernel_lab.ir.domain import Axes, Merge, Parallelize, Split, Transform, axes_of, reorder
from kernel_lab.ir.expr import Const, static
from kernel_lab.ir.graph_printer import Numbering
from kernel_lab.passes.context import PassContext

KINDS = ("block", "thread", "vector", "unroll")
MAX_UNROLLED = 256


@dataclass(frozen=True)
class Reference:
    """The tensor that a `schedule=` function transforms. Each method returns a new one."""

    _loops: Axes
    _transforms: tuple[Transform, ...] = ()

    def __repr__(self) -> str:
        return f"[{', '.join(map(str, Numbering().new(self._loops)))}]"

    @property
    def ndim(self) -> int:
        return len(self._loops)

    @property
    def shape(self) -> tuple[int | str, ...]:
        """The loops' extents."""
        return tuple(n.value if isinstance(n, Const) else str(n) for n, _ in self._loops)

    def merge(self, a: int, b: int) -> Reference:
        """Make one loop of two, with `a` outer. It takes the lower of their positions."""
        outer, inner = self._free(a), self._free(b)
        if outer == inner:
            raise _illegal(f"axis {a} cannot be merged with itself")
        others, low = [x for x in range(self.ndim) if x not in (outer, inner)], min(outer, inner)
        return self._then(*reorder([*others[:low], outer, inner, *others[low:]]), Merge(low))

    def split(self, axis: int, factor: int) -> Reference:
        """Make two loops of one. The inner has `factor` trips."""
        if _whole(factor) < 1:
            raise _illegal(f"a split needs a positive factor, not {factor}")
        return self._then(Split(self._free(axis), Const(_whole(factor))))

    def reorder(self, *order: int) -> Reference:
        """List the loops in a new order, by their present positions."""
        positions = [self._position(axis) for axis in order]
        if sorted(positions) != list(range(self.ndim)):
            raise _illegal(f"reorder needs each of the {self.ndim} axes once, but got {order}")
        return self._then(*reorder(positions))

    def parallelize(self, axis: int, kind: Any) -> Reference:
        if kind not in KINDS:
            raise _illegal(unknown("parallel type", kind, KINDS).cause.rstrip("."))
        position = self._free(axis)
        if kind != "block" and (extent := self._loops[position].extent).variables:
            raise _illegal(
                f"a {kind} axis must be static, and this one is {extent}. Split it first"
            )
        return self._then(Parallelize(position, kind))

    def _then(self, *transforms: Transform) -> Reference:
        loops = self._loops
        for transform in transforms:
            loops = transform.forward(loops)
        return Reference(loops, (*self._transforms, *transforms))

    def _position(self, axis: int) -> int:
        if not -self.ndim <= _whole(axis) < self.ndim:
            raise _illegal(f"there is no axis {axis} in {self}")
        return _whole(axis) % self.ndim

    def _free(self, axis: int) -> int:
        position = self._position(axis)
        if (kind := self._loops[position].kind) != "serial":
            raise _illegal(f"axis {axis} is already a {kind} axis. Parallelize last, and once")
        return position


def _whole(value: Any) -> int:
    try:
        return int(operator.index(value))
    except TypeError:
        raise _illegal(f"{value!r} is not a whole number") from None


def _illegal(reason: str) -> Error:
    return Error(f"Illegal schedule: {reason}.", callers_line())


def transforms(reference: g.Tensor, ctx: PassContext, label: str = "") -> list[Transform]:
    """What the user's function does to a tensor's logical axes."""
    assert ctx.options.schedule
    done = ctx.options.schedule(Reference(axes_of(reference.shape)))
    if not isinstance(done, Reference):
        raise _illegal("the function must return the tensor that it transformed")

    def trips(*kinds: str) -> int:
        return math.prod(static(axis.extent) or 1 for axis in done._loops if axis.kind in kinds)

    if any(axis.kind == "vector" for axis in done._loops[:-1]):
        raise _illegal(f"only the innermost axis can be a vector, in {done}")
    if trips("thread") > ctx.target.max_threads:
        raise _illegal(
            f"it has {trips('thread')} threads, and {ctx.target} {ctx.target.max_threads}"
        )
    if trips("unroll", "vector") > MAX_UNROLLED:
        raise _illegal(f"it unrolls {trips('unroll', 'vector')} trips. The limit is {MAX_UNROLLED}")
    ctx.note(f"{label or reference.name} follows the given schedule: {done}.")
    return list(done._transforms)
