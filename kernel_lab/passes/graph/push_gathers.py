from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from kernel_lab.analysis.indexing import Indexer
from kernel_lab.analysis.ranges import Scope
from kernel_lab.ir import dtypes
from kernel_lab.ir import graph as g
from kernel_lab.ir.domain import Broadcast, Resize, Squeeze, Transform, reorder
from kernel_lab.ir.expr import ZERO, Const, Expr, Var, all_of, apply
from kernel_lab.ir.names import Names
from kernel_lab.ir.traversal import substitute
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.graph.canonicalize import without_dead

MAX_PUSHED = 64
"""The most operations that one gather goes through. Each is then computed anew."""

At = tuple[Expr, ...]


def push_gathers(graph: g.Graph, ctx: PassContext) -> g.Graph:
    """Move each gather towards the arguments, since only what is in memory can be gathered from.

    Before:                          After:
        e = exp(x)                       picked = x[i]
        y = e[i]                         y = exp(picked)

    It goes through views and pointwise work. An index that only counts, as `np.arange` does, is
    replaced by the position itself. A gather that has only such indices left is a view.
    """
    if graph.kernels or not any(isinstance(t, g.Read) and t.at for t in graph.tensors):
        return graph
    made, names, scope = dict[str, g.Tensor](), Names.of(graph), Scope.of(graph)
    for tensor in graph.tensors:
        if not (isinstance(tensor, g.Read) and tensor.at):
            made[tensor.name] = tensor
            continue
        pushed = _Pusher(tensor, made, names, scope, MAX_PUSHED if ctx.options.fuse else 0)
        if pushed.needs_a_cut:
            pushed = _Pusher(tensor, made, names, scope, budget=0)
        made |= pushed.new
        sources = dict.fromkeys(t.args[0] for t in pushed.new.values() if isinstance(t, g.Read))
        if pushed.new != {tensor.name: tensor}:
            became = f"gathers from {' and '.join(sources)}" if sources else "needs no gather"
            ctx.note(f"{tensor.name} now {became}.")
    return without_dead(replace(graph, tensors=tuple(made.values())))


class _Pusher:
    """Makes the tensors that replace one gather. In `at`, index operands go by their names."""

    def __init__(
        self, gather: g.Read, old: dict[str, g.Tensor], names: Names, scope: Scope, budget: int
    ) -> None:
        self.gather, self.old, self.names, self.budget = gather, old, names, budget
        self.new: dict[str, g.Tensor] = {}
        self.needs_a_cut = False
        self.positions = tuple(map(g.position, range(len(gather.shape))))
        self.scope = scope.copy()
        for var, extent in zip(self.positions, gather.shape, strict=True):
            self.scope.count(var, extent)
        self._known: dict[tuple[str, At], str] = {}
        self._operands: dict[Var, str] = {}
        last = self.new.pop(self._push(*self._through(gather, self.positions)))
        self.new[gather.name] = replace(last, name=gather.name, cut=gather.cut)

    def _push(self, name: str, at: At) -> str:
        """The name of a tensor of the gather's shape that is `name[at]`."""
        tensor, at = self.old[name], tuple(map(self.scope.simplify, at))
        while isinstance(tensor, g.View) and tensor.fill is None and not tensor.cut:
            at, tensor = self._behind(tensor, at), self.old[tensor.args[0]]
        if (tensor.name, at) not in self._known:
            header: dict[str, Any] = {"name": self.names.fresh("picked"), "dtype": tensor.dtype}
            header |= {"shape": self.gather.shape, "origin": self.gather.origin}
            made = self._picked(tensor, at, header)
            self.new[made.name], self._known[tensor.name, at] = made, made.name
        return self._known[tensor.name, at]

    def _picked(self, tensor: g.Tensor, at: At, header: dict[str, Any]) -> g.Tensor:
        if isinstance(tensor, g.Full):
            return g.Full(tensor.value, **header)
        is_in_memory = isinstance(tensor, g.Scatter)
        if not is_in_memory and (steps := self._as_view(tensor.shape, at)) is not None:
            return g.View(tensor.shape, steps, args=(tensor.name,), **header)
        if self.budget and not tensor.cut:
            self.budget -= 1
            if isinstance(tensor, g.Pointwise | g.InBounds):
                args = tuple(self._push(arg, at) for arg in tensor.args)
                return replace(tensor, name=header["name"], shape=header["shape"], args=args)
            if isinstance(tensor, g.Read) and tensor.at:
                source, at = self._through(tensor, at)
                tensor = self.old[source]
        self.needs_a_cut |= not isinstance(tensor, g.Argument | g.Captured | g.Scatter)
        used = [var for var in self._operands if any(var in index.variables for index in at)]
        at = substitute(at, {var: g.index_operand(n) for n, var in enumerate(used)})
        return g.Read(at=at, args=(tensor.name, *map(self._operands.__getitem__, used)), **header)

    def _behind(self, view: g.View, at: At) -> At:
        return Indexer(at, self.scope)(view.from_root()).indices

    def _through(self, gather: g.Read, at: At) -> tuple[str, At]:
        """The array and the indices that a gather reads for its own element `at`."""
        operands = [self._counting(n, at) or self._operand(n, at) for n in gather.operands]
        indices = substitute(gather.at, gather.meanings(at, operands))
        return gather.args[0], tuple(map(self.scope.simplify, indices))

    def _operand(self, name: str, at: At) -> Var:
        name = name if at is self.positions else self._push(name, at)
        self._operands[var := g.index_operand(name)] = name
        self.scope.ranges[var] = 0, np.inf
        return var

    def _counting(self, name: str, at: At, depth: int = 8) -> Expr | None:
        """An index tensor's element as an expression, if that needs no array."""
        tensor = self.old[name]
        match tensor:
            case g.Iota(axis):
                return at[axis]
            case g.Captured(values):
                return _affine(values, at)
            case g.Full(Const(value)) if tensor.dtype in dtypes.INTEGERS:
                return Const(int(value))
            case g.View(_, _, None) if depth:
                return self._counting(tensor.args[0], self._behind(tensor, at), depth - 1)
            case g.InBounds() | g.Pointwise("astype" | "add" | "subtract" | "multiply") if depth:
                found = [x for arg in tensor.args if (x := self._counting(arg, at, depth - 1))]
                if len(found) == len(tensor.args) and tensor.dtype in dtypes.INTEGERS:
                    value = found[0]
                    if isinstance(tensor, g.Pointwise) and found[1:]:
                        value = apply(tensor.op, *found)
                    return value if self._is_unchanged(value, tensor) else None
        return None

    def _is_unchanged(self, value: Expr, by: g.Tensor) -> bool:
        """Whether the value neither wraps in a tensor's dtype nor fails its check."""
        if isinstance(by, g.InBounds):
            return self.scope.proves(all_of([value >= 0, value < by.extent]))
        (low, high), (least, most) = self.scope.interval(value), dtypes.limits(by.dtype)
        return by.dtype == "int64" or least <= low <= high <= most

    def _as_view(self, root: At, at: At) -> tuple[Transform, ...] | None:
        """The transforms that do the same, if each index is a constant or a position of its own."""
        steps, axes = list[Transform](), list[int]()
        for axis, (index, extent) in reversed(list(enumerate(zip(at, root, strict=True)))):
            own = [n for n, var in enumerate(self.positions) if var in index.variables]
            start = self.scope.simplify(index - self.positions[own[0]]) if own else index
            if not isinstance(start, Const) or not set(own).isdisjoint(axes):
                return None
            stop = start + (self.gather.shape[own[0]] if own else 1)
            ends = self.scope.simplify(-start), self.scope.simplify(stop - extent)
            if ends != (ZERO, ZERO):
                steps.append(Resize(axis, *ends, grows=False))
            if not own:
                steps.append(Squeeze(axis))
            axes = own + axes
        added = (Broadcast(n, size) for n, size in enumerate(self.gather.shape) if n not in axes)
        return (*steps, *reorder(map(axes.index, sorted(axes))), *added)


def _affine(values: dtypes.Array, at: At) -> Expr | None:
    """`values[at]`, if the values change by a fixed step along each axis."""
    if values.dtype.kind != "i":
        return None
    first = int(values.flat[0])
    steps = [int(values.take(1, n, mode="clip").flat[0]) - first for n in range(values.ndim)]

    def fitted(indices: Any) -> Any:
        return sum(index * step for index, step in zip(indices, steps, strict=True)) + first

    return fitted(at) if np.all(values == fitted(np.indices(values.shape, sparse=True))) else None
