"""Scans and sums as NumPy does them, and how far another order of operations may stray."""

from __future__ import annotations

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from kernel_lab.ir import dtypes
from kernel_lab.ir.dtypes import Array
from kernel_lab.ir.operations import OPERATIONS, identity

_MANY_LINES = 512


def scan(
    op: str, values: Array, dtype: str, axis: int, exclusive: bool = False, reverse: bool = False
) -> Array:
    """An exclusive scan starts with the identity of `dtype`."""
    line = np.moveaxis(values, axis, -1)[..., :: -1 if reverse else 1]
    made = _accumulated(OPERATIONS[op].ufunc, line)
    if exclusive:
        made = np.concatenate(
            [np.full_like(made[..., :1], identity(op, dtype)), made[..., :-1]], -1
        )
    return np.moveaxis(made[..., :: -1 if reverse else 1], -1, axis)


def _accumulated(ufunc: np.ufunc, lines: Array) -> Array:
    """NumPy walks one line after the other, which is slow if they lie across memory."""
    length = lines.shape[-1]
    if abs(lines.strides[-1]) <= lines.itemsize or lines.size < _MANY_LINES * max(length, 1):
        return np.asarray(ufunc.accumulate(lines, axis=-1, dtype=lines.dtype))
    made = lines.copy("K")
    for n in range(1, length):
        ufunc(made[..., n - 1], made[..., n], out=made[..., n])
    return made


def total(op: str, values: Array, axes: tuple[int, ...], keepdims: bool, dtype: str) -> Array:
    start = values.dtype.type(identity(op, dtype))
    ufunc = OPERATIONS[op].ufunc
    return np.asarray(ufunc.reduce(values, axes, values.dtype, keepdims=keepdims, initial=start))


@cache
def _info(dtype: str) -> Any:
    return ml_dtypes.finfo(dtypes.NUMPY[dtype])  # type: ignore[no-untyped-call]


def epsilon(dtype: str) -> float:
    """The gap between 1 and the next float: twice the largest error of one rounding."""
    return float(_info(dtype).eps)


def smallest(dtype: str) -> float:
    return float(_info(dtype).smallest_normal)


def largest(dtype: str) -> float:
    return float(_info(dtype).max)


def is_whole(values: Any) -> Any:
    return values == np.rint(values)


class Nudge:
    """Pushes each result that may be rounded differently as far as it could go.

    A tile kernel has no reference, so its tolerance is how much the results move under this.
    Nudge 0 pushes up. Such errors can cancel, as in `total - prefix`, so the later ones push at
    random. Each odd one is the opposite of the one before.
    """

    def __init__(self, number: int, every_operation: bool) -> None:
        self.number = number
        self.direction = -1 if number % 2 else 1
        self.every_operation = every_operation
        """Whether to cover a reference that computes in another precision, and not only sums."""
        self._random = np.random.default_rng(number // 2)

    def _push(self, values: Any, error: Any) -> Any:
        share = self._random.uniform(-1, 1, np.shape(values)) if self.number > 1 else 1
        moved = values + self.direction * share * np.where(np.isfinite(error), error, 0)
        return moved.astype(values.dtype)

    def combined(self, op: str, result: Any, count: Any, magnitude: Any, whole: bool) -> Any:
        """The result of combining `count` values whose absolute values sum to `magnitude`."""
        if result.dtype.kind != "f" or op not in ("add", "multiply"):
            return result
        step = epsilon(result.dtype.name)
        scale = magnitude if op == "add" else np.abs(result)
        is_exact = whole & (scale * step < 1)
        moved = self._push(result, np.where(is_exact, 0, np.maximum(count - 1, 0) * step * scale))
        # If the sizes add up to infinity, some order may overflow: up, down, or both ways.
        overflowed = result.dtype.type(self.direction * np.inf if self.number < 2 else np.nan)
        return np.where(np.isinf(magnitude) & (count > 2), overflowed, moved)

    def regrouped(self, result: Any, error: Any, whole: bool) -> Any:
        """The result of a user's operator, which another grouping may move by `error`."""
        if result.dtype.kind != "f":
            return result
        is_exact = whole & is_whole(result) & (np.abs(result) * epsilon(result.dtype.name) < 1)
        return self._push(result, np.where(is_exact, 0, error))

    def rounded(self, result: Any, dtype: str) -> Any:
        """The result of one operation, or of one conversion to `dtype`."""
        if not self.every_operation or dtype not in dtypes.FLOATS:
            return result
        error = np.abs(result) * epsilon(dtype)
        return self._push(result, np.where(is_whole(result) & (error < 1), 0, error))
