"""All that a kernel's config has to suit, read from the graph. These are facts, and no choices."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from kernel_lab.analysis import products
from kernel_lab.analysis.contiguity import is_uniform_or_vector
from kernel_lab.analysis.loops import epochs
from kernel_lab.analysis.positions import Positions
from kernel_lab.analysis.products import products_among
from kernel_lab.analysis.ranges import Scope
from kernel_lab.analysis.sizes import large, typical
from kernel_lab.analysis.tiles import Tiles
from kernel_lab.ir import dtypes
from kernel_lab.ir import graph as g
from kernel_lab.ir.config import PRODUCTS, Config
from kernel_lab.ir.domain import Axes, Broadcast, Domain, Merge, Split, Squeeze, Transform, axes_of
from kernel_lab.ir.expr import ONE, ZERO, Const, Expr, Op, linearize, product, static
from kernel_lab.ir.operations import depends_on_grouping
from kernel_lab.ir.polynomial import normalize
from kernel_lab.passes.graph.demands import fan_in, prologue
from kernel_lab.passes.graph.phases import Phases, routed
from kernel_lab.passes.tiling import Loops, as_lines, flattened, tiled
from kernel_lab.support.formatting import counted
from kernel_lab.support.integers import ceil_div
from kernel_lab.target import SECTOR_BYTES, VECTOR_BYTES, Target

UNBOUNDED = 2**62
Shape = tuple[Expr, ...]


class Extent(NamedTuple):
    size: int
    """The extent's value, or a guess at it."""
    multiple: int
    is_static: bool

    @staticmethod
    def of(extent: Expr, scope: Scope, is_a_bound: bool = False) -> Extent:
        """What must hold a whole line must be large enough for any call."""
        extent = scope.simplify(extent)
        size = min(scope.interval(extent)[1], UNBOUNDED) if is_a_bound else typical(extent, scope)
        return Extent(int(size), scope.multiple(extent), not extent.variables)

    @property
    def is_one(self) -> bool:
        return self.is_static and self.size == 1


@dataclass(frozen=True)
class Empty:
    target: Target


class Crossing(NamedTuple):
    """Pointwise work that reads memory along one loop, and writes it along another."""

    read: int
    written: int
    sides: tuple[Extent, Extent]
    reads: Mapping[str, int]
    """The reads that go along the loop `read`, each with the bytes of an element."""


@dataclass(frozen=True)
class Pointwise:
    target: Target
    shape: Shape
    """The extents of the result's loops."""
    size: int
    itemsize: int
    written: int | None
    """The loop that moves through the result's memory in the smallest steps."""
    crossing: Crossing | None
    repeatable: Mapping[int, int]
    """Static loops on which no value depends, with their trips."""
    widest_vector: Callable[[Loops], tuple[int, str]]
    """Given flattened loops: the widest vector, and the array that allows no wider one, if any."""

    bins: Mapping[str, tuple[int, str]]
    """The scatters with atomics and of a static size, with that size and their dtype."""

    def repeated(self, most: int) -> dict[int, int]:
        found: dict[int, int] = {}
        for loop, trips in self.repeatable.items():
            if math.prod(found.values()) * trips <= most:
                found[loop] = trips
        return found

    def loops(self, repeats: int) -> Loops:
        return flattened(self.shape, list(self.repeated(repeats)), self.written)


class Room(NamedTuple):
    """What a persistent kernel takes for each position along a line."""

    size: int
    """The bytes of shared memory."""
    words: int
    """The registers. A narrow value takes a whole one."""

    @staticmethod
    def of(sizes: Sequence[int]) -> Room:
        return Room(sum(sizes), sum(ceil_div(size, 4) for size in sizes))


class Holding(NamedTuple):
    """What a persistent kernel keeps from one phase to the next."""

    phases: Phases
    room: Room = Room(0, 0)


@dataclass(frozen=True)
class Lines:
    """A scan, a reduction or a persistent chain of them, seen as [outer, scan, inner]."""

    target: Target
    kind: Literal["scan", "reduction", "persistent"]
    loops: Loops
    outer: Extent
    length: Extent
    inner: Extent
    itemsize: int
    """The bytes of an element of the large arrays that are read and written."""
    value_size: int
    """The bytes of an element of the scan itself."""
    state: tuple[str, ...] = ()
    """The dtypes of its components."""
    must_repeat: bool = False
    """Whether the order of the operations may not vary from run to run."""
    is_in_a_loop: bool = False
    in_memory_order: Lines | None = None
    """This problem with its axes in the order of the largest input's memory, if that differs."""
    crossed: str = ""
    """The staging that would keep both sides of a scan coalesced, if it transposes too."""
    shortest_side: int = 0
    """The shorter side of the plane that the scan transposes."""
    flattened: int = 0
    """If the line is a transposed matrix, flattened: the positions from a column to the next."""
    holdings: Mapping[str, Callable[[], Holding]] = field(default_factory=dict)
    """The choices for the knob `held`, from the least work to the least memory."""
    exchanged: int = 0
    """The bytes for each position that other threads fetch from shared memory."""
    has_scans: bool = False
    may_skew: bool = True
    turns: int = 1
    """The lines that the same threads must take one after the other, for `PartialTotals`."""
    reads: Collection[str] = ()
    """The names of the large reads."""
    runs: Mapping[str, int] = field(default_factory=dict)
    """The reads and writes whose lines are one run of memory, with the bytes of an element."""

    @staticmethod
    def of(target: Target, kind: Any, loops: Loops, scope: Scope, *sizes: int) -> Lines:
        outer, length, inner = (
            Extent.of(loops.extent(role), scope, kind == "persistent" and role == "scan")
            for role in loops.ROLES
        )
        return Lines(target, kind, loops, outer, length, inner, sizes[0], sizes[-1])

    @property
    def sector(self) -> int:
        return SECTOR_BYTES // self.itemsize

    @property
    def is_ragged(self) -> bool:
        """Whether some planes start in the middle of a sector."""
        plane = self.length.multiple * self.inner.multiple
        return not self.outer.is_one and plane % self.sector != 0

    def strips(self, config: Config) -> int:
        """The groups of neighbouring lines, each of which is one team's work."""
        return ceil_div(self.outer.size, self.turns) * ceil_div(self.inner.size, config.columns)

    def period(self, config: Config) -> int:
        return self.flattened * self.sector if config.staging == "unflattened" else 1

    def holds_whole_lines(self, config: Config) -> bool:
        """Whether one tile has all of a line that its block works on."""
        return config.span >= self.share(config)

    def share(self, config: Config) -> int:
        """The positions along a line that one block works on."""
        return ceil_div(self.length.size + config.align - 1, config.chunks or 1)

    def spreads_lines(self, config: Config) -> bool:
        return self.kind == "persistent" and config.strategy in ("cluster", "multi_pass")

    @property
    def can_be_a_cluster(self) -> bool:
        return self.target.max_cluster > 1 and not self.exchanged and self.turns == 1

    def chunk(self, count: int) -> Lines:
        """One of so many pieces of each line, as if it were the whole."""
        length = self.length._replace(size=ceil_div(self.length.size, count))
        return replace(self, length=length, may_skew=not self.has_scans)


@dataclass(frozen=True)
class Product:
    target: Target
    terms: Shape
    axes: products.Axes
    batch: int
    rows: int
    depth: int
    columns: int
    value_size: int
    """The bytes of an element of all the kernel's products together."""
    as_reduction: Lines | None
    """None if scans or reductions of its rows follow, so that a block must hold whole rows."""
    holdings: Mapping[str, Callable[[], Holding]] = field(default_factory=dict)
    suits_tensor_cores: bool = False
    can_prefetch: bool = False
    """Whether some factor is only copied from memory, in pieces of 4 bytes or more."""

    @property
    def needs_whole_rows(self) -> bool:
        return not self.as_reduction

    @staticmethod
    def of(
        graph: g.Graph,
        totals: Sequence[g.Tensor],
        axes: products.Axes,
        target: Target,
        plain: Lines | None,
    ) -> Product:
        scope, terms = Scope.of(graph), graph[totals[0].args[0]].shape
        batch, rows, depth, columns = (
            Extent.of(product(terms[n] for n in own), scope, not plain and own is axes.columns).size
            for own in axes
        )
        size = sum(size_of(total, target) for total in totals)
        p = Product(target, terms, axes, batch, rows, depth, columns, size, plain)
        pairs = [graph[total.args[0]].args for total in totals]
        suits = all(_are_halves(graph, pair, target) for pair in pairs)
        factors = (name for pair in pairs for name in pair)
        return replace(p, suits_tensor_cores=suits, can_prefetch=_any_is_copied(graph, factors))


@dataclass(frozen=True)
class Attention(Product):
    """The product of weights and values. Its rows are the queries, and its sum goes over keys."""

    head: int = 0
    """The length of a query and of a key, or 0 if that is not static."""
    loads_a_mask: bool = False
    """Whether the scores need an array with an element for each, which takes registers too."""

    @property
    def needs_whole_rows(self) -> bool:
        return False

    @staticmethod
    def around(graph: g.Graph, total: g.Attention, inner: g.Tensor, target: Target) -> Attention:
        found, scope = products.product_of(graph, total, Positions(graph)), Scope.of(graph)
        assert found
        terms, values = graph[total.args[0]].shape, total.args[1]
        batch, rows, depth, columns = (
            Extent.of(product(terms[n] for n in own), scope).size for own in found.axes
        )
        size = max(size_of(tensor, target) for tensor in (total, inner, graph[total.args[0]]))
        suits = _are_halves(graph, inner.args, target) and _are_halves(graph, [values], target)
        own = () if total.kernel is None else graph.segments[total.kernel]
        steps = fan_in(own, total.args[:1], leaves=[inner.name])
        return Attention(
            *(target, terms, found.axes, batch, rows, depth, columns, size, None),
            suits_tensor_cores=suits and total.weights in dtypes.HALVES,
            can_prefetch=_any_is_copied(graph, [inner.args[1], values]),
            head=static(graph[inner.args[0]].shape[-1]) or 0,
            loads_a_mask=any(
                isinstance(t, g.Read) and sum(n is not ONE for n in t.shape) > 1 for t in steps
            ),
        )


def _are_halves(graph: g.Graph, factors: Sequence[str], target: Target) -> bool:
    kind, *others = {products.as_stored(graph, name).dtype for name in factors}
    is_float32 = graph[factors[0]].dtype == "float32"
    return target.has_tensor_cores and is_float32 and kind in dtypes.HALVES and not others


def _any_is_copied(graph: g.Graph, factors: Iterable[str]) -> bool:
    reads = (products.as_stored(graph, name) for name in factors)
    arrays = [graph[t.args[0]] for t in reads if isinstance(t, g.Read) and not t.at]
    even = (t for t in arrays if t.shape and Scope.of(graph).multiple(t.shape[-1]) % 2 == 0)
    return any(getattr(array, "aligned", True) for array in even)


Problem = Empty | Pointwise | Lines | Product


def as_seen_by(config: Config, problem: Problem) -> Problem:
    """A product may be scheduled as any reduction is, and lines may be taken in another order."""
    if isinstance(problem, Product) and config.strategy not in PRODUCTS:
        problem = problem.as_reduction or problem
    if isinstance(problem, Lines) and config.order == "memory":
        return problem.in_memory_order or problem
    return problem


def problem_of(graph: g.Graph, number: int, target: Target, deterministic: bool) -> Problem:
    """The problem of the kernel with this number."""
    segment, at = graph.segments[number], Positions(graph)
    anchors = g.anchors_of(segment)
    if ZERO in (graph[anchors[0].args[0]] if anchors else segment[-1]).shape:
        return Empty(target)
    if not anchors:
        return _pointwise(graph, segment, at, target)
    if isinstance(anchors[0], g.Attention):
        (inner,) = (tensor for tensor in segment if isinstance(tensor, g.InnerProduct))
        return Attention.around(graph, anchors[0], inner, target)
    is_persistent, found = graph.kernels[number].is_persistent, products_among(graph, anchors, at)
    totals = [graph[name] for name in found]
    if is_persistent and found:
        whole = Product.of(graph, totals, found[totals[0].name].axes, target, None)
        tensors = routed(graph, segment, at)
        computed = _computed(
            graph, tensors, [t for t in tensors if t.args[:1] == (totals[0].name,)], target
        )
        phases = functools.partial(Phases, graph, tensors, computed, found)
        return replace(whole, holdings={"computed": lambda: Holding(phases())})
    if is_persistent:
        return _persistent(graph, routed(graph, segment, at), at, target)
    lines = _streaming(graph, segment, at, target, deterministic)
    if len(found) == len(anchors) and len({each.axes for each in found.values()}) == 1:
        return Product.of(graph, totals, found[totals[0].name].axes, target, lines)
    return lines


def reference_shape(graph: g.Graph, number: int) -> Shape:
    """The loops that all of a kernel's tensors share before it is scheduled."""
    segment = graph.segments[number]
    if (anchor := g.anchor_of(segment)) and not graph.kernels[number].is_persistent:
        return graph[anchor.args[0]].shape
    return tuple(extent for extent, _ in segment[-1].scheduled.loops)


def size_of(tensor: g.Tensor, target: Target) -> int:
    return target.stored_size(dtypes.itemsize(tensor.dtype))


def _moved(tensors: Sequence[g.Tensor], scope: Scope) -> list[g.Tensor]:
    return large([t for t in tensors if isinstance(t, g.Read | g.Write)], scope)


# Pointwise work


def _pointwise(
    graph: g.Graph, segment: Sequence[g.Tensor], at: Positions, target: Target
) -> Pointwise:
    result, reads = segment[-1], [tensor for tensor in segment if isinstance(tensor, g.Read)]
    loops = result.scheduled.loops
    scope, shape = at.scope(loops), tuple(extent for extent, _ in loops)

    def fastest(tensor: g.Tensor) -> int | None:
        return next(iter(at.by_speed(tensor.scheduled)), None)

    def crossing(read: int | None) -> Crossing | None:
        if written is None or read is None or read == written:
            return None
        crossed = {
            t.name: size_of(t, target)
            for t in reads
            if not t.operands and fastest(t) == read
            if written in at.loops_in(*at(t.scheduled).indices)
        }
        sides = Extent.of(shape[read], scope), Extent.of(shape[written], scope)
        return Crossing(read, written, sides, crossed) if crossed else None

    written, needed = fastest(result), list[Expr]()
    for tensor in segment:
        indices, guard = at(tensor.scheduled)
        needed += [guard, *indices] if isinstance(tensor, g.Read) else [guard]
        needed += [indices[tensor.axis]] if isinstance(tensor, g.Join | g.Iota) else []
    used = *at.loops_in(*needed), written
    trips = {n: static(extent) or 1 for n, extent in enumerate(shape) if reads and n not in used}
    return Pointwise(
        target,
        shape,
        typical(product(result.shape), scope),
        max(size_of(tensor, target) for tensor in (*reads, result)),
        written,
        next(filter(None, map(crossing, dict.fromkeys(map(fastest, large(reads, scope))))), None),
        {loop: count for loop, count in trips.items() if count > 1},
        functools.partial(_widest_vector, graph, segment, at, target),
        {
            t.name: (size, t.dtype)
            for t in segment
            if isinstance(t, g.Scatter) and t.op != "store" and (size := static(t.size))
        },
    )


def _widest_vector(
    graph: g.Graph, segment: Sequence[g.Tensor], at: Positions, target: Target, flat: Loops
) -> tuple[int, str]:
    """The widest vector that stays whole and aligned on the way to every large array."""
    if any(isinstance(tensor, g.Scatter) for tensor in segment):
        return 1, ""  # Neighbouring values may go anywhere.
    loops, axis = segment[-1].scheduled.loops, len(flat.names) - 1
    moved = _moved(segment, at.scope(loops))

    def is_cut(tensor: g.Tensor, tail: Domain, lanes: int) -> bool:
        domain = Domain.of(tensor.scheduled.axes, tensor.scheduled.transforms, then=tail)
        offset = linearize(at.in_memory(tensor, domain), graph[tensor.args[0]].stored_shape)
        return not is_uniform_or_vector(at.scope(tail.loops), offset, at.loop(axis + 1), lanes)

    lanes, obstacle = VECTOR_BYTES // max(dtypes.stored_size(t.dtype, target) for t in moved), ""
    while lanes > 1:
        tail = Domain.of(loops, [*flat.steps, Split(axis, Const(lanes))])
        if not (cut := next((t for t in moved if is_cut(t, tail, lanes)), None)):
            break
        lanes, obstacle = lanes // 2, cut.args[0] if isinstance(cut, g.Read) else cut.name
    return lanes, obstacle


# Scans and reductions through which each element passes once


def _streaming(
    graph: g.Graph, segment: tuple[g.Tensor, ...], at: Positions, target: Target, repeats: bool
) -> Lines:
    anchors, scope = g.anchors_of(segment), Scope.of(graph)
    shape, along = graph[anchors[0].args[0]].shape, g.along(anchors[0])
    is_scan = isinstance(anchors[0], g.Accumulate)
    operands = {g.work_of(anchor): anchor.args for anchor in anchors}
    state = tuple(graph[name].dtype for args in operands.values() for name in args)
    must_repeat = repeats and any(depends_on_grouping(anchor.op, state) for anchor in anchors)
    # A reduction writes little, so only what it reads decides how wide a vector is.
    moved = _moved([t for t in segment if is_scan or isinstance(t, g.Read)], scope) or anchors[:1]
    itemsize = max(dtypes.stored_size(tensor.dtype, target) for tensor in moved)
    value_size = sum(dtypes.stored_size(dtype, target, "shared") for dtype in state)

    def seen(order: list[int]) -> Lines:
        last = max(map(order.index, along))
        outer = [axis for axis in order[:last] if axis not in along]
        groups = outer, [axis for axis in order if axis in along], order[last + 1 :]
        kind, loops = "scan" if is_scan else "reduction", as_lines(shape, groups, scope)
        lines = Lines.of(target, kind, loops, scope, itemsize, value_size)
        is_in_a_loop = bool(graph.loops) and len(epochs(graph)[segment[-1].name]) > 1
        return replace(lines, state=state, must_repeat=must_repeat, is_in_a_loop=is_in_a_loop)

    lines, feeding = seen(logical := list(range(len(shape)))), prologue(segment)
    if not (inputs := _moved([t for t in segment if t.name in feeding], scope)):
        return lines
    match at(inputs[0].scheduled).indices[-1:] if is_scan and lines.inner.is_one else ():
        case [Op("floor_divide", (position, Const(rows)))] if position is at.loop(*along):
            lines = replace(lines, flattened=int(rows))
    moving = at.by_speed(inputs[0].scheduled)[::-1]
    if moving == sorted(moving) or not (is_scan or all(map(g.commutes, anchors))):
        return lines
    if not is_scan:
        return replace(
            lines, in_memory_order=seen([n for n in logical if n not in moving] + moving)
        )
    read, written = moving[-1], max(axis for axis in logical if shape[axis] is not ONE)
    side = min(Extent.of(shape[axis], scope).size for axis in (read, written))
    if read != written and written in along:
        other = seen([*(axis for axis in logical if axis != read), read])
        other = replace(other, crossed="transposed store", shortest_side=side)
        return replace(lines, in_memory_order=other)
    if read != written and read in along:
        return replace(lines, crossed="transposed load", shortest_side=side)
    return lines


def totals_as_lines(
    graph: g.Graph, segment: Sequence[g.Tensor], steps: Sequence[Transform], f: Config
) -> tuple[Axes, Loops]:
    """The totals of the chunks that `steps` cut lines into, as [outer, chunks, inner]."""
    anchor = g.anchors_of(segment)[0]
    shape, along = graph[anchor.args[0]].shape, g.along(anchor)
    chunks = Tiles.along_lines(Domain.of(axes_of(shape), steps), segment).chunk_count
    before, after = g.around(len(shape), along)
    outer, _, inner = (n for n, _ in as_lines(shape, [before, along, after], whole=True).axes)
    if f.staging == "transposed store":
        # Lanes lie across the lines, so the lines' totals are neighbours in memory.
        outer, inner = ONE, normalize(outer * inner)
    totals = outer, normalize(chunks), inner
    return axes_of(totals), as_lines(totals, [[0], [1], [2]], Scope.of(graph))


def over_totals(graph: g.Graph, number: int, f: Config, p: Lines) -> Lines:
    """The problem of the launch that combines the totals of a kernel's chunks."""
    steps = tiled(p.loops, f, p.sector, p.period(f)).work if f.by_hand is None else f.by_hand
    _, loops = totals_as_lines(graph, graph.segments[number], steps, f)
    sizes = [p.target.stored_size(dtypes.itemsize(dtypes.computed_as(x))) for x in p.state]
    return Lines.of(p.target, "reduction", loops, Scope.of(graph), max(sizes), sum(sizes))


# Persistent kernels


def _persistent(
    graph: g.Graph, segment: Sequence[g.Tensor], at: Positions, target: Target
) -> Lines:
    first, scope = g.anchors_of(segment)[0], Scope.of(graph)
    moved = _moved(segment, scope)
    reads = [tensor for tensor in moved if isinstance(tensor, g.Read)]
    fetched = {t.args[0] for t in segment if isinstance(t, g.Fetch) and t.staged and not t.only}

    partial = [tensor for tensor in segment if isinstance(tensor, g.PartialTotals)]

    def holding(names: Sequence[str]) -> Holding:
        phases = Phases(graph, segment, names)
        size = sum(size_of(graph[slot], target) for slot in set(phases.slots.values()))
        words = max(Room.of([size_of(t, target) for t in live]).words for live in phases.live)
        return Holding(
            phases, Room(size, words + Room.of([size_of(t, target) for t in partial]).words)
        )

    held = {"computed": _computed(graph, segment, reads, target)}
    for n in range(len(reads), 0, -1):
        held["inputs" if n == len(reads) else counted(n, "input")] = [t.name for t in reads[:n]]
    held["nothing"] = []
    facts: dict[str, Any] = {
        "holdings": {x: functools.cache(functools.partial(holding, held[x])) for x in held},
        "exchanged": sum(size_of(graph[name], target) for name in fetched),
        "has_scans": any(isinstance(tensor, g.Accumulate) for tensor in segment),
        "turns": partial[0].rows if partial else 1,
        "may_skew": not partial,
        "reads": {read.name for read in reads},
        "runs": {t.name: size_of(t, target) for t in moved if _is_one_run(graph, t, first)},
    }
    shape, along = [extent for extent, _ in first.scheduled.loops], g.along(first)
    itemsize = max(dtypes.stored_size(tensor.dtype, target) for tensor in moved)

    def seen(outer: list[int], inner: list[int]) -> Lines:
        loops = as_lines(shape, [outer, along, inner], scope)
        return replace(Lines.of(target, "persistent", loops, scope, itemsize), **facts)

    outer, inner = g.around(len(shape), along)
    lines, moving = seen(outer, inner), at.by_speed(reads[0].scheduled) if reads else []
    if set(along).isdisjoint(moving):
        return lines
    faster = moving[: min(map(moving.index, set(along) & set(moving)))][::-1]
    if partial or faster == [axis for axis in inner if shape[axis] is not ONE]:
        return lines
    slower = [axis for axis in (*outer, *inner) if axis not in faster]
    return replace(lines, in_memory_order=seen(slower, faster))


def _computed(
    graph: g.Graph, segment: Sequence[g.Tensor], reads: Sequence[g.Tensor], target: Target
) -> list[str]:
    """What is made from a large read, and would take more than a conversion to make again."""
    made, held = {read.name for read in reads}, [t.name for t in reads if isinstance(t, g.Read)]
    for tensor in segment:
        if made.isdisjoint(tensor.operands):
            continue
        made.add(tensor.name)
        is_a_cast = isinstance(tensor, g.Pointwise) and tensor.op == "astype"
        widens = is_a_cast and size_of(tensor, target) > size_of(graph[tensor.args[0]], target)
        if not widens and isinstance(tensor, g.Pointwise | g.Read):
            held.append(tensor.name)
    return held


def _is_one_run(graph: g.Graph, tensor: g.Tensor, first: g.Anchor) -> bool:
    """Whether a tensor's memory is laid out like the first operand, or a reshape of it."""
    for link in () if isinstance(tensor, g.Read) and tensor.at else tensor.scheduled.links():
        if link is graph.operand_domain(first):
            return True
        if not isinstance(step := link.transform, Merge | Split | Squeeze | Broadcast):
            break
        if isinstance(step, Broadcast) and step.extent is not ONE:
            break
    return False
