from __future__ import annotations

from dataclasses import replace
from functools import partial

from kernel_lab.analysis.ranges import Scope
from kernel_lab.analysis.uniformity import Uniformity
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import (
    THREAD,
    ZERO,
    Const,
    Expr,
    apply,
    ceildiv,
    delinearize,
    product,
    static,
)
from kernel_lab.ir.names import Names
from kernel_lab.ir.traversal import map_statements, operands, statements, substitute
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.kernel.editing import map_grids, map_scoped
from kernel_lab.support.formatting import counted

# Up to this many expression nodes, a second copy of a body costs less than a guard in every round.
SMALL_BODY = 64
MAX_UNROLLED_ROUNDS = 8


def distribute_forall(module: k.Module, ctx: PassContext) -> k.Module:
    """Map each forall onto the block's threads: number the items, and deal them out in rounds.

    With 64 threads and 150 items, the last round has an overhang. `overhang=` picks its form:

    strided:  for item in range(t, 150, 64): body
    guarded:  for round in range(3): if round * 64 + t < 150: body
    peeled:   for round in range(2): body
              if t < 22: body

    Where all threads would store the same value in the same place, only thread 0 does.
    """
    names = Names.of(module)

    def distribute(grid: k.Grid, host: Scope) -> k.Grid:
        rule = partial(_distribute, threads=grid.threads, names=names, ctx=ctx)
        body = _elect_writers(grid, ctx)
        return replace(grid, body=map_scoped(body, host.enter(grid), rule, k.Forall))

    return map_grids(module, distribute)


def _elect_writers(grid: k.Grid, ctx: PassContext) -> k.Body:
    if grid.sync == "explicit" or grid.threads == 1:
        return grid.body
    uniformity = Uniformity(grid)

    def elect(stmt: k.Stmt) -> k.Body | None:
        if not (isinstance(stmt, k.Store) and uniformity.is_the_blocks(stmt)):
            return None
        ctx.note(f"Let only thread 0 store to {stmt.buffer.name}: all would store the same.")
        return (k.If(apply("equal", THREAD, 0), (stmt,)),)

    return map_statements(grid.body, elect)


def _distribute(
    forall: k.Forall, scope: Scope, threads: int, names: Names, ctx: PassContext
) -> k.Body:
    # The body may change what an extent reads, so each is evaluated once, before it.
    sides = [scope.simplify(apply("maximum", extent, ZERO)) for extent in forall.extents]
    bound = {n: k.Let(names.var("extent"), n) for n in sides if not n.is_pure}
    extents = tuple(bound[n].var if n in bound else n for n in sides)
    count, item, body = scope.simplify(product(extents)), forall.vars[0], forall.body
    if len(extents) > 1:
        item = names.var("item")
        body = (*map(k.Let, forall.vars, delinearize(item, extents)), *body)

    def rounds(number: Expr, work: k.Body) -> k.For:
        counter = names.var("round")
        work = (k.Let(item, counter * threads + THREAD), *work)
        if isinstance(work[-1], k.AsyncMove):
            work = _inlined(work)
        return k.For(counter, number, work, _loop_kind(number))

    what = f"Spread forall({', '.join(map(str, forall.extents))}) over {counted(threads, 'thread')}"
    loops: k.Body
    if static(count) is not None and scope.multiple(count) % threads == 0:
        ctx.note(f"{what}. Every round is full, so none needs a guard.")
        loops = (rounds(count // threads, body),)
    else:
        form, reason = _choose(forall, count, ctx)
        ctx.note(f"{what}. The overhang is {form}, since {reason}.")
        if form == "strided":
            loops = (k.For(item, count, body, start=THREAD, step=Const(threads)),)
        elif form == "guarded":
            loops = (rounds(ceildiv(count, threads), (k.If(item < count, body),)),)
        else:
            last = (k.Let(item, count // threads * threads + THREAD), *body)
            loops = (
                rounds(count // threads, body),
                k.If(apply("less", THREAD, count % threads), last),
            )
    return (*bound.values(), k.Independent(loops))


def _inlined(body: k.Body) -> k.Body:
    """`simplify` can then see that a copy's addresses differ by constants from round to round."""
    while isinstance(first := body[0], k.Let) and first.value.is_pure and not first.var.mutable:
        body = substitute(body[1:], {first.var: first.value})
    return body


def _loop_kind(rounds: Expr) -> k.LoopKind:
    is_short = static(rounds) in range(1, MAX_UNROLLED_ROUNDS + 1)
    return "unroll" if is_short else "serial"


def _choose(forall: k.Forall, count: Expr, ctx: PassContext) -> tuple[str, str]:
    if ctx.options.overhang:
        return ctx.options.overhang, "overhang= asks for that"
    size = sum(operand.size for stmt in statements(forall.body) for operand in operands(stmt))
    if size <= SMALL_BODY:
        return "peeled", f"a body of {size} nodes is cheap to copy, and full rounds need no guard"
    if count.variables:
        return "strided", f"a body of {size} nodes is too large to copy, and the count is symbolic"
    return "guarded", f"a body of {size} nodes is too large to copy, and outweighs a guard"
