"""Matrix products, as `T.dot` on tiles that are staged in shared memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from kernel_lab.analysis.positions import Positions
from kernel_lab.analysis.products import as_stored, products_among
from kernel_lab.frontend.tiles.bundles import Bundle
from kernel_lab.ir import graph as g
from kernel_lab.ir import kernel as k
from kernel_lab.ir.config import Config
from kernel_lab.ir.expr import Buffer, Const, select
from kernel_lab.passes.building import Indices
from kernel_lab.passes.graph.demands import fan_in
from kernel_lab.passes.graph.lower_to_loops.on_chip import OnChip


class Factor(NamedTuple):
    tile: Buffer
    is_transposed: bool = False


class Products:
    def __init__(self, chip: OnChip, segment: Sequence[g.Tensor], config: Config) -> None:
        self.chip, self.b, self.loops, self.emitter = chip, chip.b, chip.loops, chip.emitter
        self.graph, self.segment, self.stages = chip.emitter.graph, segment, config.stages
        self.has_tensor_cores = config.strategy == "tensor_cores"

    def multiply(self, totals: Sequence[g.Anchor]) -> None:
        """At each step, `T.dot` adds the product of two shared tiles to a fragment."""
        sums = [self.chip.hold(total, fill=Const(0, total.dtype)) for total in totals]
        products, tiles = products_among(self.graph, totals, Positions(self.graph)), {}
        with self.loops.depth_steps(self.stages):
            for left, right, _ in products.values():
                for factor, name, sides in (left, "left", "ik"), (right, "right", "kj"):
                    if factor not in tiles:
                        tiles[factor] = self.stage(factor, name, sides)
            for total, own, (left, right, _) in zip(totals, sums, products.values(), strict=True):
                with self.b.on_behalf_of([total, self.graph[total.args[0]]]):
                    self.dot(tiles[left], tiles[right], own)

    def dot(self, left: Factor, right: Factor, total: Buffer) -> None:
        self.b.emit(k.Dot(left.tile, right.tile, total, (left.is_transposed, right.is_transposed)))

    def stage(self, name: str, label: str, sides: str) -> Factor:
        """Tensor cores take 16-bit floats, and in the order of their memory, whichever that is."""
        factor, tensors = self.graph[name], fan_in(self.segment, [name])
        by_speed = Positions(self.graph).by_speed
        moving = (by_speed(t.scheduled) for t in tensors if isinstance(t, g.Read))
        fullest: list[int] = max(moving, key=len, default=[])
        fastest, head = next(iter(fullest), None), factor.shape[-1]
        cover, is_transposed = self.loops.of_factor(sides, head, fastest, self.has_tensor_cores)
        stored = as_stored(self.graph, name) if self.has_tensor_cores else factor

        def compute(at: Indices) -> Bundle:
            """Past the edge a load gives 0, and so must the work that is fused after it."""
            own = fan_in(tensors, [stored.name])
            value = self.emitter.compute(own, at)[stored.name]
            if all(type(t) is g.Read or (type(t) is g.View and not t.fill) for t in own):
                return Bundle([value])
            exists = self.emitter.position(factor, at).guard
            return Bundle([select(exists, value, Const(0, value.dtype))])

        (tile,) = self.loops.stage_in(label, Bundle([stored.dtype]), cover, compute)
        return Factor(tile, is_transposed)
