from __future__ import annotations

from dataclasses import replace

from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import Buffer, Expr, Load
from kernel_lab.ir.traversal import map_blocks, map_loads, map_operands
from kernel_lab.passes.context import PassContext


def flatten_indices(module: k.Module, ctx: PassContext) -> k.Module:
    """Turn the indices into global and shared memory into offsets, padding included.

    Before:                              After:
        y[n // 64, n % 64] = 0.0             y.flat[n // 64 * 64 + n % 64] = 0.0

    The simplifier can then see that this is `y.flat[n]`, and the vectorizer that it is contiguous.
    """
    flattened: dict[str, None] = {}

    def flat(buffer: Buffer, indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
        if buffer.space not in ("global", "shared") or len(indices) == 1:
            return indices
        flattened[buffer.name] = None
        return (buffer.offset(indices),)

    def load(old: Load) -> Load:
        return Load(old.buffer, flat(old.buffer, old.indices))

    def flatten(stmt: k.Stmt) -> k.Stmt:
        stmt = map_operands(stmt, lambda operand: map_loads(operand, load))
        if isinstance(stmt, k.Move):
            stmt = replace(stmt, source_indices=flat(stmt.source, stmt.source_indices))
        if isinstance(stmt, k.Store | k.Move | k.Atomic):
            return replace(stmt, indices=flat(stmt.buffer, stmt.indices))
        return map_blocks(stmt, lambda block: tuple(map(flatten, block)))

    body = tuple(map(flatten, module.body))
    if flattened:
        ctx.note(f"Turned the indices of {', '.join(flattened)} into offsets, as memory is linear.")
    return replace(module, body=body)
