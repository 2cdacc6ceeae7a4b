from __future__ import annotations

from kernel_lab.ir import dtypes
from kernel_lab.ir import graph as g
from kernel_lab.ir.expr import Const, Expr, Var, cast
from kernel_lab.ir.names import Names
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.graph.canonicalize import without_dead
from kernel_lab.passes.graph.steps import Steps

MAX_EXPONENT = 6
"""Up to here the products' roundings add up to less than the error that CUDA allows its `pow`."""


def expand_powers(graph: g.Graph, ctx: PassContext) -> g.Graph:
    """Multiply out small whole powers, by repeated squaring.

    Before:                  After:
        y = power(x, 3)          square = multiply(x, x)
                                 y = multiply(square, x)

    `pow` takes a logarithm and an exponential in extended precision: some 60 instructions.
    """
    if graph.kernels:
        return graph
    names, made = Names.of(graph), {}
    for tensor in graph.tensors:
        if exponent := _exponent(graph, tensor):
            base = cast(Var(tensor.args[0], tensor.dtype), dtypes.computed_as(tensor.dtype))
            power = cast(_power(base, exponent), tensor.dtype)
            made[tensor.name] = Steps(tensor, names).in_its_place(power)
            ctx.note(f"{tensor.name} is {tensor.args[0]} to the power of {exponent}, by products.")
    return without_dead(graph.replacing(made)) if made else graph


def _exponent(graph: g.Graph, tensor: g.Tensor) -> int:
    if isinstance(tensor, g.Pointwise) and tensor.op == "power":
        match graph[tensor.args[1]]:
            case g.Full(Const(value)) if value in range(2, MAX_EXPONENT + 1):
                return int(value)
    return 0


def _power(base: Expr, exponent: int) -> Expr:
    if exponent == 1:
        return base
    root = _power(base, exponent // 2)
    return root * root * base if exponent % 2 else root * root
