"""A fragment as its threads see it: a local array, with an axis for each digit of registers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from kernel_lab.analysis.indexing import Position
from kernel_lab.errors import Error
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import ONE, THREAD, ZERO, Buffer, Const, Expr, all_of, apply
from kernel_lab.ir.layout import Digit, count, digits_of, layout_of, loop_digits
from kernel_lab.passes.building import Indices, LoopBuilder
from kernel_lab.passes.context import needs


class Register(NamedTuple):
    """A digit that counts a thread's own elements. `place` is its position in its axis."""

    axis: int
    place: int
    extent: int


At = dict[Register, Expr]


class Registers:
    def __init__(self, fragment: Buffer, threads: int) -> None:
        needs(
            bool(fragment.layout),
            "lower_tile_ops",
            "assign_layouts",
            f"{fragment.name} has no layout",
        )
        assert fragment.layout
        self.fragment, self.digits = fragment, digits_of(fragment.layout)
        self._layout, self._threads = layout_of(fragment.shape, self.digits), threads
        self._covered = count(digit for digit in loop_digits(self._layout) if digit.stride)
        if threads % self._covered:
            raise Error(
                f"The layout of {fragment.name} is for {self._covered} threads. "
                f"That must divide the block's {threads}."
            )
        self.own = [
            Register(axis, place, digit.extent)
            for axis, digits in enumerate(self.digits)
            for place, digit in enumerate(digits)
            if not digit.stride
        ]
        self.array = Buffer(fragment.name, fragment.dtype, shape_of(self.own), "local")

    @contextmanager
    def each(
        self, b: LoopBuilder, among: Sequence[Register], kind: k.LoopKind = "unroll"
    ) -> Iterator[At]:
        """Loops over some of the digits."""
        with b.loops([*map(self._name, among)], [Const(r.extent) for r in among], kind) as indices:
            yield dict(zip(among, indices, strict=True))

    def _name(self, register: Register) -> str:
        if register.place < len(self.digits[register.axis]) - 1:
            return "round"
        from_last = len(self.digits) - 1 - register.axis
        return "item" if len(self.digits) == 1 else ("column", "row", "plane")[min(from_last, 2)]

    def element(self, b: LoopBuilder, at: At) -> Position:
        """The indices of what this thread has in a register, and whether that is an element."""
        threads = (_digit(digit) for digit in loop_digits(self._layout) if digit.stride)
        return b.indexer((*threads, *(at[register] for register in self.own)))(self._layout)

    @property
    def is_leader(self) -> Expr:
        """Whether this thread is the first of those that hold the same elements."""
        used = {digit.stride for digits in self.digits for digit in digits}
        copies = [digit for digit in loop_digits(self._layout) if digit.stride not in used | {0}]
        copies.append(Digit(self._threads // self._covered, self._covered))
        return all_of(apply("equal", _digit(digit), 0) for digit in copies)


def _digit(digit: Digit) -> Expr:
    return THREAD // digit.stride % digit.extent


def shape_of(registers: Sequence[Register]) -> Indices:
    return tuple(Const(register.extent) for register in registers) or (ONE,)


def indices_of(registers: Sequence[Register], at: At) -> Indices:
    return tuple(at[register] for register in registers) or (ZERO,)
