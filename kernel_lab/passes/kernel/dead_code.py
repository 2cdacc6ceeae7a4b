"""Removes what no result depends on."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from functools import partial

from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import accesses
from kernel_lab.ir.expr import Buffer, Var
from kernel_lab.ir.traversal import (
    blocks,
    bound_by,
    declared_by,
    map_blocks,
    once,
    operands,
    statements,
)
from kernel_lab.support.graphs import reachable

Live = set[Var | Buffer]


def without_dead_code(module: k.Module) -> k.Module:
    return replace(module, body=_sweep(module.body, set(), _needed_locals(module)))


@once
def _uses(stmt: k.Stmt) -> Live:
    used: Live = {var for operand in operands(stmt) for var in operand.variables}
    used.update(access.buffer for access in accesses(stmt))
    if isinstance(stmt, k.Alloc | k.Alias):
        used.update(var for extent in stmt.buffer.shape for var in extent.variables)
    if isinstance(stmt, k.Alias):
        used.add(stmt.arena)
    return used


@once
def _private_target(stmt: k.Stmt) -> Var | Buffer | None:
    """What a statement sets, if setting it is all that it does, and no other thread can tell."""
    match stmt:
        case k.Let(var) | k.Assign(var) | k.Shuffle(var) | k.Reduce(Var() as var):
            return var
        case k.Store(buffer) | k.Move(buffer) | k.Mma(total=k.Region(buffer)) if (
            buffer.space == "local"
        ):
            return buffer
        case k.Alloc(buffer) | k.Alias(buffer):
            return buffer
    return None


def _needed_locals(module: k.Module) -> Live:
    """The variables and buffers that a visible effect depends on, wherever they are set."""
    feeds = defaultdict[Var | Buffer | None, Live](set)
    for stmt in statements(module.body):
        feeds[_private_target(stmt)].update(_uses(stmt))
    return set(reachable(feeds[None], feeds.__getitem__))


def _sweep(body: k.Body, live: Live, needed: Live) -> k.Body:
    """Remove dead statements, from the last one back. `live` is what later statements use."""
    kept: list[k.Stmt] = []
    for stmt in reversed(body):
        if (target := _private_target(stmt)) is not None:
            is_update = isinstance(stmt, (k.Assign, k.Store, k.Move, k.Mma))
            if target not in (needed if is_update else live):
                continue
        if isinstance(stmt, k.Atomic) and stmt.var not in live:
            stmt = replace(stmt, var=None)
        if blocks(stmt):
            within: Live = set()
            stmt = map_blocks(stmt, partial(_sweep, live=within, needed=needed))
            if not any(blocks(stmt)) and not isinstance(stmt, k.While):
                continue
            live |= within - set(bound_by(stmt))
        else:
            live.difference_update(declared_by(stmt))
        live |= _uses(stmt)
        kept.append(stmt)
    return tuple(reversed(kept))
