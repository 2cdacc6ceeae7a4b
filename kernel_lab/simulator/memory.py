"""Global, shared and fragment memory. Local arrays are only lists of values."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernel_lab.errors import Error
from kernel_lab.ir import dtypes
from kernel_lab.ir.dtypes import Array
from kernel_lab.ir.expr import Buffer
from kernel_lab.simulator.findings import element

MAX_ELEMENTS = 2**27
UNWRITTEN = -1
"""The taint of memory that nothing was ever stored in."""


def check_size(what: str, count: int) -> None:
    if count > MAX_ELEMENTS:
        raise Error(
            f"{what} comes to {count:,}, and the simulator stops at {MAX_ELEMENTS:,}. "
            "Simulate a smaller case, or run this one on a device."
        )


def garbage(shape: tuple[int, ...], dtype: str) -> Array:
    """Undefined memory has all bits set: NaN or -1, which nobody takes for a right result."""
    byte = 1 if dtype == dtypes.BOOL else 0xFF
    raw = np.full(math.prod(shape) * dtypes.itemsize(dtype), byte, np.uint8)
    return raw.view(dtypes.NUMPY[dtype]).reshape(shape)


class Storage:
    """The bytes of one allocation. If each block has its own, they lie one after the other.

    It is watched in cells, which are as large as the smallest element that is kept in it.
    """

    def __init__(self, data: Array, cell_bytes: int, copies: int = 1) -> None:
        self.bytes = data.reshape(-1).view(np.uint8)
        self.cell_bytes = cell_bytes
        self.cells = len(self.bytes) // cell_bytes
        self.copies = copies
        self.taint: Array | None = None
        self.written: Array | None = None
        self.aligned = True

    def taints(self) -> Array:
        if self.taint is None:
            self.taint = np.zeros(self.cells, np.int64)
        return self.taint


@dataclass(eq=False)
class View:
    """A buffer's place in a storage. Positions count elements of the buffer's own type."""

    buffer: Buffer
    storage: Storage
    shape: tuple[int, ...]
    length: int
    start: int = 0

    def __post_init__(self) -> None:
        self.data = self.storage.bytes.view(dtypes.NUMPY[self.buffer.dtype])
        self.stride = len(self.data) // self.storage.copies
        self.cells_each = self.buffer.itemsize // self.storage.cell_bytes

    def address(self, offset: Any, slots: Array) -> Any:
        """Where an element lies in `data`, for the blocks whose copies are `slots`."""
        return (
            offset if self.buffer.space == "global" else slots * self.stride + self.start + offset
        )

    def cells(self, address: Any, lanes: int = 1) -> Array:
        """The cells of `lanes` elements from each address on, along a new last axis."""
        if (count := lanes * self.cells_each) == 1:
            return np.asarray(address)[..., None]
        cells: Array = np.asarray(address, np.int64)[..., None] * self.cells_each + np.arange(count)
        return cells

    def offset_of(self, cell: int) -> int:
        return cell // self.cells_each % self.stride - self.start

    def element(self, offset: int) -> str:
        """How a user would write the element at this offset."""
        if padding := self.buffer.padding:
            offset -= offset // (padding.every + padding.by) * padding.by
        if not 0 <= offset < math.prod(self.shape):
            return element(self.buffer.name, [offset], flat=len(self.shape) > 1)
        return element(self.buffer.name, np.unravel_index(offset, self.shape))


def subject(buffer: Buffer) -> str:
    return f"on {buffer.space} buffer {buffer.name}"
