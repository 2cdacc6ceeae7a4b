"""The statements that compute a kernel's tensors at one point of its loops."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from kernel_lab.analysis.indexing import Indexer, Position
from kernel_lab.analysis.loops import variables_in
from kernel_lab.ir import dtypes
from kernel_lab.ir import graph as g
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import INDEX
from kernel_lab.ir.expr import Buffer, Const, Expr, Load, all_of, apply, cast, select, static
from kernel_lab.ir.traversal import substitute
from kernel_lab.passes.building import LoopBuilder
from kernel_lab.passes.graph.lower_to_loops.halves import needing_rounding, only_rounds

MAX_PUT_OFF = 24
"""The depth from which even a covered value gets a name, since expressions must stay shallow."""


def _covered(graph: g.Graph) -> set[str]:
    """The old values that an assignment covers in part, and that nothing else needs.

    They get no names. They stand within the select, so they are loaded only where they show.
    """

    def is_assignment(tensor: g.Tensor) -> bool:
        mask = graph[tensor.args[0]] if getattr(tensor, "op", "") == "where" else None
        return isinstance(mask, g.View) and isinstance(graph[mask.args[0]], g.Full)

    found, trips = set[str](), {loop.trip for loop in graph.loops}
    for tensor in reversed(graph.tensors):
        sides: Sequence[str] = ()
        if is_assignment(tensor) or (isinstance(tensor, g.View) and tensor.name in found):
            sides = tensor.args[-1:]
        elif getattr(tensor, "op", "") == "where" and trips & variables_in(graph[tensor.args[0]]):
            sides = tensor.args[1:]  # A loop's first state, or else the one from the trip before.
        for old in map(graph.__getitem__, sides):
            is_cheap = isinstance(old, g.Read | g.View) or is_assignment(old)
            if is_cheap and len(graph.users[old.name]) == 1:
                found.add(old.name)
    return found


class Emitter:
    def __init__(self, b: LoopBuilder, graph: g.Graph, buffers: Mapping[str, Buffer]) -> None:
        self.b, self.graph, self.buffers = b, graph, buffers
        self._host_values: dict[Expr, Expr] = {}
        self._rounded, self._covered = needing_rounding(graph), _covered(graph)

    def bind_host_values(self, segment: Sequence[g.Tensor]) -> None:
        """Work on scalar arguments is done once, on the host, and in Python's precision."""
        trips = {loop.trip for loop in self.graph.loops}
        for tensor in (t for t in segment if not trips & variables_in(t)):
            value = tensor.value if isinstance(tensor, g.Full) else getattr(tensor, "fill", None)
            if value and value.operands and value not in self._host_values:
                self._host_values[value] = self.b.let("scalar", value, at=tensor.origin)

    def position(self, tensor: g.Tensor, loops: tuple[Expr, ...]) -> Position:
        return self.b.indexer(loops)(tensor.scheduled)

    def compute(
        self,
        tensors: Sequence[g.Tensor],
        loops: tuple[Expr, ...],
        given: Mapping[str, Expr] = {},
    ) -> dict[str, Expr]:
        """Bind each tensor's element to a name. Loads give 0 where they mean no element."""
        at, values = self.b.indexer(loops), dict(given)
        for tensor in tensors:
            value = given.get(tensor.name) or self._element(tensor, at, values)
            if tensor.name in self._rounded:
                value = cast(value, tensor.dtype)
            is_put_off = tensor.name in self._covered and value.depth < MAX_PUT_OFF
            if (value.operands or not value.is_pure) and not is_put_off:
                value = self.b.let(tensor.name, value, at=tensor.origin)
            values[tensor.name] = value
        return values

    def store(
        self,
        write: g.Write,
        loops: tuple[Expr, ...],
        values: Mapping[str, Expr],
        bins: Buffer | None = None,
    ) -> None:
        """The value is the same on each trip of a repeat loop, so only the store is repeated."""
        trips = (
            [*map(Const, range(static(extent) or 0))] if kind == "repeat" else [index]
            for index, (extent, kind) in zip(loops, write.scheduled.loops, strict=True)
        )
        buffer, value, op = bins or self.buffers[write.name], values[write.name], "store"
        for at in itertools.product(*trips):
            indices, guard = self.position(write, at)
            if isinstance(write, g.Scatter):
                op, indices = write.op, (cast(values[write.operands[1]], INDEX),)
                guard = all_of([guard, indices[0] >= 0]) if isinstance(write, g.Update) else guard
            elif isinstance(write, g.LoopWrite) and write.state:
                buffer, indices = self.buffers[write.state], ((write.loop.trip + 1) % 2, *indices)
            elif isinstance(write, g.LoopWrite) and write.row:
                indices = write.row, *indices
            elif isinstance(write, g.LoopWrite):
                guard = all_of([apply("equal", write.loop.trip + 1, write.loop.trips), guard])
            with self.b.guarded(guard):
                stmt: k.Stmt = k.Store(buffer, indices, value)
                if op != "store":
                    stmt = k.Atomic(None, g.SCATTERS[op], buffer, indices, value)
                self.b.emit(stmt, write.origin)

    def _element(self, tensor: g.Tensor, at: Indexer, values: Mapping[str, Expr]) -> Expr:
        args = [values[name] for name in tensor.operands]
        match tensor:
            case g.Read():
                indices, guard = at(tensor.scheduled)
                if tensor.at:
                    meanings = tensor.meanings(indices, [cast(arg, INDEX) for arg in args])
                    indices = tuple(map(self.b.scope.simplify, substitute(tensor.at, meanings)))
                if isinstance(source := self.graph[tensor.args[0]], g.Previous):
                    indices = source.loop.trip % 2, *indices
                load = Load(self.buffers[tensor.args[0]], indices)
                return select(guard, load, Const(0, load.dtype))
            case g.InBounds():
                return self._in_bounds(tensor, args[0], at(tensor.scheduled).guard)
            case g.Full(value):
                return self._host_values.get(value, value)
            case g.Iota(axis):
                return cast(at(tensor.scheduled).indices[axis], tensor.dtype)
            case g.Pointwise() if not only_rounds(self.graph, tensor):
                return tensor.applied(args)
            case g.Join(axis, boundary):
                is_first = at(tensor.scheduled).indices[axis] < boundary
                return select(self.b.scope.simplify(is_first), *args)
            case g.View(_, _, fill) if fill is not None:
                own = self.b.indexer(at(tensor.scheduled).indices)(tensor.from_root())
                return select(own.guard, args[0], self._host_values.get(fill, fill))
        return args[0]

    def _in_bounds(self, tensor: g.InBounds, index: Expr, exists: Expr) -> Expr:
        """A thread whose assertion fails goes on, so its index is also clamped."""
        extent = cast(self.b.scope.simplify(tensor.extent), index.dtype)
        is_valid = index < extent
        if dtypes.limits(index.dtype)[0] < 0:
            is_valid = all_of([index >= -extent, is_valid])
            index = select(index < 0, apply("maximum", index + extent, 0), index)
        holds = apply("logical_or", self.b.scope.simplify(apply("logical_not", exists)), is_valid)
        self.b.emit(k.Assert(holds, tensor.complaint), tensor.origin)
        return apply("minimum", index, extent - 1)
