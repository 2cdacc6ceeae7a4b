"""A scan of NumPy arrays with any associative function, in a few calls for each level of a tree."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

State = tuple[NDArray[Any], ...]
"""An array for each component. They all have one shape."""
Combine = Callable[[State, State], Sequence[Any]]


def scanned(
    combine: Combine,
    state: Sequence[NDArray[Any]],
    identity: Sequence[Any],
    axis: int,
    exclusive: bool = False,
    reverse: bool = False,
) -> State:
    order = -1 if reverse else 1
    lines = [np.moveaxis(part, axis, 0)[::order].copy() for part in state]
    if exclusive:
        for line, start in zip(lines, identity, strict=True):
            line[1:], line[:1] = line[:-1], start
    _brent_kung(combine, [line[int(exclusive) :] for line in lines])
    return tuple(np.moveaxis(line[::order], 0, axis) for line in lines)


def as_last_axis(array: NDArray[Any], axes: Sequence[int]) -> NDArray[Any]:
    """The array with these axes merged into one, which comes last."""
    moved = np.moveaxis(array, axes, range(-len(axes), 0))
    kept = array.ndim - len(axes)
    return moved.reshape(*moved.shape[:kept], int(np.prod(moved.shape[kept:])))


def _brent_kung(combine: Combine, lines: Sequence[NDArray[Any]]) -> None:
    """In place: combine pairs, scan those, and then finish the elements between them."""

    def extend(first: int) -> None:
        later = tuple(line[first::2] for line in lines)
        if len(later[0]):
            earlier = tuple(line[first - 1 : -1 : 2] for line in lines)
            results = [np.array(part) for part in combine(earlier, later)]
            for part, result in zip(later, results, strict=True):
                part[...] = result

    if len(lines[0]) > 1:
        extend(1)
        _brent_kung(combine, [line[1::2] for line in lines])
        extend(2)
