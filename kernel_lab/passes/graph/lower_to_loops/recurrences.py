"""A loop within one kernel, each of whose blocks needs only the state that it made itself."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from kernel_lab.analysis.positions import Positions
from kernel_lab.frontend.tiles.bundles import Bundle
from kernel_lab.ir import graph as g
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import Buffer, Const, product, static
from kernel_lab.passes.configs.defaults import against_long_loops
from kernel_lab.passes.graph.lower_to_loops.block import Block
from kernel_lab.target import Target

_STRATEGIES = "pointwise", "persistent", "rows", "columns", "serial"


def _carries(block: Block) -> dict[str, g.LoopWrite]:
    return {t.state: t for t in block.segment if isinstance(t, g.LoopWrite) and t.state}


def _of_lines(block: Block) -> set[g.Tensor]:
    return {tensor for phase in block.phases for tensor in phase.of_lines}


def against_one_kernel(block: Block, loop: g.Loop, target: Target) -> str:
    """Why the only kernel of a loop's trip cannot make all the trips, if it cannot."""
    graph, tiles, at = block.graph, block.loops.tiles, Positions(block.graph)
    carries, anchor = _carries(block), g.anchor_of(block.segment)
    for read in (t for t in block.segment if isinstance(t, g.Read) and t.args[0] in carries):
        if read.at or at(read.scheduled).indices != at(carries[read.args[0]].scheduled).indices:
            return f"a thread needs elements of {read.args[0]} that other threads make"
    is_turned = any(not getattr(graph[name], "staged", False) for name in block.staged)
    if block.kernel.strategy not in _STRATEGIES or is_turned or (anchor and tiles.own):
        return "its kernel does not keep each element in one thread"
    steps = static(product(tiles.domain.loops[n].extent for n in tiles.steps))
    return against_long_loops((static(loop.trips) or 0) * (steps or 0), block.config, target)


def recur(block: Block, loop: g.Loop) -> str:
    """Emits the kernel's grid."""
    anchor, carries = g.anchor_of(block.segment), _carries(block)
    frame = block.graph[anchor.args[0]].shape if anchor else block.segment[-1].shape
    of_elements = set(carries.values()) - _of_lines(block)
    if any(block.loops.has_steps or carry.shape != frame for carry in of_elements):
        _through_memory(block, carries, loop)
        return f"The loop over {loop.trip} is within it, and a block reads back its own state."
    _in_registers(block, loop)
    return f"The loop over {loop.trip} is within it, with the state in registers."


def _through_memory(block: Block, states: Iterable[str], loop: g.Loop) -> None:
    """Keep the state in memory, because its line is longer than a tile."""
    b, loops = block.b, block.loops
    for name in states:
        b.emit(k.Alloc(block.emitter.buffers[name]))
    # A thread reads in global memory what another wrote on the trip before.
    with loops.blocks(sync="steps"):
        with b.block() as body:
            block.run()
        b.emit(k.For(loop.trip, loop.trips, tuple(body)))


def _in_registers(block: Block, loop: g.Loop) -> None:
    b, loops, carries = block.b, block.loops, _carries(block)
    is_pointwise = not g.anchors_of(block.segment)

    def allocate(name: str, carry: g.Tensor) -> Buffer:
        zero = Const(0, carry.dtype)
        if is_pointwise:
            shape = tuple(loops.tiles.domain.loops[n].extent for n, _ in loops.tiles.own)
            return b.allocate(name, carry.dtype, shape, "local")
        make = loops.per_line if carry in _of_lines(block) else loops.fragment
        fragment: Buffer = make(name, Bundle([carry.dtype]), Bundle([zero]))[0]
        return fragment

    @contextmanager
    def trips() -> Iterator[None]:
        """A later phase may read the state again, so a persistent kernel keeps the next apart."""
        old = {name: allocate(f"{name}_now", carry) for name, carry in carries.items()}
        new = old if is_pointwise else {n: allocate(f"{n}_next", x) for n, x in carries.items()}
        block.chip.states = {name: (old[name], new[name]) for name in old}
        with b.block() as body:
            yield
            for name in () if is_pointwise else old:
                b.emit(k.Copy.whole(new[name], old[name]))
        b.emit(k.For(loop.trip, loop.trips, tuple(body)))

    with loops.blocks():
        if is_pointwise:
            loops.in_each_thread = trips
            block.run()
        else:
            with trips():
                block.run()
