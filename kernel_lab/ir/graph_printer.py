"""Graph IR as text. An axis reads `iS4{128}`: its parallel type, its number and its extent."""

from __future__ import annotations

import itertools
from collections import Counter
from typing import NamedTuple

from kernel_lab.ir import graph as g
from kernel_lab.ir.config import Config
from kernel_lab.ir.domain import (
    Axes,
    Axis,
    Broadcast,
    Domain,
    Parallelize,
    Reorder,
    Resize,
    Skew,
    Split,
    Stride,
    Transform,
    axes_of,
)
from kernel_lab.ir.expr import Var
from kernel_lab.ir.listing import Line
from kernel_lab.ir.traversal import substitute
from kernel_lab.support.formatting import flags, keywords

_LETTERS = {"serial": "S", "block": "B", "thread": "T", "vector": "V", "unroll": "U", "repeat": "R"}


class IterDomain(NamedTuple):
    """One axis of one tensor, with a number that sets it apart from all others."""

    number: int
    axis: Axis

    def __str__(self) -> str:
        return f"i{_LETTERS[self.axis.kind]}{self.number}{{{self.axis.extent}}}"


Numbered = tuple[IterDomain, ...]


class Numbering:
    """Numbers axes as they are made."""

    def __init__(self) -> None:
        self._numbers = itertools.count()

    def new(self, axes: Axes) -> Numbered:
        return tuple(IterDomain(next(self._numbers), axis) for axis in axes)

    def apply(self, step: Transform, axes: Numbered) -> tuple[Numbered, Numbered, Numbered]:
        """The axes that a transform takes, those that it makes, and the whole list after it."""
        end = step.axis + step.takes
        taken = axes[step.axis : end]
        if isinstance(step, Reorder):
            made = tuple(taken[position] for position in step.order)
        elif isinstance(step, Parallelize):
            made = (IterDomain(taken[0].number, step.makes((taken[0].axis,))[0]),)
        else:
            made = self.new(step.makes(tuple(domain.axis for domain in taken)))
        return taken, made, (*axes[: step.axis], *made, *axes[end:])


def parameters(step: Transform) -> list[str]:
    match step:
        case Split(_, inner, outer):
            return [str(inner), *keywords(outer=outer)]
        case Resize(_, left, right, grows):
            return [str(left), str(right), *flags(grows=grows)]
        case Skew(_, strides, period, wraps):
            return [f"strides=[{_list([*strides])}]", f"period={period}", *flags(wraps=wraps)]
        case Stride(_, stride):
            return [str(stride)]
        case Broadcast(_, extent):
            return [str(extent)]
    return []


def graph_lines(graph: g.Graph) -> list[Line]:
    params = [f"{p.name}: {p.dtype}" if isinstance(p, Var) else p for p in graph.params]
    index = "" if graph.index == "int32" else f" with {graph.index} indices"
    lines = [Line(f"graph {graph.name}({', '.join(params)}){index}:")]
    lines += [Line(f"    {text}", None, at) for op in graph.operators for text, at in op.lines()]
    lines += [Line(f"    assert {fact}") for fact in graph.facts]
    lines += [Line(f"    loop {loop.trip} in range({loop.trips})") for loop in graph.loops]
    again = {(graph[t.like].kernel, t.args) for t in graph.tensors if isinstance(t, g.Repeated)}
    runs = Counter(kernel for kernel, _ in again)
    # Where several tensors share a way to the loops, the last of them spells it out.
    owners = {tensor.domain: tensor.name for tensor in graph.tensors if tensor.domain}
    numbering = Numbering()
    for kernel, tensors in itertools.groupby(graph.tensors, lambda tensor: tensor.kernel):
        indent = "    " if kernel is None else "        "
        if kernel is not None:
            count = f"  # launched {runs[kernel] + 1} times" if runs[kernel] else ""
            lines.append(Line(f"    kernel {kernel}{_decisions(graph.kernels[kernel])}:{count}"))
        for tensor in tensors:
            lines += [Line(indent + text, tensor) for text in _tensor(tensor, numbering, owners)]
        if kernel is not None and (totals := graph.kernels[kernel].totals):
            lines += [Line(indent + text) for text in _totals(totals, numbering)]
    return [*lines, Line(f"    return {', '.join(graph.results)}")]


def _decisions(kernel: g.KernelSchedule) -> str:
    config = kernel.config or Config()
    settings = config.settings | ({"threads": kernel.threads} if kernel.threads else {})
    settings.pop("strategy", None)
    parts = [kernel.strategy or config.strategy or ("persistent" if kernel.is_persistent else "")]
    parts += [f"{name}={value}" for name, value in settings.items()]
    for verb, names in ("stages", config.staged), ("holds", kernel.held):
        parts += [f"{verb} {' and '.join(names)}"] if names else []
    return f" ({', '.join(parts)})" if any(parts) else ""


def _totals(domain: Domain, numbering: Numbering) -> list[str]:
    axes, below = numbering.new(domain.axes), list[str]()
    head = f"chunk totals [{_list(axes)}]"
    for step in domain.transforms:
        axes = _follow(step, axes, numbering, below)
    return [head, *(f"    {text}" for text in (*below, f"loop [{_list(axes)}]"))]


def _follow(step: Transform, axes: Numbered, numbering: Numbering, lines: list[str]) -> Numbered:
    """Adds a line for the transform. A parallel type needs none, since it shows on the loop."""
    taken, made, after = numbering.apply(step, axes)
    if not isinstance(step, Parallelize):
        call = f"{type(step).__name__.lower()}({_list([*taken, *parameters(step)])})"
        lines.append(f"{_list(made)} = {call}" if made else call)
    return after


def _tensor(tensor: g.Tensor, numbering: Numbering, owners: dict[Domain, str]) -> list[str]:
    below: list[str] = []
    if isinstance(tensor, g.View):
        axes = numbering.new(axes_of(tensor.root))
        below.append(f"root [{_list(axes)}]")
        for step in tensor.transforms:
            axes = _follow(step, axes, numbering, below)
    else:
        axes = numbering.new(axes_of(tensor.shape))
    head = f"{tensor.name}: {tensor.dtype}[{_list(axes)}] = {describe(tensor)}"
    for link in tensor.domain.links() if tensor.domain else ():
        if owners.get(link, tensor.name) != tensor.name:
            joined = f"loops as {owners[link]}"
            if link is tensor.domain:
                head += f", {joined}"
            else:
                below.append(f"then {joined}")
            break
        if link.transform:
            axes = _follow(link.transform, axes, numbering, below)
        else:
            below.append(f"loop [{_list(axes)}]")
    return [head + (f"  # {tensor.cut}" if tensor.cut else ""), *(f"    {text}" for text in below)]


def describe(tensor: g.Tensor) -> str:
    """The operation that makes a tensor."""
    name, extra = type(tensor).__name__.lower(), []
    match tensor:
        case g.Argument(aligned):
            extra = [] if aligned else ["unaligned"]
        case g.Full(value):
            extra = [str(value)]
        case g.Iota(axis):
            extra = [f"axis={axis}"]
        case g.Pointwise(op, rounded):
            name, extra = op, flags(rounded=rounded)
        case g.View(_, _, fill) if fill is not None:
            name, extra = "pad", [f"fill={fill}"]
        case g.Join(axis, boundary):
            extra = [f"axis={axis}", f"at={boundary}"]
        case g.Accumulate(op, axis, exclusive, reverse):
            name = f"{op}.accumulate"
            extra = [f"axis={axis}", *flags(exclusive=exclusive, reverse=reverse)]
        case g.Attention(_, axes, weights=weights):
            return f"attention({_list([*tensor.args, f'axes={axes}', f'weights={weights}'])})"
        case g.InnerProduct():
            name = "inner_product"
        case g.Reduction(op, axes):
            name, extra = f"{op}.reduce", [f"axes={axes}"]
        case g.InBounds(extent):
            name, extra = "in_bounds", [str(extent)]
        case g.Read(staged, at) if at:
            named = tensor.meanings((), [*map(Var, tensor.operands)])
            return f"gather({tensor.args[0]}[{_list([*substitute(at, named)])}])"
        case g.Update(staged, op=op):
            name, extra = f"{op}.update", flags(staged=staged)
        case g.Scatter(staged, op=op, size=size):
            name, extra = f"{op}.scatter", [f"size={size}", *flags(staged=staged)]
        case g.PartialTotals(op=op, rows=rows):
            name, extra = f"{op}.partial_totals", [f"rows={rows}"]
        case g.Repeated(like=like, arrays=arrays):
            pairs = (f"{a}={b}" for a, b in zip(arrays, tensor.args, strict=True) if a != b)
            return f"as_{like}({', '.join(pairs)})"
        case g.Previous(loop):
            extra = [f"before {loop.trip}"]
        case g.LoopWrite(loop=loop, state=state, row=row):
            name = "stack" if row else "carry" if state else "last"
            extra = [f"row={row}" if row else f"as {state}" if state else f"of {loop.trip}"]
        case g.Read(staged) | g.Write(staged):
            extra = flags(staged=staged)
        case g.Fetch(staged, only):
            extra = flags(staged=staged) + keywords(only=only)
    which = f"[{tensor.component}]" if isinstance(tensor, g.Anchor) and tensor.args[1:] else ""
    return f"{name}({_list([*tensor.args, *extra])}){which}"


def _list(items: Numbered | list[object]) -> str:
    return ", ".join(map(str, items))
