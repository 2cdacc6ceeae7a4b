"""When each tensor of a graph with loops is computed.

A graph is a flat list. A tensor's *epoch* says which loops it is in, and which it comes after:
(0,) before all, (1, 0) in the first loop, (2,) after it, and (1, 3, 0) in a loop within the first.
A tensor has the latest epoch of all that it depends on, so loop-invariant work stands outside.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, MutableMapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from kernel_lab.ir import graph as g
from kernel_lab.ir.evaluate import evaluate
from kernel_lab.ir.expr import Var

Epoch = tuple[int, ...]
T = TypeVar("T")
START: Epoch = (0,)
END: Epoch = (2**62,)


class Nest(NamedTuple, Generic[T]):
    loop: g.Loop
    body: list[T | Nest[T]]


def variables_in(tensor: g.Tensor) -> set[Var]:
    """The variables in a tensor's attributes that may be a loop's trip."""
    if isinstance(tensor, g.Previous | g.LoopWrite):
        return {tensor.loop.trip}
    exprs = (tensor.value,) if isinstance(tensor, g.Full) else getattr(tensor, "at", ())
    return {var for expr in exprs for var in expr.variables}


def epochs(graph: g.Graph) -> dict[str, Epoch]:
    if not graph.loops:
        return dict.fromkeys((tensor.name for tensor in graph.tensors), START)
    inside = {loop.trip: (*loop.path, 0) for loop in graph.loops}
    found, ready = dict[str, Epoch](), dict[str, Epoch]()
    for tensor in graph.tensors:
        own = (inside.get(var, START) for var in variables_in(tensor))
        found[tensor.name] = max([START, *own, *(ready[name] for name in tensor.args)])
        ready[tensor.name] = found[tensor.name]
        if isinstance(tensor, g.LoopWrite):
            *outer, number = tensor.loop.path
            ready[tensor.name] = (*outer, number + 1)
    return found


def nested(graph: g.Graph, items: Iterable[tuple[Epoch, T]]) -> list[T | Nest[T]]:
    """The items in the order of their epochs, within their loops."""
    loops = {loop.path: loop for loop in graph.loops}

    def within(path: Epoch, own: Sequence[tuple[Epoch, T]]) -> Iterator[T | Nest[T]]:
        for key, run in itertools.groupby(own, lambda it: it[0][: len(path) + 1]):
            if key in loops:
                yield Nest(loops[key], list(within(key, list(run))))
            else:
                yield from (item for _, item in run)

    return list(within((), sorted(items, key=lambda it: it[0])))


def in_order(graph: g.Graph, scalars: MutableMapping[str, Any]) -> Iterator[g.Tensor]:
    """The tensors as they run, some of them many times. Meanwhile `scalars` has the trips."""

    def run(body: list[g.Tensor | Nest[g.Tensor]]) -> Iterator[g.Tensor]:
        for item in body:
            if isinstance(item, g.Tensor):
                yield item
                continue
            for trip in range(int(evaluate(item.loop.trips, scalars))):
                scalars[item.loop.trip.name] = trip
                yield from run(item.body)

    when = epochs(graph)
    # A state is taken at the start of a trip, before anything is carried to the next.
    tensors = sorted(graph.tensors, key=lambda tensor: not isinstance(tensor, g.Previous))
    return run(nested(graph, ((when[tensor.name], tensor) for tensor in tensors)))
