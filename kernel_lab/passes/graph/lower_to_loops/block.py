"""The work of one block, for every kind of kernel: phases of foralls and operations on tiles."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from kernel_lab.analysis.axis_graphs import AxisGraph
from kernel_lab.analysis.positions import Positions
from kernel_lab.analysis.products import products_among
from kernel_lab.analysis.tiles import Tiles
from kernel_lab.errors import Error
from kernel_lab.frontend.tiles.bundles import Bundle, each
from kernel_lab.ir import graph as g
from kernel_lab.ir.config import PRODUCTS
from kernel_lab.ir.domain import Domain
from kernel_lab.ir.expr import ONE, TRUE, Expr, select
from kernel_lab.ir.operator import total_name
from kernel_lab.ir.traversal import substitute
from kernel_lab.passes.building import Indices
from kernel_lab.passes.graph.demands import fan_in, prologue
from kernel_lab.passes.graph.lower_to_loops.attention import Attention
from kernel_lab.passes.graph.lower_to_loops.emitter import Emitter
from kernel_lab.passes.graph.lower_to_loops.on_chip import OnChip
from kernel_lab.passes.graph.lower_to_loops.products import Products
from kernel_lab.passes.graph.lower_to_loops.state import State
from kernel_lab.passes.graph.phases import Phase, Phases
from kernel_lab.passes.tile_loops import TileLoops
from kernel_lab.passes.totals import Totals

MAX_UNNAMED = 7
"""A guard of more nodes gets a name, as it is used twice."""

Values = Mapping[str, Expr]


class Block:
    """The `staged` tensors have other loops than the tile's, so they go through shared memory."""

    def __init__(self, emitter: Emitter, number: int, axes: AxisGraph) -> None:
        graph = emitter.graph
        kernel, segment = graph.kernels[number], graph.segments[number]
        assert kernel.config
        self.emitter, self.b, self.graph = emitter, emitter.b, graph
        self.kernel, self.config, self.segment = kernel, kernel.config, segment
        self.staged = _staged(graph, segment, axes)
        self.loops = TileLoops(self.b, Tiles.of(graph, kernel, segment), kernel.threads)
        self.loops.trim(graph[name].scheduled for name in self.staged)
        is_product = kernel.strategy in PRODUCTS
        products = products_among(graph, segment, Positions(graph)) if is_product else {}
        phases = Phases(graph, segment, kernel.held, products)
        self.phases, self.chip = phases.all, OnChip(emitter, self.loops, segment, phases.slots)
        self._products = Products(self.chip, segment, self.config)
        self.skips_tiles = False

    def run(self, **how: Any) -> None:
        """`how` says what comes before a scan's first tile. See `Totals`."""
        for tensor in filter(self.chip.is_staged, self.segment):
            with self.b.on_behalf_of([tensor]):
                self.chip.stage(tensor)
        for phase in self.phases:
            self.run_phase(phase, **how)

    def run_phase(self, phase: Phase, **how: Any) -> None:
        self.write_lines(phase)
        if speakers := phase.anchors or phase.products or [*phase.tensors, *phase.epilogue][-1:]:
            with self.b.on_behalf_of(speakers):
                self._run(phase, how)

    def _run(self, phase: Phase, how: Mapping[str, Any]) -> None:
        match phase.products:
            case [g.Attention() as total]:
                self.skips_tiles = Attention(self._products, total).emit()
            case [_, *_]:
                self._products.multiply(phase.products)
        if phase.broadcasts:
            self._hoist(phase)
        combining = [self._begin(group, how) for group in phase.groups]
        self.chip.make_room(phase.keeps)
        with self.loops.steps(phase.is_reverse) as step:
            self.loops.name_start()
            self.chip.take(phase.takes, step)
            if phase.tensors or phase.groups:
                self._each_element(phase, combining)
            for group, totals in zip(phase.groups, combining, strict=True):
                with self.b.on_behalf_of(group):
                    totals.end_tile()
                self.chip.scanned(group, totals.items)
            if phase.epilogue:
                self._epilogue(phase, combining)
            self.chip.keep(phase.keeps, step)
        for group, totals in zip(phase.groups, combining, strict=True):
            if not totals.is_scan:
                with self.b.on_behalf_of(group):
                    self.chip.reduced(group, totals.finish())
        for write in (*phase.tensors, *phase.epilogue):
            if isinstance(write, g.Write) and self.chip.is_staged(write):
                self.chip.unstage(write)

    def totals_only(self, phase: Phase) -> Bundle:
        """Each line's total over the block's tiles, even if the phase has a scan."""
        totals = self._begin(phase.anchors, {"is_scan": False, "name": "totals"})
        with self.loops.steps(phase.is_reverse):
            self.loops.name_start()
            self._each_element(phase, [totals])
            totals.end_tile()
        return totals.finish()

    def state(self, group: Sequence[g.Anchor]) -> State:
        return self.chip.state_of(group)

    def _begin(self, group: Sequence[g.Anchor], how: Mapping[str, Any]) -> Totals:
        first = group[0]
        self.chip.expect(group)
        usual: dict[str, Any] = {"name": f"line_{total_name(first.op)}"}
        if isinstance(first, g.Accumulate):
            usual |= {"is_scan": True, "exclusive": first.exclusive, "reverse": first.reverse}
        return Totals(self.loops, self.state(group).op, **{**usual, **how})

    # Once for each line

    def write_lines(self, phase: Phase) -> None:
        if phase.of_lines:
            with (
                self.b.on_behalf_of(phase.of_lines[-1:]),
                self.chip.loops.each_line() as (line, at),
            ):
                self._write(phase.of_lines, at, self.chip.values(phase.of_lines, line, at), line)

    def _hoist(self, phase: Phase) -> None:
        for tensor in phase.broadcasts:
            self.chip.hold(tensor, per_line=True)
        with self.loops.elements(self.loops.line_of(self.loops.shape, ONE)) as (line, at):
            values = self._compute(phase.invariant, line, at, {})
            self.chip.put(phase.broadcasts, line, values)

    # Once for each element

    def _each_element(self, phase: Phase, combining: Sequence[Totals]) -> None:
        if phase.epilogue and phase.anchors[0].args[0] in self.staged:
            (totals,), cover = combining, self.loops.by_loops_of(self._domain_of(phase.anchors[0]))
            compute = partial(self.operands, phase)
            totals.take_staged(self.loops.stage_in("staged", totals.op.stored, cover, compute))
            return
        kept = [tensor for tensor in phase.keeps if not isinstance(tensor, g.Anchor)]
        if not (phase.takes or kept or combining):
            # Without a fragment, the forall would not run in the threads that have the totals.
            kept = phase.tensors[-1:]
        for tensor in kept:
            self.chip.hold(tensor)
        for group, totals in zip(phase.groups, combining, strict=True):
            totals.begin_tile(self._as_held(group, [*phase.takes, *kept]))
        with self.loops.elements() as (element, at):
            given = self.chip.get((t for t in phase.takes if not isinstance(t, g.Anchor)), element)
            given |= self.chip.get(phase.broadcasts, self.loops.line_of(element))
            values, operands = self._up_to_operands(phase, element, at, given)
            self.chip.put(kept, element, values)
            for group, totals, own in zip(phase.groups, combining, operands, strict=True):
                with self.b.on_behalf_of(group):
                    totals.put(element, own)

    def operands(self, phase: Phase, at: Indices) -> Bundle:
        """The operands of a scan that needs nothing from the chip, at a point of their loops."""
        _, (operands,) = self._up_to_operands(phase, (), at, {})
        return operands

    def _up_to_operands(
        self, phase: Phase, element: Indices, at: Indices, given: Values
    ) -> tuple[Values, list[Bundle]]:
        """Past a line's end the operands are neutral, whatever the fused work would make of 0."""
        guards = {a.name: self.b.indexer(at)(self._domain_of(a)).guard for a in phase.anchors}
        named = {x: self.b.bind(x) for x in guards.values() if x.size > MAX_UNNAMED}
        body, values = self.b.apart(lambda: self._compute(phase.tensors, element, at, given))
        self.b.statements.extend(substitute(tuple(body), named) if named else body)
        operands = []
        for state in map(self.state, phase.groups):
            inside = Bundle(named.get(guards[a.name], guards[a.name]) for a in state.anchors)
            operands.append(Bundle(each(select, inside, state.operands(values), state.op.neutral)))
        return values, operands

    def _domain_of(self, anchor: g.Anchor) -> Domain:
        """The domain of the anchor's operand."""
        if self.graph.is_persistent(anchor):
            return self.graph.operand_domain(anchor)
        return self.graph[anchor.args[0]].scheduled

    def _as_held(self, group: Sequence[g.Anchor], held: Sequence[g.Tensor]) -> Bundle | None:
        """A reduction leaves its operand as it is, so one that is held anyway needs no copy."""
        operands = [self.graph[name] for name in self.state(group).args]

        def is_whole() -> bool:
            with self.loops.elements() as (_, at):
                return all(self.b.indexer(at)(self._domain_of(a)).guard is TRUE for a in group)

        is_held = all(operand in held for operand in operands) and self.b.apart(is_whole)[1]
        return self.chip.fragments(operands) if is_held else None

    def _compute(
        self, tensors: Sequence[g.Tensor], element: Indices, at: Indices, taken: Values
    ) -> Values:
        values = self.emitter.compute(
            tensors, at, {**taken, **self.chip.values(tensors, element, at)}
        )
        self.chip.store(tensors, element, at, values)
        return values

    # From a tile's results to memory

    def _epilogue(self, phase: Phase, combining: Sequence[Totals]) -> None:
        last = phase.epilogue[-1]
        if last.name in self.staged:
            (totals,) = combining
            self.loops.stage_out(totals.staged(), last.scheduled, partial(self.results, phase))
            return
        with self.loops.elements() as (element, at):
            if not combining:
                self._write(phase.epilogue, at, self.chip.values(phase.epilogue, element, at))
                return
            (totals,) = combining
            values = totals.scanned(element)
            values = self.b.let_each("result", values) if totals.looks_back else values
            self.results(phase, at, values, element)

    def results(self, phase: Phase, at: Indices, values: Bundle, element: Indices = ()) -> None:
        """Takes one element of a scan through the epilogue, at a point of the epilogue's loops."""
        state, scan = self.state(phase.anchors), phase.anchors[0]
        if isinstance(scan, g.Accumulate) and scan.exclusive:
            position = self.emitter.position(phase.epilogue[-1], at).indices[scan.axis]
            values = state.op.starting(position, scan.shape[scan.axis], scan.reverse, values)
        given = {anchor.name: state.result(anchor, values) for anchor in phase.anchors}
        given |= self.chip.in_states(phase.epilogue, element, at)
        self._write(phase.epilogue, at, given, element)

    def _write(
        self, tensors: Sequence[g.Tensor], at: Indices, given: Values, element: Indices = ()
    ) -> None:
        """If all results have one shape, nothing is computed past their edge."""
        is_uniform = not self.graph.is_persistent(tensors[-1])
        with self.b.guarded(self.emitter.position(tensors[-1], at).guard if is_uniform else TRUE):
            self.chip.store(tensors, element, at, self.emitter.compute(tensors, at, given))


def _staged(graph: g.Graph, segment: Sequence[g.Tensor], axes: AxisGraph) -> list[str]:
    staged = [t.name for t in segment if isinstance(t, g.Read | g.Write) and t.staged]
    staged = [name for name in staged if not isinstance(graph[name], g.Scatter)]
    if graph.is_persistent(segment[-1]):
        return staged
    feeding = prologue(segment)
    moving = [t for t in segment if not isinstance(t, g.Anchor) and t.name not in staged]
    # The factors of an inner product have one more loop.
    inner = (name for t in segment if isinstance(t, g.InnerProduct) for name in t.args)
    deeper = {tensor.name for tensor in fan_in(segment, inner)}
    _check_loops([tensor for tensor in moving if tensor.name in feeding - deeper], axes)
    _check_loops([tensor for tensor in moving if tensor.name not in feeding], axes)
    if isinstance(scan := g.anchor_of(segment), g.Accumulate):
        ends = scan.args[0], segment[-1].name
        staged += [name for name in ends if not axes.leads_through(name, scan.name)]
    return staged


def _check_loops(tensors: Sequence[g.Tensor], axes: AxisGraph) -> None:
    """Values pass in registers, so all must have the last one's loops in the loop graph."""
    for tensor in tensors:
        if not (tensor.domain and axes.share_loops(tensor.name, tensors[-1].name)):
            cause = f"{tensor.name} and {tensors[-1].name} have different loops."
            raise Error(cause, tensor.origin)
