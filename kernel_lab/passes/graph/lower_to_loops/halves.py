"""Where a kernel must round its 16-bit floats, which it holds in float32 registers."""

from __future__ import annotations

from kernel_lab.ir import graph as g
from kernel_lab.ir.dtypes import HALVES, computed_as

# From values that 16 bits hold, these give one that 16 bits hold.
_EXACT = (
    *("negative", "absolute", "copysign", "maximum", "minimum", "where"),
    *("floor", "ceil", "trunc", "rint"),
)


def needing_rounding(graph: g.Graph) -> set[str]:
    """The inexact 16-bit tensors that are computed with. A store rounds the others anyway."""
    operands: set[str] = set()
    for tensor in reversed(graph.tensors):
        passes_on = isinstance(tensor, g.View | g.Join | g.Fetch) and tensor.name in operands
        if passes_on or isinstance(tensor, g.Pointwise | g.Accumulate | g.Reduction):
            operands.update(tensor.args)
    return {
        tensor.name
        for tensor in graph.tensors
        if tensor.dtype in HALVES and tensor.name in operands and _is_inexact(graph, tensor)
    }


def only_rounds(graph: g.Graph, tensor: g.Tensor) -> bool:
    """Whether a tensor only casts to 16 bits what is already in a float32 register."""
    is_a_cast = isinstance(tensor, g.Pointwise) and tensor.op == "astype" and tensor.dtype in HALVES
    return is_a_cast and computed_as(graph[tensor.args[0]].dtype) == "float32"


def _is_inexact(graph: g.Graph, tensor: g.Tensor) -> bool:
    match tensor:
        case g.Fetch():
            return _is_inexact(graph, graph[tensor.args[0]])
        case g.Pointwise("astype"):
            return only_rounds(graph, tensor)  # Any other cast rounds by itself.
    return isinstance(tensor, g.Pointwise | g.Accumulate | g.Reduction) and tensor.op not in _EXACT
