"""Graph IR: tensors, each made by one operation from earlier ones, which it names in `args`.

A tensor's shape is its logical domain. A `View` also has a root domain, which is its operand's
shape. Scheduling gives every tensor a `domain` that leads on from the logical axes to the loops.

Every element is a value of its tensor's dtype. An operation on 16-bit floats works in float32 and
rounds its result, so a tensor is the same whether it is stored, kept in a register or recomputed.
"""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from kernel_lab.errors import Origin
from kernel_lab.ir.domain import Domain, Transform
from kernel_lab.ir.dtypes import Array
from kernel_lab.ir.expr import ONE, Expr, Var


@dataclass(frozen=True)
class Tensor:
    _: KW_ONLY
    name: str
    dtype: str
    shape: tuple[Expr, ...]
    args: tuple[str, ...] = ()
    kernel: int | None = None
    """The position of its kernel in `Graph.kernels`, once the graph is segmented."""
    domain: Domain | None = None
    cut: str = ""
    """Why it must go through memory, if a pass insists on that."""
    origin: Origin | None = field(default=None, compare=False, repr=False)

    @property
    def header(self) -> dict[str, Any]:
        """The keywords for another operation that takes this one's place."""
        return {key: getattr(self, key) for key in ("name", "dtype", "shape", "origin")}


@dataclass(frozen=True)
class Argument(Tensor):
    aligned: bool = True


@dataclass(frozen=True)
class Captured(Tensor):
    """An array that the function used without being given it."""

    values: Array = field(compare=False, repr=False)


@dataclass(frozen=True)
class Full(Tensor):
    value: Expr


@dataclass(frozen=True)
class Pointwise(Tensor):
    """A scalar operation, `where` or `astype`, on operands of this tensor's own shape."""

    op: str


@dataclass(frozen=True)
class View(Tensor):
    """Its operand's elements, rearranged. Where a resize grows, `fill` stands in the border."""

    root: tuple[Expr, ...]
    transforms: tuple[Transform, ...]
    fill: Expr | None = None


@dataclass(frozen=True)
class Join(Tensor):
    """Its first operand before `boundary` and its second from there on: a concatenation."""

    axis: int
    boundary: Expr


@dataclass(frozen=True)
class Accumulate(Tensor):
    op: str
    axis: int
    exclusive: bool = False
    reverse: bool = False


@dataclass(frozen=True)
class Reduction(Tensor):
    op: str
    axes: tuple[int, ...]
    keepdims: bool = False


@dataclass(frozen=True)
class Read(Tensor):
    """Brings an array into a kernel: through a shared tile, if it is `staged`."""

    staged: bool = False


@dataclass(frozen=True)
class Write(Tensor):
    """Leaves its operand in memory, as a result or for a later kernel."""


Crossing = Literal["", "load", "store"]


@dataclass(frozen=True)
class Tiling:
    """How threads cover a tile of a scan's `[scan, inner]` plane, or a reduction's.

    A thread's number counts `[team, warp, lane, across]`, and each team has a tile of its own.
    Positions along the scan count `[warp, round, lane, run]`, and columns `[across, width]`.
    """

    teams: int = 1
    warps: int = 1
    """Parts of a team that meet in shared memory."""
    lanes: int = 1
    """Threads that meet by shuffles."""
    across: int = 1
    rounds: int = 1
    run: int = 1
    """Neighbours along the scan that one thread holds."""
    width: int = 1
    """Neighbouring columns that one thread holds."""
    staged: bool = False
    """Whether a tile is one slab of memory, which gets to the threads through shared memory."""
    align: int = 1
    """Tiles start at a multiple of so many positions in memory, wherever their line starts."""
    skew: int = 1
    """Rows start anywhere among so many elements. Threads move them turned, from an aligned one."""
    crossed: Crossing = ""
    """The side, if any, whose memory runs along the scan though the threads lie across it."""

    @property
    def trades(self) -> bool:
        """Whether threads move other elements than they scan, and swap those in shared memory."""
        return self.staged or self.skew > 1 or bool(self.crossed)

    @property
    def team_size(self) -> int:
        return self.warps * self.lanes * self.across

    @property
    def threads(self) -> int:
        return self.teams * self.team_size

    @property
    def span(self) -> int:
        return self.warps * self.rounds * self.lanes * self.run

    @property
    def columns(self) -> int:
        return self.across * self.width


@dataclass(frozen=True)
class KernelSchedule:
    """What `schedule` decided for one segment of the graph."""

    strategy: str = ""
    tiling: Tiling = Tiling()
    chunks: int = 1
    """The pieces that a line is cut into, for different blocks to work on."""
    planes: int = 0
    """How many whole `[scan, inner]` planes a block takes, where those are small."""
    threads: int = 0

    @property
    def for_totals(self) -> KernelSchedule:
        """The same threads, set to work on the chunks' totals."""
        direct = replace(self.tiling, staged=False, align=1, skew=1, crossed="")
        return KernelSchedule(self.strategy, direct)


@dataclass(frozen=True)
class Graph:
    name: str
    params: tuple[str | Var, ...]
    """The names of the array arguments, and the scalar ones, in order."""
    tensors: tuple[Tensor, ...]
    results: tuple[str, ...]
    facts: tuple[Expr, ...] = ()
    kernels: tuple[KernelSchedule, ...] = ()
    index: str = "int32"

    @cached_property
    def _by_name(self) -> dict[str, Tensor]:
        return {tensor.name: tensor for tensor in self.tensors}

    def __getitem__(self, name: str) -> Tensor:
        return self._by_name[name]

    @property
    def symbols(self) -> tuple[Var, ...]:
        """The named extents."""
        shapes = (tensor.shape for tensor in self.tensors if isinstance(tensor, Argument))
        return tuple(dict.fromkeys(n for shape in shapes for n in shape if isinstance(n, Var)))

    @cached_property
    def segments(self) -> tuple[tuple[Tensor, ...], ...]:
        """The tensors of each kernel, producers first."""
        members: list[list[Tensor]] = [[] for _ in self.kernels]
        for tensor in self.tensors:
            if tensor.kernel is not None:
                members[tensor.kernel].append(tensor)
        return tuple(map(tuple, members))

    def __str__(self) -> str:
        from kernel_lab.ir.graph_printer import graph_lines

        return "".join(f"{line.text}\n" for line in graph_lines(self))


def anchor_of(segment: tuple[Tensor, ...]) -> Accumulate | Reduction | None:
    """The scan or reduction that a kernel is built around. It has at most one."""
    return next((t for t in segment if isinstance(t, Accumulate | Reduction)), None)


def reduced_shape(shape: tuple[Expr, ...], axes: tuple[int, ...], keep: bool) -> tuple[Expr, ...]:
    kept = (ONE if axis in axes else n for axis, n in enumerate(shape) if keep or axis not in axes)
    return tuple(kept)
