"""Attention: a product whose left factor is made a tile at a time, by an online softmax."""

from __future__ import annotations

import math

from kernel_lab.frontend.tiles.bundles import Bundle
from kernel_lab.ir import graph as g
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import HALVES, computed_as
from kernel_lab.ir.expr import ZERO, Buffer, Const, Expr, Load, apply, cast, select, static
from kernel_lab.ir.layout import Digit, count, digits_of, layout_of
from kernel_lab.ir.warp_tiles import Warps
from kernel_lab.passes.graph.demands import fan_in
from kernel_lab.passes.graph.lower_to_loops.masks import visible_steps
from kernel_lab.passes.graph.lower_to_loops.products import Factor, Products


class Attention:
    def __init__(self, products: Products, total: g.Attention) -> None:
        self.products, self.b, self.loops = products, products.b, products.loops
        self.total, self.scores = total, products.graph[total.args[0]]
        self.sums = products.chip.hold(total, fill=Const(0, total.dtype))
        (self.inner,) = (t for t in products.segment if isinstance(t, g.InnerProduct))
        self.dtype = computed_as(self.scores.dtype)
        self.shape = self.sums.shape[0], self.loops.depth

    def emit(self) -> bool:
        """Emit the loop over the keys. Gives whether a mask lets that loop skip tiles."""
        b, products = self.b, self.products
        with b.on_behalf_of([self.inner]):
            queries = products.stage(self.inner.args[0], "queries", "id")
        peak, weight = self._per_row("peak", -math.inf), self._per_row("weight", 0)
        start, stop = visible_steps(products.graph, self.scores, self.loops)
        with self.loops.depth_steps(products.stages, start, stop):
            scores = self._scores(queries)
            weights = self._weights(scores, peak, weight)
            products.dot(
                Factor(weights), products.stage(self.total.args[1], "values", "kj"), self.sums
            )
        with b.forall("i", self.shape[:1]) as (i,):
            b.emit(k.Store(weight, (i, ZERO), apply("divide", 1, Load(weight, (i, ZERO)))))
        self._scale_sums(weight)
        return start is not ZERO or stop is not None

    def _scores(self, queries: Factor) -> Buffer:
        """Compute a tile of scores. Past the last key they are -inf, so their weights are 0."""
        b, products, emitter = self.b, self.products, self.products.emitter
        with b.on_behalf_of([self.inner]):
            keys = products.stage(self.inner.args[1], "keys", "dk")
            raw = self._tile(
                f"{self.inner.name}_tile", self.inner.dtype, Const(0, self.inner.dtype)
            )
            products.dot(queries, keys, raw)
        scores = self._tile("scores", self.dtype)
        steps = fan_in(products.segment, self.scores.args, leaves=[self.inner.name])
        with b.forall("ik", self.shape) as element:
            at = self.loops.at_term(*element)
            given = {self.inner.name: Load(raw, element)}
            value = emitter.compute(steps, at, given)[self.scores.args[0]]
            exists = b.indexer(at).guard_of(self.scores.scheduled, self.total.axes[0])
            b.emit(k.Store(scores, element, select(exists, value, Const(-math.inf, self.dtype))))
        return scores

    def _weights(self, scores: Buffer, peak: Buffer, weight: Buffer) -> Buffer:
        """Give exp(scores - max). Update the maximum and the denominator, and rescale the sums."""
        b, total = self.b, self.total
        shift, scale, part = map(self._per_row, ("shift", "scale", "tile_weight"))
        b.emit(k.Reduce(None, "maximum", scores, 1, shift))
        with b.forall("i", self.shape[:1]) as (i,):
            old, row = Load(peak, (i, ZERO)), (i, ZERO)
            new = b.let("new_peak", apply("maximum", old, Load(shift, row)))
            # While all keys so far are masked, -inf - -inf would give NaN.
            is_empty = apply("equal", new, -math.inf)
            b.emit(k.Store(shift, row, select(is_empty, Const(0, self.dtype), new)))
            b.emit(k.Store(scale, row, self._exp(old - Load(shift, row))))
            b.emit(k.Store(peak, row, new))
        weights = self._tile(
            "weights", total.weights if self.products.has_tensor_cores else total.dtype
        )
        with b.forall("ik", self.shape) as (i, key):
            e = b.let("e", self._exp(Load(scores, (i, key)) - Load(shift, (i, ZERO))))
            b.emit(k.Store(scores, (i, key), e))
            b.emit(k.Store(weights, (i, key), cast(e, total.weights)))
        b.emit(k.Reduce(None, "add", scores, 1, part))
        with b.forall("i", self.shape[:1]) as (i,):
            old, factor, more = (Load(x, (i, ZERO)) for x in (weight, scale, part))
            b.emit(k.Store(weight, (i, ZERO), old * factor + more))
        self._scale_sums(scale)
        return weights

    def _exp(self, power: Expr) -> Expr:
        """16-bit weights use the approximate exp, since their rounding hides its error."""
        is_coarse = self.total.weights in HALVES and self.dtype == "float32"
        return apply("approximate", apply("exp", power)) if is_coarse else apply("exp", power)

    def _scale_sums(self, factors: Buffer) -> None:
        with self.b.forall("ij", self.sums.shape) as (i, j):
            factor = cast(Load(factors, (i, ZERO)), self.sums.dtype)
            self.b.emit(k.Store(self.sums, (i, j), Load(self.sums, (i, j)) * factor))

    def _per_row(self, name: str, start: float | None = None) -> Buffer:
        fill = None if start is None else Const(start, self.dtype)
        buffer: Buffer = self.loops.per_line(name, Bundle([self.dtype]), Bundle([fill]))[0]
        return buffer

    def _tile(self, name: str, dtype: str, fill: Expr | None = None) -> Buffer:
        """A fragment of queries by keys. A thread has the same rows here as in the sums."""
        assert self.sums.layout
        if self.products.has_tensor_cores and (warps := Warps.of(self.sums)):
            layout = warps.accumulator(self.shape)
        else:
            rows, columns = digits_of(self.sums.layout)
            threads = [digit for digit in columns if digit.stride]
            rounds = Digit((static(self.shape[1]) or 1) // count(threads))
            layout = layout_of(self.shape, [rows, [rounds, *threads]])
        return self.b.allocate(name, dtype, self.shape, "fragment", layout, fill)
