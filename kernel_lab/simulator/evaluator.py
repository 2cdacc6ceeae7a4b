"""Expressions, loads and stores, for all active lanes of a cohort at once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kernel_lab.ir import dtypes
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import (
    Bitcast,
    Bounded,
    Buffer,
    Cast,
    Const,
    Expr,
    Load,
    Op,
    Select,
    Var,
    static,
)
from kernel_lab.ir.operations import OPERATIONS
from kernel_lab.simulator import index_checks
from kernel_lab.simulator.cohort import Access, Cohort, Frame, Observer, agent
from kernel_lab.simulator.findings import Fault, Kind, Listing, Party, element
from kernel_lab.simulator.memory import UNWRITTEN, View, subject
from kernel_lab.simulator.rounding import Nudge
from kernel_lab.simulator.taint import Taints
from kernel_lab.simulator.values import (
    Mask,
    Value,
    active,
    choose,
    first,
    narrowed,
    tainted_by,
    within,
)


@dataclass
class Setup:
    """What stays the same throughout one run of a module."""

    listing: Listing
    index: np.dtype[Any]
    observer: Observer | None = None
    taints: Taints | None = None
    nudge: Nudge | None = None
    stores_once: set[int] = field(default_factory=set)
    """The stores that are the whole block's, and that only its first thread makes."""
    checks_input: bool = False
    """Whether operators' laws are tested, and each index must fit its type. That is only for the
    input stage: passes move arithmetic out of its guard, where it may wrap and do no harm."""
    launch: int = -1
    """The number of the launch that is running."""


class Evaluator:
    """Works for one statement at a time: `stmt`, in the top `frame` of `cohort`."""

    cohort: Cohort
    frame: Frame
    stmt: k.Stmt

    def __init__(self, setup: Setup, sides: tuple[int, ...]) -> None:
        self.setup = setup
        self.sides = sides
        self.version = 0
        """Goes up whenever memory may have changed."""
        self._constants: dict[Expr, Value] = {}
        self._loaded: dict[Expr, tuple[Mask, Value]] = {}

    def begin(self, frame: Frame, stmt: k.Stmt) -> None:
        self.frame, self.stmt = frame, stmt
        self._loaded.clear()
        self.cohort.statements += 1
        self.cohort.step += not frame.in_step
        if self.setup.observer:
            self.setup.observer.before(self)

    def mask_of(self, stmt: k.Stmt) -> Mask:
        """The lanes that carry out a statement of this frame."""
        if id(stmt) in self.setup.stores_once:
            return within(self.frame.mask, self.frame.lanes.numbers == 0)  # type: ignore[no-any-return]
        return self.frame.mask

    def who(self, where: Mask = None) -> str:
        """The first of these lanes, in words."""
        lanes = self.frame.lanes
        number, block = first(True if where is None else where, lanes.numbers, self.cohort.blocks)
        return agent(lanes.noun, number, block, self.sides)

    def fault(self, kind: Kind, about: str, event: str, advice: str) -> Fault:
        return self.setup.listing.fault(kind, about, [(event, self.stmt)], advice)

    # Expressions

    def value(self, expr: Expr, mask: Mask) -> Value:
        """Lanes outside the mask get any value, and touch no memory."""
        if type(expr) is Var:
            bound: Value = self.frame.names[expr]
            return bound
        if type(expr) is Const:
            if expr not in self._constants:
                self._constants[expr] = Value(self.convert(expr.value, expr.dtype)[()])
            return self._constants[expr]
        if self.setup.observer and type(expr) is not Load:
            self.setup.observer.operation(self, expr, mask)
        if type(expr) is Op:
            return self._operation(expr, mask)
        match expr:
            case Load(buffer, indices):
                # A device's compiler, too, loads `x[i]` once for `x[i] * x[i]`.
                if expr not in self._loaded or self._loaded[expr][0] is not mask:
                    (loaded,) = self.load(buffer, self.indices(indices, mask), mask, site=expr)
                    self._loaded[expr] = mask, loaded
                return self._loaded[expr][1]
            case Select(condition, then, otherwise):
                return self._select(self.value(condition, mask), then, otherwise, mask)
            case Bounded(index, _, extent):
                position = self.value(index, mask)
                index_checks.check_slice(self, position, self.value(extent, mask), mask)
                return position
            case Cast(operand, to):
                data, taint = self.value(operand, mask)
                if to == dtypes.INDEX and self.setup.checks_input:
                    index_checks.check_fit(self, operand, Value(data, taint), mask)
                return Value(self.convert(data, to, rounds=True), taint)
            case Bitcast(operand, to):
                data, taint = self.value(operand, mask)
                return Value(np.asarray(data).view(dtypes.NUMPY[to]), taint)
        raise TypeError(f"{expr!r} is not an expression")

    def convert(self, data: Any, dtype: str, rounds: bool = False) -> Any:
        if dtype == dtypes.INDEX:
            return np.asarray(data).astype(self.setup.index, copy=False)
        converted = dtypes.convert(data, dtype)
        return (
            self.setup.nudge.rounded(converted, dtype) if rounds and self.setup.nudge else converted
        )

    def _operation(self, expr: Op, mask: Mask) -> Value:
        left = self.value(expr.args[0], mask)
        if len(expr.args) == 1:
            data, taint = OPERATIONS[expr.name].evaluate(left.data), left.taint
            if self.setup.checks_input:
                index_checks.check_operation(self, expr, mask, left)
        elif expr.name == "logical_and":
            return self._select(left, expr.args[1], Const(False, dtypes.BOOL), mask)
        elif expr.name == "logical_or":
            return self._select(left, Const(True, dtypes.BOOL), expr.args[1], mask)
        else:
            right = self.value(expr.args[1], mask)
            data = OPERATIONS[expr.name].evaluate(left.data, right.data)
            taint = left.taint if right.taint is None else tainted_by(left, right)
            if expr.name == "power" and expr.dtype == dtypes.INDEX:
                index_checks.check_exponent(self, expr, right, mask)
            if self.setup.checks_input:
                index_checks.check_operation(self, expr, mask, left, right)
        return Value(
            self.setup.nudge.rounded(data, expr.dtype) if self.setup.nudge else data, taint
        )

    def _select(self, condition: Value, then: Expr, otherwise: Expr, mask: Mask) -> Value:
        some, chosen = narrowed(mask, condition.data)
        if not some or chosen is mask:
            made = self.value(then if some else otherwise, mask)
        elif isinstance(otherwise, Const):
            made = choose(condition.data, self.value(then, chosen), self.value(otherwise, mask))
        else:
            others = within(mask, ~condition.data)
            made = choose(condition.data, self.value(then, chosen), self.value(otherwise, others))
        return made if condition.taint is None else Value(made.data, tainted_by(made, condition))

    def decisive(self, expr: Expr, mask: Mask, role: str) -> Any:
        """The value of an index or a condition, which must not be uninitialized."""
        data, taint = self.value(expr, mask)
        if taint is not None and self.setup.taints and (bad := within(mask, taint != 0)).any():
            event = f"{self.who(bad)} uses it in {role}"
            self.setup.taints.report(first(bad, taint)[0], event, self.stmt)
        return data

    def indices(self, indices: Sequence[Expr], mask: Mask) -> list[Any]:
        return [self.decisive(index, mask, "an index") for index in indices]

    def extents(self, shape: Sequence[Expr]) -> tuple[int, ...]:
        """A buffer's extents, which are the same in all lanes."""
        return tuple(int(np.max(self.value(extent, None).data)) for extent in shape)

    # Memory

    def offset(self, buffer: Buffer, indices: Sequence[Any], mask: Mask, width: int = 1) -> Any:
        """Checks the bounds. Inactive lanes get some offset that is safe to read."""
        held = self.frame.names[buffer]
        shape = held.shape if isinstance(held, View) else [static(n) or 0 for n in buffer.shape]
        flat = len(indices) == 1
        limits = [held.length if isinstance(held, View) else len(held)] if flat else shape
        offset: Any = np.int64(0)
        for axis, (index, limit) in enumerate(zip(indices, limits, strict=True)):
            last = limit - (width if axis == len(limits) - 1 else 1)
            # Read as unsigned, a negative index is huge, so one comparison tests both ends.
            if (
                int(index.view(f"u{index.itemsize}").max()) > last
                if index.ndim
                else not 0 <= index <= last
            ):
                outside = (index < 0) | (index > last)
                if (bad := within(mask, outside)).any():
                    raise self._out_of_bounds(buffer, tuple(shape), indices, bad, width)
                index = np.where(outside, 0, index)
            offset = offset * limit + index if axis else index
        if not flat:
            offset = buffer.placed(offset)
        if width > 1 and isinstance(held, View):
            self._check_alignment(held, offset, mask, width)
        return offset

    def _out_of_bounds(
        self, buffer: Buffer, shape: tuple[int, ...], indices: Sequence[Any], bad: Any, width: int
    ) -> Fault:
        flat = len(indices) == 1 and len(shape) != 1
        place = element(buffer.name, first(bad, *indices), flat)
        event = f"{self.who(bad)} touches {f'{width} elements from ' if width > 1 else ''}{place}"
        size = f"{math.prod(shape):,} elements" if flat else f"the shape {shape}"
        advice = f"{buffer.name} has {size}. Fix the index, or guard the access with a condition."
        return self.outside(buffer.name, subject(buffer), event, advice, bad)

    def outside(self, name: str, about: str, event: str, advice: str, where: Any) -> Fault:
        """An access out of bounds, with the lane that made it."""
        fault = self.fault("out_of_bounds", about, event, advice)
        lane, block = map(int, first(where, self.frame.lanes.numbers, self.cohort.blocks))
        line = self.setup.listing.number(self.stmt)
        culprit = Party(self.setup.launch, block, lane, line, name, -1, False)
        fault.finding = replace(fault.finding, culprit=culprit)
        return fault

    def _check_alignment(self, view: View, offset: Any, mask: Mask, width: int) -> None:
        bad = within(mask, ((offset + view.start) & (width - 1) != 0) | (not view.storage.aligned))
        if bad.any():
            place = view.element(int(first(bad, offset)[0]))
            event = f"{self.who(bad)} touches {width} elements from {place}"
            doubt = "" if view.storage.aligned else f", and {view.buffer.name} is marked unaligned"
            advice = (
                f"A vector of {width * view.buffer.itemsize} bytes must start at a multiple of "
                f"that in memory{doubt}. Use a narrower vector, or single elements."
            )
            raise self.fault("misaligned", subject(view.buffer), event, advice)

    def _check_arrived(self, view: View, offset: Any, mask: Mask, writes: bool, width: int) -> None:
        assert view.storage.awaited is not None
        lines = view.storage.awaited[view.cells(view.address(offset, self.cohort.slots), width)]
        if (bad := within(mask, lines.any(axis=-1))).any():
            at, line = map(int, first(bad, offset, lines.max(axis=-1)))
            listing, verb = self.setup.listing, "writes" if writes else "reads"
            rows = [
                (f"a copy into {view.element(at)} starts", listing.node_at(line)),
                (f"{self.who(bad)} {verb} it", self.stmt),
            ]
            advice = (
                "The copy may not have arrived. Put it in a group with T.commit_copies(), and wait "
                "for that group with T.wait_copies() before this access."
            )
            raise listing.fault("race", subject(view.buffer), rows, advice)

    def observe(
        self, view: View, offset: Any, mask: Mask, writes: bool, site: object = None, **how: Any
    ) -> None:
        if view.storage.awaited is not None:
            self._check_arrived(view, offset, mask, writes, how.get("width", 1))
        if self.setup.observer:
            lanes = self.frame.lanes
            access = Access(self.stmt, site, view, offset, mask, writes, self.cohort, lanes, **how)
            self.setup.observer.access(access)

    def load(
        self,
        buffer: Buffer,
        indices: Sequence[Any],
        mask: Mask,
        width: int = 1,
        site: object = None,
    ) -> list[Value]:
        """`width` neighbouring elements for each lane."""
        offset, held = self.offset(buffer, indices, mask, width), self.frame.names[buffer]
        if mask is not None and not mask.any():
            return [Value(self.convert(0, buffer.dtype))] * width
        if isinstance(held, View):
            self.observe(held, offset, mask, False, site, width=width)
            return self.read(held, offset, width)
        return [self.read_local(buffer, held, offset + lane) for lane in range(width)]

    def store(
        self, buffer: Buffer, indices: Sequence[Any], mask: Mask, values: Sequence[Value]
    ) -> None:
        offset, held = self.offset(buffer, indices, mask, len(values)), self.frame.names[buffer]
        if buffer.dtype in dtypes.HALVES:
            values = [Value(self.convert(v.data, buffer.dtype, True), v.taint) for v in values]
        if isinstance(held, View):
            self.observe(held, offset, mask, True, width=len(values))
            self._write(held, offset, mask, values)
            return
        for position in np.unique(offset) if offset.ndim else [offset]:
            chosen = within(mask, offset == position) if offset.ndim else mask
            for lane, value in enumerate(values, position):
                held[lane] = choose(chosen, value, held[lane])

    def read(self, view: View, offset: Any, width: int = 1) -> list[Value]:
        address = view.address(offset, self.cohort.slots)
        data, taints = view.gather(address, width)
        if view.buffer.dtype in dtypes.HALVES:
            data = data.astype(np.float32)
        values = [Value(data[..., lane]) for lane in range(width)]
        for lane in range(0 if taints is None else width):
            if (taint := taints[..., lane]).any():
                source = self._traced(taint, view.buffer, view, offset + lane)
                values[lane] = Value(values[lane].data, source)
        return values

    def read_local(self, buffer: Buffer, held: list[Value], offset: Any) -> Value:
        positions = np.unique(offset) if offset.ndim else [offset]
        value: Value = held[positions[0]]
        for position in positions[1:]:
            value = choose(offset == position, held[position], value)
        if value.taint is None:
            return value
        return Value(value.data, self._traced(value.taint, buffer, None, offset))

    def _traced(self, taint: Any, buffer: Buffer, view: View | None, offset: Any) -> Any:
        """Notes this read as the source of whatever it finds unwritten."""
        assert self.setup.taints
        source = self.setup.taints.source(self.stmt, buffer, view, self.frame.lanes, offset)
        return np.where(taint == UNWRITTEN, source, taint)

    def _write(self, view: View, offset: Any, mask: Mask, values: Sequence[Value]) -> None:
        self.version += 1
        address = view.address(offset, self.cohort.slots)
        addresses, *columns = active(mask, address, *(value.data for value in values))
        view.scatter(addresses, columns)
        for lane, value in enumerate(values):
            if value.taint is not None:
                where, taint = active(mask, address, value.taint)
                if taint.any():
                    view.storage.taints()[view.cells(where + lane)] = taint[:, None]
