"""Checks that graph IR is well formed: order, shapes, types, kernels and loop domains."""

from __future__ import annotations

from collections.abc import Iterable

from kernel_lab.errors import Error
from kernel_lab.ir import dtypes
from kernel_lab.ir import graph as g
from kernel_lab.ir.domain import axes_of, transformed
from kernel_lab.ir.expr import Expr, static
from kernel_lab.ir.operations import COMBINERS, OPERATIONS
from kernel_lab.ir.operator import Operator
from kernel_lab.ir.polynomial import Polynomial

_IN_MEMORY = (g.Argument, g.Captured, g.Previous, g.Write)


def verify_graph(graph: g.Graph) -> None:
    defined: dict[str, g.Tensor] = {}
    for tensor in graph.tensors:
        if not isinstance(tensor, g.Tensor):
            raise Error(f"{tensor!r} stands where a tensor should.")
        missing = [name for name in tensor.args if name not in defined]
        if missing or tensor.name in defined:
            fault = f"uses {missing[0]} before it is defined" if missing else "is defined twice"
        else:
            args = [defined[name] for name in tensor.args]
            fault = _operation_fault(tensor, args) or _kernel_fault(tensor, args, graph)
        if fault:
            raise Error(f"{tensor.name} {fault}.", tensor.origin)
        defined[tensor.name] = tensor
    for name in (*graph.results, *(param for param in graph.params if isinstance(param, str))):
        if name not in defined:
            raise Error(f"The graph's argument or result {name} is not defined.")
    for kernel, segment in zip(graph.kernels, graph.segments, strict=True):
        kinds = {graph.kind_of(anchor) for anchor in g.anchors_of(segment)}
        if len(kinds) > 1 and not kernel.is_persistent:
            raise Error(
                "A kernel holds more than one scan or reduction, and they cannot go side by side.",
                segment[-1].origin,
            )


def _operation_fault(tensor: g.Tensor, args: list[g.Tensor]) -> str:
    shapes, kinds = [tensor.shape] * len(args), [tensor.dtype]
    match tensor:
        case g.Captured(values) if values.shape != tuple(map(static, tensor.shape)):
            return f"has values of the shape {values.shape}"
        case g.Argument() | g.Captured() | g.Previous() | g.Iota():
            kinds = []
        case g.Repeated(arrays=arrays):
            return "" if len(arrays) == len(args) else "needs an operand for each array"
        case g.Full(value):
            kinds = []
            if value.dtype != dtypes.computed_as(tensor.dtype):
                return f"is {tensor.dtype}, but its value is {value.dtype}"
        case g.Pointwise(op, rounded) if (
            rounded or op == "fma"
        ) and tensor.dtype not in dtypes.WIDE_FLOATS:
            return f"is {tensor.dtype}, and only float32 and float64 are pinned"
        case g.Pointwise("fma"):
            kinds = [tensor.dtype] * 3
        case g.Pointwise("where"):
            kinds = [dtypes.BOOL, tensor.dtype, tensor.dtype]
        case g.Pointwise("astype" | "bitcast"):
            kinds = [arg.dtype for arg in args[:1]] or kinds
        case g.Pointwise(op):
            if op not in OPERATIONS:
                return f"has the unknown operation {op!r}"
            row = OPERATIONS[op]
            kinds = [args[0].dtype if row.is_test and args else tensor.dtype] * row.ufunc.nin
            if not row.takes(kinds[0]):
                return f"applies {op} to {kinds[0]}"
        case g.View(root, transforms):
            shapes = [root]
            if _differ((a.extent for a in transformed(axes_of(root), transforms)), tensor.shape):
                return "has a shape that its transforms do not give"
        case g.InBounds() if tensor.dtype not in dtypes.INTEGERS:
            return f"is an index, but is {tensor.dtype}"
        case g.Read(_, at) if at and args:
            shapes[0], kinds = args[0].shape, [tensor.dtype, *(arg.dtype for arg in args[1:])]
            if len(at) != len(args[0].stored_shape) or not set(kinds[1:]) <= set(dtypes.INTEGERS):
                return f"needs an integer index for each axis of {args[0].name}"
        case g.Update(op=op, whole=whole) if len(args) == 3:
            shapes[0] = args[0].shape
            kinds += [tensor.dtype, args[2].dtype if args[2].dtype in dtypes.INTEGERS else "int32"]
            if (
                not isinstance(args[0], g.Argument | g.Update | g.Repeated)
                or args[0].stored_shape != whole
            ):
                return "updates what is no argument of its shape"
            if op not in (*g.SCATTERS, "store"):
                return f"cannot update with {op}"
        case g.Read(_, ()) if args and isinstance(args[0], g.PartialTotals | g.LoopWrite):
            shapes = [args[0].shape]
            if args[0].stored_shape != tensor.shape:
                return "has an operand of the wrong shape"
        case g.Scatter(op=op):
            kinds += [arg.dtype for arg in args[1:2] if arg.dtype in dtypes.INTEGERS] or ["int32"]
            if op not in g.SCATTERS:
                return f"cannot scatter with {op}"
        case g.Join():
            kinds = [tensor.dtype] * 2
        case g.Accumulate(op, axis) if not 0 <= axis < len(tensor.shape):
            return f"cannot scan axis {axis} with {op}"
        case g.InnerProduct() if args:
            shapes, kinds = [(*tensor.shape, *args[0].shape[-1:])] * 2, [tensor.dtype] * 2
        case g.Reduction(_, axes, keepdims) if args:
            if isinstance(tensor, g.Attention):
                kinds = [args[0].dtype, tensor.dtype]
            shapes = [args[0].shape] * len(args)
            if _differ(g.reduced_shape(args[0].shape, axes, keepdims), tensor.shape):
                return "has a shape that its reduction does not give"
    if isinstance(tensor, g.Anchor) and tensor.op not in COMBINERS:
        if not isinstance(tensor.op, Operator):
            return f"cannot scan or reduce with {tensor.op}"
        kinds = list(tensor.op.dtypes)
        if kinds[tensor.component :][:1] != [tensor.dtype]:
            return f"is not component {tensor.component} of {tensor.op}"
    is_gather = (isinstance(tensor, g.Read) and tensor.at) or isinstance(tensor, g.Update)
    if any(isinstance(arg, g.Scatter) for arg in args[bool(is_gather) :]):
        return "uses a scatter, which only a gather can read"
    if kinds != [arg.dtype for arg in args]:
        return f"needs operands of types {kinds}, but has {[arg.dtype for arg in args]}"
    if any(_differ(arg.shape, shape) for arg, shape in zip(args, shapes, strict=True)):
        return "has an operand of the wrong shape"
    return ""


def _kernel_fault(tensor: g.Tensor, args: list[g.Tensor], graph: g.Graph) -> str:
    if tensor.domain and _differ((axis.extent for axis in tensor.domain.axes), tensor.shape):
        return "has a loop domain that does not start from its logical axes"
    if not graph.kernels or isinstance(tensor, g.Argument | g.Captured | g.Previous | g.Repeated):
        return ""
    if tensor.kernel not in range(len(graph.kernels)):
        return "is in no kernel"
    if isinstance(tensor, g.Fetch) and not isinstance(args[0], g.Anchor):
        return f"fetches {args[0].name}, which is no scan or reduction"
    for n, arg in enumerate(args):
        if isinstance(tensor, g.Read | g.Update) and n == 0:
            if not isinstance(arg, _IN_MEMORY) or arg.kernel == tensor.kernel:
                return f"reads {arg.name}, which is not in memory when its kernel starts"
        elif isinstance(arg, _IN_MEMORY) or arg.kernel != tensor.kernel:
            return f"uses {arg.name} from outside its kernel without reading it"
        elif isinstance(arg, g.Anchor) and graph.is_persistent(arg) != isinstance(tensor, g.Fetch):
            return f"must fetch {arg.name} if their kernel is persistent, and only then"
    return ""


def _differ(first: Iterable[Expr], second: tuple[Expr, ...]) -> bool:
    """Whether two shapes surely differ. Symbolic extents may be equal only by the graph's facts."""
    first = tuple(first)
    if first == second or len(first) != len(second):
        return first != second
    gaps = (Polynomial.of(a - b) for a, b in zip(first, second, strict=True))
    return any(gap.constant and not gap.terms for gap in gaps)
