from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

from kernel_lab.analysis.products import as_stored
from kernel_lab.analysis.ranges import Scope
from kernel_lab.analysis.sizes import typical
from kernel_lab.ir import dtypes
from kernel_lab.ir import graph as g
from kernel_lab.ir.domain import Broadcast, Merge, Reorder
from kernel_lab.ir.expr import ONE, ZERO, Const, Expr, cast, product
from kernel_lab.ir.names import Names
from kernel_lab.passes.context import BASELINES, PassContext
from kernel_lab.support.formatting import counted
from kernel_lab.support.graphs import reachable
from kernel_lab.target import SECTOR_BYTES, WARP_SIZE

_BASELINE_CUT = "the baseline transposes in a kernel of its own"


def canonicalize(graph: g.Graph, ctx: PassContext) -> g.Graph:
    """Fold constants, eliminate common subexpressions and dead tensors, and recognize repeats.

    Before:                          After:
        a = sin(x)                       a = sin(x)
        b = sin(x)                       c = view(a)   # broadcast, merge
        c = concatenate([a, b])

    The baselines add their transposes here, and are then compiled like any other program.
    """
    made: dict[str, g.Tensor] = {}
    by_work: dict[Any, str] = {}
    renamed: dict[str, str] = {}
    done = Counter[str]()
    for old in graph.tensors:
        tensor = replace(old, args=tuple(renamed[name] for name in old.args))
        args = [made[name] for name in tensor.args]
        if (value := _constant(tensor, args)) is not None:
            tensor = g.Full(value, **tensor.header)
            done["Folded {} whose value is known when compiling."] += 1
        elif repeat := _repeat(tensor, args):
            tensor = repeat
            ctx.note(f"Made {tensor.name} a repeat: it only joins {tensor.args[0]} to itself.")
        renamed[old.name] = by_work.setdefault(_work(tensor), tensor.name)
        if renamed[old.name] == tensor.name:
            made[tensor.name] = tensor
        else:
            done["Removed {} whose value an earlier tensor already has."] += 1
    results = tuple(renamed[name] for name in graph.results)
    graph = without_dead(replace(graph, tensors=tuple(made.values()), results=results))
    done["Removed {} that no result needs."] += len(made) - len(graph.tensors)
    for what, count in (+done).items():
        ctx.note(what.format(counted(count, "tensor")))
    ctx.notes += _on_float64(graph)
    graph = _split_reductions(graph, ctx)
    return _transpose_scans(graph, ctx) if ctx.options.scan in BASELINES else graph


def _on_float64(graph: g.Graph) -> list[str]:
    """NumPy's scalars and arrays are float64 by default, and widen whatever they meet."""
    if any(isinstance(t, g.Argument) and t.dtype == "float64" and t.shape for t in graph.tensors):
        return []
    for tensor in (t for t in graph.tensors if t.dtype == "float64" and len(t.args) > 1):
        sources = [as_stored(graph, name) for name in tensor.args]
        has_a_constant = any(t.dtype == "float64" and not t.args for t in sources)
        narrow = [t.dtype for t in sources if t.dtype in dtypes.FLOATS and t.dtype != "float64"]
        if has_a_constant and narrow:
            where = f" on line {tensor.origin.line}" if tensor.origin else ""
            return [
                f"{narrow[0]} values meet a float64 constant{where}, and go on in float64, as in "
                "NumPy. That is far slower on a GPU. A Python float, as math.sqrt gives, would "
                "not widen them."
            ]
    return []


def without_dead(graph: g.Graph) -> g.Graph:
    roots = [*graph.results, *(param for param in graph.params if isinstance(param, str))]
    carries = {t.state: t.name for t in graph.tensors if isinstance(t, g.LoopWrite) and t.state}
    live = set(reachable(roots, lambda name: (*graph[name].args, carries.get(name, name))))
    return replace(graph, tensors=tuple(t for t in graph.tensors if t.name in live))


def _work(tensor: g.Tensor) -> Any:
    """A key that is equal for tensors that surely have the same value."""
    if isinstance(tensor, g.Captured):
        return tensor.dtype, tensor.shape, tensor.digest
    return tensor if isinstance(tensor, g.Argument | g.Previous) else replace(tensor, name="")


def _constant(tensor: g.Tensor, args: list[g.Tensor]) -> Expr | None:
    """The one value that all of a tensor's elements have, if that can be told."""
    if isinstance(tensor, g.Argument | g.Full) or tensor.kernel is not None:
        return None
    if ZERO in tensor.shape:
        return Const(0, tensor.dtype)
    values = [arg.value for arg in args if isinstance(arg, g.Full)]
    match tensor:
        case g.Captured(array) if (bits := array.view(f"u{array.itemsize}")).min() == bits.max():
            return Const(array.ravel()[0], tensor.dtype)
        case g.View(root, _, fill) if ZERO in root:
            return fill
        case g.View(_, _, fill) if values and fill in (None, values[0]):
            return values[0]
        case g.Pointwise() if [type(value) for value in values] == [Const] * len(args):
            return cast(tensor.applied(values), tensor.dtype)
    return None


def _repeat(tensor: g.Tensor, args: list[g.Tensor]) -> g.View | None:
    match tensor, args:
        case g.Join(axis), [g.View(root) as first, g.View() as second] if first.args == second.args:
            twice = Broadcast(axis, Const(2)), Merge(axis)
            return g.View(root, twice, args=first.args, **tensor.header)
    return None


def _split_reductions(graph: g.Graph, ctx: PassContext) -> g.Graph:
    """Lanes that went along a short last axis and on along a distant one would not coalesce."""
    names, made = Names.of(graph), defaultdict(list)
    for total in graph.tensors:
        if not (isinstance(total, g.Reduction) and (far := _distant_axes(graph, total))):
            continue
        operand, wide = graph[total.args[0]], dtypes.computed_as(total.dtype)
        shape = g.reduced_shape(operand.shape, far, keep=True)
        cast_back = g.Pointwise("astype", **total.header)
        steps = [
            replace(cast_back, shape=operand.shape),
            replace(total, axes=far, keepdims=True, shape=shape),
            total,
            cast_back,
        ]
        *steps, last = steps[1:-1] if wide == total.dtype else steps
        for step in steps:
            operand = replace(step, name=names.fresh("partial"), dtype=wide, args=(operand.name,))
            made[total.name].append(operand)
        made[total.name].append(replace(last, args=(operand.name,)))
        ctx.note(f"Split {total.name} in two: the axes {far} first, so that its loads coalesce.")
    return graph.replacing(made)


def _distant_axes(graph: g.Graph, total: g.Reduction) -> tuple[int, ...]:
    """The long reduced axes that a kept axis separates from short reduced ones at the end."""
    operand, scope = graph[total.args[0]], Scope.of(graph)
    kept = [n for n, size in enumerate(operand.shape) if n not in total.axes and size is not ONE]
    far = tuple(axis for axis in total.axes if axis < max(kept, default=0))
    near = [axis for axis in total.axes if axis not in far]
    short, long = (typical(product(operand.shape[n] for n in axes), scope) for axes in (near, far))
    is_short = short > 1 and short * dtypes.itemsize(operand.dtype) < SECTOR_BYTES
    return far if is_short and long >= WARP_SIZE and isinstance(total.op, str) else ()


def _transpose_scans(graph: g.Graph, ctx: PassContext) -> g.Graph:
    names, made = Names.of(graph), defaultdict[str, list[g.Tensor]](list)
    transposed: dict[tuple[str, int], str] = {}
    for scan in graph.tensors:
        if not isinstance(scan, g.Accumulate) or set(scan.shape[scan.axis + 1 :]) <= {ONE}:
            continue
        last = len(scan.shape) - 1
        order = (*(axis for axis in range(last + 1) if axis != scan.axis), scan.axis)
        back = tuple(order.index(axis) for axis in range(last + 1))
        shape = tuple(scan.shape[axis] for axis in order)
        for arg in (arg for arg in scan.args if (arg, scan.axis) not in transposed):
            name = transposed[arg, scan.axis] = names.fresh("transposed")
            moved = g.View(scan.shape, (Reorder(0, order),), args=(arg,), **scan.header)
            moved = replace(moved, name=name, dtype=graph[arg].dtype, shape=shape)
            made[scan.name].append(replace(moved, cut=_BASELINE_CUT))
        args = tuple(transposed[arg, scan.axis] for arg in scan.args)
        rows = replace(scan, name=names.fresh("scanned"), shape=shape, axis=last, args=args)
        restored = g.View(shape, (Reorder(0, back),), args=(rows.name,), **scan.header)
        made[scan.name] += [rows, restored]
        ctx.note(f"Transposed around {scan.name}, since the baseline scans only the last axis.")
    return graph.replacing(made)
