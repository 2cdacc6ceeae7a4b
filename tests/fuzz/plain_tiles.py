"""A model of `T` in plain Python, under which CPython runs a kernel's source as one thread.

It shares nothing with the compiler, so it can say what the parser should have understood.
"""

import functools
import itertools
import operator
from types import SimpleNamespace

import numpy as np


class Array(np.ndarray):
    """Its elements remember where they are, as an atomic needs."""

    def __getitem__(self, key):
        value = super().__getitem__(key)
        if isinstance(value, np.generic):
            value = _element_type(type(value))(value)
            value.place = self, key
        return value


@functools.cache
def _element_type(scalar):
    return type(scalar.__name__, (scalar,), {})


def _indices(*extents, **_):
    return itertools.product(*map(range, extents)) if len(extents) > 1 else range(*extents)


def _allocate(shape, dtype):
    return np.zeros(shape, dtype).view(Array)


def _atomic(combine):
    def update(element, value):
        array, key = element.place
        old = array[key]
        array[key] = combine(old, value)
        return old

    return update


def _cumsum(tile, axis=0):
    tile[...] = np.cumsum(tile, axis, tile.dtype)


def _sum(tile):
    return np.asarray(tile).sum(dtype="int32" if tile.itemsize < 4 else tile.dtype)


T = SimpleNamespace(
    kernel=lambda function: function,
    grid=_indices,
    forall=_indices,
    unroll=range,
    shared=_allocate,
    fragment=_allocate,
    local=_allocate,
    copy=lambda source, target: np.copyto(target, source, "unsafe"),
    cumsum=_cumsum,
    sum=_sum,
    max=lambda tile: np.asarray(tile).max(),
    where=lambda condition, then, otherwise: then if condition else otherwise,
    atomic_add=_atomic(operator.add),
    atomic_max=_atomic(max),
    atomic_exchange=_atomic(lambda _, new: new),
    **{name: getattr(np, name) for name in ("uint8", "int32", "int64", "float32", "float64")},
)


def run(source, arrays):
    """The arrays as the function `kernel` in this source leaves them."""
    names, copies = {"T": T}, [array.copy() for array in arrays]
    exec(source, names)
    with np.errstate(all="ignore"):
        names["kernel"](*(array.view(Array) for array in copies))
    return copies
