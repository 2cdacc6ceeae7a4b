"""What the passes share that replace one statement by many."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from kernel_lab.analysis.ranges import Scope
from kernel_lab.frontend.tiles.bundles import Bundle
from kernel_lab.ir import kernel as k
from kernel_lab.ir.names import Names
from kernel_lab.ir.traversal import statements
from kernel_lab.passes.building import LoopBuilder
from kernel_lab.passes.kernel.editing import map_grids, map_scoped
from kernel_lab.passes.kernel.insert_barriers import place_barriers
from kernel_lab.templates.combiner import Combiner

Expand = Callable[[LoopBuilder, Any, k.Grid], None]


def operands_of(scan: k.ThreadScan) -> tuple[Combiner, Bundle, Bundle | None]:
    """A scan's operator, values and totals, as a template takes them."""
    values, totals = (Bundle(k.components(arrays)) for arrays in (scan.values, scan.totals))
    return Combiner.over(scan.op, values), values, totals or None


def expand_each(module: k.Module, is_wanted: Callable[[k.Stmt], bool], expand: Expand) -> k.Module:
    """Replace each such statement of a grid by what `expand(builder, stmt, grid)` emits."""
    if not (kinds := tuple({type(stmt) for stmt in statements(module.body) if is_wanted(stmt)})):
        return module
    names = Names.of(module)

    def in_grid(grid: k.Grid, host: Scope) -> k.Grid:
        def rule(stmt: k.Stmt, scope: Scope) -> k.Body | None:
            if not is_wanted(stmt):
                return None
            b = LoopBuilder(names, scope)
            b.origin = stmt.origin
            expand(b, stmt, grid)
            body = tuple(b.statements)
            has_scratch = any(
                isinstance(s, k.Alloc) and s.buffer.space == "shared" for s in statements(body)
            )
            if grid.sync != "explicit" or not (has_scratch or isinstance(stmt, k.Scan)):
                return body
            # Nothing will add barriers to this grid, so an operation brings its own. The last one
            # keeps its scratch memory safe if a loop runs it again.
            steps = replace(grid, body=body, sync="shared")
            return (*place_barriers(steps, scope.copy(), lambda note: None), k.Barrier())

        return replace(grid, body=map_scoped(grid.body, host.enter(grid), rule, kinds))

    return map_grids(module, in_grid)
