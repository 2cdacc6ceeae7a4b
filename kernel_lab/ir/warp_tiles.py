"""The layouts that tensor cores ask of the fragments of a matrix product.

All are made of 8 x 8 matrices, in which lane n has the pair n % 4 of the row n // 4. The warps of a
block form a grid over the product. Those in one row of it hold the same part of the left factor,
and those in one column the same part of the right one.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from kernel_lab.ir.domain import Domain
from kernel_lab.ir.expr import Buffer, Const, Expr, static
from kernel_lab.ir.layout import Digit, count, digits_of, layout_of
from kernel_lab.support.integers import ceil_div
from kernel_lab.target import WARP_SIZE

STEP = 16
"""The terms of the sum in one instruction. The sides of a warp's part are multiples of it."""
_ROW, _PAIR = Digit(8, 4), (Digit(4, 1), Digit(2))


class Warps(NamedTuple):
    down: int
    across: int

    @staticmethod
    def of(total: Buffer) -> Warps | None:
        """The warps of a fragment that is laid out as an accumulator."""
        if not total.layout or len(total.shape) != 2:
            return None
        axes = digits_of(total.layout)
        warps = Warps(*(count(d for d in own if d.stride >= WARP_SIZE) for own in axes))
        return warps if warps.accumulator(total.shape) is total.layout else None

    def accumulator(self, shape: Sequence[Expr]) -> Domain:
        columns = Digit(self.across, WARP_SIZE), _matrices(shape[1], self.across), *_PAIR
        return layout_of(shape, [self._rows(shape[0]), columns])

    def left(self, rows: Expr) -> Domain:
        return layout_of((rows, Const(STEP)), [self._rows(rows), (Digit(2), *_PAIR)])

    def right(self, columns: Expr) -> Domain:
        """The layout of the right factor's transpose."""
        own = Digit(self.across, WARP_SIZE), _matrices(columns, self.across), _ROW
        return layout_of((columns, Const(STEP)), [own, (Digit(2), *_PAIR)])

    def _rows(self, rows: Expr) -> tuple[Digit, ...]:
        return Digit(self.down, WARP_SIZE * self.across), _matrices(rows, self.down), _ROW


def _matrices(extent: Expr, warps: int) -> Digit:
    """The 8 x 8 matrices that one warp has along an axis."""
    return Digit(2 * ceil_div(static(extent) or 1, STEP * warps))


def is_in_matrices(fragment: Buffer) -> bool:
    if not fragment.layout or len(fragment.shape) != 2:
        return False
    rows, columns = digits_of(fragment.layout)
    return rows[-1:] == (_ROW,) and columns[-2:] == _PAIR


def can_be_left(factor: Buffer, total: Buffer) -> bool:
    """An accumulator whose warps have whole rows is already laid out as the next left factor."""
    warps = Warps.of(total)
    is_whole = (static(factor.shape[1]) or 1) % STEP == 0
    return warps is not None and warps.across == 1 and Warps.of(factor) == warps and is_whole
