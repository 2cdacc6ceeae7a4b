"""The names of the tile language that scan: over a tile, threads or blocks."""

from __future__ import annotations

from typing import Any

import numpy as np

from kernel_lab.errors import Error
from kernel_lab.frontend.tiles import indexing
from kernel_lab.frontend.tiles.builder import Builder
from kernel_lab.frontend.tiles.intrinsics import Intrinsic, constant, counts, intrinsic
from kernel_lab.frontend.tiles.operators import operator_for
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import Buffer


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
    identity: Any = None,
) -> None:
    """Scan a tile, a slice of one, or a tuple of them, in place. `op` is as for `kl.scan`."""
    regions = [indexing.region_of(part) for part in parts_of(tile)]
    buffers = tuple(region.buffer for region in regions)
    if any(buffer.space not in ("shared", "fragment") for buffer in buffers):
        raise Error("A scan works on a T.shared or a T.fragment. T.copy the data into one first.")
    how = operator_for(b, op, identity, _dtypes(buffers)), _flag(exclusive), _flag(reverse)
    b.emit(k.Scan(k.several(regions), axis_of(axis, len(regions[0].shape)), *how, whole(carry)))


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
def look_back(
    b: Builder,
    totals: Any,
    op: Any = np.add,
    *,
    identity: Any = None,
    window: int = k.LookBack.window,
    delay: int = k.LookBack.delay,
    backoff: int = k.LookBack.backoff,
) -> None:
    """Replace `totals` by the total of the blocks before this one, on the grid's first axis."""
    own = whole(totals)
    knobs = (constant(n, "Each of window, delay and backoff") for n in (window, delay, backoff))
    b.emit(k.LookBack(own, operator_for(b, op, identity, _dtypes(own)), *knobs))


@intrinsic
def cluster_gather(b: Builder, own: Any, parts: Any) -> None:
    """Fill `parts[n]` with the shared tile `own` of block n of this block's cluster."""
    b.emit(k.ClusterGather(one_array(own), one_array(parts)))


@intrinsic
def divide_rows(b: Builder, values: Any, divisors: Any) -> None:
    """`values /= divisors[:, None]` on local arrays, with one reciprocal for each row."""
    b.emit(k.DivideRows(one_array(values), one_array(divisors)))


def one_array(array: Any) -> Buffer:
    if not isinstance(array, Buffer):
        raise Error("A whole array is needed here, by its name.")
    return array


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
    own = whole(values)
    how = operator_for(b, op, None, _dtypes(own)), threads, stride, copies, _flag(reverse)
    b.emit(k.ThreadScan(own, whole(totals), *how))


def _thread_reduce(
    b: Builder, values: Any, threads: int, stride: int = 1, copies: int = 1, op: Any = np.add
) -> None:
    """Combine a local array across `threads` threads, `stride` apart. All get the result."""
    _thread_scan(b, values, None, threads, stride, copies, op)


def axis_of(axis: Any, rank: int) -> int:
    if not -rank <= constant(axis, "axis") < rank:
        raise Error(f"axis {axis} is out of bounds for a tile of {rank} axes.")
    return int(axis) % rank


def _dtypes(arrays: k.Several[Buffer]) -> list[str]:
    return [array.dtype for array in k.components(arrays)]


def _flag(value: Any) -> bool:
    return bool(constant(value, "exclusive and reverse"))


def parts_of(arrays: Any) -> tuple[Any, ...]:
    return arrays if isinstance(arrays, tuple) and arrays else (arrays,)


def whole(arrays: Any) -> Any:
    """A buffer or a tuple of them, as statements take them."""
    return None if arrays is None else k.several(map(one_array, parts_of(arrays)))


for _name in ("warp", "block"):
    Intrinsic(f"{_name}_scan", _thread_scan)
    Intrinsic(f"{_name}_reduce", _thread_reduce)
