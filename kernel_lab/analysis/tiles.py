"""Reads the loops of a scan or a reduction as tiles. Nothing else says how one is tiled.

Splits write a position along the scan as digits. From the most significant, they are:

chunks  Pieces of a line that are worked on side by side. Their totals meet through memory.
steps   Serial loops over the tiles of a chunk. A carry goes from each to the next.
tile    Threads and registers. Together they are the scan's axis of one tile.

All other loops go across the scan, from one line to another.

Pointwise work has no lines, and its tile has an axis for each loop over threads. A matrix product's
lines are the rows of its result, and the loops of its own sum stand apart, as `depth`.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from kernel_lab.analysis.positions import Positions
from kernel_lab.analysis.products import products_among
from kernel_lab.errors import Error
from kernel_lab.ir import graph as g
from kernel_lab.ir.config import PRODUCTS
from kernel_lab.ir.domain import Domain, Merge, Reorder, Skew, Split, Stride
from kernel_lab.ir.expr import ONE, Expr, all_of, as_expr, linearize, product
from kernel_lab.ir.kernel import LoopKind
from kernel_lab.ir.layout import count, layout_of, loop_digits

MAX_ITEMS = 128
"""The most elements of a tile that one thread keeps in registers."""

Place = tuple[int, ...]
"""Where a digit stands in a position along the scan. Places sort from the most significant."""


class Line(NamedTuple):
    indices: tuple[Expr, ...]
    """The logical indices. Those along the scan mean nothing."""
    chunk: Expr
    exists: Expr


class Tiles:
    """Loops go by their positions in `domain.loops`. A reduction that commutes needs no order."""

    def __init__(
        self,
        domain: Domain,
        along: tuple[int, ...],
        is_ordered: bool,
        summed: Sequence[int] | None = None,
    ) -> None:
        """`summed` are the loops along a matrix product's sum."""
        self.domain, self.along, self._is_ordered = domain, along, is_ordered
        self.chunks: list[tuple[Domain, int]] = []
        """Each digit of a chunk's number, as an axis at some link of the domain."""
        self._along_the_scan: set[Domain] = set()
        places = self._follow([(n,) if n in along else None for n in range(len(domain.axes))])
        *_, end = domain.links()
        kinds = [kind for _, kind in domain.loops]
        for n in _in_order(places):
            if kinds[n] == "block":
                self._detach(end, places, n)
        self.steps, inside = self._divide(end, places)
        if is_ordered and self.steps != sorted(self.steps):
            raise _refusal("its serial loops would visit the positions along the scan out of order")

        across = [n for n, place in enumerate(places) if place is None and n not in (summed or ())]
        self.blocks = [n for n in across if kinds[n] == "block"]
        self.lines = [n for n in across if kinds[n] == "serial"]
        beside = [n for n in across if kinds[n] not in ("block", "serial")]
        beside = [n for n in beside if domain.loops[n].extent is not ONE]
        before = [n for n in beside if n < min(inside, default=0)]
        after = beside[len(before) :]
        self.axes = [*([before] if before else []), inside, *([after] if after else [])]
        """The loops that make up each axis of a tile."""
        self.axis = int(bool(before))
        """The tile's axis along the scan."""
        self.depth = [n for n in summed or () if kinds[n] != "serial"]
        self.depth_steps = [n for n in summed or () if kinds[n] == "serial"]
        self.own: list[tuple[int, LoopKind]] = []
        """The loops of pointwise work that each thread has for itself."""
        if summed is not None:
            self.axes, self.axis = [beside, inside], 1
            self.lines, self.steps = sorted(self.lines + self.steps), []
        elif not along:
            self.axes, self.lines = [[n] for n in across if kinds[n] == "thread"], []
            self.own = [(n, x) for n, x in enumerate(kinds) if x in ("serial", "unroll", "vector")]
        self.shape = tuple(product(domain.loops[n].extent for n in axis) for axis in self.axes)
        self.threads = count(digit for digit in loop_digits(domain) if digit.stride)

    @staticmethod
    def of(graph: g.Graph, kernel: g.KernelSchedule, segment: Sequence[g.Tensor]) -> Tiles:
        """A kernel's first scan or reduction speaks for all of them, or else its last result."""
        if not (anchors := g.anchors_of(segment)):
            return Tiles(segment[-1].scheduled, (), is_ordered=False)
        if kernel.strategy not in PRODUCTS:
            return Tiles.along_lines(graph.operand_domain(anchors[0]), segment)
        if not (products := products_among(graph, anchors, at := Positions(graph))):
            raise _refusal(f"{anchors[0].name} is scheduled as a matrix product, and is none")
        name, (*_, axes) = next(iter(products.items()))
        domain = graph.operand_domain(graph[name])
        return Tiles(domain, axes.columns, _is_ordered(anchors), at.loops_along(domain, axes.depth))

    @staticmethod
    def along_lines(domain: Domain, segment: Sequence[g.Tensor]) -> Tiles:
        """`domain` starts from the operand of the kernel's first scan or reduction."""
        anchors = g.anchors_of(segment)
        return Tiles(domain, g.along(anchors[0]), _is_ordered(anchors))

    def _follow(self, places: list[Place | None]) -> list[Place | None]:
        """The place of each loop in a position along the scan, or None if it goes across."""
        for link in self.domain.links():
            if not (step := link.transform):
                break
            taken = places[step.axis : step.axis + step.takes]
            match step, taken:
                case Reorder(_, order), _:
                    made = [taken[n] for n in order]
                case Split(), [tuple(place)]:
                    made = [(*place, 0), (*place, 1)]
                case Merge(), [tuple(outer), tuple(inner)]:
                    ordered = _in_order(places)
                    if self._is_ordered and (step.axis, step.axis + 1) not in itertools.pairwise(
                        ordered
                    ):
                        raise _refusal("it merges parts of the scan's axis that are not neighbours")
                    made = [min(outer, inner)]
                case Merge(), _:
                    for n in (step.axis, step.axis + 1):
                        self._detach(link, places, n)
                    made = [None]
                case ((Stride() | Skew(wraps=True)), [*_, tuple()]) if self._is_ordered:
                    raise _refusal("it moves the positions along the scan out of order")
                case _:
                    size = len(step.forward(link.axes)) - len(places) + step.takes
                    made = taken if size == step.takes else [None] * size
            if any(made[-1:]):
                self._along_the_scan.add(link)
            places[step.axis : step.axis + step.takes] = made
        return places

    def _detach(self, link: Domain, places: list[Place | None], axis: int) -> None:
        """Make a digit one of the chunk's. In a scan, so are all that are more significant."""
        if place := places[axis]:
            for n in _in_order(places):
                if n == axis or (self._is_ordered and (places[n] or ()) < place):
                    self.chunks.append((link, n))
                    places[n] = None

    def _divide(self, end: Domain, places: list[Place | None]) -> tuple[list[int], list[int]]:
        """The serial loops around a tile, and the loops within one."""
        digits, order = loop_digits(end), _in_order(places)
        serial = [n for n in order if end.axes[n].kind == "serial"]
        if not self._is_ordered:
            return serial, [n for n in order if n not in serial]
        steps = list(itertools.takewhile(serial.__contains__, order))
        inside = order[len(steps) :]
        held = [n for n, (_, kind) in enumerate(end.axes) if kind in ("unroll", "vector")]
        # A serial loop below a parallel one is registers if it is short, and else ends a chunk.
        items = count(digits[n] for n in (*held, *serial[len(steps) :]))
        if serial != steps and (self.chunks or not 0 < items <= MAX_ITEMS):
            self._detach(end, places, inside[0])
            return self._divide(end, places)
        return steps, inside

    @property
    def chunk_count(self) -> Expr:
        return product(link.axes[n].extent for link, n in self.chunks)

    @property
    def suits_look_back(self) -> bool:
        """Whether each block has one tile, its place along the scan, and a thread for each line."""
        own = [(link.transform, link.axes[n].kind) for link, n in self.chunks]
        loops = [self.domain.loops[n].extent for n in (*self.steps, *self.lines)]
        digits = loop_digits(self.domain)
        lines = count(digits[n] for a, axis in enumerate(self.axes) if a != self.axis for n in axis)
        has_warps = self.threads % 32 == 0 and lines <= self.threads
        return own == [(None, "block")] and set(loops) <= {ONE} and has_warps

    def layout(self, shape: tuple[Expr, ...]) -> Domain:
        digits = loop_digits(self.domain)
        return layout_of(shape, ([digits[n] for n in axis] for axis in self.axes))

    def line(self, indices: tuple[Expr, ...]) -> Line:
        """The line and the chunk that the loops are at, wherever they are within it."""
        at, guards = {}, []
        for link in reversed(list(self.domain.links())):
            if link.transform:
                indices, own = link.transform.backward(indices, link.axes, as_expr)
                guards += [] if link in self._along_the_scan else own
            at[link] = indices
        extents = [link.axes[n].extent for link, n in self.chunks]
        chunk = linearize([at[link][n] for link, n in self.chunks], extents)
        return Line(indices, chunk, all_of(guards))

    def staging(self, other: Domain) -> Domain:
        """The link of `other` that ends in a tile's axes. It covers the same tiles another way.

        From the tiled tensor's axes up to there, the two domains have the same transforms.
        """
        # A view on the way, such as a pad of a strided slice, may pass through the same axes.
        starts = [link for link in other.links() if link.axes == self.domain.axes] or [other]
        for start in reversed(starts):
            pairs = zip(self.domain.links(), start.links(), strict=False)
            link = next((b for a, b in pairs if a.transform != b.transform), None)
            if link and self._ends_in_a_tile(link):
                return link
        raise _refusal("the scan and its neighbours do not loop over the same tiles")

    def _ends_in_a_tile(self, link: Domain) -> bool:
        outer = len(self.blocks) + len(self.lines) + len(self.steps)
        return (
            len(link.axes) == outer + len(self.axes)
            and link.axes[:outer] == link.loops[:outer] == self.domain.loops[:outer]
            and all(kind in ("thread", "unroll") for _, kind in link.loops[outer:])
            and not any(extent.variables for extent, _ in (*link.axes[outer:], *link.loops[outer:]))
        )


def _is_ordered(anchors: Sequence[g.Anchor]) -> bool:
    return not all(isinstance(anchor, g.Reduction) and g.commutes(anchor) for anchor in anchors)


def _in_order(places: list[Place | None]) -> list[int]:
    return sorted((n for n, place in enumerate(places) if place), key=lambda n: places[n] or ())


def _refusal(reason: str) -> Error:
    return Error(f"Illegal schedule: {reason}.")


def verify_tiles(graph: g.Graph) -> None:
    """Loops that cannot be lowered are the fault of the pass that made them, not of the next."""
    for kernel, segment in zip(graph.kernels, graph.segments, strict=True):
        anchor = g.anchor_of(segment)
        if not anchor or kernel.strategy in ("", "empty", "sweep", *PRODUCTS):
            continue
        tiles = Tiles.of(graph, kernel, segment)
        looks_back = kernel.strategy == "lookback" and tiles.suits_look_back
        joins = kernel.totals or looks_back or kernel.strategy in ("cluster", "multi_pass")
        if tiles.chunks and not joins:
            raise _refusal(f"it cuts lines into chunks that {kernel.strategy} cannot join again")
        if isinstance(anchor, g.Accumulate) and not kernel.is_persistent:
            writes = (tensor for tensor in segment if isinstance(tensor, g.Write))
            for tensor in (graph[anchor.args[0]], *writes):
                if tensor.domain and tensor.domain is not anchor.domain:
                    tiles.staging(tensor.domain)
