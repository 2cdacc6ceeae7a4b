"""Where a block keeps tensors: in fragments, in shared memory, or as one total for each line."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from kernel_lab.frontend.tiles.bundles import Bundle
from kernel_lab.ir import graph as g
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import computed_as
from kernel_lab.ir.expr import (
    ONE,
    TRUE,
    ZERO,
    Buffer,
    Const,
    Expr,
    Load,
    all_of,
    apply,
    linearize,
    select,
)
from kernel_lab.ir.operations import neutral
from kernel_lab.passes.building import Indices, load_each
from kernel_lab.passes.graph.lower_to_loops.emitter import Emitter
from kernel_lab.passes.graph.lower_to_loops.state import State
from kernel_lab.passes.tile_loops import TileLoops

Tensors = Iterable[g.Tensor]


class OnChip:
    def __init__(
        self,
        emitter: Emitter,
        loops: TileLoops,
        segment: Sequence[g.Tensor],
        slots: Mapping[str, str],
    ) -> None:
        self.emitter, self.b, self.loops, self._slot_of = emitter, emitter.b, loops, slots
        self._exchanged = [t for t in segment if isinstance(t, g.Fetch) and t.staged]
        self._partial = [t for t in segment if isinstance(t, g.PartialTotals)]
        self._held: dict[str, Buffer] = {}
        """The fragment that has a tensor's elements of the current tile."""
        self._shared: dict[object, Buffer] = {}
        """Staged tiles by their tensor's name, and what other threads fetch by `_key`."""
        self._slots: dict[str, Buffer] = {}
        self._states: dict[str, State] = {}
        self._totals: dict[str, Bundle] = {}
        self.states: dict[str, tuple[Buffer, Buffer]] = {}
        """For each state of the kernel's loop: where it is read, and where the next is written."""

    def values(self, tensors: Sequence[g.Tensor], element: Indices, at: Indices) -> dict[str, Expr]:
        """The elements of those tensors that are not computed, since they are on the chip."""
        found = self.in_states(tensors, element, at)
        for tensor in tensors:
            if isinstance(tensor, g.Fetch | g.Anchor):
                found[tensor.name] = self._fetch(tensor, element, at)
            elif isinstance(tensor, g.Read) and self.is_staged(tensor):
                found[tensor.name] = Load(self._shared[tensor.name], self.loops.in_shared(element))
        return found

    def is_staged(self, tensor: g.Tensor) -> bool:
        """A state that stays in registers needs no way to memory."""
        array = tensor.args[0] if isinstance(tensor, g.Read) else getattr(tensor, "state", "")
        return isinstance(tensor, g.Read | g.Write) and tensor.staged and array not in self.states

    def in_states(self, tensors: Tensors, element: Indices, at: Indices) -> dict[str, Expr]:
        reads = (t for t in tensors if isinstance(t, g.Read) and t.args[0] in self.states)
        states = {read.name: self.states[read.args[0]][0] for read in reads}
        return {name: Load(x, self._in_state(x, element, at)) for name, x in states.items()}

    def _in_state(self, state: Buffer, element: Indices, at: Indices) -> Indices:
        if state.space == "local":
            return tuple(at[n] for n, _ in self.loops.tiles.own) or (ZERO,)
        return element if state.shape == self.loops.shape else self.loops.line_of(element)

    def store(
        self, tensors: Tensors, element: Indices, at: Indices, values: Mapping[str, Expr]
    ) -> None:
        for write in (tensor for tensor in tensors if isinstance(tensor, g.Write)):
            if isinstance(write, g.Scatter):
                self.emitter.store(write, at, values, bins=self._shared.get(write.name))
            elif isinstance(write, g.PartialTotals):
                so_far, exists = self._held[write.name], self.emitter.position(write, at).guard
                term = select(exists, values[write.name], _neutral(write))
                total = apply(write.op, Load(so_far, element), term)
                self.b.emit(k.Store(so_far, element, total), write.origin)
            elif isinstance(write, g.LoopWrite) and write.state in self.states:
                _, state = self.states[write.state]
                place = self._in_state(state, element, at)
                self.b.emit(k.Store(state, place, values[write.name]), write.origin)
            elif write.staged:
                self.b.emit(k.Store(self._shared[write.name], element, values[write.name]))
            else:
                self.emitter.store(write, at, values)

    # In fragments

    def hold(self, tensor: g.Tensor, per_line: bool = False, fill: Expr | None = None) -> Buffer:
        name = tensor.args[0] if isinstance(tensor, g.Read) and not tensor.at else tensor.name
        dtypes, fills = Bundle([computed_as(tensor.dtype)]), Bundle([fill])
        with self.b.on_behalf_of([tensor]):
            if per_line:
                (self._held[tensor.name],) = self.loops.per_line(f"{name}_line", dtypes, fills)
            else:
                (self._held[tensor.name],) = self.loops.fragment(f"{name}_tile", dtypes, fills)
        return self._held[tensor.name]

    def fragments(self, tensors: Tensors) -> Bundle:
        return Bundle(self._held[tensor.name] for tensor in tensors)

    def get(self, tensors: Tensors, element: Indices) -> dict[str, Expr]:
        return {tensor.name: Load(self._held[tensor.name], element) for tensor in tensors}

    def put(self, tensors: Tensors, element: Indices, values: Mapping[str, Expr]) -> None:
        for t in tensors:
            self.b.emit(k.Store(self._held[t.name], element, values[t.name]), t.origin)

    @contextmanager
    def across_lines(self) -> Iterator[None]:
        """Around the loop over a block's lines, each thread keeps the totals of its columns."""
        for write in self._partial:
            self.hold(write, fill=_neutral(write))
        yield
        for write in self._partial:
            with self.b.on_behalf_of([write]), self.loops.elements() as (element, at):
                (*row, column), exists = self.emitter.position(write, at)
                group = self.b.scope.simplify(linearize(row, write.shape[:-1]) // write.rows)
                place, total = (group, *[ZERO] * len(row[1:]), column), self.get([write], element)
                with self.b.guarded(exists):
                    self.b.emit(k.Store(self.emitter.buffers[write.name], place, total[write.name]))

    # A line of several tiles waits in shared memory from one phase to the next.

    def make_room(self, kept: Tensors) -> None:
        loops = self.loops.tiles.domain.loops
        for tensor in kept if self.loops.has_steps else ():
            if (slot := self._slot_of[tensor.name]) not in self._slots:
                steps = (self._most(loops[n].extent) for n in self.loops.tiles.steps)
                shape = *steps, *self.loops.shape
                self._slots[slot] = self.b.allocate("waiting", tensor.dtype, shape, "shared")

    def keep(self, tensors: Tensors, step: Indices) -> None:
        for t in tensors if self.loops.has_steps else ():
            self.b.emit(k.Copy(k.Region.whole(self._held[t.name]), self._waiting(t, step)))

    def take(self, tensors: Tensors, step: Indices) -> None:
        for t in tensors if self.loops.has_steps else ():
            self.b.emit(k.Copy(self._waiting(t, step), k.Region.whole(self.hold(t))))

    def _waiting(self, tensor: g.Tensor, step: Indices) -> k.Region:
        slot = self._slots[self._slot_of[tensor.name]]
        return k.Region(slot, (*step, *(k.Span(ZERO, extent) for extent in self.loops.shape)))

    def _most(self, extent: Expr) -> Expr:
        return Const(int(self.b.scope.interval(self.b.scope.simplify(extent))[1]))

    # The results of scans, reductions and products

    def state_of(self, group: Sequence[g.Anchor]) -> State:
        if group[0].name not in self._states:
            state = State(self.emitter.graph, group, self.b.operators)
            self._states |= dict.fromkeys((anchor.name for anchor in group), state)
        return self._states[group[0].name]

    def expect(self, group: Sequence[g.Anchor]) -> None:
        """Makes room for the results that other threads will fetch."""
        for key, fetch in self._fetches_of(group).items():
            length = ONE if fetch.only else self._most(fetch.shape[g.along(group[0])[0]])
            shape = self.loops.line_of(self.loops.shape, length)
            name = f"{fetch.args[0]}_shared"
            self._shared[key] = self.b.allocate(name, fetch.dtype, shape, "shared")

    def reduced(self, group: Sequence[g.Anchor], totals: Bundle) -> None:
        self._totals |= dict.fromkeys((anchor.name for anchor in group), totals)

    def scanned(self, group: Sequence[g.Anchor], items: Bundle) -> None:
        """Other threads find a result by its position in the line."""
        for scan in (anchor for anchor in group if isinstance(anchor, g.Accumulate)):
            own = self._held[scan.name] = items[self._states[scan.name].position(scan)]
            for key, fetch in self._fetches_of([scan]).items():
                with self.loops.elements() as (element, at):
                    indices, exists = self.emitter.position(scan, at)
                    position = indices[scan.axis]
                    is_wanted = apply("equal", position, fetch.only) if fetch.only else TRUE
                    with self.b.guarded(all_of([exists, is_wanted])):
                        place = self.loops.line_of(element, ZERO if fetch.only else position)
                        self.b.emit(k.Store(self._shared[key], place, Load(own, element)))
                if fetch.only and self.loops.cluster > 1:  # Only one block has that position.
                    rank = self.b.scope.simplify(
                        fetch.only // self.loops.shape[self.loops.tiles.axis]
                    )
                    whole = k.Region.whole(self._shared[key])
                    parts = self.loops.from_the_cluster(whole.buffer)
                    self.b.emit(k.Copy(k.Region(parts, (rank, *whole.axes)), whole))

    def _fetches_of(self, anchors: Tensors) -> dict[object, g.Fetch]:
        names = {anchor.name for anchor in anchors}
        return {_key(fetch): fetch for fetch in self._exchanged if fetch.args[0] in names}

    def _fetch(self, fetch: g.Fetch | g.Anchor, element: Indices, at: Indices) -> Expr:
        anchor = self.emitter.graph[fetch.args[0]] if isinstance(fetch, g.Fetch) else fetch
        if isinstance(anchor, g.Reduction) and anchor.name in self._totals:
            totals = load_each(self._totals[anchor.name], self.loops.line_of(element))
            return self._states[anchor.name].result(anchor, totals)
        value: Expr = Load(self._held[anchor.name], element)
        if not isinstance(anchor, g.Accumulate):
            return value
        indices, exists = self.emitter.position(fetch, at)
        position = indices[anchor.axis]
        if isinstance(fetch, g.Fetch) and fetch.staged:
            place = self.loops.line_of(element, ZERO if fetch.only else position)
            value = select(exists, Load(self._shared[_key(fetch)], place), Const(0, value.dtype))
        if anchor.exclusive and isinstance(anchor.op, str):
            op, length = self._states[anchor.name].op, anchor.shape[anchor.axis]
            (value,) = op.starting(position, length, anchor.reverse, Bundle([value]))
        return value

    # Reads and writes that have loops of their own

    def stage(self, tensor: g.Tensor) -> None:
        def read(at: Indices) -> Bundle:
            return Bundle(self.emitter.compute([tensor], at).values())

        if isinstance(tensor, g.Read):
            name, cover = f"{tensor.args[0]}_staged", self.loops.by_loops_of(tensor.scheduled)
            (tile,) = self.loops.stage_in(name, Bundle([tensor.dtype]), cover, read)
        elif isinstance(tensor, g.Scatter):
            tile = self.b.allocate("bins", tensor.dtype, (tensor.size,), "shared")
            with self.b.forall(["n"], tile.shape) as element:
                self.b.emit(k.Store(tile, element, _neutral(tensor)))
        else:
            tile = self.b.allocate(
                f"{tensor.name}_staged", tensor.dtype, self.loops.shape, "shared"
            )
        self._shared[tensor.name] = tile

    def unstage(self, write: g.Write) -> None:
        def store(at: Indices, values: Bundle) -> None:
            self.emitter.store(write, at, {write.name: values[0]})

        tile = self._shared[write.name]
        if not isinstance(write, g.Scatter):
            self.loops.stage_out(Bundle([tile]), write.scheduled, store)
            return
        with self.b.forall(["n"], tile.shape) as element:
            total = self.b.let("total", Load(tile, element))
            array = self.emitter.buffers[write.name]
            with self.b.guarded(apply("not_equal", total, _neutral(write))):
                self.b.emit(k.Atomic(None, g.SCATTERS[write.op], array, element, total))


def _neutral(write: g.Scatter | g.PartialTotals) -> Const:
    return Const(neutral(write.op, write.dtype), write.dtype)


def _key(fetch: g.Fetch) -> object:
    return fetch.args[0], fetch.only
