"""Scans and reductions: over a tile, among threads, and among blocks.

None of this uses the passes that lower these statements, so it can judge them.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kernel_lab.analysis.laws import broken_law
from kernel_lab.ir import dtypes
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import Array
from kernel_lab.ir.expr import Buffer, Const, Expr, Var
from kernel_lab.ir.operator import Operator
from kernel_lab.simulator import operators
from kernel_lab.simulator.cohort import Frame, Lanes
from kernel_lab.simulator.evaluator import Evaluator
from kernel_lab.simulator.index_checks import check_fit
from kernel_lab.simulator.memory import check_size
from kernel_lab.simulator.rounding import is_whole, scan, total
from kernel_lab.simulator.values import (
    Mask,
    Value,
    active,
    choose,
    joined,
    narrowed,
    tainted_by,
    within,
)


class Tile:
    """A region with one lane for each of its elements. Those past a tensor's edge are idle."""

    def __init__(self, run: Evaluator, region: k.Region) -> None:
        self.run, self.buffer, outer = run, region.buffer, run.frame
        mask = None if outer.mask is None else outer.mask[:, :1]

        def uniform(expr: Expr) -> Any:
            return np.atleast_2d(run.decisive(expr, outer.mask, "an index"))[:, :1]

        extents = [uniform(extent) for extent in region.shape]
        self.shape = tuple(max(int(active(mask, n)[0].max()), 0) for n in extents)
        check_size("A tile's size", count := math.prod(self.shape))
        position = np.indices(self.shape).reshape(len(self.shape), 1, count)
        along = iter(position)
        self.indices = [
            uniform(axis.start) + next(along) if isinstance(axis, k.Span) else uniform(axis)
            for axis in region.axes
        ]
        for index, extent in zip(position, extents, strict=True):
            mask = narrowed(mask, index < extent)[1] if count > 1 else mask
        if self.buffer.space == "global":
            for index, extent in zip(self.indices, outer.names[self.buffer].shape, strict=True):
                mask = within(mask, (index >= 0) & (index < extent))
        self.mask: Mask = mask
        lanes = Lanes(np.arange(count)[None], "element")
        self._frame = Frame((), mask, outer.names, lanes, in_step=True)

    def load(self, neutral: Const) -> Value:
        """The tile as (blocks, *shape). Where a block's tile is smaller, the rest is neutral."""
        dtype, shape = self.buffer.dtype, (len(self.run.cohort), math.prod(self.shape))
        value, self.run.frame = Value(self.run.convert(neutral.value, dtype)), self._frame
        if shape[1]:
            value = choose(self.mask, self.run.load(self.buffer, self.indices, self.mask)[0], value)
        return value.map(lambda x: np.broadcast_to(x, shape).reshape(shape[0], *self.shape))

    def store(self, value: Value) -> None:
        self.run.frame = self._frame
        if math.prod(self.shape):
            flat = value.map(lambda x: x.reshape(len(x), -1))
            self.run.store(self.buffer, self.indices, self.mask, [flat])


State = list[Value]
"""A value for each of an operator's components."""


class _Tiles:
    """A tile for each component."""

    def __init__(self, run: Evaluator, op: str | Operator, arrays: Any) -> None:
        parts = k.components(arrays)
        regions = [k.Region.whole(x) if isinstance(x, Buffer) else x for x in parts]
        self.parts = [Tile(run, region) for region in regions]
        self.shape, self.dtype = self.parts[0].shape, regions[0].buffer.dtype
        self.neutral = Operator.of(op, self.dtype).identity

    def load(self) -> State:
        return list(map(Tile.load, self.parts, self.neutral))

    def store(self, state: State) -> None:
        for part, value in zip(self.parts, state, strict=True):
            part.store(value)


def _each(state: State, change: Callable[[Array], Array]) -> State:
    return [value.map(change) for value in state]


def _taken(state: State, positions: Any, axis: int) -> State:
    return _each(state, lambda part: part.take(positions, axis))


def _joined(states: list[State], axis: int) -> State:
    components = zip(*states, strict=True)
    return [joined(parts, partial(np.concatenate, axis=axis)) for parts in components]


def _neutrals(shape: tuple[int, ...], op: str | Operator, dtype: str) -> State:
    values = Operator.of(op, dtype).identity
    return [Value(np.full(shape, value.value, dtypes.NUMPY[value.dtype])) for value in values]


def _scanned(
    run: Evaluator,
    op: str | Operator,
    state: State,
    dtype: str,
    axis: int,
    exclusive: bool = False,
    reverse: bool = False,
) -> State:
    def combine(op: str, values: Array, dtype: str) -> Array:
        return scan(op, values, dtype, axis, exclusive, reverse)

    if isinstance(op, str):
        return [_combined(run, op, state[0], dtype, combine)]
    data = [value.data for value in state]
    if run.setup.checks_input and (broken := broken_law(op, data, axis)):
        raise run.fault("mismatch", f"in the operator {op}", broken.values, broken.meaning)
    made = operators.scan(op, data, axis, exclusive, reverse)
    if nudge := run.setup.nudge:
        whole = all(is_whole(part).all() for part in data if part.dtype.kind == "f")
        errors = operators.leeway(op, [data], axis, exclusive, reverse)
        made = tuple(nudge.regrouped(*pair, whole) for pair in zip(made, errors, strict=True))
    taint = tainted_by(*state)
    taint = None if taint is None else combine("maximum", taint, "uint64")
    return [Value(part, taint) for part in made]


def _going_on(
    run: Evaluator,
    op: str | Operator,
    start: State,
    line: State,
    axis: int,
    exclusive: bool = False,
    reverse: bool = False,
) -> tuple[State, State]:
    """A scan with `start` as one more element in front, and its total."""
    order = -1 if reverse else 1
    longer = _joined([start, line][::order], axis)
    sums = _scanned(run, op, longer, line[0].data.dtype.name, axis, False, reverse)
    positions = np.arange(sums[0].data.shape[axis])[::order]
    kept = positions[:-1] if exclusive else positions[1:]
    return _taken(sums, kept[::order], axis), _taken(sums, positions[-1:], axis)


def fill(run: Evaluator, buffer: Buffer, value: Expr) -> None:
    tile = Tile(run, k.Region.whole(buffer))
    tile.store(Value(np.full((len(run.cohort), *tile.shape), run.value(value, None).data)))


def scan_tile(run: Evaluator, stmt: k.Scan) -> None:
    tile, how = _Tiles(run, stmt.op, stmt.tile), (stmt.axis + 1, stmt.exclusive, stmt.reverse)
    if not stmt.carry:
        tile.store(_scanned(run, stmt.op, tile.load(), tile.dtype, *how))
        return
    carry = _Tiles(run, stmt.op, stmt.carry)
    sums, totals = _going_on(run, stmt.op, carry.load(), tile.load(), *how)
    tile.store(sums)
    carry.store(totals)


def reduce_axis(run: Evaluator, stmt: k.Reduce) -> None:
    tile, out = _Tiles(run, stmt.op, stmt.source), _Tiles(run, stmt.op, stmt.out)
    start = _neutrals((len(run.cohort), *out.shape), stmt.op, out.dtype)
    out.store(_going_on(run, stmt.op, start, tile.load(), stmt.axis + 1)[1])


def look_back(run: Evaluator, stmt: k.LookBack, seen: list[Any]) -> None:
    """The blocks of an ordered grid come in order. `seen` has the totals of the earlier ones."""
    tile, blocks = _Tiles(run, stmt.op, stmt.totals), run.cohort.blocks[:, 0]
    done, strips = sum(len(state[0].data) for state in seen), math.prod(run.sides[1:])
    if not np.array_equal(blocks, done + np.arange(len(blocks))):
        advice = "Blocks must reach T.look_back without waiting for each other."
        raise run.fault("no_progress", "at a look-back", f"{run.who()} is out of turn", advice)
    seen.append(tile.load())
    first, rest = (
        _neutrals((n, *tile.shape), stmt.op, tile.dtype)
        for n in (strips, -(done + len(blocks)) % strips)
    )
    lines = _each(_joined([first, *seen, rest], 0), lambda x: x.reshape(-1, strips, *tile.shape))
    sums = _scanned(run, stmt.op, lines, tile.dtype, 0)
    tile.store(_each(sums, lambda part: part.reshape(-1, *tile.shape)[blocks]))


def scan_threads(run: Evaluator, stmt: k.ThreadScan) -> None:
    names, shape = run.frame.names, (len(run.cohort), run.frame.lanes.numbers.size)
    groups = shape[0], shape[1] // (stmt.threads * stmt.stride)
    grouped = *groups, stmt.threads, stmt.copies, stmt.stride // stmt.copies
    arrays = k.components(stmt.values)
    start = _neutrals((*groups, 1, 1, grouped[-1]), stmt.op, arrays[0].dtype)
    for n, own in enumerate(zip(*(names[array] for array in arrays), strict=True)):
        line = _each([*own], lambda x: np.broadcast_to(x, shape).reshape(grouped)[:, :, :, :1])
        before, totals = _going_on(run, stmt.op, start, line, 2, True, stmt.reverse)
        for buffers, state in {arrays: before, k.components(stmt.totals) or arrays: totals}.items():
            spread = _each(state, lambda part: np.broadcast_to(part, grouped).reshape(shape))
            for buffer, value in zip(buffers, spread, strict=True):
                names[buffer][n] = choose(run.frame.mask, value, names[buffer][n])


def reduce(run: Evaluator, stmt: k.Reduce, var: Var) -> Value:
    if isinstance(stmt.source, Expr):
        shape = (len(run.cohort), run.frame.lanes.numbers.size)
        value = run.value(stmt.source, run.frame.mask).map(np.broadcast_to, shape)
    else:
        (value,) = _Tiles(run, stmt.op, stmt.source).load()

    def combine(op: str, values: Array, dtype: str) -> Array:
        return total(op, values, tuple(range(1, values.ndim)), False, dtype)[:, None]

    op, dtype = str(stmt.op), run.setup.index.name if var.dtype == dtypes.INDEX else var.dtype
    if var.dtype == dtypes.INDEX and run.setup.checks_input:
        check_fit(run, var, Value(combine(op, value.data * 1.0, "float64")), run.frame.mask)
    return _combined(run, op, Value(run.convert(value.data, dtype), value.taint), dtype, combine)


def _combined(
    run: Evaluator, op: str, value: Value, dtype: str, combine: Callable[[str, Array, str], Array]
) -> Value:
    data = combine(op, value.data, dtype)
    if run.setup.nudge and dtype in dtypes.FLOATS:
        count = combine("add", np.ones_like(value.data), dtype)
        # The largest that a partial result can be, in any order.
        sizes = np.maximum(np.abs(value.data), 1 if op == "multiply" else 0)
        magnitude = combine("multiply" if op == "multiply" else "add", sizes, dtype)
        data = run.setup.nudge.combined(op, data, count, magnitude, is_whole(value.data).all())
    # No taint is negative, so like an unsigned number it has the identity 0.
    return Value(data, None if value.taint is None else combine("maximum", value.taint, "uint64"))
