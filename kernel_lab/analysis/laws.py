"""Tests an operator against the laws that a parallel scan relies on. Rounding breaks none."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np

from kernel_lab.ir import dtypes
from kernel_lab.ir.dtypes import Array
from kernel_lab.ir.operator import Operator

MAX_TRIPLES, SEEDED_TRIPLES = 4096, 128
State = Sequence[Array]


class Counterexample(NamedTuple):
    values: str
    meaning: str
    way_out: str


_NOT_ASSOCIATIVE = (
    "It is not associative, and a parallel scan groups its operands freely.",
    "Scan the steps and not the values: h = a * h + b is kl.scan((a, b), axis, op=then, "
    "identity=(1, 0))[1], where then(p, q) is (p[0] * q[0], p[1] * q[0] + q[1]). A step that "
    "composes in no such way needs a loop.",
)
_NO_IDENTITY = (
    "That is not its identity. Tiles are padded with e, so e must change nothing.",
    "Give identity= the value e for which op(e, x) and op(x, e) are x.",
)


def broken_law(op: Operator, state: State, axis: int) -> Counterexample | None:
    """A counterexample among these values."""
    lines = [np.moveaxis(part, axis, -1) for part in state]
    if not (size := lines[0].size):
        return None
    spread = np.linspace(0, size - 1, min(size, MAX_TRIPLES)).astype("int64")
    *rows, column = np.unravel_index(spread, lines[0].shape)
    length = lines[0].shape[-1]
    first = np.minimum(column, max(length - 3, 0))
    a, b, c = ([x[(*rows, (first + n) % length)] for x in lines] for n in range(3))
    return (_against_grouping(op, a, b, c) if length > 2 else None) or _against_identity(op, a)


@lru_cache(maxsize=64)
def objection(op: Operator) -> Counterexample | None:
    """A counterexample to a law that it breaks on every family of values, whatever its data."""
    grouped = [(_against_grouping(op, *triple), triple[0]) for triple in _families(op)]
    if not (lawful := [a for found, a in grouped if not found]):
        return grouped[0][0] if grouped else None
    found = [_against_identity(op, a) for a in lawful]
    return found[0] if all(found) else None


@lru_cache(maxsize=64)
def has_partial_identity(op: Operator) -> bool:
    """Whether its identity is one for some values only, as 0 is for a maximum."""
    if objection(op):
        return False
    families = (a for a, b, c in _families(op) if not _against_grouping(op, a, b, c))
    if any(_against_identity(op, a) for a in families):
        return True
    a, random = [], np.random.default_rng(0)
    for dtype in op.dtypes:
        a.append(random.permutation(np.resize(_extremes(dtype), SEEDED_TRIPLES)))
    sides = op.evaluate(_identity(op, a), a), op.evaluate(a, _identity(op, a))
    pairs = (pair for side in sides for pair in zip(side, a, strict=True))
    with np.errstate(all="ignore"):
        return any((np.isfinite(x) & ~np.isclose(x, y, 1e-3, 1e-3)).any() for x, y in pairs)


def _extremes(dtype: str) -> Array:
    if dtype not in dtypes.FLOATS:
        return np.array([*dtypes.limits(dtype), 1], dtypes.NUMPY[dtype])
    sizes = np.array([1, 1e4, 1e18, np.finfo(dtype).max, np.inf], dtype)
    return np.concatenate([sizes, -sizes])


def _families(op: Operator) -> Iterator[tuple[State, State, State]]:
    """An operator may be lawful only on flags, on positive numbers, or on states that agree."""
    random, shape = np.random.default_rng(0), (len(op.dtypes), 3, SEEDED_TRIPLES)
    positive = random.uniform(0.1, 4, shape)
    for values in (
        random.normal(0, 3, shape),
        positive,
        -positive,
        positive / 4,
        positive[:1].repeat(shape[0], 0),
        random.integers(0, 4, shape),
        random.integers(0, 2, shape),
    ):
        parts = [
            random.random(part.shape) < 0.5
            if dtype == dtypes.BOOL
            else dtypes.convert(part if dtype in dtypes.FLOATS else part.astype(int), dtype)
            for part, dtype in zip(values, op.dtypes, strict=True)
        ]
        a, b, c = ([part[n] for part in parts] for n in range(3))
        results = op.evaluate(op.evaluate(a, b), c)
        # Where all is NaN, or all operands are one value, nothing can differ.
        if all(np.isfinite(x).any() for x in results) and all(np.ptp(x * 1.0) for x in parts):
            yield a, b, c


def _identity(op: Operator, like: State) -> State:
    return [np.full_like(part, value.value) for part, value in zip(like, op.identity, strict=True)]


def _against_grouping(op: Operator, a: State, b: State, c: State) -> Counterexample | None:
    f = op.evaluate
    sides = {f"{op}({op}(a, b), c)": f(f(a, b), c), f"{op}(a, {op}(b, c))": f(a, f(b, c))}
    values = _difference({"a": a, "b": b, "c": c}, sides)
    return Counterexample(values, *_NOT_ASSOCIATIVE) if values else None


def _against_identity(op: Operator, a: State) -> Counterexample | None:
    f, e = op.evaluate, _identity(op, a)
    values = (
        _difference({"a": a, "e": e}, {f"{op}(e, a)": f(e, a), "a": a})
        or _difference({"a": a, "e": e}, {f"{op}(a, e)": f(a, e), "a": a})
        or _difference({"e": e}, {f"{op}(e, e)": f(e, e), "e": e}, is_strict=True)
    )
    return Counterexample(values, *_NO_IDENTITY) if values else None


def _difference(
    given: Mapping[str, State], sides: Mapping[str, State], is_strict: bool = False
) -> str:
    pairs = zip(*sides.values(), strict=True)
    wrong = reduce(np.logical_or, (_differ(left, right, is_strict) for left, right in pairs))
    if not wrong.any():
        return ""
    at = int(np.argmax(wrong))
    operands = ", ".join(f"{name} = {_show(state, at)}" for name, state in given.items())
    results = " but ".join(f"{name} is {_show(state, at)}" for name, state in sides.items())
    return f"for {operands}, {results}"


def _differ(left: Array, right: Array, is_strict: bool) -> Any:
    """Unless strict, what is not finite proves nothing: it may have overflowed on one side."""
    left, right = np.broadcast_arrays(left, right)
    if left.dtype.kind != "f":
        return left != right
    if is_strict:
        return (left != right) & ~(np.isnan(left) & np.isnan(right))
    is_finite, step = np.isfinite(left) & np.isfinite(right), float(np.finfo(left.dtype).eps)
    scale = np.abs(right[is_finite]).max(initial=0)
    # Cancellation puts a few results far off. A slightly wrong operator puts most a little off.
    is_off = is_finite & ~np.isclose(left, right, 0, 16 * step * scale)
    if is_off.size >= SEEDED_TRIPLES and is_off.mean() > 0.25:
        return is_off
    return is_finite & ~np.isclose(left, right, math.sqrt(step), 1024 * step * scale)


def _show(state: Sequence[Any], at: int) -> str:
    texts = [str(part[at] if np.ndim(part) else part) for part in state]
    return f"({', '.join(texts)})" if texts[1:] else texts[0]


def refusal(op: Operator) -> str:
    """Why no scan with this operator may run, if none may."""
    if not (found := objection(op)):
        return ""
    values, meaning, way_out = found
    return f"The operator {op} would give wrong results: {values}. {meaning} {way_out}"
