"""What one kernel would have to compute, and whether it can."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from kernel_lab.analysis import products
from kernel_lab.analysis.loops import START, Epoch, epochs
from kernel_lab.analysis.positions import Positions
from kernel_lab.analysis.ranges import Scope
from kernel_lab.ir import dtypes
from kernel_lab.ir import graph as g
from kernel_lab.ir.expr import product, static
from kernel_lab.passes.configs import defaults
from kernel_lab.passes.configs.problems import Lines, Product, Room, size_of
from kernel_lab.passes.context import BASELINES, PassContext
from kernel_lab.passes.graph.segment.frames import Frame, Use

MAX_ANCHORS = 16
NO_FUSION = "fuse=False gives each operation a kernel of its own"
SOURCES = (g.Argument, g.Captured, g.Previous)


@dataclass
class Cone:
    """The fan-in cone of some roots, which are results or cuts, down to what is in memory."""

    roots: list[str]
    members: set[str] = field(default_factory=set)
    reads: set[str] = field(default_factory=set)
    uses: list[Use] = field(default_factory=list)
    """The uses of the scans and reductions among the members."""
    level: int = 0
    """How many kernels must run before it can."""
    epoch: Epoch = START

    def __or__(self, other: Cone) -> Cone:
        return Cone(
            self.roots + other.roots,
            self.members | other.members,
            self.reads | other.reads,
            self.uses + other.uses,
            max(self.level, other.level),
            self.epoch,
        )


class Fusion:
    def __init__(self, graph: g.Graph, ctx: PassContext) -> None:
        self.graph, self.target, self.options = graph, ctx.target, ctx.options
        self.at, self.scope = Positions(graph), Scope.of(graph)
        self.order = {tensor.name: n for n, tensor in enumerate(graph.tensors)}
        self.epochs = epochs(graph)
        self.inseparable = set[str]()
        """The way from an inner product to its attention, which must not go through memory."""
        for tensor in graph.tensors:
            is_on_it = not isinstance(tensor, g.Anchor) and self.inseparable & set(tensor.args)
            if is_on_it or isinstance(tensor, g.InnerProduct):
                self.inseparable.add(tensor.name)
        # These take buffers too: the chunks' totals or the statuses, the tickets, and the report.
        needy = g.Anchor, g.Accumulate, g.InBounds
        spare = (any(isinstance(tensor, kind) for tensor in graph.tensors) for kind in needy)
        self.max_buffers = ctx.target.max_buffers - sum(spare)
        arrays = (t for t in graph.tensors if isinstance(t, SOURCES) or t.name in graph.results)
        parts = sum(
            ctx.target.parts(static(product(t.shape)), dtypes.itemsize(t.dtype)) - 1 for t in arrays
        )
        if self.max_buffers - parts >= 2:
            self.max_buffers -= parts

    def anchors(self, cone: Cone) -> list[g.Anchor]:
        names = sorted({use.anchor for use in cone.uses}, key=self.order.__getitem__)
        return g.anchors_of(map(self.graph.__getitem__, names))

    def streams(self, cone: Cone) -> bool:
        """Whether each value is used only where it is made, so that lines may be of any length."""
        shapes = {self.graph[name].shape for name in cone.roots}
        kinds = set(map(self.graph.kind_of, self.anchors(cone)))
        is_moved = any(use.feeds or use.domain.transform for use in cone.uses)
        return len(shapes) == 1 and len(kinds) <= 1 and not is_moved

    def frame(self, cone: Cone) -> Frame:
        return Frame(self.graph, self.anchors(cone), cone.roots, cone.uses, self.at)

    def obstacle(self, cone: Cone) -> str:
        """Why the cone cannot be one kernel, if it cannot."""
        anchors = self.anchors(cone)
        if len(set(map(g.work_of, anchors))) > MAX_ANCHORS:
            return f"a kernel has at most {MAX_ANCHORS} scans and reductions"
        if anchors and any(isinstance(self.graph[name], g.Scatter) for name in cone.roots):
            return "a scatter has a kernel without scans or reductions"
        if found := products.products_among(self.graph, anchors, self.at):
            return self._against_products(cone, found)
        if self.streams(cone):
            return ""
        scans = [anchor for anchor in anchors if isinstance(anchor, g.Accumulate)]
        if scans and self.options.scan in BASELINES:
            return "the baseline gives each scan a kernel of its own"
        if not (frame := self.frame(cone)).is_found:
            return "it is needed outside its own line, by blocks that do not compute it"
        sizes = {scan: size_of(scan, self.target) for scan in scans}
        exchanged = sum(sizes[scan] for scan in scans if frame.is_needed_anywhere(scan))
        itemsize = size_of(self.graph[anchors[0].args[0]], self.target)
        lines = Lines.of(self.target, "persistent", frame.lines(), self.scope, itemsize)
        lines = replace(lines, exchanged=exchanged, has_scans=bool(scans))
        return defaults.against_persistence(lines, Room.of([*sizes.values()]))

    def _against_products(self, cone: Cone, found: dict[str, products.Product]) -> str:
        anchors = self.anchors(cone)
        totals = [anchor for anchor in anchors if anchor.name in found]
        kinds = {(self.graph.kind_of(total), found[total.name].axes) for total in totals}
        if len(totals) > defaults.MAX_PRODUCTS or len(kinds) > 1:
            return f"a kernel has at most {defaults.MAX_PRODUCTS} matrix products, of one shape"
        if any(use.feeds in found for use in cone.uses):
            return "it is a factor of a matrix product, whose blocks would each compute it again"
        if any(isinstance(total, g.Attention) for total in totals):
            is_alone = len(anchors) == 1 and self.streams(cone)
            return "" if is_alone else "only pointwise work follows attention in its kernel"
        if len(totals) == len(anchors) and self.streams(cone):
            return ""
        scans = [anchor for anchor in anchors if isinstance(anchor, g.Accumulate)]
        frame = self.frame(cone) if len(totals) < len(anchors) else None
        if not (frame and frame.is_found) or any(map(frame.is_needed_anywhere, scans)):
            return "a block holds only one tile of the matrix product, and this step needs others"
        if scans and self.options.scan:
            return "a product's tile is not laid out as scan= asks"
        axes = found[totals[0].name].axes
        return defaults.against_whole_rows(Product.of(self.graph, totals, axes, self.target, None))
