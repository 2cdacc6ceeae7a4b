"""How NumPy would lay an array out in memory, which decides whether it makes a view or a copy.

A kernel's own arrays are always row-major. These strides exist only while tracing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from kernel_lab.ir.domain import (
    Broadcast,
    Merge,
    Reorder,
    Split,
    Squeeze,
    Stride,
    Transform,
    axes_of,
)
from kernel_lab.ir.evaluate import evaluate
from kernel_lab.ir.expr import ONE, ZERO, Expr, product

Shape = tuple[Expr, ...]
Strides = tuple[Expr, ...]
"""Strides count elements, not bytes."""
Equal = Callable[[Expr, Expr], bool]


def dense(shape: Shape, order: Sequence[int]) -> Strides:
    """`order` lists the axes from the outermost in memory to the innermost."""
    inner = (order[order.index(axis) + 1 :] for axis in range(len(shape)))
    return tuple(product(shape[n] for n in axes) for axes in inner)


def axes_in(order: str, rank: int) -> range:
    return range(rank)[:: -1 if order == "F" else 1]


def is_dense(shape: Shape, strides: Strides, order: str, equal: Equal) -> bool:
    triples = zip(shape, strides, dense(shape, axes_in(order, len(shape))), strict=True)
    return ZERO in shape or all(extent is ONE or equal(a, b) for extent, a, b in triples)


def stepped(
    shape: Shape, strides: Strides, steps: Iterable[Transform], equal: Equal
) -> Strides | None:
    """The strides of a view. None if no strides describe it, and NumPy would copy."""
    axes, made = axes_of(shape), list(strides)
    for step in steps:
        match step:
            case Merge(axis):
                if not equal(made[axis], made[axis + 1] * axes[axis + 1].extent):
                    return None
                del made[axis]
            case Split(axis, inner):
                made.insert(axis, made[axis] * inner)
            case Stride(axis, by):
                made[axis] *= by
            case Broadcast(axis):
                made.insert(axis, ZERO)
            case Squeeze(axis):
                del made[axis]
            case Reorder(axis, order):
                made[axis : axis + step.takes] = [made[axis + n] for n in order]
        axes = step.forward(axes)
    return tuple(made)


def order_of_copy(shape: Shape, strides: Strides) -> list[int]:
    """The order of the axes in a copy with `order="K"`."""
    return _order(np.empty_like(_miniature(shape, strides)))


def order_of_result(operands: Sequence[tuple[Shape, Strides]]) -> list[int]:
    """A ufunc lays its result out like its operands. NumPy's own iterator says how."""
    small = [_miniature(*operand) for operand in operands]
    return _order(np.nditer([*small, None], ["zerosize_ok"]).operands[-1])


def _miniature(shape: Shape, strides: Strides) -> np.ndarray:
    """An array of the same layout, which is never read. A named extent counts as a long one."""

    def number(expr: Expr) -> int:
        return int(evaluate(expr, {var.name: 1 << 10 for var in expr.variables}))

    return as_strided(
        np.empty(0, "int8"), [min(number(n), 2) for n in shape], [*map(number, strides)]
    )


def _order(array: np.ndarray) -> list[int]:
    return sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
