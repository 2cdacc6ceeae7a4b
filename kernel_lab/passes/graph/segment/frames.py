"""The loops that all parts of a persistent kernel share, and how each part is laid onto them.

The frame is the operand of the kernel's first scan or reduction. The other operands and the results
are transposed, reshaped and padded to fit it. That is right if every scan and reduction is then
needed only within the line that it was computed in.

If there is a matrix product, the frame is its result and the lines are its rows. The kernel loops
over the product's terms, and all the other work stands at the first term of each sum.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from kernel_lab.analysis.positions import Positions
from kernel_lab.analysis.products import products_among
from kernel_lab.analysis.ranges import Scope
from kernel_lab.analysis.reshapes import reshaping
from kernel_lab.ir import graph as g
from kernel_lab.ir.domain import Domain, Resize, Transform, axes_of, reorder
from kernel_lab.ir.expr import ZERO, Expr, apply, linearize, product
from kernel_lab.ir.polynomial import normalize
from kernel_lab.passes.graph.phases import fetch_of
from kernel_lab.passes.tiling import Loops, as_lines

MAX_TRANSPOSED = 4
"""Axes, for all of whose orders a fit is tried."""

Shape = tuple[Expr, ...]


class Use(NamedTuple):
    """A root needs a scan or a reduction: itself, or for the one that it `feeds`."""

    anchor: str
    root: str
    feeds: str
    domain: Domain
    """The way from the anchor's axes to those of the root, or of the other anchor's operand."""


class Frame:
    def __init__(
        self,
        graph: g.Graph,
        anchors: Sequence[g.Anchor],
        roots: Sequence[str],
        uses: Sequence[Use],
        at: Positions,
    ) -> None:
        self._graph, self._uses, self._at, self._scope = graph, uses, at, Scope.of(graph)
        self._first, self._along = graph[anchors[0].args[0]].shape, g.along(anchors[0])
        self._operands: dict[str, Domain] = {}
        self._roots: dict[str, Domain] = {}
        self._onto_terms: list[Transform] = []
        self._products = products_among(graph, anchors, at)
        for total in (anchor for anchor in anchors if anchor.name in self._products):
            terms, axes = graph[total.args[0]].shape, self._products[total.name].axes
            kept = [
                n
                for n in range(len(terms))
                if len(total.shape) == len(terms) or n not in axes.depth
            ]
            self._first, self._along = total.shape, tuple(map(kept.index, axes.columns))
            self._operands[total.name] = Domain(axes_of(total.shape))
            self._onto_terms = g.onto_operand(total, terms)
        self.is_found = all(
            self._fit(self._operands, anchor.name, graph[anchor.args[0]].shape, anchor)
            for anchor in anchors
            if anchor.name not in self._products
        ) and all(self._fit(self._roots, name, graph[name].shape) for name in roots)
        ends = (fit.loops for fit in (*self._operands.values(), *self._roots.values()))
        self.shape = tuple(
            reduce(self._longer, (axis.extent for axis in axes)) for axes in zip(*ends, strict=True)
        )
        self.is_found &= not self._products or self.shape == self._first

    def lines(self) -> Loops:
        outer, inner = g.around(len(self.shape), self._along)
        return as_lines(self.shape, [outer, self._along, inner], self._scope)

    def of_root(self, name: str) -> Domain:
        return self._padded(self._roots[name])

    def of_anchor(self, anchor: g.Anchor) -> Domain:
        fit = self._padded(self._operands[anchor.name])
        if anchor.name in self._products:
            return fit
        onto = g.onto_operand(anchor, [extent for extent, _ in fit.axes])
        return Domain.of(axes_of(anchor.shape), onto, then=fit)

    def is_needed_anywhere(self, scan: g.Accumulate) -> bool:
        """Whether other threads need all of a line's results."""
        wanted = (self._wanted(use) for use in self._uses if use.anchor == scan.name)
        ways = (fetch_of(self._at, scan, self._operands[scan.name], way) for way in wanted if way)
        return (True, None) in ways

    def _fit(
        self, fits: dict[str, Domain], name: str, shape: Shape, anchor: g.Anchor | None = None
    ) -> bool:
        for fit in self._candidates(shape):
            fits[name] = fit
            if (not anchor or self._runs_along(anchor, fit)) and all(map(self._holds, self._uses)):
                return True
        fits.pop(name, None)
        return False

    def _candidates(self, shape: Shape) -> Iterator[Domain]:
        """Ways to a shape that differs from the frame's only along the lines."""
        axes, equal = range(len(shape)), self._scope.equal
        for order in itertools.permutations(axes) if len(axes) <= MAX_TRANSPOSED else [axes]:
            moved = tuple(shape[axis] for axis in order)
            targets = [self._first, g.reduced_shape(self._first, self._along, keep=True)]
            if len(moved) == len(self._first):
                own = (moved[n] if n in self._along else size for n, size in enumerate(self._first))
                targets.insert(0, tuple(own))
            for target in dict.fromkeys(targets):
                if ZERO not in target and equal(product(target), product(moved)):
                    steps = [*reorder(order), *reshaping(self._scope, moved, target)]
                    yield Domain.of(axes_of(shape), steps)

    def _runs_along(self, anchor: g.Anchor, fit: Domain) -> bool:
        """Whether the frame's lines are the anchor's, and run through them in order."""

        def position(domain: Domain, along: tuple[int, ...]) -> Expr:
            indices = self._at(domain).indices
            return linearize((indices[n] for n in along), (domain.axes[n].extent for n in along))

        own, framed = position(fit, g.along(anchor)), position(Domain(fit.loops), self._along)
        return self._at.scope(fit.loops).equal(own, framed)

    def _wanted(self, use: Use) -> Domain | None:
        """The way from the anchor's axes to the frame, if the anchor's consumer has been fitted."""
        fit = self._operands.get(use.feeds) if use.feeds else self._roots.get(use.root)
        return fit and Domain.of(use.domain.axes, use.domain.transforms, then=fit)

    def _holds(self, use: Use) -> bool:
        if not (wanted := self._wanted(use)) or use.anchor not in self._operands:
            return True
        (anchor,) = g.anchors_of([self._graph[use.anchor]])
        fit = self._operands[use.anchor]
        if use.anchor in self._products:  # Each of its elements stays in the thread that summed it.
            return self._at(wanted).indices == self._at(Domain(wanted.loops)).indices

        def line(domain: Domain) -> list[Expr]:
            dropped = g.along(anchor) if len(domain.axes) == len(fit.axes) else ()
            return [x for n, x in enumerate(self._at(domain).indices) if n not in dropped]

        return line(wanted) == line(fit)

    def _longer(self, a: Expr, b: Expr) -> Expr:
        if self._scope.proves(b <= a):
            return a
        return b if self._scope.proves(a <= b) else apply("maximum", a, b)

    def _padded(self, fit: Domain) -> Domain:
        spare = (normalize(n - own) for n, (own, _) in zip(self.shape, fit.loops, strict=True))
        pads = (Resize(n, ZERO, more, True) for n, more in enumerate(spare) if more is not ZERO)
        return Domain.of(
            fit.axes,
            [*fit.transforms, *pads],
            then=Domain.of(axes_of(self.shape), self._onto_terms),
        )
