"""A fragment's layout: the domain that leads from a tile's axes to threads and registers.

Its splits write each index as a number of several digits. `("T32 U8", "T8 U4")` lays out a 256 x 32
tile: the row is 8 * (one of 32 threads) + (one of 8 registers), and the column likewise. A thread's
number counts the T digits in the order written, unless one states its stride, as `T4*32` does.
Threads whose numbers differ in no digit hold copies of the same elements.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from kernel_lab.errors import Error
from kernel_lab.ir.domain import (
    Broadcast,
    Domain,
    Parallelize,
    Resize,
    Split,
    Squeeze,
    Transform,
    axes_of,
    reorder,
)
from kernel_lab.ir.expr import ZERO, Const, Expr, static
from kernel_lab.support.integers import ceil_div


class Digit(NamedTuple):
    extent: int
    stride: int = 0
    """How far apart the threads are that it tells apart. A digit of registers has 0."""


Digits = tuple[tuple[Digit, ...], ...]
"""The digits of each axis, from the most significant."""


def layout_of(shape: Sequence[Expr], digits: Iterable[Iterable[Digit]]) -> Domain:
    """A layout's loops are the threads, slowest first, then the registers in the axes' order."""
    by_axis = [_merged(own) for own in digits]
    if len(by_axis) != len(shape) or any(extent.variables for extent in shape):
        raise Error("A layout needs a static shape, and an entry for each axis.")
    steps: list[Transform] = []
    for axis, own in reversed(list(enumerate(by_axis))):
        if (spare := count(own) - (static(shape[axis]) or 0)) < 0:
            raise Error(f"The layout holds {count(own)} of the {shape[axis]} elements of an axis.")
        if spare:
            steps.append(Resize(axis, ZERO, Const(spare), grows=True))
        if not own:
            steps.append(Squeeze(axis))
        for n, digit in enumerate(own[:-1]):
            steps.append(Split(axis + n, Const(count(own[n + 1 :])), Const(digit.extent)))
    loops, covered = [digit for own in by_axis for digit in own], 1
    for extent, stride in sorted((d for d in loops if d.stride), key=lambda d: d.stride):
        if stride % covered:
            raise Error("The threads of a layout overlap. Each stride must span the smaller ones.")
        if stride > covered:
            steps.append(Broadcast(len(loops), Const(stride // covered)))
            loops.append(Digit(stride // covered, covered))
        covered = stride * extent
    order = sorted(range(len(loops)), key=lambda n: -loops[n].stride)
    kinds = (Parallelize(n, "thread" if loops[m].stride else "unroll") for n, m in enumerate(order))
    return Domain.of(axes_of(shape), [*steps, *reorder(order), *kinds])


@lru_cache(maxsize=256)
def digits_of(layout: Domain) -> Digits:
    """Walking back from one step along each loop shows which axis it moves, and how far."""
    steps: Any = tuple(np.eye(len(layout.loops), dtype="int64"))
    for link in reversed(list(layout.links())):
        if link.transform:
            steps, _ = link.transform.backward(steps, link.axes, static)
    digits, moves = loop_digits(layout), (np.broadcast_to(x, len(layout.loops)) for x in steps)
    return tuple(tuple(digits[n] for n in np.argsort(-own) if own[n]) for own in moves)


def loop_digits(domain: Domain) -> list[Digit]:
    """Each loop as a digit. The last thread loop runs fastest in a thread's number."""
    digits, stride = [], 1
    for extent, kind in reversed(domain.loops):
        digits.append(Digit(static(extent) or 0, stride * (kind == "thread")))
        stride *= digits[-1].extent if kind == "thread" else 1
    return digits[::-1]


def count(digits: Iterable[Digit]) -> int:
    return math.prod(digit.extent for digit in digits)


def reduced(layout: Domain, axis: int) -> Domain:
    """The layout of a tile with one element along `axis`. The threads along it each get a copy."""
    shape, digits = [extent for extent, _ in layout.axes], list(digits_of(layout))
    shape[axis], digits[axis] = Const(1), ()
    return layout_of(shape, digits)


def by_rows(shape: Sequence[Expr], threads: int, warps: int, lanes: int, vector: int) -> Domain:
    """`warps` of `lanes` threads lie along a row, each with a `vector` of neighbours."""
    if threads % (warps * lanes) or len(shape) not in (1, 2):
        raise Error(f"This layout does not fit its shape, or {threads} threads.")
    *rows, columns = (static(extent) or 0 for extent in shape)
    down = Digit(threads // (warps * lanes), warps * lanes)
    rounds = Digit(ceil_div(columns, warps * lanes * vector))
    along = [Digit(warps, lanes), rounds, Digit(lanes, 1), Digit(vector)]
    if not rows:
        return layout_of(shape, [[down, *along]])
    return layout_of(shape, [[down, Digit(ceil_div(rows[0], down.extent))], along])


def _merged(digits: Iterable[Digit]) -> tuple[Digit, ...]:
    """Drop the digits of extent 1, and join neighbours that count on as one digit."""
    merged: list[Digit] = []
    for digit in (digit for digit in digits if digit.extent != 1):
        if merged and merged[-1].stride == digit.extent * digit.stride:
            digit = Digit(merged.pop().extent * digit.extent, digit.stride)
        merged.append(digit)
    return tuple(merged)


def show_layout(layout: Domain) -> list[str]:
    words, stride = [], 1
    for own in reversed(digits_of(layout)):
        parts = []
        for digit in reversed(own):
            suffix = f"*{digit.stride}" if digit.stride not in (0, stride) else ""
            parts.append(f"{'T' if digit.stride else 'U'}{digit.extent}{suffix}")
            stride = digit.extent * digit.stride or stride
        words.append(" ".join(reversed(parts)))
    return words[::-1]


def parse_layout(shape: Sequence[Expr], words: Sequence[str]) -> Domain:
    digits, stride = [], 1
    for word in reversed(words):
        own = []
        for part in reversed(word.split()):
            if not (
                match := re.fullmatch(r"U([1-9]\d{0,5})|T([1-9]\d{0,3})(?:\*([1-9]\d{0,3}))?", part)
            ):
                raise Error(f"{part!r} is no digit of a layout. Write T8, T8*32 or U4.")
            own.append(
                Digit(int(match[1])) if match[1] else Digit(int(match[2]), int(match[3] or stride))
            )
            stride = own[-1].extent * own[-1].stride or stride
        digits.append(own[::-1])
    return layout_of(shape, digits[::-1])
