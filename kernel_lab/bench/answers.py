"""Whether a contender's answer is right. This must be quick on arrays too large to simulate."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernel_lab.ir import dtypes
from kernel_lab.ir.dtypes import Array
from kernel_lab.simulator.rounding import epsilon

Answer = tuple[Array, ...]


def is_on_device(value: object) -> bool:
    return hasattr(value, "__cuda_array_interface__")


def to_host(value: Any) -> Any:
    if not is_on_device(value):
        return value
    import cupy

    return cupy.asnumpy(value)


def listed(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def as_answer(result: Any) -> Answer:
    return tuple(np.asarray(to_host(part)) for part in listed(result))


def _is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.name in dtypes.FLOATS


class Reference:
    """The right answer, and how far from it rounding can lead."""

    def __init__(self, fn: Callable[..., Any], args: Sequence[Any], exact: bool = False) -> None:
        """`fn` runs on `args` widened to float64. With `exact`, only its result may be rounded."""
        self._fn, self._args, self._exact = fn, [to_host(arg) for arg in args], exact
        arrays = [arg for arg in self._args if isinstance(arg, np.ndarray)]
        self._terms = max((array.size for array in arrays), default=1)
        self._float_types = {array.dtype.name for array in arrays if _is_float(array)}
        self._wanted = self._evaluated(1)

    def _evaluated(self, factor: float) -> Answer:
        def widened(x: Any) -> Any:
            if _is_float(x):
                return np.multiply(x, factor, dtype="float64")
            return x.copy() if isinstance(x, np.ndarray) else x

        with np.errstate(all="ignore"):
            return as_answer(self._fn(*map(widened, self._args)))

    @functools.cached_property
    def _neighbours(self) -> list[Answer]:
        """The answers for inputs a rounding away, where a close comparison goes the other way."""
        nudge = self._tolerance(self._float_types)
        return [self._evaluated(1 - nudge), self._evaluated(1 + nudge)] if nudge else []

    def _tolerance(self, types: set[str]) -> float:
        """A few roundings to the narrowest type, and those of a long sum in the accumulator."""
        if self._exact or not types:
            return 0.0
        narrowest = max(types, key=epsilon)
        return 2 * epsilon(narrowest) + epsilon(dtypes.computed_as(narrowest)) * (
            16 + math.sqrt(self._terms)
        )

    def objection(self, answer: Answer) -> str | None:
        """What is wrong with `answer`, if anything."""
        if len(answer) != len(self._wanted):
            return f"gave {len(answer)} results instead of {len(self._wanted)}"
        for n, (got, wanted) in enumerate(zip(answer, self._wanted, strict=True)):
            which = f"result {n}: " if len(answer) > 1 else ""
            if got.dtype.name not in dtypes.STORABLE or got.shape != wanted.shape:
                return f"{which}gave {got.dtype}{list(got.shape)}, not shape {list(wanted.shape)}"
            wrong = self._differences(got, wanted)
            for neighbour in self._neighbours if wrong.any() else ():
                wrong &= self._differences(got, neighbour[n])
            if wrong.any():
                at = tuple(int(i) for i in np.unravel_index(wrong.argmax(), wrong.shape))
                return (
                    f"{which}{int(wrong.sum()):,} of {wrong.size:,} values differ, first at "
                    f"{list(at)}: {got[at]} instead of {wanted[at]}"
                )
        return None

    def _differences(self, got: Array, wanted: Array) -> Array:
        if not _is_float(got):
            return np.asarray(got != wanted)
        with np.errstate(all="ignore"):
            differ = np.asarray(got != wanted.astype(got.dtype))
            if not differ.any():
                return differ
            got, wanted, types = got.astype("float64"), wanted.astype("float64"), {got.dtype.name}
            # A sum that cancels keeps the rounding of its terms, so small values borrow a scale.
            finite = np.abs(wanted[np.isfinite(wanted)])
            typical = float(np.median(finite)) if finite.size else 0
            tolerance = self._tolerance(self._float_types or types)
            if tolerance:
                tolerance += 2 * epsilon(types.pop())
            close = np.isclose(got, wanted, tolerance, 4 * tolerance * typical, equal_nan=True)
        return np.asarray(differ & ~close)
