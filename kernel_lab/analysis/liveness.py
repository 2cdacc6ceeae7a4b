"""When each shared buffer holds something that is still needed."""

from __future__ import annotations

from kernel_lab.analysis.uniformity import Uniformity
from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import accesses
from kernel_lab.ir.expr import Buffer
from kernel_lab.ir.traversal import blocks, is_one_step, statements


def lifetimes(grid: k.Grid) -> dict[Buffer, tuple[int, int]]:
    """The first and last statement that needs each shared buffer, counted through the text.

    A buffer lives through any loop that uses it from outside. It also lives through any single
    step or divergent branch that uses it, since no barrier could hand its memory over in there.
    """
    uniformity = Uniformity(grid)
    spans: dict[Buffer, tuple[int, int]] = {}
    declared: dict[Buffer, int] = {}
    position = 0

    def visit(body: k.Body, around: list[tuple[int, int, bool]]) -> None:
        nonlocal position
        for stmt in body:
            here, position = position, position + 1
            if isinstance(stmt, k.Alloc | k.Alias):
                declared[stmt.buffer] = here
            is_whole = is_one_step(stmt) or uniformity.is_varying(stmt)
            within = around
            if blocks(stmt) and (is_whole or isinstance(stmt, k.For | k.While)):
                end = here + sum(1 for _ in statements([stmt])) - 1
                within = [*around, (here, end, is_whole)]
            for buffer in (a.buffer for a in accesses(stmt) if a.buffer.space == "shared"):
                held = [(a, b) for a, b, whole in within if whole or a > declared[buffer]]
                held += [(here, here), spans.get(buffer, (here, here))]
                firsts, lasts = zip(*held, strict=True)
                spans[buffer] = min(firsts), max(lasts)
            for block in blocks(stmt):
                visit(block, within)

    visit(grid.body, [])
    return spans
