"""A call as an operator sees it: tensors and floats go in, and new tensors come out."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from kernel_lab.driver.compile import translate_call
from kernel_lab.driver.jit import Jit, kind_of
from kernel_lab.driver.nests import is_constant, is_nest
from kernel_lab.driver.nests import leaves as leaves_like
from kernel_lab.driver.program import compilation_of
from kernel_lab.driver.specialization import stated
from kernel_lab.driver.translation import Translation
from kernel_lab.errors import Error
from kernel_lab.frontend.specs import spec
from kernel_lab.ir import graph as g
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import Buffer, Const, Expr, Op, Var
from kernel_lab.runtime.tensors import Tensors, dtype_of, import_torch
from kernel_lab.support.trees import leaves_of, like, map_leaves


class Interface(NamedTuple):
    """What a schema and its caller must know. Shapes do not change it."""

    written: tuple[int, ...]
    """Positions among the call's leaves."""
    results: tuple[tuple[str, int], ...]
    """The dtype and the rank of each new array."""
    structure: Any
    """What the call returns, with positions among the new arrays and then the written leaves."""


class Changed(Error):
    """The function no longer has the interface that its operator was chosen for."""


class Call:
    """The form of a call. It keeps the constants, and neither the tensors nor the floats."""

    interface: Interface

    def __init__(
        self, function: Jit, backward: Jit | None, args: Sequence[Any], named: Mapping[str, Any]
    ) -> None:
        self.function, self.backward, self._torch = function, backward, import_torch()
        self._leaves: list[Any] = []
        self._nest = (
            [self._outline(value) for value in args],
            {key: self._outline(value) for key, value in named.items()},
        )
        self.positions = [n for n, leaf in enumerate(self._leaves) if self._is_operand(leaf)]
        """The positions of the leaves that are the operator's operands."""

    def _is_operand(self, leaf: Any) -> bool:
        return type(leaf) is float or isinstance(leaf, self._torch.Tensor | self._torch.SymFloat)

    def _outline(self, value: Any) -> Any:
        if isinstance(value, self._torch.SymInt):
            value = int(value)
        elif isinstance(value, self._torch.Size):
            value = tuple(map(int, value))
        if isinstance(value, dict):
            return {key: self._outline(item) for key, item in value.items()}
        if is_nest(value) or (isinstance(value, tuple) and not is_constant(value)):
            return like(value, [*map(self._outline, value)])
        self._leaves.append(value)
        return len(self._leaves) - 1

    def take_operands(self) -> list[Any]:
        operands = [self._leaves[n] for n in self.positions]
        self._leaves = self.leaves([None] * len(operands))
        return operands

    def leaves(self, operands: Iterable[Any]) -> list[Any]:
        filled = dict(zip(self.positions, operands, strict=True))
        return [filled.get(n, leaf) for n, leaf in enumerate(self._leaves)]

    def arguments(self, leaves: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        args, named = map_leaves(self._nest, leaves.__getitem__)
        return args, named

    def kind(self, operands: Sequence[Any]) -> object:
        """A key that is equal for calls that are likely to have the same interface."""
        leaves = self.leaves(operands)
        kinds = ((getattr(x, "dtype", type(x)), getattr(x, "ndim", None)) for x in leaves)
        return repr(self._nest), *kinds

    def is_like(self, other: Call) -> bool:
        def identity(call: Call) -> object:
            # The bound copies of one method share their programs.
            owners = [id(jit._programs) for jit in (call.function, call.backward) if jit]
            return owners, call._nest, [*map(kind_of, call._leaves)], call.interface

        has_only_constants = all(map(is_constant, (*self._leaves, *other._leaves)))
        return has_only_constants and identity(self) == identity(other)

    def by_leaf(self, gradients: Any) -> dict[int, Any]:
        """Flatten what a backward function returned: for each argument, None or a nest like it."""
        args, named = self._nest
        nests = [*args, *named.values()]
        if len(nests) == 1 and not (isinstance(gradients, tuple) and len(gradients) == 1):
            gradients = (gradients,)
        if not isinstance(gradients, tuple | list) or len(gradients) != len(nests):
            raise Error(
                f"backward= must return a gradient, or None, for each of {len(nests)} arguments."
            )
        found: dict[int, Any] = {}
        for nest, gradient in zip(nests, gradients, strict=True):
            if gradient is not None:
                own = leaves_like(map_leaves(nest, str), gradient, "A gradient of backward=")
                found |= zip(leaves_of(nest), own, strict=True)
        return found

    def run(self, operands: Sequence[Any]) -> list[Any]:
        """The new tensors."""
        tensors = Tensors(operands)
        with tensors.current():
            leaves = self.leaves(map(tensors.as_array, operands))
            args, named = self.arguments(leaves)
            program = self.function._program(*args, **named)
            if compilation_of(program).translation.depends_on_layouts:
                program = program.specialize(*args, *named.values())
            translation = compilation_of(program).translation
            if self._interface(translation, leaves) != self.interface:
                raise Changed(
                    f"Something that {program.name} uses has changed what it returns or writes, "
                    "since PyTorch traced it. Compile, trace or export the caller again."
                )
            returned = program.run(*args, *named.values())
            for position in self.interface.written:
                tensors.write_back(leaves[position])
            made = dict(zip(leaves_of(self.interface.structure), leaves_of(returned), strict=True))
            return [tensors.as_tensor(made[n]) for n in range(len(self.interface.results))]

    # Without data

    def describe(self, operands: Sequence[Any]) -> tuple[Translation, Interface, list[Any]]:
        """The call's interface, with the shape of each new array.

        A size that PyTorch leaves open stays open, if the function can be traced with its name.
        """
        tensors = [x for x in operands if isinstance(x, self._torch.Tensor)]
        sizes = (size for tensor in tensors for size in tensor.shape)
        symbols = dict.fromkeys(str(n) for n in sizes if isinstance(n, self._torch.SymInt))
        if names := {symbol: f"size{n}" for n, symbol in enumerate(symbols)}:
            with suppress(Error):
                return self._describe(operands, lambda size: names.get(str(size)) or int(size))
        return self._describe(operands, int)

    def _describe(
        self, operands: Sequence[Any], extent: Callable[[Any], int | str], has_layouts: bool = False
    ) -> tuple[Translation, Interface, list[Any]]:
        def described(value: Any) -> Any:
            if not isinstance(value, self._torch.Tensor):
                return 1.0
            made = spec(tuple(map(extent, value.shape)), dtype_of(value))
            if not has_layouts or value.is_contiguous():
                return made
            return replace(made, strides=tuple(map(int, value.stride())))

        leaves = self.leaves(map(described, operands))
        translation = translate_call(self.function._traced, *self.arguments(leaves))
        if translation.depends_on_layouts and not has_layouts:
            return self._describe(operands, int, has_layouts=True)
        real = dict(zip(map(id, leaves), self.leaves(operands), strict=True))
        sizes = {
            symbol: size
            for slot, value in self._slots(translation, leaves)
            if isinstance(slot, k.Param) and hasattr(value, "shape")
            for symbol, size in zip(slot.buffer.shape, real[id(value)].shape, strict=True)
            if isinstance(symbol, Var)
        }
        on_sizes = functools.partial(self._evaluate, sizes=sizes)
        facts = stated(translation.ir) if isinstance(translation.ir, g.Graph) else ()
        if not all(map(on_sizes, facts)):
            raise Error("These sizes are not those that the trace assumed.")
        shapes = [[*map(on_sizes, new.shape)] for new in self._new(translation, leaves)]
        return translation, self._interface(translation, leaves), shapes

    def _evaluate(self, expr: Expr, sizes: Mapping[Var, Any]) -> Any:
        """Evaluate on PyTorch's symbols, where a comparison adds a guard."""
        extremes = {"maximum": self._torch.sym_max, "minimum": self._torch.sym_min}
        match expr:
            case Const(value):
                return value
            case Var() if expr in sizes:
                return sizes[expr]
            case Op(name, args) if apply := _ON_SIZES.get(name) or extremes.get(name):
                return apply(*(self._evaluate(arg, sizes) for arg in args))
        raise Error(f"The size {expr} does not follow from the tensors' shapes.")

    def _slots(self, translation: Translation, leaves: Sequence[Any]) -> list[tuple[Any, Any]]:
        args, named = self.arguments(leaves)
        values = translation.callee.flattened((*args, *named.values()))
        return [*zip(translation.signature.filled_by(values).values(), values, strict=True)]

    def _new(self, translation: Translation, leaves: Sequence[Any]) -> list[g.Tensor | Buffer]:
        if isinstance(ir := translation.ir, g.Graph):
            updates = translation.updates.values()
            return [ir[name] for n, name in enumerate(ir.results) if n not in updates]
        given = [slot for slot, _ in self._slots(translation, leaves)]
        return [param.buffer for param in ir.arrays if param not in given]

    def _interface(self, translation: Translation, leaves: Sequence[Any]) -> Interface:
        positions = {id(leaf): n for n, leaf in enumerate(leaves)}
        written = {
            slot.name: positions[id(value)]
            for slot, value in self._slots(translation, leaves)
            if getattr(slot, "role", "In") != "In"
        }
        results = tuple((new.dtype, len(new.shape)) for new in self._new(translation, leaves))
        structure: Any = k.several(range(len(results)))
        if isinstance(ir := translation.ir, g.Graph):
            updated = [translation.updates[name] for name in written]
            order = [n for n in range(len(ir.results)) if n not in updated] + updated
            places = {n: place for place, n in enumerate(order)}
            structure = map_leaves(translation.structure, places.get)
        return Interface(tuple(written.values()), results, structure)


_ON_SIZES: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "logical_and": operator.and_,
    "logical_or": operator.or_,
}
