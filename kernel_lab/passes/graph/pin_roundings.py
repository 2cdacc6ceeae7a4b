from __future__ import annotations

from dataclasses import replace

from kernel_lab.ir import graph as g
from kernel_lab.ir.dtypes import WIDE_FLOATS
from kernel_lab.ir.names import Names
from kernel_lab.ir.operations import OPERATIONS
from kernel_lab.passes.context import PassContext
from kernel_lab.support.formatting import counted


def pin_roundings(graph: g.Graph, ctx: PassContext) -> g.Graph:
    """Decide how each value that has several uses is rounded, so that it is one number in all.

    Before:                          After:
        y = multiply(x, s)               y = multiply(x, s, rounded)
        z = subtract(y, max(y))          z = subtract(y, max(y))

    A device's compiler contracts `x * s - m` into a fused multiply-add, which skips the product's
    rounding. The largest `z` would then not be 0, and a softmax of large values would overflow.

    Such a value may also be computed again in another kernel, so nothing that it is made of is left
    to that compiler either. There a product whose only use is a sum becomes an explicit `fma`.
    """
    if graph.kernels:
        return graph
    reused, repeated = _reused(graph)
    names, made = Names.of(graph), dict[str, list[g.Tensor]]()
    for tensor in graph.tensors:
        if not (tensor.name in repeated and isinstance(tensor, g.Pointwise) and _is_open(tensor)):
            continue
        if product := _fusable_product(tensor, graph, reused):
            made[product.name], made[tensor.name] = [], _as_fma(tensor, product, names)
        elif tensor.op == "multiply" or (ctx.target.reassociates and tensor.name in reused):
            made[tensor.name] = [replace(tensor, rounded=True)]
    changed = [t for steps in made.values() for t in steps if isinstance(t, g.Pointwise)]
    if pinned := sum(tensor.rounded for tensor in changed):
        ctx.note(f"Pinned the rounding of {counted(pinned, 'tensor')}, so that no use can skip it.")
    if fused := sum(tensor.op == "fma" for tensor in changed):
        ctx.note(f"Fused {counted(fused, 'multiply-add')}, so that every copy rounds alike.")
    return graph.replacing(made)


def _reused(graph: g.Graph) -> tuple[set[str], set[str]]:
    """The tensors whose elements have several uses, and those together with all they are made of.

    A scan or a reduction ends the search, since `segment` never computes an inexact one twice.
    """
    reused, repeated, results = set[str](), set[str](), set(graph.results)
    for tensor in reversed(graph.tensors):
        name, own = tensor.name, graph.users[tensor.name]
        passed_on = (_spreads(user) or (_selects(user) and user.name in reused) for user in own)
        if len(own) + (name in results) > 1 or any(passed_on):
            reused.add(name)
        if name in reused or any(u.name in repeated and not isinstance(u, g.Anchor) for u in own):
            repeated.add(name)
    return reused, repeated


def _spreads(tensor: g.Tensor) -> bool:
    """Whether one element of its operand may land in several places."""
    return isinstance(tensor, g.Read) or (isinstance(tensor, g.View) and tensor.broadcasts)


def _selects(tensor: g.Tensor) -> bool:
    """Whether each of its elements is one of an operand's, but for the sign."""
    if isinstance(tensor, g.Pointwise):
        return tensor.op in ("where", "negative")
    return isinstance(tensor, g.View | g.Join)


def _is_open(tensor: g.Pointwise) -> bool:
    """Whether it rounds, and is not pinned yet. A conversion pins every 16-bit result."""
    if tensor.rounded or tensor.op not in OPERATIONS or tensor.dtype not in WIDE_FLOATS:
        return False
    return tensor.op in ("add", "subtract", "multiply") or not OPERATIONS[tensor.op].is_exact


def _fusable_product(total: g.Pointwise, graph: g.Graph, reused: set[str]) -> g.Tensor | None:
    """The first operand of a sum that is a product with no other use."""
    for name in total.args if total.op in ("add", "subtract") else ():
        match operand := graph[name]:
            case g.Pointwise("multiply", rounded=False, cut="") if name not in reused:
                return operand
    return None


def _as_fma(total: g.Pointwise, product: g.Tensor, names: Names) -> list[g.Tensor]:
    is_first = total.args[0] == product.name
    args = [*product.args, total.args[1 if is_first else 0]]
    if total.op == "add":
        return [replace(total, op="fma", args=tuple(args))]
    subtracted = 2 if is_first else 0
    negated = g.Pointwise("negative", args=(args[subtracted],), **total.header)
    negated = replace(negated, name=names.fresh("negated"))
    args[subtracted] = negated.name
    return [negated, replace(total, op="fma", args=tuple(args))]
