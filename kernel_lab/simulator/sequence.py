"""Goes through a graph's tensors as they run: round its loops, and through repeated kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterator, MutableMapping
from typing import Any, Generic, TypeVar

from kernel_lab.analysis.loops import in_order
from kernel_lab.ir import graph as g
from kernel_lab.ir.evaluate import evaluate

V = TypeVar("V")


class Evaluation(Generic[V]):
    """A value is an array, or whatever else `compute` makes of a tensor and its operands' values.

    `undefined` gives a state before the first trip, and `stack` joins the rows of all trips.
    """

    def __init__(
        self,
        graph: g.Graph,
        scalars: MutableMapping[str, Any],
        compute: Callable[[g.Tensor, list[V]], V],
        undefined: Callable[[g.Tensor], V],
        stack: Callable[[list[V]], V],
    ) -> None:
        self._graph, self._scalars, self._compute = graph, scalars, compute
        self._undefined, self._stack = undefined, stack
        self.values: dict[str, V] = {}
        self._carried: dict[str, V] = {}
        self._rows: dict[str, dict[int, V]] = {}

    def __iter__(self) -> Iterator[g.Tensor]:
        """Each tensor, once it has been computed."""
        graph = self._graph
        last_use = {name: tensor for tensor in graph.tensors for name in tensor.args}
        for tensor in in_order(graph, self._scalars):
            self.values[tensor.name] = self._value(tensor)
            yield tensor
            for name in () if graph.loops else set(tensor.args) - set(graph.results):
                if last_use[name] is tensor:
                    del self.values[name]

    def _value(self, tensor: g.Tensor) -> V:
        if isinstance(tensor, g.Previous):
            is_first = not self._scalars[tensor.loop.trip.name]
            return self._undefined(tensor) if is_first else self._carried[tensor.name]
        args = [self.values[name] for name in tensor.args]
        if isinstance(tensor, g.Repeated):
            own = dict(zip(tensor.arrays, args, strict=True))
            for step in self._graph.segments[self._graph[tensor.like].kernel or 0]:
                own[step.name] = self._compute(step, [own[name] for name in step.args])
            return own[tensor.like]
        value = self._compute(tensor, args)
        if isinstance(tensor, g.LoopWrite) and tensor.state:
            self._carried[tensor.state] = value
        elif isinstance(tensor, g.LoopWrite) and tensor.row:
            rows = self._rows.setdefault(tensor.name, {})
            rows[int(evaluate(tensor.row, self._scalars))] = value
            if len(rows) == evaluate(tensor.loop.trips, self._scalars):
                return self._stack([row for _, row in sorted(self._rows.pop(tensor.name).items())])
        return value
