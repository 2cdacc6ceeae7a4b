"""`jit`: a function that compiles on its first call, and keeps its programs."""

from __future__ import annotations

import copy
import functools
import inspect
import weakref
from collections.abc import Callable, Hashable, Mapping
from types import MethodType
from typing import Any

import numpy as np

from kernel_lab.driver.arguments import describe
from kernel_lab.driver.compile import (
    Wrapper,
    compile_translation,
    translate_call,
    with_examples,
)
from kernel_lab.driver.keywords import read_options
from kernel_lab.driver.nests import is_constant, is_nest
from kernel_lab.driver.program import Program, compilation_of
from kernel_lab.errors import Error
from kernel_lab.frontend.closures import Surroundings
from kernel_lab.frontend.source import at_the_users_line
from kernel_lab.frontend.specs import Scalar
from kernel_lab.frontend.tracing.constants import Constant
from kernel_lab.frontend.tracing.tracer import Tracer
from kernel_lab.runtime import array_module
from kernel_lab.support.cache import keep
from kernel_lab.support.trees import leaves_of

_NESTS, _TRACED = (dict, list, tuple), (Tracer, Constant)


@at_the_users_line
def jit(fn: Any = None, /, **options: Any) -> Any:
    """Compile on the first call with each set of shapes and dtypes, then run.

    Python floats are run-time values. Ints and bools are compile-time constants. Unless all that
    the function uses is proven unchanged, it is traced again, and compiled again if that differs.
    """
    read_options(options)
    return functools.partial(jit, **options) if fn is None else Jit(fn, options)


class Jit(Wrapper):
    """A function that is compiled once for each set of shapes, dtypes and constants."""

    def __init__(self, function: Any, options: Mapping[str, Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = self._traced = function
        self._options = options
        self._programs: dict[object, tuple[Program, Surroundings]] = {}
        self._methods: dict[int, Jit] = {}

    @at_the_users_line
    def __call__(self, /, *args: Any, **named: Any) -> Any:
        values = *args, *named.values()
        if any(map(is_being_traced, values)):
            return self._function(*args, **named)
        return self._program(*args, **named).run(*values)

    def __get__(self, instance: Any, owner: type | None = None) -> Jit:
        """As a method, it is compiled for each object, whose attributes are its constants."""
        if instance is None:
            return self
        key, method = id(instance), MethodType(self._function, instance)
        if key not in self._methods:
            keep(self._methods, key, type(self)(_WeakMethod(method), self._options))
        # Like any bound method, the copy keeps its object alive. The programs do not.
        bound = copy.copy(self._methods[key])
        vars(bound).update(_function=method, __wrapped__=method)
        try:
            bound._traced.owner = weakref.ref(instance, lambda _: self._methods.pop(key, None))
        except TypeError:  # An object with slots is known only for as long as it is bound.
            binding = weakref.ref(method)
            bound._traced.owner = lambda: getattr(binding(), "__self__", None)
        return bound

    @at_the_users_line
    def program(self, /, *args: Any, **named: Any) -> Program:
        """The program that a call with these arguments runs."""
        return with_examples(self._program(*args, **named), (*args, *named.values()))

    @at_the_users_line
    def _program(self, /, *args: Any, **named: Any) -> Program:
        key = tuple(named), *map(kind_of, (*args, *named.values()))
        program, surroundings = self._programs.get(key, (None, None))
        if program and surroundings and surroundings.are_unchanged:
            return program
        constants = filter(is_constant, leaves_of((args, named)))
        surroundings = Surroundings(self._traced, *constants)
        translation = translate_call(self._traced, args, named)
        if not (program and compilation_of(program).translation.means_the_same(translation)):
            program = compile_translation(translation, self._options, (*args, *named.values()))
        keep(self._programs, key, (program, surroundings))
        return program


class _WeakMethod:
    """Stands for a bound method, and lets its object be freed."""

    owner: Callable[[], Any]

    def __init__(self, method: MethodType) -> None:
        functools.update_wrapper(self, method.__func__, updated=())
        self._function, self.__signature__ = method.__func__, inspect.signature(method)

    @property
    def __self__(self) -> Any:
        return self.owner()

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        if (owner := self.owner()) is None:
            raise Error(
                "The object that this method was compiled for is gone. Keep a reference to it, "
                "or use kl.compile(obj.method, ...)."
            )
        return self._function(owner, *args, **named)


def is_being_traced(value: Any) -> bool:
    """A call with a traced argument is part of another function's trace, and is inlined."""
    if isinstance(value, _NESTS):
        return any(map(is_being_traced, leaves_of(value)))
    return isinstance(value, _TRACED)


def kind_of(value: Any) -> object:
    """A key that is equal for two arguments that the same program serves."""
    if type(value) is float:
        return Scalar
    if type(value) is np.ndarray or array_module(value) is not np:
        return type(value), value.shape, value.dtype
    if isinstance(value, dict):
        return dict, tuple(map(repr, value)), *map(kind_of, value.values())
    if is_nest(value):
        return type(value), *map(kind_of, value)
    if not is_constant(value):
        return type(value), describe(value, "an argument")
    if isinstance(value, tuple):
        return type(value), *map(kind_of, value)
    if callable(value):
        return value if isinstance(value, Hashable) else id(value)
    return repr(value)  # 1 and True are equal, but they trace differently.
