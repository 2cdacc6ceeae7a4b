"""The order of a kernel's work, and what stays on the chip in between.

A phase goes through the whole line once. It ends in the scans and reductions whose operands it has
computed, and the next phase may fetch their results. Pointwise work is one phase, and so is a scan
or a matrix product with its epilogue. A softmax has three.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from kernel_lab.analysis.positions import Positions
from kernel_lab.analysis.ranges import Scope
from kernel_lab.ir import graph as g
from kernel_lab.ir.domain import Domain
from kernel_lab.ir.expr import Expr, product
from kernel_lab.passes.graph.demands import fan_in, prologue


@dataclass
class Phase:
    """One trip through a tile. The fields are in the order in which they run."""

    is_reverse: bool = False
    of_lines: list[g.Tensor] = field(default_factory=list)
    """What is computed and written once for each line."""
    products: list[g.Anchor] = field(default_factory=list)
    invariant: list[g.Tensor] = field(default_factory=list)
    """Arithmetic on the lines' totals alone, which is done once too, and then broadcast."""
    broadcasts: list[g.Tensor] = field(default_factory=list)
    """The tensors of `invariant` that `tensors` use."""
    takes: list[g.Tensor] = field(default_factory=list)
    """The tensors that the phase takes from the registers or shared memory of earlier phases."""
    tensors: list[g.Tensor] = field(default_factory=list)
    """What is computed and written for each element."""
    groups: list[list[g.Anchor]] = field(default_factory=list)
    """The scans and reductions. Those of a group go side by side, so their threads meet once."""
    epilogue: list[g.Tensor] = field(default_factory=list)
    """What is computed and written as soon as a tile is scanned or multiplied."""
    keeps: list[g.Tensor] = field(default_factory=list)

    @property
    def anchors(self) -> list[g.Anchor]:
        return [anchor for group in self.groups for anchor in group]


class Phases:
    """A tensor that is not `held` is computed again by each phase that needs it."""

    def __init__(
        self,
        graph: g.Graph,
        segment: Sequence[g.Tensor],
        held: Collection[str] = (),
        products: Collection[str] = (),
    ) -> None:
        self._graph, self._segment, self._scope = graph, segment, Scope.of(graph)
        self._by_name, self._kept = {tensor.name: tensor for tensor in segment}, set[str]()
        self._products = g.anchors_of(t for t in segment if t.name in products)
        self.slots: dict[str, str] = {}
        """For each tensor that is kept, the first tensor that had its place in shared memory."""
        if not graph.is_persistent(segment[-1]):
            self.all = self._streaming()
            return
        self.all = [self._phase(*entry, held) for entry in sorted(self._roots().items())]
        self._assign_slots()
        if products:
            self.all.insert(0, Phase(products=self._products))

    @property
    def live(self) -> list[list[g.Tensor]]:
        """What waits at the end of each phase."""

        def after(n: int) -> list[g.Tensor]:
            needed = {t.name for later in self.all[n:] for t in later.takes}
            return [t for earlier in self.all[:n] for t in earlier.keeps if t.name in needed]

        return [after(n + 1) for n in range(len(self.all))]

    def _streaming(self) -> list[Phase]:
        """Each element passes through once, so nothing is kept and lines may have any length."""
        feeding, anchors = prologue(self._segment), g.anchors_of(self._segment)
        before = [tensor for tensor in self._segment if tensor.name in feeding]
        after = [tensor for tensor in self._segment if tensor.name not in feeding]
        if self._products or not anchors:
            return [Phase(products=self._products, epilogue=after)]
        if isinstance(first := anchors[0], g.Accumulate):
            return [Phase(first.reverse, tensors=before, groups=[anchors], epilogue=after)]
        return [Phase(tensors=before, groups=[anchors]), Phase(of_lines=after)]

    def _roots(self) -> dict[tuple[int, bool], list[g.Tensor]]:
        """Each write, scan and reduction comes as early as it can. Reverse scans go apart."""
        depths: dict[str, int] = {}
        roots: dict[tuple[int, bool], list[g.Tensor]] = defaultdict(list)
        for tensor in (tensor for tensor in self._segment if tensor not in self._products):
            depth = max((depths.get(name, -1) for name in tensor.args), default=0)
            depths[tensor.name] = max(depth + isinstance(tensor, g.Fetch), 0)
            if isinstance(tensor, g.Anchor | g.Write):
                is_reverse = isinstance(tensor, g.Accumulate) and tensor.reverse
                roots[depths[tensor.name], is_reverse].append(tensor)
        return roots

    def _phase(self, key: tuple[int, bool], roots: list[g.Tensor], held: Collection[str]) -> Phase:
        of_lines = [root for root in roots if self._is_for_lines(root)]
        needed = self._cone([root for root in roots if root not in of_lines])
        groups = defaultdict(list)
        for anchor in g.anchors_of(needed):
            is_free = isinstance(anchor, g.Reduction) and g.commutes(anchor)
            groups[is_free or g.work_of(anchor)].append(anchor)
        phase = Phase(key[1], self._cone(of_lines), groups=list(groups.values()))
        for tensor in needed:
            if tensor.name in self._kept:
                phase.takes.append(tensor)
            elif not isinstance(tensor, g.Anchor):
                phase.tensors.append(tensor)
        tiles = {tile.name: tile for t in phase.tensors if (tile := self._fetched_tile(t))}
        phase.takes += tiles.values()
        self._hoist(phase)
        self._kept.update(tensor.name for tensor in phase.tensors if tensor.name in held)
        return phase

    def _fetched_tile(self, tensor: g.Tensor) -> g.Tensor | None:
        """The scan or the product that a fetch takes from the thread's own registers."""
        if not isinstance(tensor, g.Fetch) or tensor.staged or self._is_a_total(tensor):
            return None
        return self._by_name[tensor.args[0]]

    def _is_a_total(self, tensor: g.Tensor) -> bool:
        source = self._by_name[tensor.args[0]] if isinstance(tensor, g.Fetch) else None
        return isinstance(source, g.Reduction) and source not in self._products

    def _hoist(self, phase: Phase) -> None:
        """Loop-invariant code motion: a norm takes one square root for each line."""
        is_work: dict[str, bool] = {}
        for t in phase.tensors:
            is_plain = isinstance(t, g.Full | g.Pointwise) or (type(t) is g.View and not t.fill)
            if self._is_a_total(t) or (is_plain and is_work.keys() >= set(t.operands)):
                is_work[t.name] = type(t) is g.Pointwise or any(map(is_work.get, t.operands))
        phase.invariant = self._cone(t for t in phase.tensors if is_work.get(t.name))
        rest = [t for t in (*phase.tensors, *phase.anchors) if t.name not in is_work]
        used = {name for tensor in rest for name in tensor.operands}
        phase.broadcasts = [t for t in phase.invariant if t.name in used and is_work[t.name]]
        given = set(self._names(phase.broadcasts))
        needed = set(self._names(self._cone(rest, given))) - given
        phase.tensors = [tensor for tensor in phase.tensors if tensor.name in needed]

    def _first(self) -> g.Anchor:
        anchors = g.anchors_of(self._segment)
        return next(anchor for anchor in anchors if anchor not in self._products)

    def _is_for_lines(self, tensor: g.Tensor) -> bool:
        if not (isinstance(tensor, g.Write) and tensor.domain):
            return False
        cone, first = self._cone([tensor]), self._first()
        lines = g.reduced_shape(self._graph[first.args[0]].shape, g.along(first), keep=False)
        is_small = self._scope.equal(product(tensor.shape), product(lines))
        needs_a_tile = any(map(self._fetched_tile, cone))
        return is_small and not needs_a_tile and self._kept.isdisjoint(self._names(cone))

    def _cone(
        self, roots: Iterable[g.Tensor], given: Collection[str] | None = None
    ) -> list[g.Tensor]:
        """Down to what is `given`, or else to what earlier phases have kept."""
        return fan_in(self._segment, self._names(roots), self._kept if given is None else given)

    @staticmethod
    def _names(tensors: Iterable[g.Tensor]) -> Iterable[str]:
        return (tensor.name for tensor in tensors)

    def _assign_slots(self) -> None:
        """A tensor takes the place of one of its dtype that no later phase needs."""
        last = {t.name: n for n, phase in enumerate(self.all) for t in phase.takes}
        free: dict[str, list[str]] = defaultdict(list)
        for n, phase in enumerate(self.all):
            for tensor in (t for t in phase.takes if last[t.name] == n and t.name in self.slots):
                free[tensor.dtype].append(self.slots[tensor.name])
            for tensor in (*phase.tensors, *phase.anchors):
                if last.get(tensor.name, n) > n and tensor.name not in self.slots:
                    spare = free[tensor.dtype]
                    self.slots[tensor.name] = spare.pop() if spare else tensor.name
                    phase.keeps.append(tensor)


def fetch_of(
    at: Positions, scan: g.Accumulate, own: Domain, wanted: Domain
) -> tuple[bool, Expr | None]:
    """Whether a scan's results are needed by other threads, and the `only` position, if so."""
    indices, guard = at(wanted)
    scope = at.scope(wanted.loops).copy()
    scope.assume(guard)
    if (position := scope.simplify(indices[scan.axis])) is at(own).indices[scan.axis]:
        return False, None
    return True, None if at.loops_in(position) else position


def routed(graph: g.Graph, segment: Sequence[g.Tensor], at: Positions) -> list[g.Tensor]:
    """The segment, with each fetch of a scan marked if it has to go through shared memory."""

    def route(fetch: g.Fetch) -> g.Fetch:
        if not isinstance(scan := graph[fetch.args[0]], g.Accumulate):
            return fetch
        staged, only = fetch_of(at, scan, scan.scheduled, fetch.scheduled)
        return replace(fetch, staged=staged, only=only)

    return [route(tensor) if isinstance(tensor, g.Fetch) else tensor for tensor in segment]
