"""Grids that no device compiler should see: not lowered yet, or too large for the target."""

from __future__ import annotations

from kernel_lab.analysis.launches import check_shared
from kernel_lab.errors import Error
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import Buffer, static
from kernel_lab.ir.kernel_printer import show_statement
from kernel_lab.ir.traversal import find_all, statements
from kernel_lab.target import Target

_LOWERED_BY: dict[type[k.Stmt], tuple[str, str]] = {
    k.LookBack: ("T.look_back", "lower_look_back"),
    k.Dot: ("T.dot", "lower_dots"),
    k.WarpDot: ("T.warp_dot", "lower_tile_ops"),
    k.Copy: ("T.copy", "lower_tile_ops"),
    k.Scan: ("A scan of a tile", "lower_tile_ops"),
    k.Reduce: ("A reduction", "lower_tile_ops"),
    k.ThreadScan: ("A scan across threads", "lower_block_scans and lower_warp_scans"),
    k.Forall: ("T.forall", "distribute_forall"),
}
_OF_SM_80 = (k.Mma, k.LoadMatrices, k.AsyncMove, k.CommitCopies, k.WaitCopies)


def check_grid(grid: k.Grid, target: Target, more_shared: int = 0) -> None:
    if not 1 <= grid.threads <= target.max_threads:
        raise Error(
            f"A block has {grid.threads:,} threads, and {target} allows 1 to "
            f"{target.max_threads:,}. Change threads= in T.grid.",
            grid.origin,
        )
    if grid.cluster > target.max_cluster:
        raise Error(
            f"A cluster has {grid.cluster} blocks, and {target} allows {target.max_cluster}. "
            "Clusters of up to 8 need cuda:sm_90 or later.",
            grid.origin,
        )
    kinds = {type(stmt): stmt for stmt in statements(grid.body)}
    for kind, (what, skipped) in _LOWERED_BY.items():
        if kind in kinds:
            raise not_lowered(what, skipped, kinds[kind])
    for stmt in () if target.has_tensor_cores else filter(None, map(kinds.get, _OF_SM_80)):
        raise Error(
            f"{show_statement(stmt).partition('(')[0]} needs cuda:sm_80 or later, not {target}. "
            "T.dot and T.pipelined work on every target.",
            stmt.origin,
        )
    if grid.ordered:
        raise not_lowered("An ordered grid", "take_tickets", grid)
    sizes = [target.shared_size(static(b.length) or 0, b.itemsize) for b in shared_buffers(grid)]
    check_shared(sum(sizes) + more_shared, grid, target)


def check_buffers(count: int, grid: k.Grid, target: Target) -> None:
    if count > target.max_buffers:
        raise Error(
            f"A kernel uses {count} buffers, and {target} allows {target.max_buffers}. "
            "Split it in two, or stack some arrays into one.",
            grid.origin,
        )


def not_lowered(what: str, skipped: str, stmt: k.Stmt) -> Error:
    return Error(
        f"{what} is still there after the last pass, and has no device code. "
        f"Keep {skipped} in the pipeline, after any pass that adds one.",
        stmt.origin,
    )


def shared_buffers(grid: k.Grid) -> list[Buffer]:
    allocated = (stmt.buffer for stmt in find_all(grid.body, k.Alloc))
    return list(dict.fromkeys(buffer for buffer in allocated if buffer.space == "shared"))
