from __future__ import annotations

import math
from dataclasses import replace

from kernel_lab.analysis.tiles import MAX_ITEMS
from kernel_lab.analysis.uniformity import Uniformity
from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import accesses, all_accesses
from kernel_lab.ir.expr import Buffer, Expr, Padding, static
from kernel_lab.ir.layout import count, loop_digits, reduced, show_layout
from kernel_lab.ir.names import Names
from kernel_lab.ir.traversal import find_all, map_statements, statements, substitute
from kernel_lab.ir.warp_tiles import is_in_matrices
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.kernel.assign_layouts.propagation import choose_layouts
from kernel_lab.passes.kernel.editing import map_grids
from kernel_lab.passes.kernel.fragments import (
    dots_for_tensor_cores,
    fixed_tiles,
    is_scalar,
    owner_of,
)
from kernel_lab.target import BANK_BYTES, BANKS, WARP_SIZE


def assign_layouts(module: k.Module, ctx: PassContext) -> k.Module:
    """Say which thread holds each element of a fragment, and pad shared tiles against conflicts.

    Before:                                After:
        f = T.fragment((32, 128), ...)         f = T.fragment(..., layout=("T4 U8", "T32 U4"))
        s = T.shared((32, 32), ...)            s = T.shared((32, 32), ..., pad=(32, 1))

    A layout splits each axis among (T)hreads and (U)nrolled registers. It spreads to the fragments
    that are computed from, reduced from or broadcast to its own. A fragment whose layout does not
    fit a use moves to shared memory. A tile that lanes walk down is padded, so that the elements of
    a column lie in different banks.
    """
    names = Names.of(module)
    return map_grids(module, lambda grid, _: _pad_tiles(_place_fragments(grid, names, ctx), ctx))


def _allocated(grid: k.Grid, space: str) -> list[Buffer]:
    found = (s.buffer for s in find_all(grid.body, k.Alloc))
    return [buffer for buffer in dict.fromkeys(found) if buffer.space == space]


def _place_fragments(grid: k.Grid, names: Names, ctx: PassContext) -> k.Grid:
    if not (fragments := _allocated(grid, "fragment")):
        return grid
    layouts = choose_layouts(grid, fragments, ctx.target)
    chosen = {buffer: replace(buffer, layout=layout) for buffer, layout in layouts.items()}
    moved: set[Buffer] = set()
    grid = substitute(grid, chosen) if chosen else grid
    # A fragment that was read by broadcast may lose its place once another has moved.
    while obstacles := _obstacles(grid, set(chosen.values())):
        for buffer, reason in obstacles.items():
            ctx.note(f"{buffer.name} moves to shared memory: {reason}.")
        shared = {buffer: replace(buffer, space="shared", layout=None) for buffer in obstacles}
        grid = substitute(grid, shared)
        moved.update(shared.values())
    for buffer in _allocated(grid, "fragment"):
        if buffer.layout and buffer in chosen.values():
            why = "lanes lie along a row, so that accesses coalesce"
            if is_in_matrices(buffer):
                why = "tensor cores want 4 lanes along each row of an 8 x 8 matrix"
            ctx.note(
                f"{buffer.name} gets the layout {show_layout(buffer.layout)}: {why}, and each "
                f"thread holds {_held(buffer)} elements."
            )
    body = map_statements(grid.body, lambda stmt: _fill_by_forall(stmt, names))
    if grid.sync == "explicit":
        body = map_statements(body, lambda stmt: _fenced(stmt, moved))
    return replace(grid, body=body)


def _fenced(stmt: k.Stmt, moved: set[Buffer]) -> k.Body | None:
    """The user wrote no barrier for a fragment, and nothing else will add one to such a grid."""
    if not isinstance(stmt, k.COLLECTIVE) or all(
        a.buffer not in moved for a in all_accesses((stmt,))
    ):
        return None
    return k.Barrier(), stmt, k.Barrier()


def _regions(stmt: k.Stmt) -> list[k.Region]:
    fields = (getattr(stmt, name, None) for name in ("tile", "source", "target"))
    return [x for field in fields for x in k.components(field) if isinstance(x, k.Region)]


def _held(buffer: Buffer) -> int:
    assert buffer.layout
    return count(digit for digit in loop_digits(buffer.layout) if not digit.stride)


def _fill_by_forall(stmt: k.Stmt, names: Names) -> k.Body | None:
    if not (isinstance(stmt, k.Alloc) and stmt.fill and stmt.buffer.space == "shared"):
        return None
    position = tuple(names.var("i") for _ in stmt.buffer.shape)
    fill = k.Forall(position, stmt.buffer.shape, (k.Store(stmt.buffer, position, stmt.fill),))
    return k.Alloc(stmt.buffer), fill


def _obstacles(grid: k.Grid, chosen: set[Buffer]) -> dict[Buffer, str]:
    """Why each fragment that cannot stay in registers cannot."""
    found: dict[Buffer, str] = {}
    for buffer in _allocated(grid, "fragment"):
        if not buffer.layout:
            found[buffer] = "layouts are chosen only for tiles of a static shape"
        elif (held := _held(buffer)) > MAX_ITEMS * (1 if buffer in chosen else 2):
            found[buffer] = f"it would take {held} registers"
    in_foralls: set[int] = set()
    for stmt in statements(grid.body):
        for region in _regions(stmt):
            if region != k.Region.whole(region.buffer):
                found[region.buffer] = "a slice of it is used, which other threads hold"
            elif isinstance(stmt, k.Scan) and grid.threads % WARP_SIZE and region.buffer in chosen:
                found[region.buffer] = (
                    f"a scan needs whole warps, and there are {grid.threads} threads"
                )
        match stmt:
            case k.Forall():
                found |= owner_of(stmt, grid.threads)[1]
                in_foralls.update(map(id, statements(stmt.body)))
            case k.Copy(source, target) if source.buffer.layout not in (
                None,
                target.buffer.layout,
            ):
                found[target.buffer] = (
                    f"it is copied from {source.buffer.name}, which has another layout"
                )
        if len({tile.layout for tile in k.tiles_of(stmt)}) > 1:
            found |= dict.fromkeys(k.tiles_of(stmt), "the tiles of a tuple need one layout")
        for tile, axis, totals in k.totals_of(stmt):
            if totals.layout is not (tile.layout and reduced(tile.layout, axis)):
                found[totals] = f"its layout does not follow that of {tile.name}"
        for access in () if id(stmt) in in_foralls else accesses(stmt):
            if access.indices is None or access.buffer.space != "fragment":
                continue
            if access.writes or not (
                is_scalar(access.buffer) and Uniformity(grid).is_divergent(stmt)
            ):
                indices = ", ".join(map(str, access.indices))
                found[access.buffer] = f"[{indices}] may be an element that another thread holds"
    return {buffer: reason for buffer, reason in found.items() if buffer.space == "fragment"}


def _pad_tiles(grid: k.Grid, ctx: PassContext) -> k.Grid:
    factors = {x for dot in dots_for_tensor_cores(grid, ctx.target) for x in (dot.left, dot.right)}
    tiles = [b for b in _allocated(grid, "shared") if len(b.shape) > 1 and b not in factors]
    tiles = [tile for tile in tiles if not (tile.padding or tile.swizzle)]
    if not tiles:
        return grid
    walked_down: dict[Buffer, str] = {}
    is_serial = not ctx.target.has_shuffles(grid.threads)
    for stmt in statements(grid.body):
        if isinstance(stmt, k.Forall):
            for access in all_accesses(stmt.body):
                if access.indices and _goes_down(access.indices, stmt):
                    walked_down[access.buffer] = "a forall walks down its columns"
        elif isinstance(stmt, k.Scan) and is_serial:
            rows = (x.buffer for x in _regions(stmt) if stmt.axis == len(x.shape) - 1)
            walked_down |= dict.fromkeys(rows, "each lane scans a row of its own")
    fixed = fixed_tiles(grid) | {it.buffer for it in all_accesses(grid.body) if it.lanes > 1}
    padded = {}
    for tile in tiles:
        columns, size = static(tile.shape[-1]), ctx.target.stored_size(tile.itemsize)
        by = max(BANK_BYTES // size, 1)
        if tile in walked_down and tile not in fixed and columns and columns % (2 * by) == 0:
            every = math.lcm(columns, BANKS * BANK_BYTES // size)
            padded[tile] = replace(tile, padding=Padding(every, by))
            ctx.note(f"{tile.name} skips {by} after every {every} elements: {walked_down[tile]}.")
    return substitute(grid, padded) if padded else grid


def _goes_down(indices: tuple[Expr, ...], forall: k.Forall) -> bool:
    """Whether neighbouring lanes are in different rows of one column."""
    lane = forall.vars[-1]
    return lane not in indices[-1].variables and any(lane in i.variables for i in indices)
