"""The tensors that must go through memory, and what is left for each root to compute."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from kernel_lab.analysis.products import product_of
from kernel_lab.analysis.sizes import typical
from kernel_lab.ir import graph as g
from kernel_lab.ir.domain import Domain, Reorder
from kernel_lab.ir.expr import FALSE, product
from kernel_lab.passes.graph.demands import Demand
from kernel_lab.passes.graph.segment.cones import NO_FUSION, SOURCES, Cone, Fusion
from kernel_lab.passes.graph.segment.frames import Use
from kernel_lab.passes.graph.segment.recomputation import Recomputation, clone_budget, is_work

# How often one tensor may be recomputed in a kernel, and how many clones a kernel may have in all.
MAX_MAPS = 64
MAX_CLONES = 4096

Demands = dict[object, Demand]
"""The different ways in which one root needs a tensor."""


def find_cuts(fusion: Fusion, forced: dict[str, str]) -> tuple[dict[str, str], dict[str, Cone]]:
    """Each cut with its reason, and the cone of each root. A root is a result or a cut."""
    found, max_reads = _cut(fusion, forced, may_overlap=True), fusion.max_buffers - 1
    while any(len(cone.reads) > max_reads for cone in found.cones.values()):
        more = _for_fewer_reads(fusion, found.cuts, max_reads)
        if not (more or found.may_overlap):
            break  # One operation reads too much, and the back end will say so.
        found = _cut(fusion, found.forced | more, may_overlap=False)
    cones = dict(sorted(found.cones.items(), key=lambda item: fusion.order[item[0]]))
    for cone in cones.values():
        made_earlier = (cones[name].level + 1 for name in cone.reads if name in cones)
        cone.level, cone.epoch = max(made_earlier, default=0), fusion.epochs[cone.roots[0]]
    return dict(reversed(found.cuts.items())), cones


def _cut(fusion: Fusion, forced: dict[str, str], may_overlap: bool) -> _Cutter:
    """Fuse all that can be. Only if that repeats too much work, cut to save some."""
    try:
        return _Cutter(fusion, dict(forced), may_overlap, is_thrifty=False)
    except _TooManyClones:
        return _Cutter(fusion, forced, may_overlap, is_thrifty=True)


class _TooManyClones(Exception):
    pass


class _Cutter:
    """Goes from the results to the arguments, with the index maps under which roots need each."""

    def __init__(
        self, fusion: Fusion, forced: dict[str, str], may_overlap: bool, is_thrifty: bool
    ) -> None:
        self.fusion, self.graph, self.forced = fusion, fusion.graph, forced
        self.may_overlap = may_overlap
        """Whether a root may compute a reduction that others read from memory."""
        self.cuts: dict[str, str] = {}
        self.cones: dict[str, Cone] = {}
        self._wanted: dict[str, dict[str, Demands]] = defaultdict(lambda: defaultdict(dict))
        self._clones, self._recomputation = Counter[str](), Recomputation(fusion)
        self._is_thrifty, self._spent = is_thrifty, 0
        for name in self.graph.results:
            self._make_root(self.graph[name])
        for write in (t for t in self.graph.tensors if isinstance(t, g.LoopWrite)):
            self._make_root(write)
        operations = 0
        for tensor in reversed(self.graph.tensors):
            self._visit(tensor)
            operations += is_work(tensor)
            if not is_thrifty and self._spent > clone_budget(operations):
                raise _TooManyClones

    def _make_root(self, tensor: g.Tensor) -> None:
        self.cones.setdefault(tensor.name, Cone([tensor.name]))
        self._want(tensor.name, tensor.name, Demand.of(tensor))

    def _want(self, name: str, root: str, demand: Demand) -> None:
        is_empty = self.fusion.at(demand.domain).guard is FALSE
        self._wanted[name][root].setdefault(is_empty or demand.key(self.fusion.at), demand)

    def _visit(self, tensor: g.Tensor) -> None:
        name, users = tensor.name, self._wanted[tensor.name]
        readers = [root for root in users if root != name]
        if isinstance(tensor, SOURCES):
            readers, reason = list(users), ""
        elif not (reason := self.forced.get(name) or self._reason(tensor, users)):
            readers, reason = self._turned_away(tensor, users)
        if reason and (readers or name in self.forced):
            self.cuts[name] = reason
            self._make_root(tensor)
        for root, demands in self._wanted.pop(name).items():
            if root in readers:
                self.cones[root].reads.add(name)
            else:
                self._compute(tensor, root, demands)

    def _compute(self, tensor: g.Tensor, root: str, demands: Demands) -> None:
        cone = self.cones[root]
        cone.members.add(tensor.name)
        self._clones[root] += len(demands) - 1
        if isinstance(tensor, g.Anchor):
            cone.uses += _uses(tensor, root, demands)
        if isinstance(tensor, g.Update) and isinstance(self.graph[tensor.args[0]], g.Update):
            self._make_root(self.graph[tensor.args[0]])
        if isinstance(tensor, g.Read):
            cone.reads.add(array := tensor.args[0])
            if not isinstance(self.graph[array], (*SOURCES, g.LoopWrite)):
                gathers = f"{tensor.name} gathers from it, and any block may need any element"
                self.forced[array] = gathers if tensor.at else "kl.materialize asks for that"
        for demand in demands.values():
            inherited = demand.inherited(tensor, self.graph)
            for operand in tensor.operands:
                self._want(operand, root, inherited)

    def _reason(self, tensor: g.Tensor, users: Mapping[str, Demands]) -> str:
        """Why no other root may compute it."""
        if tensor.name in self.fusion.inseparable:
            return ""
        if not self.fusion.options.fuse and _is_an_operation(tensor):
            return NO_FUSION
        for root, demands in users.items() if tensor.args else ():
            if len(demands) > (1 if self._clones[root] > MAX_CLONES else MAX_MAPS):
                return f"recomputing it under {len(demands)} index maps is over the budget"
        when = self.fusion.epochs
        if isinstance(tensor, g.Anchor) and any(
            len(when[r]) > 1 and when[r][:-1] != when[tensor.name][:-1] for r in users
        ):
            return "it is the same on every trip of a loop"
        if tensor.name in self._recomputation.skips and len(users) > 1:
            return "it is a residual stream, which each later layer would compute again"
        if tensor.cut or not self._is_thrifty:
            self._spent += max(len(self._copies(users)) - 1, 0) if is_work(tensor) else 0
            return tensor.cut
        return self._recomputation.objection(tensor, self._copies(users))

    def _copies(self, users: Mapping[str, Demands]) -> Collection[Domain]:
        """One copy for each kernel and index map. Results of one shape will share a kernel."""
        return {
            (root if root in self.cuts else self.graph[root].shape, self.fusion.at(domain)): domain
            for root, demands in users.items()
            for domain, *_ in demands.values()
        }.values()

    def _turned_away(self, tensor: g.Tensor, users: Mapping[str, Demands]) -> tuple[list[str], str]:
        """The roots that must read a scan or a reduction from memory, and why."""
        if not isinstance(tensor, g.Anchor):
            return [], ""
        obstacles = {}
        for root in (root for root in users if root != tensor.name):
            uses = [*self.cones[root].uses, *_uses(tensor, root, users[root])]
            obstacles[root] = self.fusion.obstacle(Cone([root], uses=uses))
        reason = next(filter(None, obstacles.values()), "")
        if not reason and len(users) > 1 and not self.cuts.keys().isdisjoint(users):
            reason = "several kernels need it"
        able = (root for root, obstacle in obstacles.items() if not obstacle)
        keepers = self._keepers(tensor, list(able)) if reason else obstacles
        return [root for root in obstacles if root not in keepers], reason

    def _keepers(self, anchor: g.Anchor, roots: list[str]) -> list[str]:
        """A root that goes through whole lines anyway gets a reduction for nothing.

        Its kernel can then write the reduction too. Of cuts only one does that, or a long chain
        would be computed again and again.
        """
        is_dear = isinstance(anchor, g.Accumulate) or product_of(self.graph, anchor, self.fusion.at)
        if is_dear or not self.may_overlap:
            return []

        def size(name: str) -> int:
            return typical(product(self.graph[name].shape), self.fusion.scope)

        roots = [r for r in roots if self.cones[r].uses or size(r) >= size(anchor.args[0])]
        cuts = sorted(self.cuts.keys() & roots, key=self.fusion.order.__getitem__)
        return [root for root in roots if root not in cuts[1:]]


def _uses(anchor: g.Tensor, root: str, demands: Demands) -> list[Use]:
    return [Use(anchor.name, root, demand.feeds, demand.domain) for demand in demands.values()]


def _is_an_operation(tensor: g.Tensor) -> bool:
    """Slices, reshapes and broadcasts are free in any framework. Transposes and pads are not."""
    if not isinstance(tensor, g.View):
        return bool(tensor.args) and not isinstance(tensor, g.InBounds | g.LoopWrite)
    return tensor.fill is not None or any(isinstance(t, Reorder) for t in tensor.transforms)


def _for_fewer_reads(fusion: Fusion, cuts: Mapping[str, str], max_reads: int) -> dict[str, str]:
    """More cuts, so that no tensor is made from more arrays than a kernel can bind."""
    graph, more = fusion.graph, dict[str, str]()
    reads: dict[str, frozenset[str]] = {}

    def through(name: str) -> frozenset[str]:
        is_in_memory = name in cuts or name in more or isinstance(graph[name], SOURCES)
        return frozenset([name]) if is_in_memory else reads[name]

    for tensor in graph.tensors:
        for name in sorted(tensor.args, key=lambda name: -len(through(name))):
            is_over = len(frozenset().union(*map(through, tensor.args))) > max_reads
            if is_over and len(through(name)) > 1 and name not in fusion.inseparable:
                more[name] = f"the target binds too few buffers for {tensor.name} to read more"
        reads[tensor.name] = frozenset[str]().union(*map(through, tensor.args))
    return more
