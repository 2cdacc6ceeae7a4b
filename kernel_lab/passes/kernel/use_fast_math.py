from __future__ import annotations

from collections import Counter
from dataclasses import replace

from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import Expr, Op
from kernel_lab.ir.traversal import map_expressions, with_operands
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.kernel.editing import map_grids

_APPROXIMATED = {
    "cuda": ("exp", "exp2", "log", "log2", "tanh", "sqrt", "divide"),
    "webgpu": ("tanh",),  # WGSL's other functions are the hardware's already.
}


def use_fast_math(module: k.Module, ctx: PassContext) -> k.Module:
    """With `fast_math=True`, ask for the hardware's approximate functions of float32.

    Before:                  After:
        y = T.exp(x)             y = T.approximate(T.exp(x))

    An accurate `exp` or division takes about eight instructions, most of them for the last bit and
    for extreme arguments. The special function unit gives some 22 good bits in one, and for `tanh`
    11. The simulator cannot know those bits, and goes on computing the accurate value.
    """
    if not ctx.options.fast_math:
        return module
    names, marked = _APPROXIMATED[ctx.target.kind], Counter[str]()

    def mark(expr: Expr, is_marked: bool = False) -> Expr:
        if expr.dtype == "index" or not expr.operands:
            return expr
        name = expr.name if isinstance(expr, Op) else ""
        made = with_operands(expr, (mark(x, name == "approximate") for x in expr.operands))
        if is_marked or name not in names or expr.dtype != "float32":
            return made
        marked[name] += 1
        return Op("approximate", (made,))

    module = map_grids(module, lambda grid, _: replace(grid, body=map_expressions(grid.body, mark)))
    if marked:
        ctx.note(f"These are now approximate: {', '.join(marked)}.")
    else:
        ctx.note(f"On {ctx.target} there is a faster form only of {', '.join(names)} in float32.")
    return module
