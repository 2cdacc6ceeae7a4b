"""What the host does: launches, launches of the same kernel on other arrays, and loops of them."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kernel_lab.analysis.axis_graphs import AxisGraph
from kernel_lab.analysis.loops import END, Epoch, Nest, epochs, nested
from kernel_lab.ir import graph as g
from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import all_accesses
from kernel_lab.ir.config import kernel_name
from kernel_lab.ir.expr import Buffer
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.graph.lower_to_loops.block import Block
from kernel_lab.passes.graph.lower_to_loops.emitter import Emitter
from kernel_lab.passes.graph.lower_to_loops.kernels import emit_kernel
from kernel_lab.passes.graph.lower_to_loops.recurrences import against_one_kernel

Run = int | Sequence[g.Repeated]
"""A kernel's number, or what one more launch of a kernel writes."""


class Host:
    def __init__(self, emitter: Emitter, ctx: PassContext) -> None:
        self.emitter, self.b, self.graph, self.ctx = emitter, emitter.b, emitter.graph, ctx
        self._axes = AxisGraph(self.graph, "loop")
        self._repeated = [t for t in self.graph.tensors if isinstance(t, g.Repeated)]
        self._grids = {self.graph[t.like].kernel: list[k.Grid]() for t in self._repeated}

    def emit(self) -> None:
        if self.graph.loops:  # A name that is bound in a loop would be gone after it.
            self.emitter.bind_host_values(self.graph.tensors)
        self._sequence(nested(self.graph, self._runs()))

    def _runs(self) -> Iterator[tuple[Epoch, Run]]:
        def epoch_of(tensors: Sequence[g.Tensor]) -> Epoch:
            """An update in place comes last, whatever it depends on."""
            return END if any(map(g.is_update, tensors)) else max(when[t.name] for t in tensors)

        def launch_of(write: g.Repeated) -> object:
            return self.graph[write.like].kernel, write.args

        when, after = epochs(self.graph), defaultdict(list)
        for write in self._repeated:
            after[write.after].append(write)
        for number, segment in enumerate(self.graph.segments):
            yield epoch_of(segment), number
            for _, group in itertools.groupby(after[number], launch_of):
                writes = list(group)
                yield epoch_of(writes), writes

    def _sequence(self, items: Sequence[Run | Nest[Run]]) -> None:
        for item in items:
            if isinstance(item, Nest):
                self._loop(item)
            elif isinstance(item, int):
                self._kernel(item)
            else:
                self._again(item)

    def _kernel(self, number: int) -> None:
        body, _ = self.b.apart(lambda: emit_kernel(self.emitter, number, self._axes, self.ctx))
        for stmt in body:
            if isinstance(stmt, k.Grid) and (grids := self._grids.get(number)) is not None:
                suffix = f", launch {len(grids) + 1}" if grids else ""
                grids.append(stmt := replace(stmt, name=kernel_name(number) + suffix))
            self.b.statements.append(stmt)

    def _again(self, writes: Sequence[g.Repeated]) -> None:
        buffers, self.b.origin = self.emitter.buffers, writes[0].origin
        others = dict(zip(writes[0].arrays, writes[0].args, strict=True))
        others |= {write.like: write.name for write in writes}
        given = {buffers[own]: buffers[other] for own, other in others.items()}

        def pair(own: Buffer) -> tuple[Buffer, Buffer]:
            return own, given.get(own, own)

        for write in writes:
            if not (write.is_update or write.name in self.graph.results):
                self.b.emit(k.Alloc(buffers[write.name]))
        for grid in self._grids[self.graph[writes[0].like].kernel]:
            touched = [it for it in all_accesses(grid.body) if it.buffer.space == "global"]
            reads = dict.fromkeys(pair(it.buffer) for it in touched if not it.writes)
            written = dict.fromkeys(pair(it.buffer) for it in touched if it.writes)
            self.b.emit(k.Relaunch(grid.name, tuple(reads), tuple(written)))

    def _loop(self, nest: Nest[Run]) -> None:
        b, loop = self.b, nest.loop
        reason = "each trip takes several launches"
        match nest.body:
            case [int(number)] if self.graph.kernels[number].strategy != "empty":
                block = Block(self.emitter, number, self._axes)
                if not (reason := against_one_kernel(block, loop, self.ctx.target)):
                    emit_kernel(self.emitter, number, self._axes, self.ctx, loop)
                    return
        self.ctx.note(f"The loop over {loop.trip} runs on the host, since {reason}.")
        states = [t for t in self.graph.tensors if isinstance(t, g.Previous) and t.loop == loop]
        for state in states:
            b.emit(k.Alloc(self.emitter.buffers[state.name]), state.origin)
        body, _ = b.apart(lambda: self._sequence(nest.body))
        # Every trip uses the same temporaries.
        b.statements.extend(stmt for stmt in body if isinstance(stmt, k.Alloc))
        launches = tuple(stmt for stmt in body if not isinstance(stmt, k.Alloc))
        b.emit(k.For(loop.trip, loop.trips, launches), states[0].origin if states else None)
