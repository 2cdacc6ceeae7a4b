"""The instructions of sm_80 and later that a product on tensor cores is lowered to."""

from __future__ import annotations

from typing import Any

from kernel_lab.errors import Error
from kernel_lab.frontend.tiles import indexing
from kernel_lab.frontend.tiles.builder import Builder
from kernel_lab.frontend.tiles.collectives import one_array
from kernel_lab.frontend.tiles.intrinsics import constant, intrinsic
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import TRUE


@intrinsic
def warp_dot(b: Builder, left: Any, right: Any, *, into: Any) -> None:
    """`into += left @ right.T`, for 16 terms, on fragments with the layouts of tensor cores."""
    b.emit(k.WarpDot(indexing.region_of(left), one_array(right), one_array(into)))


@intrinsic
def mma(b: Builder, left: Any, right: Any, *, into: Any) -> None:
    """A warp's `mma.sync` of the shape m16n8k16, on slices of each lane's local arrays."""
    b.emit(k.Mma(*map(indexing.region_of, (left, right, into))))


@intrinsic
def ldmatrix(
    b: Builder, row: Any, target: Any, *, transposed: bool = False, by_columns: bool = False
) -> None:
    """A warp loads four 8 x 8 matrices. Each lane names a row, and gets a pair from each matrix."""
    flags = (bool(constant(flag, "A flag")) for flag in (transposed, by_columns))
    b.emit(k.LoadMatrices(*_sides(row, target), TRUE, *flags))


@intrinsic
def copy_async(b: Builder, source: Any, target: Any, *, mask: Any = True) -> None:
    """Start to copy a vector from global to shared memory, or zeros where `mask` fails."""
    b.emit(k.AsyncMove(*_sides(source, target), b.truth(mask)))


@intrinsic
def commit_copies(b: Builder) -> None:
    """Make one group of the copies that this thread has started since the last group."""
    b.emit(k.CommitCopies())


@intrinsic
def wait_copies(b: Builder, pending: int = 0) -> None:
    """Wait for this thread's groups of copies, except for the `pending` latest ones."""
    b.emit(k.WaitCopies(constant(pending, "pending")))


def _sides(source: Any, target: Any) -> tuple[Any, Any, Any, Any, int]:
    if not (isinstance(source, k.Region) and isinstance(target, k.Region)):
        raise Error("It takes two slices of one length, such as x[i, 0:8] and tile[i, 0:8].")
    move = indexing.move(target, source)
    return move.buffer, move.indices, move.source, move.source_indices, move.lanes
