from __future__ import annotations

from kernel_lab.analysis.sizes import typical
from kernel_lab.analysis.tiles import Tiles
from kernel_lab.errors import Error
from kernel_lab.ir import kernel as k
from kernel_lab.ir.domain import Domain, axes_of
from kernel_lab.ir.expr import Expr, static
from kernel_lab.ir.layout import reduced
from kernel_lab.ir.polynomial import normalize
from kernel_lab.ir.traversal import substitute
from kernel_lab.passes.building import Indices, LoopBuilder
from kernel_lab.passes.configs.defaults import in_shared_memory
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.kernel.expansion import expand_each
from kernel_lab.passes.kernel.fragments import default_layout
from kernel_lab.passes.tile_loops import TileLoops
from kernel_lab.passes.tiling import as_lines, tiled
from kernel_lab.passes.totals import Totals
from kernel_lab.target import WARP_SIZE
from kernel_lab.templates.combiner import Combiner


def stage_scans(module: k.Module, ctx: PassContext) -> k.Module:
    """Bring what is scanned in shared memory into fragments, since a scan works in registers.

    Before:                      After:
        T.cumsum(s)                  carry = T.fragment((1,), ..., fill=-0.0)
                                     for tile in range(4):
                                         items[i] = s[tile * 256 + i]
                                         T.cumsum(items, carry=carry)
                                         s[tile * 256 + i] = items[i]

    The shared tile is scheduled as a tensor is, but within one block.
    """

    def is_in_shared_memory(stmt: k.Stmt) -> bool:
        totals = (own for _, _, own in k.totals_of(stmt))
        return any(buffer.space == "shared" for buffer in (*k.tiles_of(stmt), *totals))

    def stage(b: LoopBuilder, stmt: k.Scan | k.Reduce, grid: k.Grid) -> None:
        if isinstance(stmt, k.Scan) and not stmt.carry:
            shape = " x ".join(map(str, _by_tiles(b, stmt, grid.threads, ctx)))
            ctx.note(
                f"{k.tiles_of(stmt)[0].name} is shared, so it is scanned in fragments of {shape}."
            )
        else:
            ctx.note(
                f"{_whole(b, stmt, grid.threads)} and its totals are copied to registers and back."
            )

    return expand_each(module, is_in_shared_memory, stage)


def _by_tiles(b: LoopBuilder, scan: k.Scan, threads: int, ctx: PassContext) -> Indices:
    regions, axis = k.components(scan.tile), scan.axis
    shape = [normalize(extent) for extent in regions[0].shape]
    shape = [n if n.is_pure else b.let("extent", n) for n in shape]
    lines = as_lines(shape, [range(axis), [axis], range(axis + 1, len(shape))], whole=True)

    def guess(extent: Expr) -> int:
        extent = b.scope.simplify(b.scope.expand(extent))
        is_known = all(var in b.scope.ranges for var in extent.variables)
        return typical(extent, b.scope) if is_known else WARP_SIZE

    outer, length, inner = (guess(extent) for extent, _ in lines.axes)
    config = in_shared_memory(outer, length, inner, threads, ctx.target)
    domain = Domain.of(axes_of(shape), tiled(lines, config, in_one_block=True).work)
    op = Combiner.over(scan.op, k.tiles_of(scan))
    loops = TileLoops(b, Tiles(domain, (axis,), is_ordered=True))
    with loops.lines():
        Totals(loops, op, scan.exclusive, scan.reverse, is_scan=True).go_through(regions)
    return loops.shape


def _whole(b: LoopBuilder, stmt: k.Scan | k.Reduce, threads: int) -> str:
    tiles, tile = k.tiles_of(stmt), k.tiles_of(stmt)[0]
    if not tile.layout and not static(tile.length):
        raise Error(
            f"With carry= or out=, {tile.name} needs a static shape.",
            stmt.origin,
        )
    layout = tile.layout or default_layout(tile.shape, threads)
    layouts = dict.fromkeys(tiles, layout)
    layouts |= {totals: reduced(layout, axis) for _, axis, totals in k.totals_of(stmt)}
    held = {
        buffer: b.allocate(f"{buffer.name}_held", buffer.dtype, buffer.shape, "fragment", own)
        for buffer, own in layouts.items()
        if buffer.space == "shared"
    }
    is_scan = isinstance(stmt, k.Scan)
    for buffer in (x for x in held if is_scan or x in tiles):
        b.emit(k.Copy.whole(buffer, held[buffer]))
    b.emit(substitute(stmt, held))
    for buffer in (x for x in held if is_scan or x not in tiles):
        b.emit(k.Copy.whole(held[buffer], buffer))
    return tile.name
