"""The names of the tile language, each with the IR that a call to it builds."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from kernel_lab.errors import Error, unknown
from kernel_lab.frontend.tiles import elementwise, indexing
from kernel_lab.frontend.tiles.builder import ONLY_INSIDE, Builder
from kernel_lab.frontend.tiles.elementwise import Tile
from kernel_lab.frontend.tiles.loops import Loop, counted
from kernel_lab.ir import dtypes
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import INDEX
from kernel_lab.ir.expr import (
    THREAD,
    ZERO,
    Bitcast,
    Bounded,
    Buffer,
    Const,
    Expr,
    Load,
    Padding,
    Space,
    Swizzle,
    Var,
    delinearize,
)
from kernel_lab.ir.layout import by_rows, parse_layout
from kernel_lab.ir.operations import MARKERS, OPERATIONS
from kernel_lab.support.integers import ceil_div
from kernel_lab.target import WARP_SIZE

BLOCK_AXES = 3
NAMES: dict[str, Any] = {"warp_size": WARP_SIZE, "inf": math.inf, "nan": math.nan}


class Intrinsic:
    def __init__(
        self,
        name: str,
        build: Callable[..., Any],
        doc: str | None = None,
        is_elementwise: bool = False,
    ) -> None:
        self.__name__, self.__doc__, self.build = name, doc or build.__doc__, build
        self.is_elementwise = is_elementwise
        """Whether `build` takes scalars, and is applied to each element of a tile."""
        _, *parameters = inspect.signature(build).parameters.values()
        self.__signature__ = inspect.Signature(parameters)
        NAMES[name] = self

    def __repr__(self) -> str:
        return f"T.{self.__name__}"

    def __call__(self, *args: Any, **named: Any) -> Any:
        if self is ceildiv:
            return self.build(None, *args, **named)
        raise Error(f"{self} {ONLY_INSIDE}")


def intrinsic(build: Callable[..., Any]) -> Intrinsic:
    return Intrinsic(build.__name__, build)


def on_each_element(build: Callable[..., Any]) -> Intrinsic:
    return Intrinsic(build.__name__, build, is_elementwise=True)


# Loops


@intrinsic
def grid(
    b: Builder,
    *extents: Any,
    threads: Any = 128,
    sync: k.Sync = "steps",
    ordered: bool = False,
    cluster: int = 1,
    name: str = "",
) -> Loop:
    """Launch a block for each index. `threads` is a number, or one for each of up to 3 axes."""
    shape = threads if isinstance(threads, tuple | list) else [threads]
    if not 1 <= len(shape) <= BLOCK_AXES:
        raise Error(f"A block has 1 to {BLOCK_AXES} axes, and threads= has {len(shape)}.")
    b.block_shape = tuple(constant(side, "threads") for side in shape)
    if min(b.block_shape) < 1:
        raise Error("A block needs at least one thread.")
    if sync not in ("steps", "shared", "explicit"):
        raise unknown("sync", sync, ["steps", "shared", "explicit"])
    sides, size = tuple(map(b.index, extents)), b.threads
    how = sync, bool(constant(ordered, "ordered")), constant(cluster, "cluster"), str(name)
    return Loop(len(sides), lambda indices, body: k.Grid(indices, sides, size, body, *how), True)


@intrinsic
def relaunch(b: Builder, name: str, *, reads: Any = (), writes: Any = ()) -> None:
    """Launch the grid of that name again. Each pair is one of its arrays, and one to use now."""
    given = [
        tuple(tuple(pair) if isinstance(pair, tuple | list) else () for pair in pairs)
        for pairs in (reads, writes)
    ]
    if any([*map(type, pair)] != [Buffer, Buffer] for pairs in given for pair in pairs):
        raise Error("reads= and writes= take pairs of arrays, as in reads=[(x, y)].")
    b.emit(k.Relaunch(str(name), given[0], given[1]))


@intrinsic
def forall(b: Builder, *extents: Any) -> Loop:
    """Independent iterations, shared out among the threads of the block."""
    sides = tuple(map(b.index, extents))
    return Loop(len(sides), lambda indices, body: k.Forall(indices, sides, body), True)


@intrinsic
def unroll(b: Builder, *bounds: Any) -> Loop:
    """A static `range` that the device compiler unrolls, so that locals stay in registers."""
    return counted(b, "unroll", *bounds)


@intrinsic
def pipelined(b: Builder, *bounds: Any, stages: int = 2) -> Loop:
    """A `range` whose copies into shared tiles start `stages - 1` trips ahead, from sm_80 on."""
    return counted(b, "serial", *bounds, stages=constant(stages, "stages"))


@intrinsic
def vectorized(b: Builder, extent: int) -> Loop:
    """A thread's loop of independent iterations, whose accesses may be widened to vectors."""
    return counted(b, "vector", extent)


@intrinsic
def independent(b: Builder) -> Loop:
    """`with T.independent():` is one step, in which no thread touches what another writes."""
    return Loop(0, lambda _, body: k.Independent(body))


# Memory


def _allocate(b: Builder, space: Space, shape: Any, dtype: Any, **placement: Any) -> Buffer:
    extents = tuple(map(b.index, shape if isinstance(shape, tuple | list) else [shape]))
    return Buffer(b.name(space), dtypes.name_of(dtype_of(dtype)), extents, space, **placement)


def _declare(b: Builder, stmt: k.Alloc | k.Alias, fill: Any = None) -> Buffer:
    b.emit(stmt)
    if fill is not None:
        indexing.assign(b, k.Region.whole(stmt.buffer), fill)
    return stmt.buffer


@intrinsic
def shared(
    b: Builder,
    shape: Any,
    dtype: Any,
    *,
    fill: Any = None,
    pad: Any = None,
    swizzle: Any = None,
    at: Any = None,
) -> Buffer:
    """A tile in the block's shared memory. The passes fill in `pad`, `swizzle` and `at`."""
    buffer = _allocate(b, "shared", shape, dtype, padding=pad and Padding(*counts(pad, 2, "pad")))
    buffer = replace(buffer, swizzle=swizzle and Swizzle(*counts(swizzle, 3, "swizzle")))
    if at is None:
        return _declare(b, k.Alloc(buffer), fill)
    if not isinstance(at, Load) or len(at.indices) != 1:
        raise Error("at= takes an element of an arena, as in at=arena[64].")
    return _declare(b, k.Alias(buffer, at.buffer, at.indices[0]), fill)


@intrinsic
def fragment(b: Builder, shape: Any, dtype: Any, *, layout: Any = None, fill: Any = None) -> Buffer:
    """A tile that is spread over the registers of the block's threads."""
    buffer = _allocate(b, "fragment", shape, dtype)
    if isinstance(layout, tuple | list) and all(isinstance(axis, str) for axis in layout):
        layout = parse_layout(buffer.shape, layout)
    elif layout is not None:
        layout = by_rows(buffer.shape, b.threads, *counts(layout, 3, "layout"))
    buffer = replace(buffer, layout=layout)
    if fill is not None and not isinstance(fill, elementwise.Array):
        fill = b.scalar(fill, dtypes.computed_as(buffer.dtype))
    if isinstance(fill, Const):
        return _declare(b, k.Alloc(buffer, fill=fill))
    return _declare(b, k.Alloc(buffer), fill)


@intrinsic
def local(b: Builder, shape: Any, dtype: Any, *, fill: Any = None) -> Buffer:
    """An array that each thread has for itself."""
    return _declare(b, k.Alloc(_allocate(b, "local", shape, dtype)), fill)


@intrinsic
def temporary(b: Builder, shape: Any, dtype: Any, *, zeroed: bool = False) -> Buffer:
    """An array in device memory, for one launch to hand to the next. Make it outside the grids."""
    return _declare(b, k.Alloc(_allocate(b, "global", shape, dtype), bool(zeroed)))


@intrinsic
def var(b: Builder, value: Any, dtype: Any = None) -> Var:
    """A mutable local of a stated type."""
    held = dtype and dtypes.computed_as(dtype_of(dtype))
    return b.let(b.wanted or "local", b.scalar(value, held), mutable=True)


@intrinsic
def load(b: Builder, element: Any, mask: Any = True, other: Any = 0) -> Any:
    """An element or a slice where `mask` holds, and `other` elsewhere and past a tensor's edge."""
    if isinstance(element, k.Region):
        element = elementwise.as_tile(b, element, other)
    return elementwise.mapped(b, Builder.where, mask, element, other)


# Whole tiles


@intrinsic
def copy(b: Builder, source: Any, target: Any, *, other: Any = None) -> None:
    """Copy a tile or a slice. Past a tensor's edge it reads `other` or 0, and drops writes."""
    if other is not None and isinstance(source, Tile):
        raise Error(
            "other= is for a copy of a slice. In an expression, use T.load(x[a:b], other=)."
        )
    sides = [
        side if isinstance(side, Tile) else indexing.region_of(side) for side in (target, source)
    ]
    if any(isinstance(side, k.Region) and side.buffer.space == "local" for side in sides):
        raise Error("T.copy is the whole block's work, and a T.local belongs to one thread.")
    indexing.assign(b, sides[0], sides[1], other)


@intrinsic
def arange(b: Builder, start: Any, stop: Any = None, step: int = 1) -> Tile:
    """A tile of the indices that `range` would give."""
    first, end = map(b.index, (0, start) if stop is None else (start, stop))
    if not (stride := constant(step, "The step of T.arange")):
        raise Error("The step of T.arange cannot be 0.")
    span = elementwise.extent(b, end - first if stride > 0 else first - end)
    shape = ((span + (abs(stride) - 1)) // abs(stride),)
    return Tile(shape, first + elementwise.position_in(shape)[0] * stride)


# Threads


@intrinsic
def thread_id(b: Builder, axis: int | None = None) -> Expr:
    """This thread's number within its block, or its index along an axis. Axis 0 runs fastest."""
    if axis is None:
        return THREAD
    if not 0 <= constant(axis, "A block's axis") < BLOCK_AXES:
        raise Error(
            f"A block has the axes 0, 1 and 2, for CUDA's x, y and z. It has no axis {axis}."
        )
    sides = (*b.block_shape, 1, 1)[:BLOCK_AXES]
    return delinearize(THREAD, tuple(map(Const, sides[::-1])))[-1 - axis]


@intrinsic
def barrier(b: Builder) -> None:
    """Wait for all threads of the block, and see what they wrote."""
    b.emit(k.Barrier())


@intrinsic
def warp_barrier(b: Builder) -> None:
    """Wait for all lanes of this warp, and see what they wrote. Other warps are not ordered."""
    b.emit(k.WarpBarrier())


@intrinsic
def sleep(b: Builder, nanoseconds: int) -> None:
    """Let this thread stand back for about so long, between two polls. WebGPU goes straight on."""
    b.emit(k.Sleep(constant(nanoseconds, "The time of T.sleep")))


def _exchange(b: Builder, mode: str, value: Expr, lane: Expr, width: int) -> Var:
    result = Var(b.name("other" if mode.startswith("shuffle") else "vote"), value.dtype)
    b.emit(k.Shuffle(result, mode, value, lane, constant(width, "width")))
    return result


def _shuffle(mode: str, which: str) -> Intrinsic:
    def build(b: Builder, value: Any, lane: Any, width: int = WARP_SIZE) -> Var:
        return _exchange(b, mode, b.scalar(value), b.index(lane), width)

    return Intrinsic(mode, build, f"`value` as {which} has it, in groups of `width` lanes.")


@intrinsic
def warp_any(b: Builder, condition: Any) -> Var:
    """Whether the condition holds in any lane of this warp."""
    return _exchange(b, "warp_any", b.truth(condition), ZERO, WARP_SIZE)


def _update(b: Builder, op: str, element: Any, value: Any, expected: Any = None) -> Var | None:
    is_element = isinstance(element, k.Region) and not element.shape
    if not is_element or (value is None) != (op == "load"):
        example = {"load": "counts[i]", "cas": "owner[i], -1, t"}.get(op, "counts[i], 1")
        raise Error(f"T.atomic_{op} works on an element, as in T.atomic_{op}({example}).")
    is_dropped = b.wanted == "" or op == "store"
    dtype = dtypes.computed_as(element.buffer.dtype)
    old = None if is_dropped else Var(b.name("old"), dtype)
    operands = (None if x is None else b.scalar(x, dtype) for x in (value, expected))
    b.emit(k.Atomic(old, op, element.buffer, element.at(()), *operands))
    return old


def _atomic(op: str) -> Intrinsic:
    def build(b: Builder, element: Any, value: Any = None) -> Var | None:
        return _update(b, op, element, value)

    return Intrinsic(f"atomic_{op}", build, f"An atomic {op}. It gives the element's old value.")


@intrinsic
def atomic_cas(b: Builder, element: Any, expected: Any, value: Any) -> Var | None:
    """Store `value` if the element has the bits of `expected`. It gives the element's old value."""
    return _update(b, "cas", element, value, expected)


# Scalars


@intrinsic
def ceildiv(b: Builder | None, a: Any, divisor: Any) -> Any:
    """`a / divisor`, rounded up."""
    if isinstance(a, Expr) or isinstance(divisor, Expr):
        if b is None:
            raise Error(f"T.ceildiv of run-time values {ONLY_INSIDE}")
        return (b.index(a) + (b.index(divisor) - 1)) // b.index(divisor)
    return ceil_div(a, divisor)


@on_each_element
def where(b: Builder, condition: Any, then: Any, otherwise: Any) -> Expr:
    """`then if condition else otherwise`."""
    return b.where(condition, then, otherwise)


@on_each_element
def cast(b: Builder, value: Any, dtype: Any) -> Expr:
    """Convert to a dtype that is held in a variable, such as `x.dtype`."""
    return b.scalar(value, dtype_of(dtype))


@on_each_element
def bitcast(b: Builder, value: Any, dtype: Any) -> Expr:
    """The same bits, as another type of the same size."""
    expr, to = b.scalar(value), dtype_of(dtype)
    return expr if expr.dtype == to and b.folds else Bitcast(expr, to)


@intrinsic
def bounded(b: Builder, index: Any, extent: Any) -> Expr:
    """The index itself. The checker reports it unless `0 <= index < extent`."""
    return Bounded(b.index(index), INDEX, b.index(extent))


@on_each_element
def rsqrt(b: Builder, value: Any) -> Expr:
    """`1 / sqrt(value)`."""
    return b.apply("divide", 1.0, b.apply("sqrt", value))


def _conversion(dtype: str) -> Intrinsic:
    def build(b: Builder, value: Any) -> Expr:
        return b.scalar(value, dtype)

    return Intrinsic(dtype, build, f"Convert to {dtype}.", is_elementwise=True)


def _operation(alias: str, name: str) -> Intrinsic:
    def build(b: Builder, *operands: Any) -> Expr:
        return b.apply(name, *operands)

    doc = MARKERS.get(name, f"np.{name}, on scalars or tiles.")
    return Intrinsic(alias, build, doc, is_elementwise=True)


def dtype_of(value: Any) -> str:
    name = value.__name__ if isinstance(value, Intrinsic) else value
    return INDEX if isinstance(name, str) and name == INDEX else dtypes.name_of(name)


def constant(value: Any, what: str) -> int:
    if not isinstance(value, int | np.integer | np.bool_):
        raise Error(f"{what} must be a whole number that is known when compiling.")
    return int(value)


def counts(values: Any, length: int, what: str) -> list[int]:
    is_sequence = isinstance(values, tuple | list) and len(values) == length
    if not is_sequence or min(counts := [constant(value, what) for value in values]) < 1:
        raise Error(f"{what}= takes {length} positive numbers.")
    return counts


ATOMICS = (atomic_cas, *(_atomic(op) for op in k.ATOMICS if op != "cas"))
for _name in (*dtypes.STORABLE, INDEX):
    _conversion(_name)
for _name in OPERATIONS:
    _operation(_name, _name)
_operation("abs", "absolute")
_shuffle("shuffle", "that lane")
_shuffle("shuffle_up", "the thread so many lanes below")
_shuffle("shuffle_down", "the thread so many lanes above")
_shuffle("shuffle_xor", "the lane with these bits flipped")
