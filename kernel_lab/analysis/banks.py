"""How the banks of shared memory serve a warp, as on NVIDIA's GPUs."""

from __future__ import annotations

from typing import Any

import numpy as np

from kernel_lab.ir.dtypes import Array
from kernel_lab.ir.evaluate import evaluate
from kernel_lab.ir.expr import Expr, Var, static
from kernel_lab.target import BANK_BYTES, BANKS, WARP_SIZE

PASS_BYTES = BANKS * BANK_BYTES
IDLE = -1
"""The address of a lane that takes no part in an access."""


def lanes_per_phase(warps: Array, width: int, writes: bool) -> Array:
    """A warp is served in phases: of 16 lanes for 8-byte accesses, and of 8 for 16-byte ones.

    Two phases of a load merge if lanes n and n ^ 1, or n and n ^ 2, ask for the same address.
    `warps` has a row of byte addresses for each warp.
    """
    lanes = np.full(len(warps), min(PASS_BYTES // width, WARP_SIZE))
    if writes or width <= BANK_BYTES:
        return lanes
    merges = np.zeros(len(warps), bool)
    for distance in (1, 2):
        partners = warps[:, np.arange(WARP_SIZE) ^ distance]
        merges |= ((warps == partners) | (np.minimum(warps, partners) == IDLE)).all(axis=1)
    return np.where(merges, 2 * lanes, lanes)


def passes(warps: Array, width: int, writes: bool) -> tuple[int, int]:
    """The passes over the banks that all these warps take, and how many of them are conflicts.

    A bank gives one word in a pass, so a phase takes as many as its busiest bank has words.
    """
    sizes, total, phases = lanes_per_phase(warps, width, writes), 0, 0
    unit = max(width, BANK_BYTES)  # A wide access takes a whole group of banks alike.
    groups = PASS_BYTES // unit
    for size in np.unique(sizes):
        words = np.sort(warps[sizes == size].reshape(-1, size), axis=1) // unit
        banks = words % groups + np.arange(len(words))[:, None] * groups
        loads = np.bincount(banks[distinct(words)], minlength=len(words) * groups)
        busiest = loads.reshape(-1, groups).max(axis=1)
        total, phases = total + int(busiest.sum()), phases + int(np.count_nonzero(busiest))
    return total, total - phases


def distinct(ordered: Array) -> Array:
    """Marks one of each value in the sorted rows, leaving out the idle lanes."""
    is_new = np.empty(ordered.shape, bool)
    is_new[:, 0] = ordered[:, 0] != IDLE
    np.not_equal(ordered[:, 1:], ordered[:, :-1], out=is_new[:, 1:])
    return is_new


def conflicts_of_first_warp(
    offset: Expr, itemsize: int, writes: bool, variables: tuple[Var, ...], extents: tuple[Expr, ...]
) -> int:
    """The extra passes that a forall's first 32 items need, with all other variables at 0."""
    sides = [static(extent) or WARP_SIZE for extent in extents]
    count = min(WARP_SIZE, int(np.prod(sides)))
    values: dict[str, Any] = {var.name: 0 for var in offset.variables}
    items = np.unravel_index(np.arange(count), sides)
    values.update(zip((var.name for var in variables), items, strict=True))
    addresses = evaluate(offset, values) * itemsize
    warp = np.full((1, WARP_SIZE), IDLE)
    warp[0, :count] = addresses - np.min(addresses)
    return passes(warp, itemsize, writes)[1]
