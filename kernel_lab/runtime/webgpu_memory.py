"""The WebGPU buffers of one call. Bools and narrow integers are widened on the way in."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kernel_lab.analysis.launches import Plan
from kernel_lab.codegen.registers import register, width
from kernel_lab.codegen.source import Source
from kernel_lab.errors import Error
from kernel_lab.ir.dtypes import BOOL, HALVES, NUMPY, Array
from kernel_lab.ir.evaluate import evaluate, extents
from kernel_lab.ir.kernel import Module
from kernel_lab.support.integers import round_up
from kernel_lab.target import VECTOR_BYTES


def stored_dtype(dtype: str, index: str) -> np.dtype[Any]:
    if dtype in HALVES:
        return NUMPY[dtype]
    held = "u32" if dtype == BOOL else register(dtype, index)
    return np.dtype(f"{held[0]}{width(held) // 8}")


class Slot(NamedTuple):
    """Where an array is on the device."""

    storage: str
    """The name of the buffer that is allocated: its pack's, or else its own."""
    offset: int
    """In bytes."""
    dtype: np.dtype[Any]
    length: int

    @property
    def size(self) -> int:
        return _whole_vectors(self.length * self.dtype.itemsize)


def _whole_vectors(size: int) -> int:
    """A binding cannot be empty, and one of vectors must hold whole ones."""
    return round_up(max(size, 1), VECTOR_BYTES)


def part_name(name: str, number: int) -> str:
    return f"{name}, part {number}"


def slots_of(module: Module, source: Source, made: Plan) -> dict[str, Slot]:
    """Where each argument, temporary and pack lies on the device."""
    whole = [*(param.buffer for param in module.arrays), *(it.buffer for it in source.packs)]
    shapes = {buffer: extents(buffer.shape, made.scalars) for buffer in whole}
    shapes |= {alloc.buffer: shape for alloc, shape in made.temporaries}
    slots = {
        buffer.name: Slot(
            buffer.name, 0, stored_dtype(buffer.dtype, module.index), math.prod(shape)
        )
        for buffer, shape in shapes.items()
    }
    for name, slot in list(slots.items()):
        if slot.size > source.part_bytes:
            most = source.part_bytes // slot.dtype.itemsize
            for n, first in enumerate(range(0, slot.length, most)):
                offset, length = first * slot.dtype.itemsize, min(most, slot.length - first)
                slots[part_name(name, n)] = slot._replace(offset=offset, length=length)
    for pack in source.packs:
        outer = slots[pack.buffer.name]
        for member, start in pack.starts.items():
            if slots[member.name].length:
                offset = int(evaluate(start, made.scalars)) * outer.dtype.itemsize
                slots[member.name] = slots[member.name]._replace(
                    storage=outer.storage, offset=offset
                )
    return slots


@dataclass
class Resident:
    """A constant array, which only the first call uploads."""

    array: Array
    buffer: Any = None


class Memory:
    def __init__(self, gpu: Any, device_name: str) -> None:
        self._gpu, self._device_name = gpu, device_name
        self._slots: dict[str, Slot] = {}
        self._storage: dict[str, Any] = {}
        self._created: list[Any] = []

    def create(self, size: int, usage: str) -> Any:
        """Zeroed memory."""
        self._created.append(self._gpu.create_buffer(size=_whole_vectors(size), usage=usage))
        return self._created[-1]

    def allocate(self, slots: dict[str, Slot], kept: Mapping[str, Resident]) -> None:
        self._slots = slots
        for name in dict.fromkeys(slot.storage for slot in slots.values()):
            self._require(name, "max-buffer-size", "allocates")
            own = kept[name].buffer if name in kept else None
            self._storage[name] = own or self.create(slots[name].size, "STORAGE|COPY_SRC|COPY_DST")

    def keep(self, name: str, resident: Resident) -> None:
        """An array in a pack is uploaded for each call, since the pack is not kept."""
        if not resident.buffer or name not in self._storage:
            self.upload(name, resident.array)
        if not resident.buffer and name in self._storage:
            self._created.remove(self._storage[name])
            resident.buffer = self._storage[name]

    def resource(self, name: str) -> dict[str, Any]:
        """An array, as a bind group takes it."""
        self._require(name, "max-storage-buffer-binding-size", "binds")
        slot = self._slots[name]
        return {"buffer": self._storage[slot.storage], "offset": slot.offset, "size": slot.size}

    def _require(self, name: str, limit: str, verb: str) -> None:
        if (size := self._slots[name].size) > (most := self._gpu.limits[limit]):
            members = [
                n
                for n, slot in self._slots.items()
                if slot.storage == name and "," not in n and n != name
            ]
            what = f"One binding for {' and '.join(members)}" if members else name
            raise Error(
                f"{what} takes {size:,} bytes on the device, and {self._device_name} {verb} at "
                f"most {most:,} at once. Work on it in parts, or make its shape static."
            )

    def uniform(self, record: bytes) -> Any:
        made = self.create(len(record), "UNIFORM|COPY_DST")
        self._gpu.queue.write_buffer(made, 0, record)
        return made

    def upload(self, name: str, array: Array) -> None:
        if array.size:
            storage, offset, dtype, _ = self._slots[name]
            words = np.ascontiguousarray(array.reshape(-1).astype(dtype, copy=False)).view("uint8")
            if spare := -words.size % 4:  # A write has whole words.
                words = np.pad(words, (0, spare))
            self._gpu.queue.write_buffer(self._storage[storage], offset, words)

    def download(self, name: str, array: Array) -> None:
        if array.size:
            slot = self._slots[name]
            stored = self._gpu.queue.read_buffer(
                self._storage[slot.storage], slot.offset, slot.size
            )
            values = np.frombuffer(stored, slot.dtype, array.size).reshape(array.shape)
            with np.errstate(all="ignore"):
                np.copyto(array, values, casting="unsafe")

    def free(self) -> None:
        for buffer in self._created:
            buffer.destroy()
        self._created.clear()
