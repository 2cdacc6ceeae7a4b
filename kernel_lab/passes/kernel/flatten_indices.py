from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import all_accesses
from kernel_lab.ir.expr import Buffer, Expr, Load
from kernel_lab.ir.traversal import map_blocks, map_loads, map_operands
from kernel_lab.passes.context import PassContext


def flatten_indices(module: k.Module, ctx: PassContext) -> k.Module:
    """Turn the indices into global and shared memory into offsets, padding included.

    Before:                              After:
        y[n // 64, n % 64] = 0.0             y.flat[n // 64 * 64 + n % 64] = 0.0

    The simplifier can then see that this is `y.flat[n]`, and the vectorizer that it is contiguous.
    """
    elements = (it for it in all_accesses(module.body) if it.indices is not None)
    buffers = (it.buffer for it in elements if len(it.indices or ()) != 1)
    flat = dict.fromkeys(buffer for buffer in buffers if buffer.space in ("global", "shared"))
    if flat:
        names = ", ".join(dict.fromkeys(buffer.name for buffer in flat))
        ctx.note(f"Turned the indices of {names} into offsets, as memory is linear.")
    return replace(module, body=with_offsets(module.body, flat))


def with_offsets(body: k.Body, buffers: Container[Buffer]) -> k.Body:
    def flat(buffer: Buffer, indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
        return (buffer.offset(indices),) if buffer in buffers else indices

    def load(old: Load) -> Load:
        return Load(old.buffer, flat(old.buffer, old.indices))

    def flatten(stmt: k.Stmt) -> k.Stmt:
        stmt = map_operands(stmt, lambda operand: map_loads(operand, load))
        if isinstance(stmt, k.Move) and stmt.source in buffers:
            stmt = replace(stmt, source_indices=flat(stmt.source, stmt.source_indices))
        if isinstance(stmt, k.Store | k.Move | k.Atomic) and stmt.buffer in buffers:
            return replace(stmt, indices=flat(stmt.buffer, stmt.indices))
        return map_blocks(stmt, lambda block: tuple(map(flatten, block)))

    return tuple(map(flatten, body))
