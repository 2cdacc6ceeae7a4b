"""A user's operator on NumPy arrays: its scan, and how far regrouping may move it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from kernel_lab.ir import dtypes
from kernel_lab.ir.dtypes import Array
from kernel_lab.ir.expr import Expr, Op
from kernel_lab.ir.operator import Operator
from kernel_lab.ir.traversal import walk
from kernel_lab.simulator.rounding import epsilon, is_whole, largest
from kernel_lab.support import prefixes
from kernel_lab.support.prefixes import State

_EXACT = ("maximum", "minimum", "negative", "absolute", "copysign", "rounded", "approximate")


def scan(op: Operator, state: Sequence[Array], axis: int, *flags: bool) -> State:
    identity = [constant.value for constant in op.identity]
    return prefixes.scanned(op.evaluate, state, identity, axis, *flags)


def _rounds(expr: Expr) -> bool:
    return isinstance(expr, Op) and expr.dtype in dtypes.FLOATS and expr.name not in _EXACT


def rounds(op: Operator) -> bool:
    """Whether an operator's results may depend on how its operands are grouped."""
    return any(isinstance(node, Expr) and _rounds(node) for node in walk(op.expressions))


def leeway(op: Operator, samples: Sequence[Sequence[Array]], axis: int, *flags: bool) -> State:
    """For each result, how far it may be from that of the first sample of the operands.

    It is an estimate. The scan is run again on the other samples, and with each rounding pushed up,
    down and at random. Such errors pass through a tree here, and through a chain at worst.
    """
    base, length = scan(op, samples[0], axis, *flags), samples[0][0].shape[axis]
    others = [scan(op, sample, axis, *flags) for sample in samples[1:]]
    identity = [constant.value for constant in op.identity]
    random = np.random.default_rng(0)
    pushed = [
        prefixes.scanned(_pushed(op, push, random), samples[0], identity, axis, *flags)
        for push in ((1, -1, 0, 0) if rounds(op) else ())
    ]
    chain = max(length / math.log2(length + 2), 4)
    grown = map(partial(_has_grown, axis=axis), base, samples[0], identity)
    may_overflow = reduce(np.logical_or, grown) & rounds(op)
    return tuple(
        np.where(may_overflow, np.inf, 0)
        + 4 * _distance(own, [run[n] for run in others], axis)
        + chain * _distance(own, [run[n] for run in pushed], axis)
        for n, own in enumerate(base)
    )


def _has_grown(results: Array, operands: Array, identity: Any, axis: int) -> Any:
    """The lines whose results get so large that a product of two might overflow."""
    if results.dtype.kind != "f":
        return False
    given = np.fmax.reduce(np.abs(operands), axis, keepdims=True, initial=abs(identity))
    bound = np.fmax(given, math.sqrt(largest(results.dtype.name)))
    return (np.abs(results) > bound).any(axis, keepdims=True)


def _distance(base: Array, runs: Sequence[Array], axis: int) -> Array:
    """One element may hardly move by chance, so each gets the worst distance in its line."""
    moves = np.zeros(base.shape)
    for run in runs:
        is_same = (run == base) | ((run != run) & (base != base))
        moves = np.maximum(moves, np.where(is_same, 0, np.abs(run * 1.0 - base.astype("float64"))))
    if base.dtype.kind != "f":
        return np.where(moves == 0, 0, np.inf)
    moves, size = np.nan_to_num(moves, nan=np.inf, posinf=np.inf), np.abs(base.astype("float64"))
    worst, share = (
        np.fmax.reduce(x, axis, keepdims=True, initial=0) for x in (moves, moves / size)
    )
    return np.asarray(np.fmin(worst, share * size))


def _pushed(op: Operator, direction: int, random: np.random.Generator) -> prefixes.Combine:
    """The operator, with each inexact float moved by a rounding: up, down, or for 0 at random."""

    def push(expr: Expr, value: Any) -> Any:
        if not _rounds(expr):
            return value
        error = np.abs(value) * epsilon(expr.dtype)
        share = direction or random.uniform(-2, 2, np.shape(value))
        is_exact = (is_whole(value) & (error < 1)) | ~np.isfinite(value)
        return np.where(is_exact, value, value + share * error).astype(value.dtype)

    return lambda earlier, later: op.evaluate(earlier, later, push)
