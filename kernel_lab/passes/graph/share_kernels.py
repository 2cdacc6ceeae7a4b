from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from kernel_lab.analysis.loops import variables_in
from kernel_lab.ir import graph as g
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.graph.segment.cones import Fusion

Segment = Sequence[g.Tensor]


def share_kernels(graph: g.Graph, ctx: PassContext) -> g.Graph:
    """Keep one of the kernels that are equal but for their arrays, and launch that one again.

    Before:                              After:
        kernel 0: a = tanh(x @ w)            kernel 0: a = tanh(x @ w)  # launched 2 times
        kernel 1: b = tanh(a @ v)            b = as_a(x=a, w=v)

    All later passes, and the device's compiler, then see a model's layer once.
    """
    if len(graph.kernels) < 2 or any(kernel.config for kernel in graph.kernels):
        return graph
    if any(isinstance(tensor, g.Repeated) for tensor in graph.tensors) or _are_packed(graph, ctx):
        return graph
    tensors = [tensor for tensor in graph.tensors if tensor.kernel is None]
    kernels, firsts, runs = list[g.KernelSchedule](), dict[object, int](), Counter[int]()
    numbers: dict[int, int] = {}
    ordered = list(map(_from_the_writes, graph.segments))
    for n, (kernel, segment) in enumerate(zip(graph.kernels, graph.segments, strict=True)):
        first = firsts.setdefault(_anonymous(graph, ordered[n]) or n, n)
        runs[numbers.setdefault(first, len(kernels))] += 1
        if first == n:
            tensors += [t if n == numbers[n] else replace(t, kernel=numbers[n]) for t in segment]
            kernels.append(kernel)
        else:
            tensors += _again(ordered[first], ordered[n], len(kernels) - 1)
    for number, count in runs.items():
        if count > 1:
            ctx.note(f"Kernel {number} is launched {count} times, each time on other arrays.")
    return replace(graph, tensors=tuple(tensors), kernels=tuple(kernels))


def _are_packed(graph: g.Graph, ctx: PassContext) -> bool:
    """Where arrays share a binding, their places in it are part of a kernel's source."""
    counts = (len(_arrays(s)) + sum(isinstance(t, g.Write) for t in s) for s in graph.segments)
    return ctx.target.packs and max(counts) > Fusion(graph, ctx).max_buffers


def _from_the_writes(segment: Segment) -> list[g.Tensor]:
    """The tensors in an order that does not depend on where the function first needed each."""
    unseen = {tensor.name: tensor for tensor in segment}
    found = [unseen.pop(tensor.name) for tensor in segment if isinstance(tensor, g.Write)]
    for tensor in found:
        found += [unseen.pop(name) for name in tensor.args if name in unseen]
    return found


def _arrays(segment: Segment) -> list[str]:
    """The arrays that a kernel reads. The one that it updates comes first."""
    users = sorted(segment, key=lambda tensor: not isinstance(tensor, g.Update))
    return list(dict.fromkeys(t.args[0] for t in users if isinstance(t, g.Read | g.Update)))


def _anonymous(graph: g.Graph, segment: Segment) -> object:
    """A key that is equal for kernels that do the same. None if a kernel cannot be launched again.

    A scan that looks back, and a scatter, need arrays that start cleared. A check names a line.
    """
    arrays, trips = [graph[name] for name in _arrays(segment)], {it.trip for it in graph.loops}
    for tensor in (*segment, *(t for t in arrays if isinstance(t, g.Previous))):
        may_look_back = isinstance(tensor, g.Accumulate) and not graph.is_persistent(tensor)
        if may_look_back or type(tensor) is g.Scatter or (trips and trips & variables_in(tensor)):
            return None
    numbers = {tensor.name: str(n) for n, tensor in enumerate((*arrays, *segment))}
    kinds = [(t.dtype, t.stored_shape, getattr(t, "aligned", True)) for t in arrays]
    blamed = [tensor.origin for tensor in segment if isinstance(tensor, g.InBounds)]
    return (
        *kinds,
        *blamed,
        *(
            (
                type(t),
                *map(numbers.get, t.args),
                *(v for k, v in vars(t).items() if k not in _NAMING),
            )
            for t in segment
        ),
    )


_NAMING = ("name", "args", "kernel", "origin")


def _again(first: Segment, segment: Segment, after: int) -> list[g.Tensor]:
    return [
        g.Repeated(
            args=tuple(_arrays(segment)),
            like=like.name,
            arrays=tuple(_arrays(first)),
            after=after,
            is_update=isinstance(write, g.Update),
            name=write.name,
            dtype=write.dtype,
            shape=write.stored_shape,
            origin=write.origin,
        )
        for like, write in zip(first, segment, strict=True)
        if isinstance(write, g.Write)
    ]
