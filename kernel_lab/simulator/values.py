"""Values of all threads at once: arrays that broadcast to (blocks, lanes).

What is the same for a whole block, or for all blocks, stays that small.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from kernel_lab.ir.dtypes import Array

Mask = Array | None
"""The lanes that are active. None means all."""


class Value(NamedTuple):
    data: Any
    taint: Any = None
    """Not 0 where a value stems from memory that nobody wrote. The number says which read."""

    def map(self, move: Callable[..., Any], *args: Any) -> Value:
        """Rearrange the data, and the taint in the same way."""
        taint = None if self.taint is None else move(self.taint, *args)
        return Value(move(self.data, *args), taint)


def tainted_by(*values: Value) -> Any:
    taints = [value.taint for value in values if value.taint is not None]
    return reduce(np.maximum, taints) if taints else None


def joined(values: Sequence[Value], join: Callable[[list[Any]], Array]) -> Value:
    """Join the data of several values, and their taints in the same way."""
    data = join([value.data for value in values])
    if all(value.taint is None for value in values):
        return Value(data)
    taints = [np.zeros(np.shape(x.data), "int64") if x.taint is None else x.taint for x in values]
    return Value(data, join(taints))


def choose(condition: Any, then: Value, otherwise: Value) -> Value:
    """`np.where` for values. A lane has the taint of the side that it takes."""
    if condition is None:
        return then
    data = np.where(condition, then.data, otherwise.data)
    if then.taint is None and otherwise.taint is None:
        return Value(data)
    taints = (0 if side.taint is None else side.taint for side in (then, otherwise))
    taint = np.where(condition, *taints)
    return Value(data, taint if taint.any() else None)


def within(mask: Mask, condition: Any) -> Any:
    """The active lanes in which `condition` holds."""
    return condition if mask is None else mask & condition


def narrowed(mask: Mask, condition: Any) -> tuple[bool, Mask]:
    """Whether `condition` holds in any active lane, and the mask of those lanes."""
    if condition.size == 1:
        return bool(condition), mask
    if condition.all():
        return True, mask
    mask = within(mask, condition)
    return bool(mask.any()), mask


def active(mask: Mask, *arrays: Any) -> list[Array]:
    """The entries of the active lanes, as flat arrays of one length."""
    shape = np.broadcast(True if mask is None else mask, *arrays).shape
    if mask is None:
        return [_spread(array, shape).ravel() for array in arrays]
    chosen = _spread(mask, shape)
    return [_spread(array, shape)[chosen] for array in arrays]


def count_active(mask: Mask, blocks: int, lanes: int) -> int:
    if mask is None:
        return blocks * lanes
    return int(np.count_nonzero(mask)) * (blocks * lanes // mask.size)


def is_alike_in_all_blocks(*arrays: Any) -> bool:
    """Whether the values are the same in all blocks, as far as their shapes show."""
    return all(np.ndim(array) < 2 or len(array) == 1 for array in arrays)


def _spread(values: Any, shape: tuple[int, ...]) -> Array:
    """Like `np.broadcast_to`, whose overhead would be most of the time of a long serial loop."""
    array = np.asarray(values)
    if array.shape == shape:
        return array
    spread = np.empty(shape, array.dtype)
    spread[...] = array
    return spread


def first(where: Any, *arrays: Any) -> list[Any]:
    """The values in the first lane in which `where` holds."""
    chosen, *spread = np.broadcast_arrays(where, *arrays)
    position = np.unravel_index(np.argmax(chosen), chosen.shape)
    return [array[position] for array in spread]


def of_blocks(held: Any, blocks: Array) -> Any:
    """A value, a mask or a local array, for some of its blocks only."""
    if isinstance(held, Value):
        return held.map(of_blocks, blocks)
    if isinstance(held, list):
        return [of_blocks(item, blocks) for item in held]
    differs = isinstance(held, np.ndarray) and held.ndim == 2 and len(held) > 1
    return held[blocks] if differs else held


def of_first_lane(held: Any) -> Any:
    """A value as the whole block has it, supposing that its threads agree."""
    if isinstance(held, Value):
        return held.map(of_first_lane)
    return held[:, :1] if isinstance(held, np.ndarray) and held.ndim == 2 else held
