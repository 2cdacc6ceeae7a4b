"""`compile` and `jit`: from what the user gives to a program."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from types import MethodType
from typing import Any

import numpy as np

from kernel_lab import runtime
from kernel_lab.arguments import describe, is_constant
from kernel_lab.errors import Error
from kernel_lab.frontend.source import at_the_users_line
from kernel_lab.frontend.tracing.tracer import Tracer
from kernel_lab.ir.graph import Graph
from kernel_lab.passes.context import OPTIONS, Options
from kernel_lab.passes.pipeline import Pipeline
from kernel_lab.program import Program
from kernel_lab.translation import Callee, parameters_of, translate


@at_the_users_line
def compile(fn: Any, /, *args: Any, **options: Any) -> Program:
    """Compile a NumPy function, a tile kernel or parsed IR, for arguments like these.

    `args` are example arrays, scalars or specs. A keyword is an argument too, unless it is one of:

    target         "cuda", "cuda:sm_75" and the like, or "webgpu". None needs a device.
    pipeline       a `kl.Pipeline`.
    scan           serial, rows, columns, lookback, two_pass, transpose or naive_transpose.
    tile           the positions along the scan in one tile.
    deterministic  whether results must repeat bit for bit.
    overhang       strided, guarded or peeled: the form of a forall's last partial round.
    schedule       a function that transforms the reference tensor's loops.
    fuse           False gives each operation a kernel of its own.
    """
    if isinstance(fn, Jit):
        fn, options = fn._function, {**fn._options, **options}
    own = {parameter.name for parameter in parameters_of(fn)} - set(OPTIONS)
    named = {key: options.pop(key) for key in list(options) if key in own}
    return _compile(fn, args, named, options)


def _compile(
    fn: Any, args: Sequence[Any], named: Mapping[str, Any], options: Mapping[str, Any]
) -> Program:
    target, pipeline, chosen = _settings(options)
    translation = translate(Callee.of(fn, len(args), list(named)), (*args, *named.values()))
    ir = translation.ir
    if isinstance(ir, Graph):
        kinds = {tensor.dtype for tensor in ir.tensors}
    else:
        kinds, target = {p.buffer.dtype for p in ir.arrays}, target or ir.target or None
    return Program(translation, runtime.choose_target(target, kinds), pipeline, chosen)


def _settings(options: Mapping[str, Any]) -> tuple[str | None, Pipeline, Options]:
    rest = dict(options)
    target, pipeline = rest.pop("target", None), rest.pop("pipeline", None)
    if not isinstance(pipeline, Pipeline | None):
        raise Error("pipeline= takes a kl.Pipeline, such as kl.Pipeline.default().without(name).")
    return target, pipeline or Pipeline.default(), Options.of(rest)


@at_the_users_line
def jit(fn: Any = None, /, **options: Any) -> Any:
    """Compile on the first call with each set of shapes and dtypes, then run.

    Python floats are run-time values. Ints and bools are compile-time constants. It compiles again
    once a global, a helper or a captured array that the function uses has changed.
    """
    _settings(options)
    return functools.partial(jit, **options) if fn is None else Jit(fn, options)


class Jit:
    """A function that is compiled once for each set of shapes, dtypes and constants."""

    def __init__(self, function: Any, options: Mapping[str, Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._options = function, options
        self._programs: dict[object, Program] = {}
        self._latest: Program | None = None
        self._methods: dict[int, Jit] = {}

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        if any(isinstance(value, Tracer) for value in (*args, *named.values())):
            return self._function(*args, **named)
        return self.program(*args, **named).run(*args, *named.values())

    def __get__(self, instance: Any, owner: type | None = None) -> Jit:
        """As a method, it is compiled for each object, whose attributes are its constants."""
        if instance is None:
            return self
        if id(instance) not in self._methods:
            self._methods[id(instance)] = Jit(MethodType(self._function, instance), self._options)
        return self._methods[id(instance)]

    @at_the_users_line
    def program(self, /, *args: Any, **named: Any) -> Program:
        """The program that a call with these arguments runs."""
        key = *map(_kind, args), *((name, _kind(value)) for name, value in named.items())
        if self._latest and self._latest._translation.surroundings.have_changed:
            self._programs.clear()
        if key not in self._programs:
            self._programs[key] = self._latest = _compile(
                self._function, args, named, self._options
            )
        return self._programs[key]


def _kind(value: Any) -> object:
    if type(value) is np.ndarray:
        return value.shape, value.dtype
    if not is_constant(value):
        return type(value), describe(value, "an argument")
    # 1 and True are equal, but they trace differently.
    return repr(value), value if callable(value) else None
