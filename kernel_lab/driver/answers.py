"""Whether a contender's answer is right. This must be quick on arrays too large to simulate."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from kernel_lab.ir import dtypes
from kernel_lab.ir.dtypes import Array
from kernel_lab.runtime.dlpack import to_host
from kernel_lab.simulator.rounding import epsilon
from kernel_lab.support.trees import leaves_of, map_leaves

Answer = tuple[Array, ...]


def listed(result: Any) -> tuple[Any, ...]:
    is_nested = isinstance(result, tuple | list | dict)
    return tuple(x for x in leaves_of(result) if x is not None) if is_nested else (result,)


def as_answer(result: Any) -> Answer:
    return tuple(np.asarray(to_host(part)) for part in listed(result))


def _is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.name in dtypes.FLOATS


def _typical(values: Array) -> float:
    sample = np.abs(values.flat[:: values.size // 4099 + 1].astype("float64"))
    return float(np.median(sample[usable])) if (usable := np.isfinite(sample)).any() else 0.0


class Reference:
    """The right answer, and how far from it rounding can lead.

    One tolerance for a whole scan would let its small early values be anything. So each element
    has its own: a share of its value, and how far it moves when the inputs are disturbed.
    """

    def __init__(
        self, fn: Callable[..., Any], args: Sequence[Any], exact: bool = False, error: float = 0
    ) -> None:
        """`fn` runs on `args` widened to float64. With `exact`, only its result may be rounded.

        `error` is how far off the device's own functions may be, as a share of their value.
        """
        self._fn, self._args, self._exact = fn, map_leaves(args, to_host), exact
        self._wanted = self._evaluated(lambda _: 1)
        arrays = [arg for arg in leaves_of(self._args) if isinstance(arg, np.ndarray)]
        floats = [array for array in arrays if _is_float(array)]
        narrowest = max((x.dtype.name for x in floats), key=epsilon, default="float32")
        terms = max((array.size for array in arrays), default=1)
        accumulator = epsilon(dtypes.computed_as(narrowest))
        self._pointwise = 2 * epsilon(narrowest) + 16 * accumulator + error
        self._summing = accumulator * math.sqrt(terms)
        self._input_scale = max(map(_typical, floats), default=math.inf)

    def _evaluated(self, factor: Callable[[tuple[int, ...]], Any]) -> Answer:
        def widened(x: Any) -> Any:
            if _is_float(x):
                return np.asarray(np.multiply(x, factor(x.shape), dtype="float64"))
            return x.copy() if isinstance(x, np.ndarray) else x

        with np.errstate(all="ignore"):
            return as_answer(self._fn(*map_leaves(self._args, widened)))

    @functools.cached_property
    def _flipped(self) -> list[Answer]:
        """Answers for inputs a rounding up and down, where close comparisons go the other way."""
        nudge = self._pointwise + self._summing
        return [self._evaluated(lambda _: 1 - nudge), self._evaluated(lambda _: 1 + nudge)]

    @functools.cached_property
    def _jittered(self) -> list[Answer]:
        """Answers for noisy inputs. They show the size of the terms in a sum that cancels."""
        # One random draw may hardly move an element, so make several, with large noise.
        noise, rng = 2 * self._pointwise + 32 * self._summing, np.random.default_rng(0)
        return [self._evaluated(lambda shape: rng.normal(1, noise, shape)) for _ in range(3)]

    @functools.cached_property
    def caveat(self) -> str:
        """Why agreeing with this answer proves little, if that is so."""
        floats = [x for x in self._wanted if x.size and _is_float(x)]
        is_void = any(not np.isfinite(x).any() for x in floats)
        return "a result has no finite value on these data" if is_void else ""

    def objection(self, answer: Answer) -> str | None:
        """What is wrong with `answer`, if anything."""
        if len(answer) != len(self._wanted):
            return f"gave {len(answer)} results instead of {len(self._wanted)}"
        for n, (got, wanted) in enumerate(zip(answer, self._wanted, strict=True)):
            which = f"result {n}: " if len(answer) > 1 else ""
            if got.dtype.name not in dtypes.STORABLE or got.shape != wanted.shape:
                return f"{which}gave {got.dtype}{list(got.shape)}, not shape {list(wanted.shape)}"
            with np.errstate(all="ignore"):
                wrong = self._wrong_places(got, n)
            if wrong.size:
                at = tuple(int(i) for i in np.unravel_index(wrong[0], got.shape))
                is_rounded = _is_float(got) and not self._exact
                how = " beyond the tolerance for rounding" if is_rounded else ""
                return (
                    f"{which}{wrong.size:,} of {got.size:,} values differ{how}, first at "
                    f"{list(at)}: {got[at]} instead of {wanted[at]}"
                )
        return None

    def _wrong_places(self, got: Array, n: int) -> Array:
        """The positions that no tolerance explains. The cheapest tolerance is tried first."""
        wanted = self._wanted[n]
        places = np.flatnonzero(got != (wanted.astype(got.dtype) if _is_float(got) else wanted))
        ranges = self._ranges(n, got.dtype.name, lambda values: values.take(places))
        while places.size and not self._exact and (allowed := next(ranges, None)):
            own, (right, slack) = got.take(places), allowed
            is_near = np.abs(own.astype("float64") - right) <= slack if _is_float(got) else False
            places = places[~(is_near | (own == right) | (np.isnan(own) & np.isnan(right)))]
        return places

    def bounds(self, n: int, dtype: str) -> tuple[Array, Array, Array]:
        """A result's values, and the least and the most that pass. It is for a judge elsewhere."""
        with np.errstate(all="ignore"):
            ranges = self._ranges(n, dtype, np.ravel)
            ends = np.array([right + side * slack for right, slack in ranges for side in (-1, 1)])
        return self._wanted[n].ravel(), ends.min(axis=0), ends.max(axis=0)

    def _ranges(
        self, n: int, dtype: str, at: Callable[[Array], Array]
    ) -> Iterator[tuple[Array, Any]]:
        """Right values `at` some places, each with how far from it an answer may be."""
        wanted = self._wanted[n]

        def around(answer: Answer, more: Any = 0) -> tuple[Array, Any]:
            if dtype not in dtypes.FLOATS:
                return at(answer[n]), 0
            right = at(answer[n]).astype("float64")
            share = self._pointwise + self._summing + 2 * epsilon(dtype)
            scale = np.abs(right) + 4 * min(_typical(wanted), self._input_scale)
            return right, np.nan_to_num(share * scale, posinf=0) + more

        yield around(self._wanted)
        if dtype in dtypes.FLOATS:
            moves = [np.abs(at(answer[n]) * 1.0 - at(wanted)) for answer in self._jittered]
            yield around(self._wanted, np.nan_to_num(np.max(moves, axis=0), posinf=0))
        yield from map(around, self._flipped)
