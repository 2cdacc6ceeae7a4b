"""Graph IR: tensors, each made by one operation from earlier ones, which it names in `args`.

A tensor's shape is its logical domain. A `View` also has a root domain, which is its operand's
shape. Scheduling gives every tensor a `domain` that leads on from the logical axes to the loops.

Every element is a value of its tensor's dtype. An operation on 16-bit floats works in float32 and
rounds its result, so a tensor is the same whether it is stored, kept in a register or recomputed.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from kernel_lab.errors import Origin
from kernel_lab.ir.config import Config
from kernel_lab.ir.domain import Broadcast, Domain, Resize, Transform, axes_of
from kernel_lab.ir.dtypes import Array
from kernel_lab.ir.expr import ONE, ZERO, Bitcast, Expr, Var, apply, cast, ceildiv, product, select
from kernel_lab.ir.polynomial import normalize

if TYPE_CHECKING:
    from kernel_lab.ir.operator import Operator

T = TypeVar("T")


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

    @property
    def scheduled(self) -> Domain:
        """The tensor's domain, for a pass that runs after it has been given one."""
        assert self.domain
        return self.domain

    @property
    def stored_shape(self) -> tuple[Expr, ...]:
        """The shape of the array that the tensor leaves in memory."""
        return self.shape

    @property
    def operands(self) -> tuple[str, ...]:
        """The `args` that reach it in registers, and so follow its loops."""
        return self.args


@dataclass(frozen=True)
class Argument(Tensor):
    aligned: bool = True


@dataclass(frozen=True)
class Captured(Tensor):
    """An array that the function used without being given it."""

    values: Array = field(compare=False, repr=False)

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self.values.ravel().view("uint8").data).digest()


@dataclass(frozen=True)
class Full(Tensor):
    value: Expr


@dataclass(frozen=True)
class Iota(Tensor):
    """Each element's own position along an axis."""

    axis: int


@dataclass(frozen=True)
class Pointwise(Tensor):
    """A scalar operation, `where`, `astype`, `bitcast` or `fma`, on operands of its own shape."""

    op: str
    rounded: bool = False
    """Whether it must be the same number wherever it is used or computed. See `pin_roundings`."""

    def applied(self, args: Sequence[Expr]) -> Expr:
        """One element, from one of each operand. A 16-bit result is yet to be rounded."""
        match self.op:
            case "astype":
                return cast(args[0], self.dtype)
            case "bitcast":
                return Bitcast(args[0], self.dtype)
            case "where":
                return select(*args)
            case "fma":
                return apply("rounded", args[0] * args[1] + args[2])
        value = apply(self.op, *args)
        return apply("rounded", value) if self.rounded else value


@dataclass(frozen=True)
class InBounds(Tensor):
    """An index into an axis of `extent`, counted from its start. Any other is an error."""

    extent: Expr
    message: str = ""

    @property
    def complaint(self) -> str:
        return self.message or f"An index is out of range for an axis of size {self.extent}."


@dataclass(frozen=True)
class View(Tensor):
    """Its operand's elements, rearranged. Where a resize grows, `fill` stands in the border."""

    root: tuple[Expr, ...]
    transforms: tuple[Transform, ...]
    fill: Expr | None = None

    def from_root(self, then: Domain | None = None) -> Domain:
        """The way from its operand's axes to its own, and `then` on from there."""
        return Domain.of(axes_of(self.root), self.transforms, then)

    @property
    def broadcasts(self) -> bool:
        """Whether one element of its operand lands in several places."""
        return any(isinstance(t, Broadcast) and t.extent is not ONE for t in self.transforms)


@dataclass(frozen=True)
class Join(Tensor):
    """Its first operand before `boundary` and its second from there on: a concatenation."""

    axis: int
    boundary: Expr


@dataclass(frozen=True)
class Accumulate(Tensor):
    """A scan. That of a tuple takes an operand for each component, and has a tensor for each."""

    op: str | Operator
    axis: int
    exclusive: bool = False
    reverse: bool = False
    component: int = 0


@dataclass(frozen=True)
class Reduction(Tensor):
    op: str | Operator
    axes: tuple[int, ...]
    keepdims: bool = False
    component: int = 0


@dataclass(frozen=True, kw_only=True)
class Attention(Reduction):
    """The sum of its second operand, weighted by the softmax of its first, in one trip along both.

    Both have the shape of the terms. The scores are the same along `columns`, and the values along
    `rows`. Each `exp(score - maximum)` is rounded to `weights`, and the division comes last.
    """

    rows: tuple[int, ...]
    columns: tuple[int, ...]
    weights: str


@dataclass(frozen=True)
class InnerProduct(Tensor):
    """The sum of the products of its operands over their last axis, which it lacks.

    Unlike a reduction it has no loops of its own. An `Attention` makes each tile where it needs it.
    """


Anchor = Accumulate | Reduction
"""What a kernel is built around. Its loops are chosen for these, and the other tensors follow."""


@dataclass(frozen=True)
class Read(Tensor):
    """Brings an array from memory into a kernel: through a shared tile, if it is `staged`.

    A gather reads it `at` other indices than its own. Those are expressions of its own `position`s
    and of its index operands, which follow the array in `args` and have the gather's shape.
    """

    staged: bool = False
    at: tuple[Expr, ...] = ()

    @property
    def operands(self) -> tuple[str, ...]:
        return self.args[1:]

    def meanings(self, indices: Sequence[T], operands: Sequence[T]) -> dict[Var, T]:
        """What the variables in `at` stand for, at one element."""
        own = {position(n): index for n, index in enumerate(indices)}
        return own | {index_operand(n): value for n, value in enumerate(operands)}


def position(axis: int) -> Var:
    return Var(f"#{axis}")


def index_operand(number: int | str) -> Var:
    return Var(f"${number}")


@dataclass(frozen=True)
class Fetch(Tensor):
    """Takes the result of a scan or a reduction from where its own kernel keeps it.

    That is a thread's registers, or shared memory if it is `staged`. There the whole line is kept,
    or `only` the one position that is needed.
    """

    staged: bool = False
    only: Expr | None = None

    @property
    def operands(self) -> tuple[str, ...]:
        return ()


@dataclass(frozen=True)
class Write(Tensor):
    """Leaves its operand in memory, as a result or for a later kernel."""

    staged: bool = False


SCATTERS = {"add": "add", "maximum": "max", "minimum": "min"}
"""The operators that a scatter can have, each with its atomic."""


@dataclass(frozen=True, kw_only=True)
class Scatter(Write):
    """Combines each element of its first operand into the place that its second one names.

    It has its operands' shape, since its loops go over those. What it leaves in memory is an array
    of `size` elements, which start as the identity of `op`. Only a gather can read that.
    """

    op: str
    size: Expr

    @property
    def stored_shape(self) -> tuple[Expr, ...]:
        return (self.size,)


@dataclass(frozen=True, kw_only=True)
class Update(Scatter):
    """A scatter into an argument's own memory, of the shape `whole`. A negative offset is dropped.

    Its `args` start with that argument, or with the update before it. Its `op` may be "store", and
    then no two offsets are equal. It runs after all kernels that read the argument.
    """

    whole: tuple[Expr, ...]

    @property
    def stored_shape(self) -> tuple[Expr, ...]:
        return self.whole

    @property
    def operands(self) -> tuple[str, ...]:
        return self.args[1:]


@dataclass(frozen=True, kw_only=True)
class PartialTotals(Write):
    """Combines each column of its operand over groups of so many `rows`, as a block passes them.

    It has its operand's shape, whose leading axes are the rows. It leaves a row for each group.
    """

    op: str
    rows: int

    @property
    def stored_shape(self) -> tuple[Expr, ...]:
        groups = normalize(ceildiv(product(self.shape[:-1]), self.rows))
        return groups, *[ONE] * (len(self.shape) - 2), self.shape[-1]


@dataclass(frozen=True, kw_only=True)
class Repeated(Write):
    """What the kernel of the write `like` gives, if it reads `args` in place of its own `arrays`.

    It belongs to no kernel, and runs after the one with the number `after`.
    """

    like: str
    arrays: tuple[str, ...]
    after: int
    is_update: bool = False


@dataclass(frozen=True)
class Loop:
    """All that depends on its `trip` or on its state is computed again on each trip."""

    trip: Var
    trips: Expr
    path: tuple[int, ...]
    """An odd number for each loop around it, and its own. Later loops have greater ones."""


@dataclass(frozen=True)
class Previous(Tensor):
    """An array with a loop's state from the trip before. It is undefined on the first trip."""

    loop: Loop


@dataclass(frozen=True, kw_only=True)
class LoopWrite(Write):
    """What leaves a trip: the next trip's `state`, a `row` of a stack, or else the last state."""

    loop: Loop
    state: str = ""
    row: Expr | None = None

    @property
    def stored_shape(self) -> tuple[Expr, ...]:
        return (self.loop.trips, *self.shape) if self.row else self.shape


@dataclass(frozen=True)
class KernelSchedule:
    """What is decided for one kernel, beyond what its tensors' domains say."""

    strategy: str = ""
    threads: int = 0
    """A block's threads, if thread loops are a forall. A fragment has a thread for each trip."""
    totals: Domain | None = None
    """Where lines are cut into chunks: the loops over their totals, from [outer, chunks, inner]."""
    is_persistent: bool = False
    """Whether a block keeps whole lines on the chip, for several scans and reductions in turn."""
    held: tuple[str, ...] = ()
    """The tensors that a persistent kernel keeps between phases. Others are computed again."""
    config: Config | None = None
    """What `configure` chose. `schedule` writes it as loops, and fills in the fields above."""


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

    @cached_property
    def users(self) -> Mapping[str, Sequence[Tensor]]:
        """The consumers of each tensor, once for each time that they name it."""
        found: dict[str, list[Tensor]] = {tensor.name: [] for tensor in self.tensors}
        for tensor in self.tensors:
            for name in tensor.args:
                found[name].append(tensor)
        return found

    def replacing(self, steps: Mapping[str, Sequence[Tensor]]) -> Graph:
        """Replace each tensor that is named by a list of tensors, which may be empty."""
        tensors = (new for old in self.tensors for new in steps.get(old.name, [old]))
        return replace(self, tensors=tuple(tensors)) if steps else self

    @cached_property
    def symbols(self) -> tuple[Var, ...]:
        """The named extents."""
        shapes = (tensor.shape for tensor in self.tensors if isinstance(tensor, Argument))
        return tuple(dict.fromkeys(n for shape in shapes for n in shape if isinstance(n, Var)))

    @cached_property
    def loops(self) -> tuple[Loop, ...]:
        return tuple(dict.fromkeys(t.loop for t in self.tensors if isinstance(t, LoopWrite)))

    @property
    def operators(self) -> list[Operator]:
        ops = (anchor.op for anchor in anchors_of(self.tensors))
        return list(dict.fromkeys(op for op in ops if not isinstance(op, str)))

    @cached_property
    def segments(self) -> tuple[tuple[Tensor, ...], ...]:
        """The tensors of each kernel, producers first."""
        members: list[list[Tensor]] = [[] for _ in self.kernels]
        for tensor in self.tensors:
            if tensor.kernel is not None:
                members[tensor.kernel].append(tensor)
        return tuple(map(tuple, members))

    def updated_by(self, tensor: Tensor) -> str:
        """The argument at the start of a chain of updates."""
        return self.updated_by(self[tensor.args[0]]) if is_update(tensor) else tensor.name

    def is_persistent(self, tensor: Tensor) -> bool:
        return tensor.kernel is not None and self.kernels[tensor.kernel].is_persistent

    def kind_of(self, anchor: Anchor) -> object:
        """A key that is equal for anchors that can run side by side, as components of one operator.

        An exclusive sum starts with an identity that is not its neutral value, so it goes alone.
        """
        if isinstance(anchor, Accumulate) and anchor.exclusive:
            return work_of(anchor)
        return self[anchor.args[0]].shape, along(anchor), flags_of(anchor)

    def operand_domain(self, tensor: Tensor) -> Domain:
        """The way from the axes of a tensor's operands to its loops."""
        if isinstance(tensor, View):
            return tensor.from_root(then=tensor.scheduled)
        if isinstance(tensor, InnerProduct):
            return Domain.of(axes_of(self[tensor.args[0]].shape), tensor.scheduled.transforms)
        if not isinstance(tensor, Reduction):
            return tensor.scheduled
        operand = self[tensor.args[0]]
        if self.is_persistent(tensor):
            return [*tensor.scheduled.links()][len(onto_operand(tensor, operand.shape))]
        return operand.scheduled

    def __str__(self) -> str:
        from kernel_lab.ir.graph_printer import graph_lines

        return "".join(f"{line.text}\n" for line in graph_lines(self))


def is_update(tensor: Tensor) -> bool:
    return isinstance(tensor, Update) or (isinstance(tensor, Repeated) and tensor.is_update)


def anchors_of(tensors: Iterable[Tensor]) -> list[Anchor]:
    return [tensor for tensor in tensors if isinstance(tensor, Anchor)]


def anchor_of(segment: Iterable[Tensor]) -> Anchor | None:
    """A kernel's first scan or reduction."""
    return next((tensor for tensor in segment if isinstance(tensor, Anchor)), None)


def work_of(anchor: Anchor) -> object:
    """A key that is equal for the components of one scan or reduction."""
    if isinstance(anchor, Accumulate):
        return anchor.op, anchor.args, anchor.axis, anchor.exclusive, anchor.reverse
    return anchor.op, anchor.args, anchor.axes


def commutes(anchor: Anchor) -> bool:
    return isinstance(anchor.op, str) or anchor.op.commutes


def along(anchor: Anchor) -> tuple[int, ...]:
    """The axes of its operand that a scan or a reduction combines."""
    return (anchor.axis,) if isinstance(anchor, Accumulate) else anchor.axes


def onto_operand(anchor: Anchor, shape: Sequence[Expr]) -> list[Transform]:
    """The transforms from a result's axes to its operand's. A total stands first in its line."""
    if isinstance(anchor, Accumulate):
        return []
    restored = [] if anchor.keepdims else map(Broadcast, anchor.axes)
    return [*restored, *(Resize(n, ZERO, normalize(shape[n] - 1), True) for n in anchor.axes)]


def flags_of(anchor: Anchor) -> tuple[bool, ...]:
    return (anchor.exclusive, anchor.reverse) if isinstance(anchor, Accumulate) else ()


def around(rank: int, axes: tuple[int, ...]) -> tuple[list[int], list[int]]:
    """The other axes: those before the last of `axes`, and those after it."""
    return [n for n in range(max(axes)) if n not in axes], list(range(max(axes) + 1, rank))


def reduced_shape(shape: tuple[Expr, ...], axes: tuple[int, ...], keep: bool) -> tuple[Expr, ...]:
    kept = (ONE if axis in axes else n for axis, n in enumerate(shape) if keep or axis not in axes)
    return tuple(kept)
