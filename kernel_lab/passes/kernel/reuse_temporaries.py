from __future__ import annotations

import heapq
from collections import defaultdict
from dataclasses import replace

from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import all_accesses
from kernel_lab.ir.expr import Buffer
from kernel_lab.ir.traversal import statements, substitute
from kernel_lab.passes.context import PassContext


def reuse_temporaries(module: k.Module, ctx: PassContext) -> k.Module:
    """Give a temporary the memory of an earlier one of its shape that is no longer needed.

    Before:                          After:
        a = step(x);  b = step(a)        a = step(x);  b = step(a)
        c = step(b);  d = step(c)        a = step(b);  b = step(a)

    This is linear-scan allocation. It takes the oldest free array, so a loop over time settles
    into a cycle, which `roll_launches` then finds.
    """
    allocations = [s for s in module.body if isinstance(s, k.Alloc) and not s.zeroed]
    ages = {alloc.buffer: age for age, alloc in enumerate(allocations)}
    if len(ages) < 2:
        return module
    uses = [{a.buffer for a in all_accesses((stmt,))} & ages.keys() for stmt in module.body]
    last_use = {buffer: position for position, used in enumerate(uses) for buffer in used}
    homes: dict[Buffer, Buffer] = {}
    free: dict[object, list[int]] = defaultdict(list)
    body: list[k.Stmt] = []
    for position, (stmt, used) in enumerate(zip(module.body, uses, strict=True)):
        if isinstance(stmt, k.Alloc) and stmt.buffer in ages:
            spare = free[stmt.buffer.dtype, stmt.buffer.shape]
            homes[stmt.buffer] = allocations[heapq.heappop(spare)].buffer if spare else stmt.buffer
            if homes[stmt.buffer] is not stmt.buffer:
                continue
        named = (x for it in statements([stmt]) if isinstance(it, k.Relaunch) for x in it.arrays)
        moved = {x: homes[x] for x in (*used, *named) if homes.get(x, x) is not x}
        body.append(substitute(stmt, moved) if moved else stmt)
        for buffer in (buffer for buffer in used if last_use[buffer] == position):
            heapq.heappush(free[buffer.dtype, buffer.shape], ages[homes[buffer]])
    if (kept := len(set(homes.values()))) < len(homes):
        ctx.note(f"{len(homes)} temporaries now share {kept} arrays.")
    return replace(module, body=tuple(body))
