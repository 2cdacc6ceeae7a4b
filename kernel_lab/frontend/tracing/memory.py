"""What an array and its views have in common. Tensors never change, so a write makes a new one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from kernel_lab.frontend.tracing.layouts import Shape, Strides, dense
from kernel_lab.frontend.tracing.recorder import Recorder
from kernel_lab.frontend.tracing.windows import Bounds, Window, are_apart
from kernel_lab.ir import graph as g
from kernel_lab.ir.domain import Transform
from kernel_lab.ir.dtypes import BOOL, Array
from kernel_lab.ir.expr import FALSE, TRUE, ZERO, Expr

if TYPE_CHECKING:
    from kernel_lab.frontend.tracing.indexing import Places


class Layer(NamedTuple):
    """One assignment to a part of an array."""

    window: Window
    value: g.Tensor
    below: g.Tensor
    """The whole array before it."""
    hull: Bounds
    """Around this window and those of all the layers below."""


class Patch(NamedTuple):
    """One write, to all of a window or at some `places` in it."""

    window: Window
    values: g.Tensor
    places: Places | None = None
    op: str = "store"


@dataclass
class Writes:
    count: int = 0


class Memory:
    def __init__(self, recorder: Recorder, tensor: g.Tensor) -> None:
        self.recorder, self.tensor = recorder, tensor
        self.is_row_major = tensor.name not in recorder.transposed
        self.is_assigned, self.loops = False, tuple(recorder.loops)
        self.borrowed: Array | None = None
        """The plain array that it stands for."""
        self.patches: list[Patch] = []
        self._layers: list[Layer] = []
        self._writes, self._seen = Writes(), 0

    @property
    def root(self) -> Memory:
        return self

    @cached_property
    def strides(self) -> Strides | None:
        """The array's strides in NumPy, if they are known."""
        shape = self.tensor.shape
        return dense(shape, range(len(shape))) if self.is_row_major else None

    def lay_out(self, order: Sequence[int]) -> None:
        self.is_row_major = list(order) == sorted(order)
        self.strides = dense(self.tensor.shape, order)

    def set_strides(self, strides: Strides | None) -> None:
        self.is_row_major, self.strides = False, strides

    def may_share(self, other: Memory) -> None:
        """Record that this memory is a copy of `other`, where NumPy may have made a view."""
        self._writes, self._seen = other._writes, other.version

    @property
    def version(self) -> int:
        if self._seen != self._writes.count:
            raise self.recorder.refusal(
                "In NumPy this array may share memory with one that has been changed since. That "
                "depends on a layout which the trace does not know, as after a reshape of what was "
                "computed from a transpose. Take that view after the change, or .copy() it."
            )
        return self._seen

    def read(self, window: Window) -> g.Tensor:
        """Store-to-load forwarding: a recurrence over rows then needs none of the earlier rows."""
        whole = self.tensor
        for layer in reversed(self._layers) if window.parent else ():
            if layer.window.way is window.way:
                return layer.value
            if are_apart(layer.hull, window.bounds):
                whole = self._layers[0].below
                break
            if not are_apart(layer.window.bounds, window.bounds):
                break
            whole = layer.below
        return self.viewed(whole, window.way.transforms, window.shape)

    def write(self, window: Window, value: g.Tensor) -> None:
        """`y[1:] = v` becomes `where(pad(True, (1, 0)), pad(v, (1, 0)), y)`."""
        self.recorder.has_writes = self.root.is_assigned = True
        if ZERO not in window.shape:
            self._seen = self._writes.count = self.version + 1
            self.patches.append(Patch(window, value))
            self._overlay(window, value)

    def _overlay(self, window: Window, value: g.Tensor) -> None:
        r, old, back = self.recorder, self.tensor, window.way_back
        self.tensor = self.viewed(value, back, old.shape)
        if window.shows_everything:
            self._layers.clear()
            return
        if self._layers and self._layers[-1].window.way is window.way:
            old = self._layers.pop().below
        ends = zip(
            window.bounds, self._layers[-1].hull if self._layers else window.bounds, strict=True
        )
        hull = [(min(a[0], b[0]), max(a[1], b[1])) for a, b in ends]
        self._layers.append(Layer(window, value, old, hull))
        inside = r.add(g.Full, TRUE, dtype=BOOL, shape=value.shape)
        args = self.viewed(inside, back, old.shape, FALSE).name, self.tensor.name, old.name
        self.tensor = r.add(g.Pointwise, "where", dtype=old.dtype, shape=old.shape, args=args)

    def viewed(
        self, x: g.Tensor, steps: Sequence[Transform], shape: Shape, fill: Expr | None = None
    ) -> g.Tensor:
        if not steps:
            return x
        common = {"dtype": x.dtype, "shape": shape, "args": (x.name,)}
        return self.recorder.add(g.View, x.shape, tuple(steps), fill, name="", **common)


class Remapped(Memory):
    """A view that no transforms describe, such as a diagonal, or a row that data picks.

    It is read again whenever its source has changed, and what is written into it is passed on.
    """

    def __init__(
        self, source: Memory, read: Callable[[], g.Tensor], write: Callable[[g.Tensor], None]
    ) -> None:
        super().__init__(source.recorder, read())
        self._source, self._read, self._write = source, read, write
        self.borrowed = source.borrowed
        self.may_share(source)

    @property
    def root(self) -> Memory:
        return self._source.root

    @property
    def version(self) -> int:
        if self._seen != (latest := self._source.version):
            self.tensor, self._layers, self._seen = self._read(), [], latest
        return self._seen

    def write(self, window: Window, value: g.Tensor) -> None:
        self.recorder.has_writes = self.root.is_assigned = True
        if ZERO not in window.shape:
            _ = self.version
            self._overlay(window, value)
            self._write(self.tensor)
            self._seen = self._source.version
