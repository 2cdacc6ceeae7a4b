"""`x.flat`, of a traced array or of a constant."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any


class Flat:
    """A flat iterator, whose reads give copies and whose writes go to the array."""

    def __init__(self, x: Any) -> None:
        self._x = x

    def __len__(self) -> int:
        return int(self._x.size)

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return self._x.flatten()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        flat = self._x.flatten()
        flat[key] = value
        self._x[...] = flat.reshape(self._x.shape)

    def __array__(self, *_: Any, **__: Any) -> Any:
        return self[:].__array__()

    def __eq__(self, other: object) -> Any:
        return self[:] == other

    def __ne__(self, other: object) -> Any:
        return self[:] != other
