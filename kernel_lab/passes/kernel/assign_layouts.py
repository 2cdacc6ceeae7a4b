from __future__ import annotations

import math
from dataclasses import replace

from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import accesses, all_accesses
from kernel_lab.ir.expr import Buffer, Expr, Padding, static
from kernel_lab.ir.polynomial import normalize
from kernel_lab.ir.traversal import blocks, statements, substitute
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.kernel.editing import map_grids
from kernel_lab.passes.kernel.fragments import Fragment, choose_layout
from kernel_lab.target import BANK_BYTES, BANKS, WARP_SIZE
from kernel_lab.templates.tilings import MAX_ITEMS, has_shuffles


def assign_layouts(module: k.Module, ctx: PassContext) -> k.Module:
    """Say which thread holds each element of a fragment, and pad shared tiles against conflicts.

    Before:                                  After:
        f = T.fragment((32, 128), ...)           f = T.fragment((32, 128), ..., layout=(1, 32, 4))
        s = T.shared((32, 32), ...)              s = T.shared((32, 32), ..., pad=(32, 1))

    A layout is the warps and the lanes along a row, and the neighbours in each thread. A fragment
    that is indexed in any way but by a forall over all of it moves to shared memory. A tile that
    lanes walk down is padded, so that the elements of a column lie in different banks.
    """
    return map_grids(module, lambda grid, _: _pad_tiles(_place_fragments(grid, ctx), ctx))


def _allocated(grid: k.Grid, space: str) -> list[Buffer]:
    found = (s.buffer for s in statements(grid.body) if isinstance(s, k.Alloc))
    return [buffer for buffer in dict.fromkeys(found) if buffer.space == space]


def _place_fragments(grid: k.Grid, ctx: PassContext) -> k.Grid:
    if not (fragments := _allocated(grid, "fragment")):
        return grid
    obstacles, placed = _obstacles(grid.body, grid.threads, None), {}
    for buffer in fragments:
        reason = obstacles.get(buffer)
        if len(buffer.shape) not in (1, 2) or not static(buffer.length):
            reason = "registers hold only tiles of one or two static axes"
        else:
            layout = buffer.layout or choose_layout(buffer.shape, grid.threads)
            placed[buffer] = replace(buffer, layout=layout)
            held = math.prod(Fragment(placed[buffer], grid.threads).shape)
            reason = reason or (f"it would take {held} registers" if held > MAX_ITEMS else None)
        if reason:
            placed[buffer] = replace(buffer, space="shared", layout=None)
            ctx.note(f"{buffer.name} moves to shared memory: {reason}")
        elif not buffer.layout:
            ctx.note(
                f"{buffer.name}: each thread holds {held} elements in vectors of {layout.vector}, "
                f"and {layout.warps * layout.lanes} threads lie along a row"
            )
    return substitute(grid, placed)


def _obstacles(body: k.Body, threads: int, forall: k.Forall | None) -> dict[Buffer, str]:
    """Why each fragment that cannot stay in registers cannot."""
    found: dict[Buffer, str] = {}
    for stmt in body:
        regions = [x for x in vars(stmt).values() if isinstance(x, k.Region)]
        for region in regions:
            if region != k.Region.whole(region.buffer):
                found[region.buffer] = "a slice of it is used, which other threads hold"
            elif isinstance(stmt, k.Scan) and threads % WARP_SIZE:
                found[region.buffer] = f"a scan needs whole warps, and there are {threads} threads"
        for access in accesses(stmt):
            is_own = forall and access.indices == forall.vars and access.lanes == 1
            if access.indices is not None and not (is_own and _covers(forall, access.buffer)):
                indices = ", ".join(map(str, access.indices))
                found[access.buffer] = f"[{indices}] may be an element that another thread holds"
        for block in blocks(stmt):
            found |= _obstacles(block, threads, stmt if isinstance(stmt, k.Forall) else forall)
    return found


def _covers(forall: k.Forall | None, buffer: Buffer) -> bool:
    return forall is not None and tuple(map(normalize, forall.extents)) == buffer.shape


def _pad_tiles(grid: k.Grid, ctx: PassContext) -> k.Grid:
    tiles = [b for b in _allocated(grid, "shared") if len(b.shape) > 1 and not b.padding]
    if not tiles:
        return grid
    walked_down: dict[Buffer, str] = {}
    is_serial = not has_shuffles(grid.threads, ctx.target)
    for stmt in statements(grid.body):
        if isinstance(stmt, k.Forall):
            for access in all_accesses(stmt.body):
                if access.indices and _goes_down(access.indices, stmt):
                    walked_down[access.buffer] = "a forall walks down its columns"
        elif isinstance(stmt, k.Scan) and is_serial and stmt.axis == len(stmt.tile.shape) - 1:
            walked_down[stmt.tile.buffer] = "each lane scans a row of its own"
    # An offset into a tile means another element once the tile is padded.
    elementwise = [access for access in all_accesses(grid.body) if access.indices]
    by_offset = {a.buffer for a in elementwise if len(a.indices or ()) == 1 or a.lanes > 1}
    padded = {}
    for tile in tiles:
        columns, size = static(tile.shape[-1]), ctx.target.stored_size(tile.itemsize)
        by = max(BANK_BYTES // size, 1)
        if tile in walked_down and tile not in by_offset and columns and columns % (2 * by) == 0:
            every = math.lcm(columns, BANKS * BANK_BYTES // size)
            padded[tile] = replace(tile, padding=Padding(every, by))
            ctx.note(f"{tile.name} skips {by} after every {every} elements: {walked_down[tile]}")
    return substitute(grid, padded) if padded else grid


def _goes_down(indices: tuple[Expr, ...], forall: k.Forall) -> bool:
    """Whether neighbouring lanes are in different rows of one column."""
    lane = forall.vars[-1]
    return lane not in indices[-1].variables and any(lane in i.variables for i in indices)
