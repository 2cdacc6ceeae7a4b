"""The block level of a kernel, from its iter domains: loops around whole tiles."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, NamedTuple

from kernel_lab.analysis.algebra import without_division
from kernel_lab.analysis.indexing import Indexer
from kernel_lab.analysis.tiles import Tiles
from kernel_lab.frontend.tiles.bundles import Bundle
from kernel_lab.ir import kernel as k
from kernel_lab.ir.domain import Domain, Resize, Skew
from kernel_lab.ir.expr import (
    ONE,
    THREAD,
    ZERO,
    Buffer,
    Const,
    Expr,
    Var,
    apply,
    delinearize,
    product,
)
from kernel_lab.ir.layout import reduced
from kernel_lab.ir.traversal import rewrite
from kernel_lab.passes.building import Indices, LoopBuilder, load_each

Point = tuple[Indices, Indices]
"""An element of a tile, and where the kernel's loops are for it."""
_OWN_LOOPS: dict[k.LoopKind, str] = {"serial": "step", "unroll": "u", "vector": "v"}


class Cover(NamedTuple):
    """A way for a block's threads to go over a shared tile, other than that of its fragments."""

    shape: Indices
    forall: AbstractContextManager[Point]


class TileLoops:
    """`threads` is for a block whose tile is no fragment, but is shared out by a forall."""

    def __init__(self, b: LoopBuilder, tiles: Tiles, threads: int = 0) -> None:
        self.b, self.tiles, self.threads, self.shape = b, tiles, threads, tiles.shape
        self._loops, self.cluster = tiles.domain.loops, 1
        self._at: list[Expr] = [ZERO] * len(self._loops)
        self.in_each_thread: Callable[[], AbstractContextManager[None]] = nullcontext
        """What stands around the loops that a thread has for itself."""

    # The loops around a tile

    @contextmanager
    def blocks(self, **how: Any) -> Iterator[None]:
        """The grid, and the serial loops across the scan."""
        with self.grid(**how), self.lines():
            yield

    @contextmanager
    def grid(
        self, in_order: bool = False, reverse: bool = False, cluster: int = 1, **how: Any
    ) -> Iterator[None]:
        """If blocks run `in_order`, chunks lead the axes. A reverse scan starts with the last.

        The chunks of a `cluster` are neighbours, on the last axis.
        """
        blocks, named = self.tiles.blocks, {}
        chunks = [n for link, n in self.tiles.chunks if not link.transform and n in blocks]
        if self.tiles.depth or self.tiles.depth_steps:
            named = dict(zip(blocks[::-1], ("columns", "rows"), strict=False))
        named = dict.fromkeys(chunks, "tile" if in_order else "chunk") | named
        across = [n for n in blocks if n not in chunks]
        order = [*chunks, *across] if in_order else [*across, *chunks] if cluster > 1 else blocks
        count = len(order) - len(named)
        others = iter(["block"] if count == 1 else ["outer", *["strip"] * count])
        names = [named.get(n) or next(others) for n in order]
        threads, self.cluster = self.threads or self.tiles.threads, cluster
        with self.b.grid(names, self._extents(order), threads, cluster=cluster, **how) as indices:
            self._enter(order, indices, mirrored=chunks if reverse else ())
            yield

    @property
    def chunk(self) -> Expr:
        """The number of the chunk that the block works on."""
        return self.b.scope.simplify(self.tiles.line(tuple(self._at)).chunk)

    def lines_of_blocks(self) -> tuple[Indices, Indices]:
        """The grid's axes other than the chunks': the block's place on them, and their extents."""
        chunks = [n for link, n in self.tiles.chunks if not link.transform]
        across = [n for n in self.tiles.blocks if n not in chunks]
        return tuple(self._at[n] for n in across), self._extents(across)

    def from_the_cluster(self, own: Buffer) -> Buffer:
        """A shared tile with a row for each block of the cluster, which is its `own`."""
        shape = Const(self.cluster), *own.shape
        parts = self.b.allocate("cluster_parts", own.dtype, shape, "shared")
        self.b.emit(k.ClusterGather(own, parts))
        return parts

    def lines(self) -> AbstractContextManager[Indices]:
        return self._serial("strip", self.tiles.lines)

    def steps(self, reverse: bool = False) -> AbstractContextManager[Indices]:
        """A reverse scan takes its tiles from the end: subtracting from a total loses bits."""
        return self._serial("tile", self.tiles.steps, reverse)

    @contextmanager
    def depth_steps(
        self, stages: int, start: Expr = ZERO, stop: Expr | None = None
    ) -> Iterator[None]:
        """The steps of a product's sum, or those from `start` to `stop`."""
        loops = self.tiles.depth_steps
        with self.b.loop("tile", stop or self.depth_count, start=start, stages=stages) as step:
            self._enter(loops, delinearize(step, self._extents(loops)) if loops else ())
            yield
        self._enter(loops, (ZERO,) * len(loops))

    @property
    def depth_count(self) -> Expr:
        return product(self._extents(self.tiles.depth_steps))

    @property
    def depth(self) -> Expr:
        """The terms of one step."""
        return product(self._extents(self.tiles.depth))

    def at_term(self, row: Expr, term: Expr, step: Expr | None = None) -> Indices:
        """Where the loops are for an element of the left factor's tile, now or at another step."""
        axes = [self.tiles.axes[0], self.tiles.depth, self.tiles.depth_steps]
        element = (row, term) if step is None else (row, term, step)
        return self._loops_at(element, axes[: len(element)])

    @contextmanager
    def _serial(self, name: str, loops: Sequence[int], reverse: bool = False) -> Iterator[Indices]:
        with self.b.loops([name] * len(loops), self._extents(loops), "serial") as indices:
            self._enter(loops, indices, mirrored=loops if reverse else ())
            yield tuple(self._at[n] for n in loops)
        self._enter(loops, (ZERO,) * len(loops))

    @property
    def has_steps(self) -> bool:
        return any(extent is not ONE for extent in self._extents(self.tiles.steps))

    def _extents(self, loops: Sequence[int]) -> Indices:
        return tuple(self.b.scope.simplify(self._loops[n].extent) for n in loops)

    def _enter(self, loops: Sequence[int], indices: Indices, mirrored: Sequence[int] = ()) -> None:
        for n, index, extent in zip(loops, indices, self._extents(loops), strict=True):
            self._at[n] = extent - 1 - index if n in mirrored else index

    def _loops_at(self, element: Indices, axes: Sequence[Sequence[int]] = ()) -> Indices:
        at = list(self._at)
        for loops, index in zip(axes or self.tiles.axes, element, strict=True):
            digits = delinearize(index, self._extents(loops)) if loops else ()
            for n, digit in zip(loops, digits, strict=True):
                at[n] = digit
        return tuple(at)

    def name_start(self) -> None:
        """Within a tile of one row, a skew is a resize. Guards on one `start` save registers."""
        element = tuple(Var(f"element {n}") for n in range(len(self.shape)))
        anywhere = Indexer(self._loops_at(element), self.b.scope)
        first = self.b.indexer(self._loops_at((ZERO,) * len(element)))
        for link in self.tiles.domain.links():
            if isinstance(skew := link.transform, Skew) and not skew.wraps and link.rest:
                axis = skew.axis + skew.takes - 1
                row = anywhere(link.rest).indices[skew.axis : axis]
                if all(index.variables.isdisjoint(element) for index in row):
                    start = self.b.let("start", first(link).indices[axis])
                    early = first(link.rest).indices[axis] - start
                    self.b.instead[skew] = Resize(axis, early, skew.period - 1 - early, grows=True)

    # A tile in registers. Each is a bundle: a buffer for each of an operator's components.

    def fragment(self, name: str, dtypes: Bundle, fill: Bundle | None = None) -> Bundle:
        layout = self.tiles.layout(self.shape)
        return self.b.allocate_each(name, dtypes, self.shape, "fragment", layout, fill)

    def per_line(self, name: str, dtypes: Bundle, fill: Bundle | None = None) -> Bundle:
        """A fragment with one element for each line of a tile."""
        layout = reduced(self.tiles.layout(self.shape), self.tiles.axis)
        shape = [extent for extent, _ in layout.axes]
        return self.b.allocate_each(name, dtypes, shape, "fragment", layout, fill)

    @contextmanager
    def elements(self, shape: Indices | None = None) -> Iterator[Point]:
        """A forall over a tile, and within it any loops that each thread has for itself."""
        shape = shape or self.shape
        with ExitStack() as nest:
            element = nest.enter_context(self.b.forall("ij" + "k" * len(shape), shape))
            at = list(self._loops_at(element))
            nest.enter_context(self.in_each_thread())
            for n, kind in self.tiles.own:
                at[n] = nest.enter_context(
                    self.b.loop(_OWN_LOOPS[kind], self._loops[n].extent, kind)
                )
            yield element, tuple(at)

    @contextmanager
    def each_line(self) -> Iterator[Point]:
        """Like `elements`, for each line's first. All threads have a single line's total."""
        with ExitStack() as nest:
            if set(shape := self.line_of(self.shape, ONE)) != {ONE}:
                line, _ = nest.enter_context(self.elements(shape))
            else:
                nest.enter_context(self.b.guarded(apply("equal", THREAD, 0)))
                line = (ZERO,) * len(shape)
            for skew in self.tiles.domain.transforms:
                if isinstance(skew, Skew) and not skew.wraps:
                    self.b.instead[skew] = skew.unskewed
            yield line, self._loops_at(line)

    def line_of(self, element: Indices, position: Expr = ZERO) -> Indices:
        return tuple(position if n == self.tiles.axis else x for n, x in enumerate(element))

    # A tile in shared memory, where it changes threads

    def stage_in(
        self, name: str, dtypes: Bundle, cover: Cover, compute: Callable[[Indices], Bundle]
    ) -> Bundle:
        tiles = self.b.allocate_each(name, dtypes, cover.shape, "shared")
        with cover.forall as (element, at):
            self.b.store_each(tiles, element, compute(at))
        return tiles

    def stage_out(
        self, tiles: Bundle, domain: Domain, write: Callable[[Indices, Bundle], None]
    ) -> None:
        """Unrolled, the stores would keep the loads' addresses in registers all the while."""
        with self._own_loops(domain, "serial") as (element, at):
            write(at, load_each(tiles, element))

    def trim(self, staged: Iterable[Domain]) -> None:
        """Threads may outnumber a tile's columns. Staged loops have the tile's true shape."""
        for domain in staged:
            axes = self.tiles.staging(domain).axes
            self.shape = tuple(extent for extent, _ in axes[-len(self.shape) :])

    def by_loops_of(self, domain: Domain) -> Cover:
        return Cover(self.in_shared(self.shape), self._own_loops(domain, "unroll"))

    def in_shared(self, element: Indices) -> Indices:
        """Pointwise work keeps a transposed tile as it is loaded, so that loads can be vectors."""
        return element if self.tiles.along else element[::-1]

    @contextmanager
    def _own_loops(self, domain: Domain, steps_are: k.LoopKind) -> Iterator[Point]:
        link = self.tiles.staging(domain)
        outer = len(link.axes) - len(self.shape)
        own = domain.loops[outer:]
        threads, unrolled = ([n for n, kind in own if kind == one] for one in ("thread", "unroll"))
        with (
            self.b.forall(["n", *"m" * len(threads)], threads) as items,
            self.b.loops(["step"] * len(unrolled), unrolled, steps_are) as steps,
        ):
            indices = {"thread": iter(items), "unroll": iter(steps)}
            loops = (*self._at[:outer], *(next(indices[kind]) for _, kind in own))
            yield self.in_shared(self.b.indexer(loops)(link).indices[outer:]), loops
        self.b.statements[-1] = rewrite(self.b.statements[-1], without_division)

    def of_factor(
        self, sides: str, head: Expr, fastest: int | None, may_transpose: bool
    ) -> tuple[Cover, bool]:
        """A tile of two of the rows (i), the depth (k), the columns (j) and a `head` (d).

        Lanes go along the `fastest` loop, to coalesce. Also gives whether the tile is transposed.
        """
        loops = {"i": self.tiles.axes[0], "k": self.tiles.depth, "j": self.tiles.axes[1]}
        sizes = {x: head if x == "d" else product(self._extents(loops[x])) for x in sides}
        visited = sides[::-1] if fastest in loops.get(sides[0], [len(self._loops)]) else sides
        stored = visited if may_transpose else sides

        @contextmanager
        def forall() -> Iterator[Point]:
            with self.b.forall(visited, [sizes[x] for x in visited]) as indices:
                named = dict(zip(visited, indices, strict=True))
                element = tuple(named[x] for x in stored)
                last = (named.pop("d"),) if "d" in named else ()
                at = self._loops_at(tuple(named.values()), [loops[x] for x in named])
                yield element, (*at, *last)

        return Cover(tuple(sizes[x] for x in stored), forall()), stored != sides
