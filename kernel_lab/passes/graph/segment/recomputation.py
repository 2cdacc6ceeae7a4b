"""When computing a tensor again costs more than a trip through memory."""

from __future__ import annotations

from collections.abc import Iterable

from kernel_lab.analysis.products import product_of
from kernel_lab.analysis.sizes import typical
from kernel_lab.ir import graph as g
from kernel_lab.ir.domain import Domain
from kernel_lab.ir.expr import product
from kernel_lab.passes.graph.segment.cones import Fusion

FREE_CLONES, CLONES_PER_OPERATION = 128, 4
"""A program that needs no more clones than one of these allows is never cut to save work."""
MAX_COPIES = 3
"""Elsewhere a long chain is computed at most so many times, which keeps the work linear."""
MAX_DEPTH = 4
"""A chain of so many operations is cheaper than a store and a load, however often it runs."""
LEAST_SHARE = 1 / 8
"""A copy that computes only an edge still takes code."""


class Recomputation:
    """One rule for a stencil's steps, a residual stream, and a recurrence that is stacked."""

    def __init__(self, fusion: Fusion) -> None:
        self._scope = fusion.scope
        self.skips = skip_connections(fusion)
        self._fewest: dict[Domain, int] = {}
        self._depths: dict[str, int] = {}
        for tensor in fusion.graph.tensors:
            below = max((self._depths[name] for name in tensor.operands), default=0)
            self._depths[tensor.name] = 0 if _starts_a_chain(tensor) else below + is_work(tensor)

    def objection(self, tensor: g.Tensor, copies: Iterable[Domain]) -> str:
        """Why a tensor should not be computed once in each of these loops, or else ""."""
        depth, domains = self._depths[tensor.name], list(copies)
        if depth <= MAX_DEPTH or len(domains) <= MAX_COPIES or isinstance(tensor, g.View):
            return ""
        size = max(typical(product(tensor.shape), self._scope), 1)
        times = sum(max(self._elements(domain) / size, LEAST_SHARE) for domain in domains)
        if times <= MAX_COPIES:
            return ""
        return f"it ends a chain of {depth} operations, which would be computed {times:.1f} times"

    def _elements(self, domain: Domain) -> int:
        """The elements that the loops need: no more than pass the narrowest slice on the way."""

        def step(link: Domain, later: int | None) -> int:
            own = typical(product(axis.extent for axis in link.axes), self._scope)
            return own if later is None else min(own, later)

        return int(domain.fold(self._fewest, step))


def clone_budget(operations: int) -> int:
    return max(FREE_CLONES, CLONES_PER_OPERATION * operations)


def skip_connections(fusion: Fusion) -> set[str]:
    """What is made from one matrix product, and is needed again after a later one."""
    graph, products, found = fusion.graph, dict[str, int](), set[str]()
    for tensor in graph.tensors:
        is_a_product = isinstance(tensor, g.Attention) or product_of(graph, tensor, fusion.at)
        before = max((products[name] for name in tensor.args), default=0)
        products[tensor.name] = before + bool(is_a_product)
        for name in tensor.args if isinstance(tensor, g.Pointwise) else ():
            while isinstance(graph[name], g.View) and not _starts_a_chain(graph[name]):
                name = graph[name].args[0]
            if 0 < products[name] < before and is_work(graph[name]):
                found.add(name)
    return found


def is_work(tensor: g.Tensor) -> bool:
    return isinstance(tensor, g.Pointwise | g.Join)


def _starts_a_chain(tensor: g.Tensor) -> bool:
    """What comes before a reduction or a broadcast has another size, and is judged apart."""
    is_a_broadcast = isinstance(tensor, g.View) and tensor.broadcasts
    return is_a_broadcast or isinstance(tensor, g.Anchor | g.Read)
