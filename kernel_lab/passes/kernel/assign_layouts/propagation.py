"""Chooses layouts, so that fragments which meet in a statement give each thread the same part."""

from __future__ import annotations

from collections.abc import Iterator

from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import all_accesses
from kernel_lab.ir.domain import Domain
from kernel_lab.ir.expr import ONE, Buffer, static
from kernel_lab.ir.layout import digits_of, layout_of
from kernel_lab.ir.traversal import statements
from kernel_lab.passes.configs.defaults import warps_for
from kernel_lab.passes.kernel.fragments import axes_in, default_layout, dots_for_tensor_cores
from kernel_lab.target import Target

Use = tuple[Buffer, dict[int, int]]
"""A fragment in a statement, and the loop that each of its axes follows, if longer than 1."""


def choose_layouts(grid: k.Grid, fragments: list[Buffer], target: Target) -> dict[Buffer, Domain]:
    """Choose a layout for each fragment that has none.

    A layout spreads to all that is computed from its fragment, reduced from it or broadcast to it.
    Stated layouts spread first, and then those that tensor cores ask for. Then the fragment with
    most axes that is left gets the default.
    """
    layouts = {buffer: buffer.layout for buffer in fragments if buffer.layout}
    wanted = [buffer for buffer in fragments if not buffer.layout and static(buffer.length)]
    if not wanted:
        return {}
    meetings = [list(_uses(stmt)) for stmt in statements(grid.body)]
    meetings = [uses for uses in meetings if len(uses) > 1]
    accumulators = _accumulators(grid, target)
    by_rank = sorted(wanted, key=lambda buffer: -sum(n is not ONE for n in buffer.shape))
    for buffer in (*accumulators, *by_rank):
        while any(_spread(uses, layouts) for uses in meetings):
            pass
        if buffer not in layouts:
            layouts[buffer] = accumulators.get(buffer) or default_layout(buffer.shape, grid.threads)
    return {buffer: layouts[buffer] for buffer in wanted}


def _accumulators(grid: k.Grid, target: Target) -> dict[Buffer, Domain]:
    dots = dots_for_tensor_cores(grid, target)
    # Within a warp, rows are reduced by shuffles, and go on to the next product in registers.
    whole_rows = any(dot.left.space == "fragment" for dot in dots)
    whole_rows |= any(k.tiles_of(stmt) for stmt in statements(grid.body))
    shapes = {dot.total: dot.total.shape for dot in dots}
    return {x: warps_for(n, grid.threads, whole_rows).accumulator(n) for x, n in shapes.items()}


def _uses(stmt: k.Stmt) -> Iterator[Use]:
    match stmt:
        case k.Forall():
            for access in all_accesses(stmt.body):
                axes = axes_in(access, stmt) if access.buffer.space == "fragment" else None
                # A transposed layout would fit too, but its loads from memory would not coalesce.
                if axes is not None and list(axes.values()) == sorted(axes.values()):
                    yield access.buffer, axes
        case k.Copy(source, target):
            whole = (x.buffer for x in (source, target) if x == k.Region.whole(x.buffer))
            yield from (_as_it_lies(buffer) for buffer in whole if buffer.space == "fragment")
        case _:
            buffers = *k.tiles_of(stmt), *(totals for _, _, totals in k.totals_of(stmt))
            yield from (_as_it_lies(buffer) for buffer in buffers if buffer.space == "fragment")


def _as_it_lies(buffer: Buffer) -> Use:
    return buffer, {axis: axis for axis, extent in enumerate(buffer.shape) if extent is not ONE}


def _spread(uses: list[Use], layouts: dict[Buffer, Domain]) -> bool:
    """Give a layout to a fragment that has none, from another that the same forall indexes."""
    for leader, loops in (use for use in uses if use[0] in layouts):
        digits = {loop: digits_of(layouts[leader])[axis] for axis, loop in loops.items()}
        for buffer, axes in uses:
            if buffer not in layouts and static(buffer.length) and {*axes.values()} <= {*digits}:
                own = (digits[axes[n]] if n in axes else () for n in range(len(buffer.shape)))
                layouts[buffer] = layout_of(buffer.shape, own)
                return True
    return False
