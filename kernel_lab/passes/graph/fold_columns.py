from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from kernel_lab.analysis.loops import epochs
from kernel_lab.analysis.positions import Positions
from kernel_lab.analysis.ranges import Scope
from kernel_lab.analysis.sizes import large, typical
from kernel_lab.ir import dtypes
from kernel_lab.ir import graph as g
from kernel_lab.ir.domain import Domain, axes_of
from kernel_lab.ir.expr import ZERO, product, static
from kernel_lab.ir.names import Names
from kernel_lab.passes.configs.defaults import rows_for_each_total
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.graph.canonicalize import without_dead
from kernel_lab.passes.graph.demands import Demand, prologue

Segment = Sequence[g.Tensor]
MAX_WAYS = 16


def fold_columns(graph: g.Graph, ctx: PassContext) -> g.Graph:
    """Let a kernel that goes through rows also start on the sums down their columns.

    Before:                                  After:
        kernel 0: dx = f(dy, mean(dy, 1))        kernel 0: dx = f(dy, mean(dy, 1))
        kernel 1: db = sum(dy, 0)                          part = add.partial_totals(dy, rows=16)
                                                 kernel 1: db = sum(part, 0)

    This is a norm's backward pass. A block takes several rows in turn, and each thread keeps the
    totals of its columns in registers. The second kernel then reads only those, and not `dy` again.
    """
    options = ctx.options
    if options.schedule or options.scan or options.tile or not options.fuse:
        return graph
    rows = [
        n for n, kernel in enumerate(graph.kernels) if kernel.is_persistent and not kernel.config
    ]
    for first, second in ((a, b) for a in rows for b in range(len(graph.kernels))):
        if count := _rows_for_each_total(graph, first, second, ctx):
            totals = " and ".join(anchor.name for anchor in g.anchors_of(graph.segments[second]))
            ctx.note(f"Kernel {first} has the rows anyway, and combines each {count} for {totals}.")
            return fold_columns(_folded(graph, first, second, count), ctx)
    return graph


def _rows_for_each_total(graph: g.Graph, first: int, second: int, ctx: PassContext) -> int:
    """0 unless the second kernel only reduces down the columns of arrays that the first reads."""
    rows, columns = graph.segments[first], graph.segments[second]
    along, down = g.anchors_of(rows), g.anchors_of(columns)
    shape = graph[along[0].args[0]].shape
    last, frame = len(shape) - 1, graph.operand_domain(along[0])
    if (
        graph.kernels[second].is_persistent
        or not down
        or frame.transform
        or frame.axes != axes_of(shape)
    ):
        return 0
    if g.along(along[0]) != (last,) or any(isinstance(t, g.PartialTotals) for t in rows):
        return 0
    for total in down:
        is_plain = isinstance(total.op, str) and total.dtype == dtypes.computed_as(total.dtype)
        is_down = isinstance(total, g.Reduction) and total.axes == tuple(range(last))
        if not (is_plain and is_down and graph[total.args[0]].shape == shape):
            return 0
    if (when := epochs(graph))[along[0].name] != when[down[0].name]:
        return 0
    feeding, scope = prologue(columns), Scope.of(graph)
    own = [t for t in columns if isinstance(t, g.Read) and t.name in feeding]
    read = large([t for t in rows if isinstance(t, g.Read)], scope)
    is_shared = {t.args[0] for t in large(own, scope)} & {t.args[0] for t in read}
    after = (name for t in columns if t.name not in feeding and t not in down for name in t.args)
    if not (is_shared and feeding.isdisjoint(after) and _can_move(graph, own, first, second)):
        return 0
    words = (len(down) + len(read) + 1) * max(dtypes.itemsize(down[0].dtype) // 4, 1)
    size = typical(product(shape[:-1]), scope)
    return rows_for_each_total(size, static(shape[-1]) or 0, words, ctx.target)


def _can_move(graph: g.Graph, reads: Segment, first: int, second: int) -> bool:
    """The second kernel's inputs must precede the first kernel, and its users must follow it."""
    totals = _totals_of_own_row(graph, first, second)
    makers = (graph[read.args[0]].kernel for read in reads if read.name not in totals)
    written = {tensor.name for tensor in graph.segments[second]}
    between = (tensor for segment in graph.segments[second + 1 : first + 1] for tensor in segment)
    is_ready = all(kernel is None or kernel < first for kernel in makers)
    return is_ready and all(written.isdisjoint(tensor.args) for tensor in between)


def _totals_of_own_row(graph: g.Graph, first: int, second: int) -> dict[str, str]:
    """The second kernel's reads of what the first computes for each row, such as its mean.

    For each that is needed only in that row, gives the tensor that the first kernel has it in.
    """
    at, segment = Positions(graph), graph.segments[second]
    wanted = defaultdict[str, list[Demand]](list)
    for tensor in reversed(segment):
        own = [Demand.of(tensor)] if isinstance(tensor, g.Anchor) else wanted[tensor.name]
        for name in tensor.operands:
            wanted[name] += [demand.inherited(tensor, graph) for demand in own][:MAX_WAYS]
    found = {}
    for read in (tensor for tensor in segment if type(tensor) is g.Read and not tensor.at):
        write, ways = graph[read.args[0]], wanted[read.name]
        if type(write) is g.Write and write.kernel == first and 0 < len(ways) < MAX_WAYS:
            row = at(Domain(ways[0].domain.loops)).indices[:-1]
            is_own = (at(way.domain).indices in (row, (*row, ZERO)) for way in ways)
            if all(is_own) and at(write.scheduled).indices[: len(row)] == row:
                found[read.name] = write.args[0]
    return found


def _folded(graph: g.Graph, first: int, second: int, count: int) -> g.Graph:
    def work(tensor: g.Tensor) -> g.Tensor:
        return replace(tensor, name="", kernel=None)

    names, feeding = Names.of(graph), prologue(graph.segments[second])
    rows, columns = list(graph.segments[first]), list[g.Tensor]()
    known = {work(tensor): tensor.name for tensor in rows}
    moved = _totals_of_own_row(graph, first, second)
    for tensor in [tensor for tensor in graph.segments[second] if tensor.name not in moved]:
        tensor = replace(tensor, args=tuple(moved.get(name, name) for name in tensor.args))
        if tensor.name in feeding:
            moved[tensor.name] = known.setdefault(work(tensor), tensor.name)
            rows += [tensor] if moved[tensor.name] == tensor.name else []
        elif isinstance(tensor, g.Reduction):
            shape = graph[graph[tensor.name].args[0]].shape
            header: dict[str, Any] = tensor.header | {
                "name": names.fresh("partial"),
                "shape": shape,
            }
            part = g.PartialTotals(op=str(tensor.op), rows=count, args=tensor.args, **header)
            header |= {"name": names.fresh("partial"), "shape": part.stored_shape}
            rows.append(replace(part, domain=Domain(axes_of(shape))))
            columns += [
                read := g.Read(args=(part.name,), **header),
                replace(tensor, args=(read.name,)),
            ]
        else:
            columns.append(tensor)
    segments: dict[int, Segment] = dict(enumerate(graph.segments)) | {first: rows, second: columns}
    order = sorted(segments, key=lambda n: max(n, first + 0.5) if n == second else n)
    sources = [tensor for tensor in graph.tensors if tensor.kernel is None]
    tensors = [replace(t, kernel=new) for new, old in enumerate(order) for t in segments[old]]
    kernels = tuple(graph.kernels[n] for n in order)
    return without_dead(replace(graph, tensors=(*sources, *tensors), kernels=kernels))
