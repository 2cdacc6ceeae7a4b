"""The loops of a kernel that has no scan or reduction."""

from __future__ import annotations

import itertools
from contextlib import ExitStack

from kernel_lab.ir import graph as g
from kernel_lab.ir import kernel as k
from kernel_lab.ir.domain import Axes, Parallel
from kernel_lab.ir.expr import ZERO, Buffer, Const, Expr, Load, static
from kernel_lab.passes.building import Indices
from kernel_lab.passes.graph.lower_to_loops.emitter import Emitter

_NAMES = {"block": "block", "thread": "j", "serial": "i", "unroll": "u", "vector": "v"}


class LoopNest:
    """Blocks become a grid, threads a forall, and the other loops stand within that."""

    def __init__(self, emitter: Emitter, segment: tuple[g.Tensor, ...], loops: Axes) -> None:
        self.emitter, self.b, self.segment, self.loops = emitter, emitter.b, segment, loops
        self.indices: list[Expr] = [ZERO] * len(loops)

    def emit(self, threads: int) -> None:
        with ExitStack() as nest:
            self._enter("block", nest.enter_context(self.b.grid(*self._of("block"), threads)))
            tiles = self._stage()
            self._enter("thread", items := nest.enter_context(self.b.forall(*self._of("thread"))))
            for n, (extent, kind) in enumerate(self.loops):
                if kind in ("serial", "unroll", "vector"):
                    self.indices[n] = nest.enter_context(self.b.loop(_NAMES[kind], extent, kind))
            self._body({name: Load(tile, items[::-1]) for name, tile in tiles.items()})

    def _positions(self, kind: Parallel) -> list[int]:
        return [n for n, axis in enumerate(self.loops) if axis.kind == kind]

    def _of(self, kind: Parallel) -> tuple[list[str], list[Expr]]:
        chosen = self._positions(kind)
        names = [f"{_NAMES[kind]}{n if chosen[1:] else ''}" for n in chosen]
        return names, [self.loops[n].extent for n in chosen]

    def _enter(self, kind: Parallel, indices: Indices) -> None:
        for n, index in zip(self._positions(kind), indices, strict=True):
            self.indices[n] = index

    def _stage(self) -> dict[str, Buffer]:
        """Load the transposed reads into shared tiles, with the thread axes the other way round."""
        reads = [t for t in self.segment if isinstance(t, g.Read) and t.staged]
        if not reads:
            return {}
        names, sides = self._of("thread")
        names, sides = names[::-1], sides[::-1]
        tiles = {
            r.name: self.b.allocate(f"{r.args[0]}_tile", r.dtype, sides, "shared") for r in reads
        }
        with self.b.forall(names, sides) as items:
            self._enter("thread", items[::-1])
            for name, value in self.emitter.compute(reads, tuple(self.indices)).items():
                self.b.emit(k.Store(tiles[name], items, value))
        return tiles

    def _body(self, staged: dict[str, Expr]) -> None:
        repeats = {n: self.loops[n].extent for n in self._positions("repeat")}
        with self.b.guarded(self.emitter.position(self.segment[-1], tuple(self.indices)).guard):
            values = self.emitter.compute(self.segment, tuple(self.indices), given=staged)
            for repeat in itertools.product(*(range(static(n) or 0) for n in repeats.values())):
                at = dict(zip(repeats, map(Const, repeat), strict=True))
                indices = tuple(at.get(n, index) for n, index in enumerate(self.indices))
                self.emitter.store(self.segment, indices, values)
