"""What the user gave, as IR: a NumPy function is traced, and a tile kernel is parsed."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from kernel_lab.analysis import laws
from kernel_lab.driver.arguments import Call, Signature, describe, shape_of
from kernel_lab.driver.nests import is_constant, is_nest, leaves, outline
from kernel_lab.errors import Error
from kernel_lab.frontend.source import Listing, listing_of
from kernel_lab.frontend.specs import Scalar, Spec
from kernel_lab.frontend.tiles.kernel import Kernel
from kernel_lab.frontend.tracing.trace import trace
from kernel_lab.ir import dtypes
from kernel_lab.ir import graph as g
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import Buffer
from kernel_lab.ir.names import identifier
from kernel_lab.ir.operator import Operator
from kernel_lab.ir.traversal import statements
from kernel_lab.passes.pipeline import are_equal
from kernel_lab.runtime import array_module
from kernel_lab.support.trees import leaves_of, map_leaves


@dataclass(frozen=True)
class Callee:
    """A function, and the names under which a program's arguments are passed to it."""

    function: Any
    positional: tuple[str, ...]
    keywords: tuple[str, ...] = ()
    constants: Mapping[str, Any] = field(default_factory=dict)
    """The arguments that are compiled in, and so need not be passed again."""
    nests: Mapping[str, Any] = field(default_factory=dict)
    """The outline of each argument that is a dict, a list or a tuple of arrays."""

    @staticmethod
    def of(function: Any, count: int, keywords: Sequence[str] = ()) -> Callee:
        if isinstance(function, k.Module):
            return Callee(function, tuple(param.name for param in function.params))
        if not callable(function):
            hint = " Give text to kl.parse first." if isinstance(function, str) else ""
            kind = type(function).__name__
            raise Error(f"kl.compile takes a function or kernel IR, not a {kind}.{hint}")
        names: list[str] = []
        for param in parameters_of(function):
            if param.kind in (param.POSITIONAL_ONLY, param.POSITIONAL_OR_KEYWORD):
                names.append(param.name)
            elif param.kind is param.VAR_POSITIONAL:
                names += [f"{param.name}_{n}" for n in range(count)]
        names += [f"argument_{n}" for n in range(len(names), count)]
        return Callee(function, tuple(names[:count]), tuple(keywords))

    @property
    def name(self) -> str:
        named = getattr(self.function, "func", self.function)
        return identifier(getattr(named, "__name__", getattr(named, "name", "")), "fn")

    @property
    def module(self) -> str:
        return getattr(getattr(self.function, "func", self.function), "__module__", None) or ""

    @property
    def is_kernel(self) -> bool:
        return isinstance(getattr(self.function, "func", self.function), Kernel | k.Module)

    @property
    def keys(self) -> list[str]:
        """The names of the program's own arguments. Those of a nest's leaves are their paths."""
        return leaves_of([self.nests.get(key, key) for key in (*self.positional, *self.keywords)])

    def taking(self, values: Sequence[Any]) -> Callee:
        pairs = zip((*self.positional, *self.keywords), values, strict=False)
        nests = {key: outline(x, key) for key, x in pairs if is_nest(x) and not self.is_kernel}
        return replace(self, nests=nests)

    def nested(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The function's arguments, from the program's."""
        outlines = {key: self.nests.get(key, key) for key in (*self.positional, *self.keywords)}
        return dict(map_leaves(outlines, values.__getitem__))

    def flattened(self, args: Sequence[Any]) -> Sequence[Any]:
        """The program's arguments, from the function's. The last constants may be left out."""
        if not self.nests or (len(args) == len(self.keys) and not any(map(is_nest, args))):
            return args
        keys = [*self.positional, *self.keywords]
        absent = [key for key in keys[::-1] if key in self.constants][: len(keys) - len(args)]
        if len(args) + len(absent) != len(keys):
            raise Error(
                f"{self.name} takes the arguments ({', '.join(keys)}), but got {len(args)}."
            )
        given = iter(args)
        values = {key: self.constants[key] if key in absent else next(given) for key in keys}
        return [x for key in keys for x in leaves(self.nests.get(key, key), values[key], key)]

    def unflattened(self, values: Sequence[Any]) -> Sequence[Any]:
        if not self.nests:
            return values
        return [*self.nested(dict(zip(self.keys, values, strict=True))).values()]

    def __call__(self, values: Mapping[str, Any]) -> Any:
        own = self.nested(values)
        named = {key: own[key] for key in self.keywords}
        returned = self.function(*(own[key] for key in self.positional), **named)
        for key, nest in self.nests.items():
            if map_leaves(own[key], id) != map_leaves(map_leaves(nest, values.get), id):
                raise Error(
                    f"{self.name} adds or replaces an entry of {key}, and a compiled function can "
                    "change only arrays. Assign into the array, as in entry[...] = new, or return "
                    "a new dict or list."
                )
        return returned

    def in_order(self, args: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Any]:
        """The program's arguments, in the order that it was compiled with."""
        if not named:
            return args and self.flattened(args)
        keys = (*self.positional, *self.keywords)[len(args) :]
        values = {key: self.constants[key] for key in keys if key in self.constants} | dict(named)
        if set(values) != set(keys):
            wanted = f"the keywords {', '.join(keys)}" if keys else "no more arguments"
            raise Error(f"{self.name} takes {wanted} here, and got {', '.join(named)}.")
        return self.flattened((*args, *(values[key] for key in keys)))


def parameters_of(function: Any) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (ValueError, TypeError):
        return []


@dataclass(frozen=True)
class Translation:
    callee: Callee
    given: Mapping[str, Any]
    """A description of each argument."""
    ir: g.Graph | k.Module
    signature: Signature
    structure: Any = None
    """What a NumPy function returns, with the position of a result in each array's place."""
    updates: Mapping[str, int] = field(default_factory=dict)
    """For each argument that the function changes, the position of the result to copy back."""
    depends_on_layouts: bool = False
    """Whether NumPy might make other views and copies, for arguments with other strides."""
    sample_scalars: Mapping[str, Any] | None = None
    """For a specialization: the extents and scalars of the call that it was first compiled for."""
    numbers: Mapping[str, Any] = field(default_factory=dict)
    """The constants that the function had by name: arguments, defaults, closure and globals."""

    def means_the_same(self, other: Translation) -> bool:
        is_same_nest = repr(self.structure) == repr(other.structure)
        return is_same_nest and self.updates == other.updates and are_equal(self.ir, other.ir)

    def assumes_layouts(self, call: Call) -> bool:
        """Whether it means for this call's arrays what it meant for those that it was traced on."""
        if not self.depends_on_layouts:
            return True
        specs = ((self.signature.slots[key], x) for key, x in self.given.items() if type(x) is Spec)
        return all(call.strides.get(slot.name) == x.strides for slot, x in specs)

    @property
    def is_stale(self) -> bool:
        """Whether the function would now give other IR."""
        return not self.means_the_same(translate(self.callee, list(self.given.values())))

    def require_lawful(self) -> None:
        """A lawless operator compiles, so that `check` can explain it, but it may not run."""
        for node in self.ir.tensors if isinstance(self.ir, g.Graph) else statements(self.ir.body):
            op = getattr(node, "op", None)
            if isinstance(op, Operator) and (cause := laws.refusal(op)):
                raise Error(cause, node.origin)

    @functools.cached_property
    def python(self) -> Listing | None:
        kernel = getattr(self.callee.function, "func", self.callee.function)
        return kernel.source.listing if isinstance(kernel, Kernel) else listing_of(kernel)

    @property
    def numpy_function(self) -> Callable[..., Any] | None:
        """The user's function with all arguments by position. A tile kernel has none."""
        if not isinstance(self.ir, g.Graph):
            return None
        constants, filled_by = self.signature.constants, self.signature.filled_by

        def call(*args: Any) -> Any:
            values = self.callee.flattened(args)
            return self.callee(constants | dict(zip(filled_by(values), values, strict=True)))

        return call

    def reference(self, call: Call, arrays: Mapping[str, Any]) -> tuple[Any, ...]:
        """The results of the user's own function, for these arrays."""
        values = {**call.scalars, **arrays}
        for name, strides in call.strides.items() if self.depends_on_layouts else ():
            values[name] = _with_strides(arrays[name], strides)
        slots = self.signature.slots
        is_given = {key: isinstance(what, Spec | Scalar) for key, what in self.given.items()}
        returned = self.callee(
            {
                key: _as_given(values[s.name], self.given[key]) if is_given[key] else s
                for key, s in slots.items()
            }
        )
        results = {position: values[name] for name, position in self.updates.items()}
        results |= zip(leaves_of(self.structure), leaves_of(returned), strict=False)
        return tuple(np.asarray(results[n]) for n in range(len(results) - (None in results)))

    def deliver(self, call: Call, results: Mapping[str, Any]) -> Any:
        """Fill the arrays that the caller gave for results, and return those that were made.

        A call of a NumPy function that fails leaves its arguments alone: they change only here, or
        by updates in place, which are dropped if a check fails.
        """
        made, is_traced = [], isinstance(self.ir, g.Graph)
        for name, array in results.items():
            if name not in call.written or is_traced:
                made.append(array if array.ndim or type(array) is not np.ndarray else array[()])
            else:
                _fill(call.written[name], array)
        for name, position in self.updates.items():
            made[position] = _fill(call.written[name], made[position])
        if is_traced:
            return map_leaves(self.structure, lambda n: None if n is None else made[n])
        return k.several(made)


def _as_given(value: Any, what: Spec | Scalar) -> Any:
    """A call holds every argument as an array, and NumPy treats scalars and lists otherwise."""
    if isinstance(what, Spec) and what.is_scalar:
        return value[()]
    return value.view(_List) if isinstance(what, Spec) and what.is_list else value


class _List(np.ndarray):
    """An array whose elements are Python's numbers. What is computed from it is a plain one."""

    def __getitem__(self, key: Any) -> Any:
        found = super().__getitem__(key)
        return found.item() if isinstance(found, np.generic) else found

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **named: Any) -> Any:
        return getattr(ufunc, method)(
            *(np.asarray(x) if type(x) is _List else x for x in inputs), **named
        )


def _with_strides(array: Any, strides: Sequence[int]) -> Any:
    ends = [stride * (size - 1) for stride, size in zip(strides, array.shape, strict=True)]
    memory = np.empty(sum(map(abs, ends)) + 1, array.dtype)[-sum(min(end, 0) for end in ends) :]
    made = as_strided(memory, array.shape, [stride * array.itemsize for stride in strides])
    made[...] = array
    return made


def _fill(own: Any, values: Any) -> Any:
    if values is not own:
        xp = array_module(own)
        own[...] = xp.asarray(values) if array_module(values) in (np, xp) else values.get()
    return own


def translate(callee: Callee, values: Sequence[Any]) -> Translation:
    """`values` are examples of the arguments, or descriptions of them."""
    function = callee.function
    if isinstance(function, k.Module):
        return _of_module(callee, function, values)
    is_kernel = callee.is_kernel
    given = {
        key: value if isinstance(value, Scalar) else describe(value, key, keeps_scalars=is_kernel)
        for key, value in zip(callee.keys, callee.flattened(values), strict=True)
    }
    callee = replace(callee, constants={k: v for k, v in given.items() if is_constant(v)})
    if is_kernel:
        return _of_kernel(callee, given)
    traced = trace(callee.name, callee, given, function, callee.module)
    graph, structure, updates, depends_on_layouts = traced

    def param(name: str) -> k.Param:
        buffer = Buffer(name, graph[name].dtype, graph[name].shape)
        return k.Param(buffer, "InOut" if name in updates else "In")

    params = iter(param(p) if isinstance(p, str) else p for p in graph.params)
    slots = {key: next(params) if isinstance(x, Spec | Scalar) else x for key, x in given.items()}
    signature = Signature(graph.name, slots, is_traced=True, flattened=callee.flattened)
    how = structure, updates, depends_on_layouts
    return Translation(callee, given, graph, signature, *how, numbers=_numbers(callee))


def _numbers(callee: Callee) -> dict[str, Any]:
    function = inspect.unwrap(getattr(callee.function, "func", callee.function))
    found = {parameter.name: parameter.default for parameter in parameters_of(callee.function)}
    if inspect.isfunction(function):
        with suppress(ValueError):  # A closure's variable may not be bound yet.
            used = inspect.getclosurevars(function)
            found = {**used.globals, **used.nonlocals, **found}
    plain = {name: value for name, value in found.items() if type(value) in (bool, int, float, str)}
    return {name: x for name, x in plain.items() if name not in callee.keys} | {**callee.constants}


def _of_kernel(callee: Callee, given: Mapping[str, Any]) -> Translation:
    kernel, fixed, fixed_by_name = callee.function, tuple[Any, ...](), dict[str, Any]()
    if isinstance(kernel, functools.partial):
        fixed, fixed_by_name, kernel = kernel.args, kernel.keywords, kernel.func
    signature = inspect.signature(kernel.function)
    named = fixed_by_name | {key: given[key] for key in callee.keywords}
    try:
        bound = signature.bind_partial(*fixed, *(given[key] for key in callee.positional), **named)
    except TypeError as error:
        raise Error(f"{callee.name} cannot take these arguments: {error}.") from None
    bound.apply_defaults()
    module, params = kernel.parse(bound.arguments)
    if missing := [name for name in params if name not in given]:
        # Annotations describe these, so they needed no example.
        callee = replace(callee, positional=(*callee.positional, *missing))
    keys = (*callee.positional, *callee.keywords)
    slots = {key: params[key] if key in params else given[key] for key in keys}
    return Translation(
        callee, given, module, Signature(module.name, slots), numbers=_numbers(callee)
    )


def _of_module(callee: Callee, module: k.Module, values: Sequence[Any]) -> Translation:
    signature = Signature(module.name, {param.name: param for param in module.params})
    if values and not any(isinstance(value, Spec) for value in values):
        # These are only examples, so one array may stand for an input and for a result.
        specs = [
            describe(value, "an array") if getattr(value, "ndim", 0) else value for value in values
        ]
        signature.bind(specs, takes_specs=True)
    return Translation(callee, {}, module, signature)


def results_of(module: k.Module, call: Call, xp: Any) -> dict[str, Any]:
    """The arrays that a run writes. Those that the caller did not give are made."""
    return {
        param.name: call.arrays[param.name]
        if param.name in call.written
        else xp.empty(shape_of(param, call.scalars), dtypes.NUMPY[param.buffer.dtype])
        for param in module.arrays
        if param.role != "In"
    }
