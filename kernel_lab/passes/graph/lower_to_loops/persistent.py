"""The block level of a kernel that keeps whole lines on the chip: a forall for each phase."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from kernel_lab.analysis.tiles import Tiles
from kernel_lab.frontend.tiles.bundles import Bundle, each
from kernel_lab.ir import graph as g
from kernel_lab.ir import kernel as k
from kernel_lab.ir.domain import Domain
from kernel_lab.ir.dtypes import computed_as
from kernel_lab.ir.expr import ONE, TRUE, ZERO, Buffer, Const, Expr, Load, all_of, apply, select
from kernel_lab.ir.layout import reduced
from kernel_lab.passes.building import Indices, load_each
from kernel_lab.passes.graph.lower_to_loops.emitter import Emitter
from kernel_lab.passes.graph.lower_to_loops.state import State
from kernel_lab.passes.graph.phases import Phase, Phases
from kernel_lab.passes.tile_loops import TileLoops, Totals
from kernel_lab.support.formatting import counted


def _domain(tensor: g.Tensor) -> Domain:
    assert tensor.domain
    return tensor.domain


class PersistentKernel:
    """A line that is one tile stays in fragments. A longer one waits in shared memory."""

    def __init__(
        self, emitter: Emitter, kernel: g.KernelSchedule, segment: Sequence[g.Tensor]
    ) -> None:
        self.emitter, self.b, self.graph, self.segment = emitter, emitter.b, emitter.graph, segment
        self.phases = Phases(self.graph, segment, kernel.held)
        first = State(self.graph, g.anchors_of(segment)[:1], self.b.operators)
        self.loops = TileLoops(self.b, Tiles.of(self.graph, segment), first.op)
        self.staged = [t for t in segment if isinstance(t, g.Read | g.Write) and t.staged]
        self.loops.trim(map(_domain, self.staged))
        self._held: dict[str, Buffer] = {}
        """The fragment that has a tensor's elements of the current tile."""
        self._shared: dict[object, Buffer] = {}
        """Staged tiles by their tensor's name, and what other threads fetch by `_key`."""
        self._slots: dict[str, Buffer] = {}
        self._states: dict[str, State] = {}
        self._totals: dict[str, Bundle] = {}

    def emit(self) -> str:
        with self.loops.blocks():
            for tensor in self.staged:
                with self.b.on_behalf_of([tensor]):
                    self._stage(tensor)
            for phase in self.phases.all:
                if phase.of_lines:
                    last = phase.of_lines[-1:]
                    with self.b.on_behalf_of(last), self.loops.each_line() as (line, at):
                        self._compute(phase.of_lines, line, at, {})
                if phase.tensors or phase.anchors:
                    with self.b.on_behalf_of(phase.anchors or phase.tensors[-1:]):
                        self._run(phase)
        tile = " x ".join(map(str, self.loops.shape))
        where = "Each walks along the line, which waits in shared memory" * self.loops.has_steps
        return (
            f"{self.segment[-1].name}: a block works on a tile of {tile}, in "
            f"{counted(len(self.phases.all), 'phase')}. {where or 'The line stays in fragments'}."
        )

    # A phase

    def _run(self, phase: Phase) -> None:
        if phase.broadcasts:
            self._for_each_line(phase)
        combining = [self._begin(group) for group in phase.groups]
        if self.loops.has_steps:
            for name in (self.phases.slots[tensor.name] for tensor in phase.keeps):
                self._slots[name] = self._slots.get(name) or self._slot(self.graph[name])
        with self.loops.using(self.loops.op, reverse=phase.is_reverse).steps() as step:
            self.loops.name_start()
            if self.loops.has_steps:
                for tensor in phase.takes:
                    self.b.emit(
                        k.Copy(self._waiting(tensor, step), k.Region.whole(self._hold(tensor)))
                    )
            self._each_element(phase, combining)
            for group, totals in zip(phase.groups, combining, strict=True):
                with self.b.on_behalf_of(group):
                    totals.end_tile()
                for scan in (anchor for anchor in group if isinstance(anchor, g.Accumulate)):
                    self._held[scan.name] = totals.items[self._states[scan.name].position(scan)]
                    self._publish(scan)
            if self.loops.has_steps:
                for tensor in phase.keeps:
                    self.b.emit(
                        k.Copy(k.Region.whole(self._held[tensor.name]), self._waiting(tensor, step))
                    )
        for group, totals in zip(phase.groups, combining, strict=True):
            if isinstance(group[0], g.Reduction):
                with self.b.on_behalf_of(group):
                    self._totals |= dict.fromkeys((each.name for each in group), totals.finish())
        for write in (t for t in phase.tensors if isinstance(t, g.Write) and t.staged):
            self._unstage(write)

    def _for_each_line(self, phase: Phase) -> None:
        layout = reduced(self.loops.tiles.layout(self.loops.shape), self.loops.tiles.axis)
        for tensor in phase.broadcasts:
            self._held[tensor.name] = self._fragment(f"{tensor.name}_line", tensor, layout)
        with self.loops.elements(self.loops.line_of(self.loops.shape, ONE)) as (line, at):
            values = self._compute(phase.invariant, line, at, {})
            for tensor in phase.broadcasts:
                self._keep(tensor, line, values)

    def _begin(self, group: Sequence[g.Anchor]) -> Totals:
        state, first = State(self.graph, group, self.b.operators), group[0]
        self._states |= dict.fromkeys((anchor.name for anchor in group), state)
        for fetch in self._fetches_of(group):
            if self._key(fetch) not in self._shared:
                length = ONE if fetch.only else self._most(fetch.shape[g.along(first)[0]])
                shape = self.loops.line_of(self.loops.shape, length)
                buffer = self.b.allocate(f"{fetch.args[0]}_shared", fetch.dtype, shape, "shared")
                self._shared[self._key(fetch)] = buffer
        loops = self.loops.using(state.op, *g.flags_of(first))
        return Totals(loops, isinstance(first, g.Accumulate), f"{first.name}_total")

    def _each_element(self, phase: Phase, combining: Sequence[Totals]) -> None:
        kept = [tensor for tensor in phase.keeps if not isinstance(tensor, g.Anchor)]
        if not (phase.takes or kept or combining):
            # Without a fragment, the forall would not run in the threads that have the totals.
            kept = phase.tensors[-1:]
        for tensor in kept:
            self._hold(tensor)
        for group, totals in zip(phase.groups, combining, strict=True):
            totals.begin_tile(self._as_held(group, [*phase.takes, *kept]))
        with self.loops.elements() as (element, at):
            taken = (tensor.name for tensor in phase.takes if not isinstance(tensor, g.Anchor))
            given = {name: Load(self._held[name], element) for name in taken}
            line = self.loops.line_of(element)
            given |= {t.name: Load(self._held[t.name], line) for t in phase.broadcasts}
            values = self._compute(phase.tensors, element, at, given)
            for tensor in kept:
                self._keep(tensor, element, values)
            for group, totals in zip(phase.groups, combining, strict=True):
                with self.b.on_behalf_of(group):
                    totals.put(element, self._operands(group, at, values))

    def _compute(
        self, tensors: Sequence[g.Tensor], element: Indices, at: Indices, taken: Mapping[str, Expr]
    ) -> dict[str, Expr]:
        given = dict(taken)
        for tensor in tensors:
            if isinstance(tensor, g.Fetch):
                given[tensor.name] = self._fetch(tensor, element, at)
            elif isinstance(tensor, g.Read) and tensor.staged:
                given[tensor.name] = Load(self._shared[tensor.name], element)
        values = self.emitter.compute(tensors, at, given)
        for write in (tensor for tensor in tensors if isinstance(tensor, g.Write)):
            if write.staged:
                self.b.emit(k.Store(self._shared[write.name], element, values[write.name]))
            else:
                self.emitter.store([write], at, values)
        return values

    def _exists(self, anchor: g.Anchor, at: Indices) -> Expr:
        return self.b.indexer(at)(self.graph.operand_domain(anchor)).guard

    def _operands(
        self, group: Sequence[g.Anchor], at: Indices, values: Mapping[str, Expr]
    ) -> Bundle:
        """Past a line's end they are neutral."""
        state = self._states[group[0].name]
        inside = Bundle(self._exists(anchor, at) for anchor in state.anchors)
        return Bundle(each(select, inside, state.operands(values), state.op.neutral))

    def _as_held(self, group: Sequence[g.Anchor], held: Sequence[g.Tensor]) -> Bundle | None:
        """A reduction leaves its operand as it is, so one that is held anyway needs no copy."""
        state = self._states[group[0].name]
        is_held = all(self.graph[name] in held for name in state.args)
        if not is_held:
            return None

        def is_whole() -> bool:
            with self.loops.elements() as (_, at):
                return all(self._exists(anchor, at) is TRUE for anchor in group)

        return (
            Bundle(self._held[name] for name in state.args) if self.b.apart(is_whole)[1] else None
        )

    # From one phase to the next

    def _hold(self, tensor: g.Tensor) -> Buffer:
        name = tensor.args[0] if isinstance(tensor, g.Read) and not tensor.at else tensor.name
        layout = self.loops.tiles.layout(self.loops.shape)
        self._held[tensor.name] = self._fragment(f"{name}_tile", tensor, layout)
        return self._held[tensor.name]

    def _keep(self, tensor: g.Tensor, element: Indices, values: Mapping[str, Expr]) -> None:
        self.b.emit(k.Store(self._held[tensor.name], element, values[tensor.name]), tensor.origin)

    def _fragment(self, name: str, tensor: g.Tensor, layout: Domain) -> Buffer:
        shape = [extent for extent, _ in layout.axes]
        with self.b.on_behalf_of([tensor]):
            return self.b.allocate(name, computed_as(tensor.dtype), shape, "fragment", layout)

    def _slot(self, tensor: g.Tensor) -> Buffer:
        loops = self.loops.tiles.domain.loops
        steps = (self._most(loops[n].extent) for n in self.loops.tiles.steps)
        return self.b.allocate("waiting", tensor.dtype, (*steps, *self.loops.shape), "shared")

    def _waiting(self, tensor: g.Tensor, step: Indices) -> k.Region:
        slot = self._slots[self.phases.slots[tensor.name]]
        return k.Region(slot, (*step, *(k.Span(ZERO, extent) for extent in self.loops.shape)))

    def _most(self, extent: Expr) -> Expr:
        return Const(int(self.b.scope.interval(self.b.scope.simplify(extent))[1]))

    def _fetch(self, fetch: g.Fetch, element: Indices, at: Indices) -> Expr:
        (anchor,) = g.anchors_of([self.graph[fetch.args[0]]])
        state = self._states[anchor.name]
        if isinstance(anchor, g.Reduction):
            totals = load_each(self._totals[anchor.name], self.loops.line_of(element))
            return state.result(anchor, totals)
        indices, exists = self.emitter.position(fetch, at)
        position = indices[anchor.axis]
        value: Expr = Load(self._held[anchor.name], element)
        if fetch.staged:
            place = self.loops.line_of(element, ZERO if fetch.only else position)
            value = select(
                exists, Load(self._shared[self._key(fetch)], place), Const(0, value.dtype)
            )
        if anchor.exclusive and isinstance(anchor.op, str):
            length = anchor.shape[anchor.axis]
            (value,) = state.op.starting(position, length, anchor.reverse, Bundle([value]))
        return value

    # Through shared memory

    def _fetches_of(self, anchors: Iterable[g.Anchor]) -> list[g.Fetch]:
        names = {anchor.name for anchor in anchors}
        return [
            t for t in self.segment if isinstance(t, g.Fetch) and t.staged and t.args[0] in names
        ]

    @staticmethod
    def _key(fetch: g.Fetch) -> object:
        return fetch.args[0], fetch.only

    def _publish(self, scan: g.Accumulate) -> None:
        """Other threads find a result by its position in the line."""
        for key, fetch in {self._key(fetch): fetch for fetch in self._fetches_of([scan])}.items():
            with self.loops.elements() as (element, at):
                indices, exists = self.emitter.position(scan, at)
                position = indices[scan.axis]
                is_wanted = apply("equal", position, fetch.only) if fetch.only else TRUE
                with self.b.guarded(all_of([exists, is_wanted])):
                    place = self.loops.line_of(element, ZERO if fetch.only else position)
                    value = Load(self._held[scan.name], element)
                    self.b.emit(k.Store(self._shared[key], place, value))

    def _stage(self, tensor: g.Tensor) -> None:
        name = tensor.args[0] if isinstance(tensor, g.Read) else tensor.name
        tile = self.b.allocate(f"{name}_staged", tensor.dtype, self.loops.shape, "shared")
        self._shared[tensor.name] = tile
        if isinstance(tensor, g.Read):
            with self.loops.staging(_domain(tensor)) as (element, at):
                self.b.emit(k.Store(tile, element, self.emitter.compute([tensor], at)[tensor.name]))

    def _unstage(self, write: g.Write) -> None:
        with self.loops.staging(_domain(write)) as (element, at):
            self.emitter.store([write], at, {write.name: Load(self._shared[write.name], element)})
