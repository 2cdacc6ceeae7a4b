"""Kernel IR: what each block does. It prints as the tile language.

A module's body runs on the host, and each `Grid` in it is a launch.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

from kernel_lab.errors import Origin
from kernel_lab.ir.dtypes import INDEX
from kernel_lab.ir.expr import ONE, TRUE, ZERO, Buffer, Expr, Load, Op, Var, cast
from kernel_lab.target import WARP_SIZE

if TYPE_CHECKING:
    from kernel_lab.ir.operator import Operator

T = TypeVar("T")
Several: TypeAlias = T | tuple[T, ...]
"""One value, or a tuple with a value for each component of an operator's state."""


def components(several: Several[T] | None) -> tuple[T, ...]:
    return several if isinstance(several, tuple) else () if several is None else (several,)


def several(items: Iterable[T]) -> Any:
    """The inverse of `components`."""
    parts = tuple(items)
    return parts if len(parts) > 1 else next(iter(parts), None)


@dataclass(frozen=True)
class Stmt:
    origin: Origin | None = field(default=None, compare=False, repr=False, kw_only=True)


Body = tuple[Stmt, ...]

# Scalars and memory


@dataclass(frozen=True)
class Let(Stmt):
    """Binds a name for the rest of its block. A mutable variable starts with this value."""

    var: Var
    value: Expr


@dataclass(frozen=True)
class Assign(Stmt):
    target: Var
    value: Expr


@dataclass(frozen=True)
class Assert(Stmt):
    """On the host, a fact about the arguments: each call checks it, so passes may rely on it."""

    condition: Expr
    message: str = ""


@dataclass(frozen=True)
class Print(Stmt):
    """A line for each thread that gets here. `format` has a field for each value."""

    format: str
    values: tuple[Expr, ...] = ()


@dataclass(frozen=True)
class Alloc(Stmt):
    buffer: Buffer
    zeroed: bool = False
    fill: Expr | None = None
    """What each element of a fragment starts as."""


@dataclass(frozen=True)
class Alias(Stmt):
    """Places a shared buffer in an arena, `offset` of the arena's elements from its start."""

    buffer: Buffer
    arena: Buffer
    offset: Expr


@dataclass(frozen=True)
class Store(Stmt):
    buffer: Buffer
    indices: tuple[Expr, ...]
    value: Expr


@dataclass(frozen=True)
class Move(Stmt):
    """One aligned access to `lanes` neighbours. Where `mask` fails, zeros are moved."""

    buffer: Buffer
    indices: tuple[Expr, ...]
    source: Buffer
    source_indices: tuple[Expr, ...]
    lanes: int
    mask: Expr = TRUE


@dataclass(frozen=True)
class AsyncMove(Move):
    """A move from global to shared memory that skips the registers. `WaitCopies` waits for it."""


@dataclass(frozen=True)
class DivideRows(Stmt):
    """Divides each row of a local array by an element of another, in place."""

    values: Buffer
    divisors: Buffer

    def as_loop(self, row: Var, n: Var) -> For:
        """The statement's meaning, as a loop."""
        quotient = Op("divide", (Load(self.values, (row, n)), Load(self.divisors, (row,))))
        stmt: Stmt = Store(self.values, (row, n), quotient, origin=self.origin)
        along = For(n, self.values.shape[1], (stmt,), "unroll", origin=self.origin)
        return For(row, self.values.shape[0], (along,), "unroll", origin=self.origin)


# Control

LoopKind = Literal["serial", "unroll", "vector"]
MAX_STAGES = 8


@dataclass(frozen=True)
class For(Stmt):
    """A loop in one thread. The iterations of a `vector` loop are independent of each other."""

    var: Var
    stop: Expr
    body: Body
    kind: LoopKind = "serial"
    start: Expr = ZERO
    step: Expr = ONE
    stages: int = 1
    """With several stages, copies into shared tiles may start `stages - 1` trips ahead."""


@dataclass(frozen=True)
class While(Stmt):
    condition: Expr
    body: Body


@dataclass(frozen=True)
class If(Stmt):
    condition: Expr
    body: Body
    otherwise: Body = ()


Sync = Literal["steps", "shared", "explicit"]


@dataclass(frozen=True)
class Grid(Stmt):
    """A launch.

    With `sync="steps"` each statement finishes in the whole block before the next begins. With
    `"shared"` that holds for shared memory only, and with `"explicit"` only barriers order threads.
    """

    vars: tuple[Var, ...]
    extents: tuple[Expr, ...]
    threads: int
    body: Body
    sync: Sync = "steps"
    ordered: bool = False
    """Whether blocks start in the order of their indices, so that one may wait for an earlier."""
    cluster: int = 1
    """The blocks, neighbours on the last axis, that run at the same time and can exchange tiles."""
    name: str = ""
    """The name by which a `Relaunch` refers to this grid."""


@dataclass(frozen=True)
class Relaunch(Stmt):
    """Launches an earlier grid again. Each pair is one of its arrays, and the one to use now."""

    name: str
    reads: tuple[tuple[Buffer, Buffer], ...]
    writes: tuple[tuple[Buffer, Buffer], ...]

    @property
    def arrays(self) -> dict[Buffer, Buffer]:
        return dict((*self.reads, *self.writes))


@dataclass(frozen=True)
class Forall(Stmt):
    """Independent iterations, which the threads of a block share out."""

    vars: tuple[Var, ...]
    extents: tuple[Expr, ...]
    body: Body


@dataclass(frozen=True)
class Independent(Stmt):
    """One step, in which no thread touches what another writes. A forall leaves this behind."""

    body: Body


# Between threads


@dataclass(frozen=True)
class Barrier(Stmt):
    pass


@dataclass(frozen=True)
class WarpBarrier(Stmt):
    """Orders the lanes of each warp that reaches it, and nothing between warps."""


SHUFFLES = ("shuffle", "shuffle_up", "shuffle_down", "shuffle_xor", "warp_any")
ATOMICS = ("add", "max", "min", "exchange", "load", "store", "cas")


@dataclass(frozen=True)
class CommitCopies(Stmt):
    """Makes one group of the asynchronous moves that each thread has started since the last."""


@dataclass(frozen=True)
class WaitCopies(Stmt):
    """Each thread waits for its own groups, except for the `pending` latest ones."""

    pending: int = 0


@dataclass(frozen=True)
class LoadMatrices(Move):
    """A warp loads four 8 x 8 matrices of 16-bit floats, and each lane names one of their rows.

    Of each matrix, lane n gets the pair n % 4 of the row n // 4, or if `transposed` of that column.
    """

    transposed: bool = False
    by_columns: bool = False
    """Whether the middle two matrices change places, as suits the registers of a left factor."""


@dataclass(frozen=True)
class Mma(Stmt):
    """A warp adds the product of a 16 x 16 and a 16 x 8 matrix to `total`, on tensor cores.

    The regions are each lane's share of those, in local arrays: a pair from each 8 x 8 quarter or
    half, as `LoadMatrices` gives them. `right` is held transposed.
    """

    left: Region
    right: Region
    total: Region


@dataclass(frozen=True)
class Sleep(Stmt):
    """A thread that polls stands back, and leaves memory to those that it waits for."""

    nanoseconds: int


@dataclass(frozen=True)
class Shuffle(Stmt):
    """Binds `value` as another lane has it, within groups of `width` lanes."""

    var: Var
    mode: str
    value: Expr
    lane: Expr
    width: int


@dataclass(frozen=True)
class Atomic(Stmt):
    """Updates an element in one go, and binds what it held before."""

    var: Var | None
    op: str
    buffer: Buffer
    indices: tuple[Expr, ...]
    value: Expr | None
    expected: Expr | None = None
    """A compare-and-swap stores `value` only if the element has these bits."""


@dataclass(frozen=True)
class ClusterGather(Stmt):
    """A cluster's blocks meet, and `parts[n]` gets the shared tile `own` of block n."""

    own: Buffer
    parts: Buffer


@dataclass(frozen=True)
class ThreadScan(Stmt):
    """Scans each element of a local array across groups of `threads` threads, `stride` apart.

    On return `values` holds what the earlier threads had, combined, and `totals` what all had.
    Without `totals` it is a reduction, and `values` gets what all had. Each `stride` threads are
    so many `copies` of one another, and only the first copy is read.
    """

    values: Several[Buffer]
    totals: Several[Buffer] | None
    op: str | Operator
    threads: int
    stride: int = 1
    copies: int = 1
    reverse: bool = False

    @property
    def is_in_a_warp(self) -> bool:
        return fits_a_warp(self.threads, self.stride)


def fits_a_warp(threads: int, stride: int) -> bool:
    return WARP_SIZE % (threads * stride) == 0


# Whole tiles


@dataclass(frozen=True)
class Span:
    start: Expr
    stop: Expr


@dataclass(frozen=True)
class Region:
    """Part of a buffer: each axis has one index, or a span of them."""

    buffer: Buffer
    axes: tuple[Expr | Span, ...]

    @staticmethod
    def whole(buffer: Buffer) -> Region:
        return Region(buffer, tuple(Span(ZERO, extent) for extent in buffer.shape))

    @property
    def shape(self) -> tuple[Expr, ...]:
        return tuple(axis.stop - axis.start for axis in self.axes if isinstance(axis, Span))

    def at(self, position: tuple[Expr, ...]) -> tuple[Expr, ...]:
        """The buffer's indices for a position within the region."""
        rest = iter(position)
        return tuple(a.start + next(rest) if isinstance(a, Span) else a for a in self.axes)


@dataclass(frozen=True)
class Copy(Stmt):
    """Reads 0 past the edge of a tensor, and drops writes past it."""

    source: Region
    target: Region

    @staticmethod
    def whole(source: Buffer, target: Buffer) -> Copy:
        return Copy(Region.whole(source), Region.whole(target))


@dataclass(frozen=True)
class Scan(Stmt):
    """Scans in place, from `carry`, which has an element for each line and gets its total."""

    tile: Several[Region]
    axis: int
    op: str | Operator = "add"
    exclusive: bool = False
    reverse: bool = False
    carry: Several[Buffer] | None = None


@dataclass(frozen=True)
class Reduce(Stmt):
    """Combines values in any order: a whole region, or one from each thread, into `var`.

    With `out` it binds no `var`, and combines each line of the tiles `source` along `axis`.
    """

    var: Var | None
    op: str | Operator
    source: Region | Expr | Several[Buffer]
    axis: int = 0
    out: Several[Buffer] | None = None


@dataclass(frozen=True)
class Dot(Stmt):
    """Adds the matrix product of two tiles to `total`."""

    left: Buffer
    right: Buffer
    total: Buffer
    transposed: tuple[bool, bool] = (False, False)
    """For each factor, whether its buffer holds the transpose."""

    @property
    def depth(self) -> Expr:
        return self.right.shape[self.transposed[1]]

    def of_left(self, i: Expr, k: Expr) -> Load:
        return Load(self.left, (k, i) if self.transposed[0] else (i, k))

    def of_right(self, k: Expr, j: Expr) -> Load:
        return Load(self.right, (j, k) if self.transposed[1] else (k, j))

    def as_forall(self, i: Var, j: Var, k: Var) -> Forall:
        """The statement's meaning, as a forall."""
        return _summed(self, (i, j, k), self.depth, self.of_left(i, k), self.of_right(k, j))


@dataclass(frozen=True)
class WarpDot(Stmt):
    """Adds `left @ right.T` to `total`. Each warp holds what it needs of the three fragments."""

    left: Region
    right: Buffer
    total: Buffer

    def as_forall(self, i: Var, j: Var, k: Var) -> Forall:
        """The statement's meaning, as a forall."""
        factors = Load(self.left.buffer, self.left.at((i, k))), Load(self.right, (j, k))
        return _summed(self, (i, j, k), self.right.shape[1], *factors)


def _summed(dot: Dot | WarpDot, at: tuple[Var, ...], depth: Expr, a: Expr, b: Expr) -> Forall:
    i, j, k = at
    total = Load(dot.total, (i, j))
    term = cast(a, total.dtype) * cast(b, total.dtype)
    add = Store(dot.total, (i, j), total + term, origin=dot.origin)
    loop = For(k, depth, (add,), origin=dot.origin)
    return Forall((i, j), dot.total.shape, (loop,), origin=dot.origin)


@dataclass(frozen=True)
class LookBack(Stmt):
    """Replaces `totals` by the total of the blocks before this one, on the grid's first axis."""

    totals: Several[Buffer]
    op: str | Operator = "add"
    window: int = 16
    """The fewest earlier blocks whose totals are read in one round trip to memory."""
    delay: int = 0
    backoff: int = 400
    """The nanoseconds that a block sleeps before its first poll, and after one in vain."""


COMBINING = (Scan, Reduce, LookBack, ThreadScan)
"""The statements that leave the order of their operations open."""
COLLECTIVE = (Forall, Copy, Dot, WarpDot, ClusterGather, *COMBINING)
"""The statements that are the whole block's work."""


def tiles_of(stmt: Stmt) -> tuple[Buffer, ...]:
    """What a scan or a reduction along an axis works on."""
    if isinstance(stmt, Scan):
        return tuple(region.buffer for region in components(stmt.tile))
    sources = components(stmt.source) if isinstance(stmt, Reduce) else ()
    return tuple(source for source in sources if isinstance(source, Buffer))


def totals_of(stmt: Stmt) -> list[tuple[Buffer, int, Buffer]]:
    """For each component: a tile, an axis, and the buffer that gets the totals along it."""
    if not isinstance(stmt, Scan | Reduce):
        return []
    totals = components(stmt.carry if isinstance(stmt, Scan) else stmt.out)
    return [(tile, stmt.axis, own) for tile, own in zip(tiles_of(stmt), totals, strict=False)]


Role = Literal["In", "Out", "InOut"]


@dataclass(frozen=True)
class Param:
    """An array argument. An `Out` starts undefined, and all of it must be written."""

    buffer: Buffer
    role: Role
    aligned: bool = True
    """Whether its address is a multiple of the widest vector."""

    @property
    def name(self) -> str:
        return self.buffer.name


@dataclass(frozen=True)
class Module:
    name: str
    params: tuple[Param | Var, ...]
    body: Body
    target: str = ""
    index: str = "int32"
    """The type that a device holds indices in."""

    @property
    def arrays(self) -> tuple[Param, ...]:
        return tuple(param for param in self.params if isinstance(param, Param))

    @property
    def symbols(self) -> tuple[Var, ...]:
        """The named extents."""
        found = {var for p in self.arrays for extent in p.buffer.shape for var in extent.variables}
        return tuple(sorted(found - set(self.params), key=lambda var: var.name))

    def storable(self, dtype: str) -> str:
        """The type that memory holds such a value in."""
        return self.index if dtype == INDEX else dtype

    def __str__(self) -> str:
        from kernel_lab.ir.kernel_printer import module_lines

        return "".join(f"{line.text}\n" for line in module_lines(self))
