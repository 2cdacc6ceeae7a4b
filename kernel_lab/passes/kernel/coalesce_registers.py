from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import all_accesses
from kernel_lab.ir.dtypes import INDEX
from kernel_lab.ir.expr import Buffer, Load, Op, linearize, product
from kernel_lab.ir.polynomial import normalize
from kernel_lab.ir.traversal import find_all, map_blocks, map_statements, once, substitute
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.kernel.editing import only_store, perfect_nest
from kernel_lab.passes.kernel.flatten_indices import with_offsets


def coalesce_registers(module: k.Module, ctx: PassContext) -> k.Module:
    """Make one local array of two, where the first is copied to the second and not used again.

    Before:                              After:
        x_v[0:4] = x[t * 4:t * 4 + 4]        items[0:4] = x[t * 4:t * 4 + 4]
        for v in T.unroll(4):
            items[v] = x_v[v]

    A device's compiler would do the same, so the kernel is no faster, but it is shorter to read.
    """

    def in_block(body: k.Body) -> k.Body:
        while copy := next((stmt for stmt in _steps(body) if _is_last_and_first(stmt, body)), None):
            body = _without(copy, body, ctx)
        return tuple(map(within, body))

    def within(stmt: k.Stmt) -> k.Stmt:
        if isinstance(stmt, k.Independent):  # Its statements count as those of its block.
            return replace(stmt, body=tuple(map(within, stmt.body)))
        return map_blocks(stmt, in_block)

    return replace(module, body=in_block(module.body))


def _steps(body: k.Body) -> Iterator[k.Stmt]:
    for stmt in body:
        yield from _steps(stmt.body) if isinstance(stmt, k.Independent) else [stmt]


@once
def _copied(stmt: k.Stmt) -> tuple[Buffer, ...]:
    """The source and the target, if all that a statement does is to copy a whole local array."""
    loops, body = perfect_nest((stmt,))
    values = (let.value for let in body if isinstance(let, k.Let) and let.var.dtype != INDEX)
    computes = any(isinstance(value, Op) for value in values)
    if computes or not (store := only_store(body, "local")):
        return ()
    if not (isinstance(load := store.value, Load) and load.buffer.space == "local"):
        return ()
    extents, sides = [loop.stop for loop in loops], (load, store)
    position = normalize(linearize((loop.var for loop in loops), extents))
    is_whole = all(side.buffer.length is product(extents) for side in sides)
    is_in_order = all(normalize(side.buffer.offset(side.indices)) is position for side in sides)
    is_plain = load.buffer.dtype == store.buffer.dtype and load.buffer is not store.buffer
    return (load.buffer, store.buffer) if is_whole and is_in_order and is_plain else ()


def _is_last_and_first(copy: k.Stmt, body: k.Body) -> bool:
    """Whether a copy ends its source's life and begins its target's, both within this block."""
    if not (pair := _copied(copy)):
        return False
    steps = tuple(_steps(body))
    allocations = [alloc for alloc in find_all(body, k.Alloc) if alloc.buffer in pair]
    if len(allocations) != 2 or any(it.zeroed or it not in steps for it in allocations):
        return False
    at = next(n for n, stmt in enumerate(steps) if stmt is copy)
    before, after = ({it.buffer for it in all_accesses(x)} for x in (steps[:at], steps[at + 1 :]))
    return pair[0] not in after and pair[1] not in before and len(_used_whole(pair, body)) < 2


def _used_whole(pair: tuple[Buffer, ...], body: k.Body) -> set[Buffer]:
    """The arrays that a statement such as `T.mma` needs in their own shape."""
    return {it.buffer for it in all_accesses(body) if it.indices is None and it.buffer in pair}


def _without(copy: k.Stmt, body: k.Body, ctx: PassContext) -> k.Body:
    """The array that was allocated first is kept, since it is in scope wherever the other is."""
    pair = _copied(copy)
    kept, dropped = (alloc for alloc in find_all(body, k.Alloc) if alloc.buffer in pair)
    shape = next(iter(_used_whole(pair, body)), kept.buffer).shape
    reshaped, both = {it for it in pair if it.shape != shape}, replace(kept.buffer, shape=shape)
    ctx.note(f"{dropped.buffer.name} is now {both.name}, since one was only a copy of the other.")

    def rule(stmt: k.Stmt) -> k.Body | None:
        if stmt is copy or stmt is dropped:
            return ()
        if isinstance(stmt, k.Independent):
            return None
        if stmt is not kept and all(it.buffer not in pair for it in all_accesses((stmt,))):
            return (stmt,)
        return substitute(with_offsets((stmt,), reshaped), dict.fromkeys(pair, both))

    return map_statements(body, rule)
