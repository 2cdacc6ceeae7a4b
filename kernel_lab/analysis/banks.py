"""An estimate of bank conflicts, made without running anything."""

from __future__ import annotations

from typing import Any

import numpy as np

from kernel_lab.integers import ceil_div
from kernel_lab.ir.evaluate import evaluate
from kernel_lab.ir.expr import Expr, Var, static
from kernel_lab.target import BANK_BYTES, BANKS, WARP_SIZE


def conflicts_of_first_warp(
    offset: Expr, itemsize: int, variables: tuple[Var, ...], extents: tuple[Expr, ...]
) -> int:
    """The extra passes that a forall's first 32 items need, with all other variables at 0."""
    sides = [static(extent) or WARP_SIZE for extent in extents]
    items = np.unravel_index(np.arange(min(WARP_SIZE, int(np.prod(sides)))), sides)
    values: dict[str, Any] = {var.name: 0 for var in offset.variables}
    values.update(zip((var.name for var in variables), items, strict=True))
    starts = np.atleast_1d(evaluate(offset, values)) * itemsize
    words = np.unique((starts[:, None] + np.arange(itemsize)) // BANK_BYTES)
    return int(np.bincount(words % BANKS).max()) - ceil_div(len(words), BANKS)
