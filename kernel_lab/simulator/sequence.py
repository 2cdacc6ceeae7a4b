"""Goes through a graph's tensors as they run: round its loops, and through repeated kernels."""

from __future__ import annotations

from collections.abc import Callable, MutableMapping
from typing import Any, TypeVar

from kernel_lab.analysis.loops import in_order
from kernel_lab.ir import graph as g
from kernel_lab.ir.evaluate import evaluate

V = TypeVar("V")


def evaluate_graph(
    graph: g.Graph,
    scalars: MutableMapping[str, Any],
    compute: Callable[[g.Tensor, list[V]], V],
    undefined: Callable[[g.Tensor], V],
    stack: Callable[[list[V]], V],
) -> dict[str, V]:
    """The results' values by name: arrays, or whatever else `compute` makes of a tensor's operands.

    `undefined` gives a state before the first trip, and `stack` joins the rows of all trips.
    """
    values: dict[str, V] = {}
    carried: dict[str, V] = {}
    stacks: dict[str, dict[int, V]] = {}

    def value_of(tensor: g.Tensor) -> V:
        if isinstance(tensor, g.Previous):
            is_first = not scalars[tensor.loop.trip.name]
            return undefined(tensor) if is_first else carried[tensor.name]
        args = [values[name] for name in tensor.args]
        if isinstance(tensor, g.Repeated):
            own = dict(zip(tensor.arrays, args, strict=True))
            for step in graph.segments[graph[tensor.like].kernel or 0]:
                own[step.name] = compute(step, [own[name] for name in step.args])
            return own[tensor.like]
        value = compute(tensor, args)
        if isinstance(tensor, g.LoopWrite) and tensor.state:
            carried[tensor.state] = value
        elif isinstance(tensor, g.LoopWrite) and tensor.row:
            rows = stacks.setdefault(tensor.name, {})
            rows[int(evaluate(tensor.row, scalars))] = value
            if len(rows) == evaluate(tensor.loop.trips, scalars):
                return stack([row for _, row in sorted(stacks.pop(tensor.name).items())])
        return value

    for tensor in in_order(graph, scalars):
        values[tensor.name] = value_of(tensor)
        for name in () if graph.loops else set(tensor.args) - set(graph.results):
            if graph.users[name][-1] is tensor:
                del values[name]
    return values
