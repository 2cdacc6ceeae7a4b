"""`for_torch`: `jit` as an operator of PyTorch's."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Mapping
from typing import Any

from kernel_lab.driver.for_torch import dynamo, operators
from kernel_lab.driver.for_torch.calls import Call, Interface
from kernel_lab.driver.jit import Jit, is_being_traced
from kernel_lab.driver.keywords import read_options
from kernel_lab.driver.program import Program
from kernel_lab.driver.translation import parameters_of
from kernel_lab.errors import Error
from kernel_lab.frontend.source import at_the_users_line
from kernel_lab.runtime.tensors import Tensors, import_torch
from kernel_lab.support.trees import leaves_of, map_leaves


@at_the_users_line
def for_torch(fn: Any = None, /, *, backward: Any = None, **options: Any) -> Any:
    """As `kl.jit`, but tensors go in, and results are tensors on the same device.

    CUDA tensors are used in place, on PyTorch's current stream. The call is a registered operator,
    so `torch.compile` and `torch.export` take it whole.

    `backward(*arguments, *output_gradients)` is a NumPy function too. It gives a gradient, or None,
    for each argument.
    """
    read_options(options)
    if not (backward is None or callable(backward)):
        raise Error("backward= takes a NumPy function of the arguments and the results' gradients.")
    if fn is None:
        return functools.partial(for_torch, backward=backward, **options)
    return ForTorch(fn, options, backward and ForTorch(backward, options))


class ForTorch(Jit):
    def __init__(
        self, function: Any, options: Mapping[str, Any], backward: ForTorch | None = None
    ) -> None:
        super().__init__(function, options)
        self._torch, self._backward = import_torch(), backward
        self._interfaces: dict[object, Interface] = {}
        dynamo.prepare(self._torch)

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        if self._torch.compiler.is_dynamo_compiling():
            return dynamo.call(self, None, *args, **named)
        return self._call(args, named)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        if self._torch.compiler.is_dynamo_compiling():
            return functools.partial(dynamo.call, self, instance)
        bound: Any = super().__get__(instance, owner)
        bound._backward = self._backward and self._backward.__get__(instance, owner)
        return bound

    @at_the_users_line
    def _call(self, args: Any, named: Mapping[str, Any]) -> Any:
        if is_being_traced((args, named)):
            return self._function(*args, **named)
        if self._backward:
            args, named = _by_position(self._function, self._backward._function, args, named)
        return operators.dispatch(Call(self, self._backward, args, named), self._interfaces)

    @at_the_users_line
    def program(self, /, *args: Any, **named: Any) -> Program:
        """The program that a call with these arguments runs."""
        tensors = Tensors(leaves_of((args, named)))
        with tensors.current():
            args, named = map_leaves((args, named), tensors.as_array)
            return super().program(*args, **named)


def _by_position(forward: Any, backward: Any, args: Any, named: Mapping[str, Any]) -> Any:
    """The arguments as `backward` takes them, with the defaults that it names or skips."""
    rest = parameters_of(forward)[len(args) :]
    if not (rest and (named or any(it.default is not it.empty for it in rest))):
        return args, named
    wanted = {*named, *(parameter.name for parameter in parameters_of(backward))}
    while rest and rest[-1].name not in wanted:
        rest.pop()
    defaults = {it.name: it.default for it in rest if it.default is not it.empty}
    bound = inspect.signature(forward).bind(*args, **defaults | dict(named))
    return bound.args, bound.kwargs
