"""A loop within one kernel, whose state stays in the registers of the thread that made it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from kernel_lab.analysis.positions import Positions
from kernel_lab.analysis.tiles import Tiles
from kernel_lab.frontend.tiles.bundles import Bundle
from kernel_lab.ir import graph as g
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import ONE, Buffer, Const, product, static
from kernel_lab.passes.configs.defaults import against_long_loops
from kernel_lab.passes.graph.lower_to_loops.block import Block
from kernel_lab.target import Target


def _carries(segment: Sequence[g.Tensor]) -> dict[str, g.LoopWrite]:
    return {t.state: t for t in segment if isinstance(t, g.LoopWrite) and t.state}


def against_one_kernel(graph: g.Graph, number: int, loop: g.Loop, target: Target) -> str:
    """Why the only kernel of a loop's trip cannot make all the trips, if it cannot."""
    kernel, segment, at = graph.kernels[number], graph.segments[number], Positions(graph)
    carries = _carries(segment)
    for read in (t for t in segment if isinstance(t, g.Read) and t.args[0] in carries):
        if read.at or at(read.scheduled) != at(carries[read.args[0]].scheduled):
            return f"a thread needs elements of {read.args[0]} that other threads make"
    assert kernel.config
    if kernel.strategy not in ("pointwise", "persistent") or kernel.config.staged:
        return "its kernel does not keep each element in one thread"
    tiles = Tiles.of(graph, kernel, segment)
    trips = (
        extent
        for n, (extent, kind) in enumerate(tiles.domain.loops)
        if kind == "repeat" or n in tiles.steps
    )
    frame = graph[anchor.args[0]].shape if (anchor := g.anchor_of(segment)) else segment[-1].shape
    if product(trips) is not ONE or any(carry.shape != frame for carry in carries.values()):
        return "a block does not hold its whole part of the state at once"
    return against_long_loops(static(loop.trips), kernel.config, target)


def recur(block: Block, segment: Sequence[g.Tensor], loop: g.Loop) -> str:
    """Emits the kernel's grid."""
    b, loops, carries = block.b, block.loops, _carries(segment)
    is_pointwise = not g.anchors_of(segment)

    def allocate(name: str, dtype: str) -> Buffer:
        if not is_pointwise:
            fragment: Buffer = loops.fragment(name, Bundle([dtype]), Bundle([Const(0, dtype)]))[0]
            return fragment
        shape = tuple(loops.tiles.domain.loops[n].extent for n, _ in loops.tiles.own)
        b.emit(k.Alloc(local := Buffer(b.names.fresh(name), dtype, shape or (ONE,), "local"), True))
        return local

    @contextmanager
    def trips() -> Iterator[None]:
        """A later phase may read the state again, so a persistent kernel keeps the next apart."""
        old = {name: allocate(f"{name}_now", carry.dtype) for name, carry in carries.items()}
        new = old if is_pointwise else {n: allocate(f"{n}_next", x.dtype) for n, x in old.items()}
        block.chip.states = {name: (old[name], new[name]) for name in old}
        with b.block() as body:
            yield
            for name in () if is_pointwise else old:
                b.emit(k.Copy(k.Region.whole(new[name]), k.Region.whole(old[name])))
        b.emit(k.For(loop.trip, loop.trips, tuple(body)))

    with loops.grid(), loops.lines():
        if is_pointwise:
            loops.in_each_thread = trips
            block.run()
        else:
            with trips():
                block.run()
    return f"The loop over {loop.trip} is within it, with the state in registers."
