"""A schedule that the user writes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from kernel_lab.analysis.positions import Positions
from kernel_lab.analysis.tiles import Tiles
from kernel_lab.errors import Error, unknown
from kernel_lab.frontend.source import callers_line
from kernel_lab.ir import graph as g
from kernel_lab.ir.config import Config
from kernel_lab.ir.domain import (
    Axes,
    Domain,
    Merge,
    Parallelize,
    Split,
    Transform,
    axes_of,
    reorder,
    transformed,
)
from kernel_lab.ir.expr import ONE, Const, static
from kernel_lab.ir.graph_printer import Numbering
from kernel_lab.ir.layout import count, loop_digits
from kernel_lab.passes.configs import defaults
from kernel_lab.passes.configs.defaults import Choice
from kernel_lab.passes.configs.problems import Lines, Problem, Product, Shape, reference_shape
from kernel_lab.passes.context import Options
from kernel_lab.target import Target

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
        return Reference(transformed(self._loops, transforms), (*self._transforms, *transforms))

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


def transformed_by(function: Callable[[Any], Any], shape: Shape, target: Target) -> Domain:
    """What the user's function makes of the reference's axes."""
    done = function(Reference(axes_of(shape)))
    if not isinstance(done, Reference):
        raise _illegal("the function must return the tensor that it transformed")

    def trips(*kinds: str) -> int:
        return math.prod(static(axis.extent) or 1 for axis in done._loops if axis.kind in kinds)

    if any(axis.kind == "vector" for axis in done._loops[:-1]):
        raise _illegal(f"only the innermost axis can be a vector, in {done}")
    if trips("thread") > target.max_threads:
        raise _illegal(f"it has {trips('thread')} threads, and {target} {target.max_threads}")
    if trips("unroll", "vector") > MAX_UNROLLED:
        raise _illegal(f"it unrolls {trips('unroll', 'vector')} trips. The limit is {MAX_UNROLLED}")
    return Domain.of(axes_of(shape), done._transforms)


def config_of(graph: g.Graph, number: int, p: Problem, options: Options) -> Choice:
    """The loops say whether lines are cut into chunks, and so which strategies remain."""
    assert options.schedule
    segment, is_persistent = graph.segments[number], graph.kernels[number].is_persistent
    loops = transformed_by(options.schedule, reference_shape(graph, number), p.target)
    reason, remarks = f"it follows the given schedule, {Reference(loops.loops)}", []
    threads = count(digit for digit in loop_digits(loops) if digit.stride)
    f = Config("by hand", threads, knobs=("strategy", "threads"), by_hand=loops.transforms)
    if isinstance(p, Product):
        if isinstance(steps := _as_product(loops, p, Positions(graph)), tuple):
            return Choice(replace(f, strategy="product", by_hand=steps), reason)
        if not p.as_reduction:
            raise _illegal(steps)
        p, remarks = p.as_reduction, [f"It is a plain reduction, with no shared tiles: {steps}."]
    if not isinstance(p, Lines):
        return Choice(f, reason)
    tiles = Tiles.along_lines(loops, segment)
    if is_persistent:
        if tiles.chunks:
            raise _illegal(
                "a block must hold whole lines here, and these loops cut each into chunks"
            )
        held = defaults.holding_by_hand(p, tiles)
        return Choice(replace(f, strategy="persistent", held=held), reason)
    if tiles.chunks:
        strategy = options.scan or defaults.for_chunks_by_hand(p, tiles)
        if strategy == "lookback" and (obstacle := defaults.against_look_back(p, tiles)):
            raise Error(f"scan='lookback' cannot be used: {obstacle}. Use 'two_pass'.")
        f, reason = replace(f, strategy=strategy), f"{reason}, which cuts each line into chunks"
    return Choice(f, reason, remarks)


def _as_product(loops: Domain, p: Product, at: Positions) -> tuple[Transform, ...] | str:
    """The transforms, with the sum split for staging if it is not yet. Or else what is wrong."""
    batch, rows, depth, columns = (set(at.loops_along(loops, own)) for own in p.axes)
    kinds = [kind for _, kind in loops.loops]
    in_tile = {n for n, kind in enumerate(kinds) if kind not in ("block", "serial")}
    if any(kinds[n] in ("block", "thread") for n in depth):
        return "these loops share the product's sum out among threads or blocks"
    if depth & (batch | rows | columns) or in_tile & (batch | (rows & columns)):
        return "a tile of these loops is not some rows by some columns of one product"
    if not p.as_reduction and any(loops.loops[n].extent is not ONE for n in columns - in_tile):
        return "what follows the product needs whole rows, so a tile must have all columns"

    def trips(own: set[int]) -> int:
        return math.prod(static(loops.loops[n].extent) or 1 for n in own & in_tile)

    if depth & in_tile or not depth:
        return loops.transforms
    terms = defaults.depth_for(trips(rows), trips(columns), p)
    return *loops.transforms, Split(max(depth), Const(terms)), Parallelize(max(depth) + 1, "unroll")
