"""The names of the tile language that combine values: over a tile, threads or blocks."""

from __future__ import annotations

from typing import Any

import numpy as np

from kernel_lab.errors import Error, unknown
from kernel_lab.frontend.tiles import indexing
from kernel_lab.frontend.tiles.builder import Builder
from kernel_lab.frontend.tiles.intrinsics import Intrinsic, constant, counts, intrinsic
from kernel_lab.ir import dtypes
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import Buffer, Expr, Var
from kernel_lab.ir.kernel_printer import REDUCERS
from kernel_lab.ir.operations import COMBINERS


@intrinsic
def scan(
    b: Builder,
    tile: Any,
    axis: int = 0,
    op: Any = np.add,
    exclusive: bool = False,
    reverse: bool = False,
    *,
    carry: Any = None,
) -> None:
    """Scan a tile, or a slice of one, in place. `op` is add, multiply, maximum or minimum."""
    region = indexing.region_of(tile)
    if region.buffer.space not in ("shared", "fragment"):
        raise Error("A scan works on a T.shared or a T.fragment. T.copy the data into one first.")
    flags = _flag(exclusive), _flag(reverse)
    start = None if carry is None else _whole(carry)
    b.emit(k.Scan(region, _axis(axis, len(region.shape)), _combiner(op), *flags, start))


@intrinsic
def cumsum(
    b: Builder,
    tile: Any,
    axis: int = 0,
    reverse: bool = False,
    exclusive: bool = False,
    *,
    carry: Any = None,
) -> None:
    """Replace a tile, or a slice of one, by its running sums along `axis`."""
    scan.build(b, tile, axis, np.add, exclusive, reverse, carry=carry)


@intrinsic
def look_back(b: Builder, totals: Any, op: Any = np.add) -> None:
    """Replace `totals` by the total of the blocks before this one, on the grid's first axis."""
    b.emit(k.LookBack(_whole(totals), _combiner(op)))


def _reducer(op: str) -> Intrinsic:
    def build(b: Builder, values: Any, axis: Any = None, *, out: Any = None) -> Var | None:
        if axis is not None and out is not None:
            tile = _whole(values)
            b.emit(k.ReduceAxis(tile, _axis(axis, len(tile.shape)), op, _whole(out)))
            return None
        if axis is not None or out is not None:
            raise Error(
                f"T.{REDUCERS[op]} combines all of one tile or slice, such as the row s[i, :], and "
                f"takes no axis without out=. For two scalars, use T.{op}."
            )
        if isinstance(values, Buffer | k.Region):
            source: k.Region | Expr = indexing.region_of(values)
            dtype = dtypes.computed_as(indexing.region_of(values).buffer.dtype)
        else:
            source = b.scalar(values)
            dtype = source.dtype
        if op in ("add", "multiply") and dtypes.itemsize(dtype) < 4:
            dtype = "int32"  # NumPy widens these too, or the sum of a few bytes would wrap.
            source = b.cast(source, dtype) if isinstance(source, Expr) else source
        result = Var(b.name(REDUCERS[op]), dtype)
        b.emit(k.Reduce(result, op, source))
        return result

    doc = f"The {REDUCERS[op]} of a tile, of a slice, or of one value from each thread."
    return Intrinsic(REDUCERS[op], build, doc)


def _thread_scan(
    b: Builder,
    values: Any,
    totals: Any,
    threads: int,
    stride: int = 1,
    copies: int = 1,
    op: Any = np.add,
    reverse: bool = False,
) -> None:
    """Scan a local array across `threads` threads, `stride` apart. It is exclusive."""
    threads, stride, copies = counts((threads, stride, copies), 3, "threads, stride and copies")
    own, made = _whole(values), None if totals is None else _whole(totals)
    b.emit(k.ThreadScan(own, made, _combiner(op), threads, stride, copies, _flag(reverse)))


def _thread_reduce(
    b: Builder, values: Any, threads: int, stride: int = 1, copies: int = 1, op: Any = np.add
) -> None:
    """Combine a local array across `threads` threads, `stride` apart. All get the result."""
    _thread_scan(b, values, None, threads, stride, copies, op)


def _axis(axis: Any, rank: int) -> int:
    if not -rank <= constant(axis, "axis") < rank:
        raise Error(f"axis {axis} is out of bounds for a tile of {rank} axes.")
    return int(axis) % rank


def _flag(value: Any) -> bool:
    return bool(constant(value, "exclusive and reverse"))


def _combiner(op: Any) -> str:
    name = getattr(op, "__name__", op)
    name = {"max": "maximum", "min": "minimum", "sum": "add"}.get(name, name)
    if name not in COMBINERS:
        raise unknown("scan operator", name, COMBINERS)
    return str(name)


def _whole(array: Any) -> Buffer:
    if not isinstance(array, Buffer):
        raise Error("A whole array is needed here, by its name.")
    return array


for _name in COMBINERS:
    _reducer(_name)
for _name in ("warp", "block"):
    Intrinsic(f"{_name}_scan", _thread_scan)
    Intrinsic(f"{_name}_reduce", _thread_reduce)
