"""A program at several sizes: its own, and others for which one axis is stretched."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from kernel_lab.driver import specialization
from kernel_lab.driver.translation import Translation, translate
from kernel_lab.errors import Error
from kernel_lab.frontend.specs import Spec
from kernel_lab.ir.dtypes import itemsize
from kernel_lab.ir.evaluate import extents
from kernel_lab.ir.expr import Buffer, Const
from kernel_lab.ir.graph import Graph, Tensor
from kernel_lab.support.trees import leaves_of, map_leaves

ELEMENTS = (1 << 19, 1 << 22, 1 << 25)
"""The sizes of the largest array. The last is the most that every adapter binds."""
MAX_SIMULATED = 1 << 20
"""A tile kernel's right answer comes from the simulator, which is far slower than NumPy."""
_TERMS_AN_ELEMENT = 256
"""A matrix product's terms take time, though no memory."""


class Size(NamedTuple):
    translation: Translation
    scalars: Mapping[str, Any]

    @property
    def elements(self) -> int:
        ir = self.translation.ir
        shapes = {tensor.shape for tensor in ir.tensors} if isinstance(ir, Graph) else ()
        terms = max((math.prod(extents(shape, self.scalars)) for shape in shapes), default=0)
        return max(specialization.largest(ir, self.scalars), terms // _TERMS_AN_ELEMENT)

    @property
    def arguments(self) -> str:
        read, written = self._arrays()
        return ", ".join(f"{it.dtype}{list(self.shape_of(it))}" for it in read or written)

    @property
    def floor_bytes(self) -> int:
        """Each argument and each result, once."""
        read, written = self._arrays()
        return sum(math.prod(self.shape_of(it)) * itemsize(it.dtype) for it in (*read, *written))

    def _arrays(self) -> tuple[Sequence[Tensor | Buffer], Sequence[Tensor | Buffer]]:
        if isinstance(ir := self.translation.ir, Graph):
            arguments = [ir[name] for name in ir.params if isinstance(name, str)]
            return arguments, [ir[name] for name in ir.results]
        read = (it.buffer for it in ir.arrays if it.role == "In")
        return [*read], [it.buffer for it in ir.arrays if it.role != "In"]

    def shape_of(self, array: Tensor | Buffer) -> tuple[int, ...]:
        return extents(array.shape, self.scalars)


Stretch = Callable[[float], Size]
"""Multiplies one axis by a factor."""


def sizes_of(own: Size) -> list[Size]:
    """The sizes to offer, from the smallest to the largest."""
    most = max(ELEMENTS) if isinstance(own.translation.ir, Graph) else MAX_SIMULATED
    found = [own] if own.elements <= 2 * most else []
    for size in _stretched(own, [min(elements, most) for elements in ELEMENTS]):
        is_new = all(not 0.5 < size.elements / it.elements < 2 for it in found)
        found += [size] if is_new and size.elements <= 2 * most else []
    if not found:
        raise Error(
            f"The right answer is worked out for arrays of up to {2 * most:,} elements, and this "
            f"has {own.elements:,}. Compile for smaller arrays, or name an extent in kl.spec."
        )
    return sorted(found, key=lambda size: size.elements)


def _stretched(own: Size, wanted: list[int]) -> Iterator[Size]:
    """Near each wanted number of elements, along the first axis that the size follows."""
    if stretch := next((it for it in _stretches(own) if _is_linear(it, own)), None):
        yield from filter(None, (_tried(stretch, elements / own.elements) for elements in wanted))


def _stretches(own: Size) -> Iterator[Stretch]:
    """Named extents, and then the largest argument's axes from the outermost inward."""
    translation = own.translation
    yield from (partial(_with_extent, own, symbol.name) for symbol in translation.ir.symbols)
    # A tile kernel's grid need not follow the shapes that it was written for.
    if isinstance(translation.ir, Graph):
        specs = [leaf for leaf in leaves_of(dict(translation.given)) if isinstance(leaf, Spec)]
        shapes = [spec.extents for spec in specs]
        shape = max(shapes, key=lambda it: math.prod(extents(it, own.scalars)), default=())
        for axis, extent in enumerate(shape):
            if isinstance(extent, Const) and extent.value > 1:
                # Other arguments may share it as they broadcast, or as a batch.
                yield partial(_with_axis, own, axis - len(shape), extent)
                yield partial(_with_axis, own, axis, extent)


def _with_extent(own: Size, name: str, factor: float) -> Size:
    return own._replace(scalars={**own.scalars, name: _times(own.scalars[name], factor)})


def _with_axis(own: Size, axis: int, extent: Const, factor: float) -> Size:
    def stretched(leaf: Any) -> Any:
        shape = list(leaf.extents) if isinstance(leaf, Spec) else []
        if not -len(shape) <= axis < len(shape) or shape[axis] is not extent:
            return leaf
        shape[axis] = Const(_times(extent.value, factor))
        return replace(leaf, extents=tuple(shape))

    given = [map_leaves(value, stretched) for value in own.translation.given.values()]
    return own._replace(translation=translate(own.translation.callee, given))


def _times(extent: int, factor: float) -> int:
    """A whole multiple, where it grows, keeps whatever the extent is divisible by."""
    return extent * int(factor) if factor >= 1 else max(int(extent * factor), 1)


def _tried(stretch: Stretch, factor: float) -> Size | None:
    with suppress(Exception):  # The user's function may object to other shapes in any way.
        size = stretch(factor)
        return size if specialization.hold(size.translation.ir, size.scalars) else None
    return None


def _is_linear(stretch: Stretch, own: Size) -> bool:
    size = _tried(stretch, 4)
    return size is not None and 2 * own.elements < size.elements <= 8 * own.elements
