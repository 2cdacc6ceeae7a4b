"""Global, shared and fragment memory. Local arrays are only lists of values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernel_lab.errors import Error
from kernel_lab.ir import dtypes
from kernel_lab.ir.dtypes import Array
from kernel_lab.ir.expr import Buffer
from kernel_lab.simulator.findings import element

MAX_ELEMENTS = 2**27
_CELLS_PER_READ = 64
"""NumPy tests about so many cells in a row in the time that it takes to gather one."""
_WORDS = {2: "uint16", 4: "uint32", 8: "uint64", 16: "complex128"}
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
        self.aligned = True
        self.written: Array | None = None
        """In a run that tracks it, whether each cell has been stored to."""
        self.is_defined = True
        """Whether every cell is known to hold a value."""
        self.taint: Array | None = None
        """The taint of what was stored in each cell. None until a tainted value is stored."""
        self.awaited: Array | None = None
        """For each cell, the line of an asynchronous copy into it that is under way, or 0."""

    def track(self, is_defined: bool, copies: Any = slice(None)) -> None:
        """Forget what was stored in these copies, and from now on record each store."""
        self.is_defined = is_defined
        if self.written is None:
            self.written = np.zeros(self.cells, bool)
        for state in (self.written, self.taint):
            if state is not None:
                state.reshape(self.copies, -1)[copies] = 0

    def may_be_undefined(self, reads: int) -> bool:
        """Before many reads, it pays to see whether all cells have been written by now."""
        if not self.is_defined and reads * _CELLS_PER_READ >= self.cells:
            self.is_defined = self.written is not None and bool(self.written.all())
        return not self.is_defined

    def count_written(self) -> int:
        return 0 if self.written is None else int(np.count_nonzero(self.written))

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

    def gather(self, address: Any, width: int) -> tuple[Array, Any]:
        """`width` elements from each aligned address, along a new last axis, and their taints."""
        storage, numbers = self.storage, _group_numbers(np.atleast_1d(address), width)

        def taken(array: Array, *each: int) -> Array:
            vectors = _in_groups(array, math.prod(each)).take(numbers)
            return vectors.view(array.dtype).reshape(*np.shape(address), *each)

        data, taint = taken(self.data, width), None
        if storage.taint is not None:
            taint = taken(storage.taint, width, self.cells_each).max(axis=-1)
        if storage.written is not None and storage.may_be_undefined(numbers.size):
            written = taken(storage.written, width, self.cells_each)
            if not written.all():
                taint = np.where(written.all(axis=-1), 0 if taint is None else taint, UNWRITTEN)
        return data, taint

    def scatter(self, addresses: Array, columns: Sequence[Array]) -> None:
        """Store a vector at each aligned address, with an element from each column, untainted."""
        width = len(columns)
        numbers = _group_numbers(addresses, width)
        vectors = np.stack(columns, -1) if width > 1 else columns[0]
        vectors = np.ascontiguousarray(vectors, self.data.dtype).reshape(-1)
        _in_groups(self.data, width)[numbers] = _in_groups(vectors, width)
        for state, value in (self.storage.written, True), (self.storage.taint, 0):
            if state is not None:
                marks = np.full(count := width * self.cells_each, value, state.dtype)
                _in_groups(state, count)[numbers] = _in_groups(marks, count)[0]

    def offset_of(self, cell: int) -> int:
        return cell // self.cells_each % self.stride - self.start

    def element(self, offset: int) -> str:
        """How a user would write the element at this offset."""
        offset = self.buffer.unplaced(offset)
        if not 0 <= offset < math.prod(self.shape):
            return element(self.buffer.name, [offset], flat=len(self.shape) > 1)
        return element(self.buffer.name, np.unravel_index(offset, self.shape))


def _group_numbers(addresses: Array, count: int) -> Array:
    """The numbers have the type that NumPy indexes with, so that they are converted only once."""
    return (addresses // count if count > 1 else addresses).astype(np.intp, copy=False)


def _in_groups(array: Array, count: int) -> Array:
    """A view with one item for so many elements, so that NumPy moves them all at once."""
    if count == 1:
        return array
    size = count * array.itemsize
    return array[: len(array) // count * count].view(_WORDS.get(size) or f"V{size}")


def subject(buffer: Buffer) -> str:
    return f"on {buffer.space} buffer {buffer.name}"
