"""`mma.sync` and `ldmatrix`, as PTX defines them. None of this uses the compiler's layouts."""

from __future__ import annotations

import itertools
import operator
from typing import Any

import numpy as np

from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import Array
from kernel_lab.simulator.collectives import require_all
from kernel_lab.simulator.evaluator import Evaluator
from kernel_lab.simulator.values import Value, joined
from kernel_lab.target import WARP_SIZE

MMA_FLOPS = 2 * 16 * 8 * 16


def sources_of(stmt: k.LoadMatrices, threads: Array, value: int) -> tuple[Array, Array]:
    """For one of each thread's eight values: the thread that named its row, and its column."""
    matrix, half = divmod(value, 2)
    matrix = (0, 2, 1, 3)[matrix] if stmt.by_columns else matrix
    row, column = threads % WARP_SIZE // 4, threads % 4 * 2 + half
    if stmt.transposed:
        row, column = column, row
    return threads // WARP_SIZE * WARP_SIZE + matrix * 8 + row, column


def load_matrices(run: Evaluator, stmt: k.LoadMatrices) -> None:
    require_all(run, WARP_SIZE, "T.ldmatrix", "warp")
    mask, threads = run.frame.mask, run.frame.lanes.numbers[0]
    rows = _stacked(run, run.load(stmt.source, run.indices(stmt.source_indices, mask), mask, 8))
    places = (sources_of(stmt, threads, value) for value in range(8))
    values = [rows.map(operator.getitem, np.s_[:, who, at]) for who, at in places]
    run.store(stmt.buffer, run.indices(stmt.indices, mask), mask, values)


def mma(run: Evaluator, stmt: k.Mma) -> None:
    """PTX leaves the order and the rounding of the sum open. Here it goes term by term."""
    require_all(run, WARP_SIZE, "T.mma", "warp")
    left, right, total = (
        _matrices(run, region, rows)
        for region, rows in ((stmt.left, 2), (stmt.right, 1), (stmt.total, 2))
    )
    sums, taints = total
    for n in range(16):
        sums = sums + left.data[..., n, None] * right.data[..., None, :, n]
        sums = run.setup.nudge.rounded(sums, "float32") if run.setup.nudge else sums
    for factor, axis in (left, -1), (right, -2):
        if factor.taint is not None:
            spread = np.expand_dims(factor.taint.max(axis=-1), axis)
            taints = np.maximum(spread, np.zeros(sums.shape, int) if taints is None else taints)
    shares = Value(sums, taints).map(_dealt_out)
    for n, indices in enumerate(elements_of(run, stmt.total)):
        run.store(stmt.total.buffer, indices, run.frame.mask, [shares.map(np.take, n, -1)])


def elements_of(run: Evaluator, region: k.Region) -> list[tuple[Any, ...]]:
    """The indices of an operand's elements. Each of its spans has two."""
    starts = run.indices([getattr(axis, "start", axis) for axis in region.axes], run.frame.mask)
    pairs = zip(starts, region.axes, strict=True)
    return list(itertools.product(*((n, n + 1) if type(a) is k.Span else (n,) for n, a in pairs)))


def _stacked(run: Evaluator, values: list[Value]) -> Value:
    """The values as one array of [blocks, threads, values]."""

    def stack(parts: list[Any]) -> Array:
        *spread, _ = np.broadcast_arrays(*parts, run.frame.lanes.numbers)
        return np.stack(spread, axis=-1)

    return joined(values, stack)


def _matrices(run: Evaluator, region: k.Region, down: int) -> Value:
    """An operand as [blocks, warps, rows, columns]. It has `down` 8 x 8 matrices in a column."""
    values = [run.load(region.buffer, at, run.frame.mask)[0] for at in elements_of(run, region)]
    across = len(values) // (2 * down)

    def gathered(shares: Array) -> Array:
        digits = shares.reshape(len(shares), -1, 8, 4, down, across, 2)
        return digits.transpose(0, 1, 4, 2, 5, 3, 6).reshape(len(shares), -1, down * 8, across * 8)

    return _stacked(run, values).map(gathered)


def _dealt_out(totals: Array) -> Array:
    digits = totals.reshape(len(totals), -1, 2, 8, 4, 2)
    return digits.transpose(0, 1, 3, 4, 2, 5).reshape(len(totals), -1, 4)
