"""Demands: the loop domain and index map under which a consumer needs its producer."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from kernel_lab.analysis.indexing import Position
from kernel_lab.analysis.positions import Positions
from kernel_lab.ir import graph as g
from kernel_lab.ir.domain import Domain, axes_of
from kernel_lab.passes.context import needs


class Demand(NamedTuple):
    """One way in which a kernel needs a tensor."""

    domain: Domain
    feeds: str = ""
    """The scan or reduction over whose operand the loops go, if they do not go over a result."""
    is_inner: bool = False
    """Whether it is on the way to an inner product, which has one more loop."""

    @staticmethod
    def of(result: g.Tensor) -> Demand:
        return Demand(result.domain or Domain(axes_of(result.shape)))

    def key(self, at: Positions) -> tuple[Position, str, bool]:
        return at(self.domain), self.feeds, self.is_inner

    def inherited(self, consumer: g.Tensor, graph: g.Graph) -> Demand:
        """What a consumer asks of its operands. A view's transforms come first, then its own."""
        if isinstance(consumer, g.View):
            return self._replace(domain=consumer.from_root(then=self.domain))
        if isinstance(consumer, g.InnerProduct):  # Its own axis stays last, after the loops.
            axes = axes_of(graph[consumer.args[0]].shape)
            return self._replace(domain=Domain.of(axes, self.domain.transforms), is_inner=True)
        if not isinstance(consumer, g.Anchor):
            return self
        if graph.is_persistent(consumer):
            return Demand(graph.operand_domain(consumer))
        # Scans and reductions that run side by side in one kernel share their loops.
        peers = [consumer] if consumer.kernel is None else graph.segments[consumer.kernel]
        return Demand(Domain(axes_of(graph[consumer.args[0]].shape)), g.anchors_of(peers)[0].name)


def is_a_root(graph: g.Graph, tensor: g.Tensor) -> bool:
    """Whether a tensor has loops of its own, and does not inherit a consumer's."""
    return isinstance(tensor, g.Write) or (
        isinstance(tensor, g.Anchor) and graph.is_persistent(tensor)
    )


def demands(graph: g.Graph, segment: tuple[g.Tensor, ...], at: Positions) -> dict[str, Demand]:
    """The one way in which each tensor of a kernel is needed."""
    found = {t.name: Demand.of(t) for t in segment if is_a_root(graph, t)}
    for tensor in reversed(segment):
        demand = found.setdefault(tensor.name, Demand(Domain(axes_of(tensor.shape))))
        wanted = demand.inherited(tensor, graph)
        for name in tensor.operands:
            agreed = found.setdefault(name, wanted).key(at) == wanted.key(at)
            needs(agreed, "Scheduling", "recompute", f"{name} is needed under two index maps")
    return found


def fan_in(
    segment: Sequence[g.Tensor], roots: Iterable[str], leaves: Collection[str] = ()
) -> list[g.Tensor]:
    """The roots and all that they are computed from, down to the `leaves`."""
    needed = set(roots)
    for tensor in reversed(segment):
        if tensor.name in needed and tensor.name not in leaves:
            needed.update(tensor.operands)
    return [tensor for tensor in segment if tensor.name in needed]


def prologue(segment: Sequence[g.Tensor]) -> set[str]:
    """The tensors that feed a kernel's scan or reduction."""
    operands = (name for anchor in g.anchors_of(segment) for name in anchor.args)
    return {tensor.name for tensor in fan_in(segment, operands)}


def needs_segments(graph: g.Graph, this: str) -> None:
    needs(bool(graph.kernels), this, "segment", "it works on one kernel at a time")
