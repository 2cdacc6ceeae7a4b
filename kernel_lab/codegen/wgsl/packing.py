"""Lays several arrays in one binding, where a kernel uses more than an adapter can bind."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import combinations

from kernel_lab.codegen.source import Pack
from kernel_lab.codegen.wgsl.memory import MemoryUse, holds_pairs
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import ZERO, Buffer, Expr, ceildiv, static
from kernel_lab.ir.traversal import find_all, grids
from kernel_lab.target import Target

ALIGNMENT = 64
"""In words. A binding must start at a multiple of 256 bytes, and a clear binds one member."""

Group = frozenset[Buffer]


def groups_of(
    module: k.Module, types: Mapping[Buffer, str], target: Target
) -> list[Sequence[Buffer]]:
    """Which arrays share a binding. Only those of one stored type can, and only as many as must."""
    if len(types) < target.max_buffers:
        return []
    group_of = {buffer: frozenset([buffer]) for buffer in types}
    for grid in grids(module):
        use = MemoryUse(grid)
        has_report = bool(find_all(grid.body, k.Assert))
        while True:
            bound = dict.fromkeys(group_of[b] for b in types if b in use.read | use.written)
            if len(bound) + has_report <= target.max_buffers:
                break
            unions = (a | b for a, b in combinations(bound, 2))
            legal = [group for group in unions if _may_share(group, types)]
            if not legal:
                break
            cheapest = min(legal, key=partial(_cost, use))
            group_of |= dict.fromkeys(cheapest, cheapest)
    shared = dict.fromkeys(group for group in group_of.values() if len(group) > 1)
    return [[buffer for buffer in types if buffer in group] for group in shared]


def _may_share(group: Group, types: Mapping[Buffer, str]) -> bool:
    return len({types[buffer] for buffer in group}) == 1 and all(b.length.is_pure for b in group)


def _cost(use: MemoryUse, group: Group) -> tuple[int, float]:
    """A binding has one manner of access, so mixing costs speed. It also has a largest size."""
    manners = {(b in use.atomic, b in use.written, use.lanes(b)) for b in group}
    return len(manners), sum(static(buffer.length) or math.inf for buffer in group)


def pack(members: Sequence[Buffer], fresh: Callable[[str], str]) -> Pack:
    """Members keep the order of the text, so no start needs a variable that is bound later."""
    starts: dict[Buffer, Expr] = {}
    end: Expr = ZERO
    for member in members:
        starts[member] = end
        end += ceildiv(member.length, ALIGNMENT * (1 + holds_pairs(member))) * ALIGNMENT
    dtype = "uint32" if holds_pairs(members[0]) else members[0].dtype
    return Pack(Buffer(fresh("packed"), dtype, (end,)), starts)
