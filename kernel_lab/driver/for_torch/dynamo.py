"""The way out of Dynamo, the front end of `torch.compile`.

Dynamo reads bytecode, and cannot follow a compiler. So `call`, which it does read, hands over to
`_resume`, which it runs on tensors without data. That records the operator.
"""

from __future__ import annotations

import functools
from collections import namedtuple
from typing import Any

from kernel_lab.support.trees import like, map_leaves

_HELD: dict[str, Any] = {}
"""A graph can hold no object of ours, so it holds a name from here."""


@functools.cache
def prepare(torch: Any) -> None:
    torch.compiler.assume_constant_result(_hold)
    torch.compiler.allow_in_graph(_resume)


def call(function: Any, instance: Any, /, *args: Any, **named: Any) -> Any:
    def held(value: Any) -> Any:
        if value is None or isinstance(value, function._torch.Tensor | int | float | str):
            return value
        name = f"<held {id(value)}>"  # Asking for `id` makes Dynamo compile again for any other.
        _hold(name, value)
        return name

    return _with_dicts(_resume(*map_leaves((function, instance, args, named), held)))


def _hold(name: str, value: Any) -> None:
    _HELD[name] = value


def _resume(*given: Any) -> Any:
    function, instance, args, named = map_leaves(
        given, lambda value: _HELD.get(value, value) if isinstance(value, str) else value
    )
    return _without_dicts(function.__get__(instance)._call(args, named))


def _without_dicts(tree: Any) -> Any:
    """A node of a graph cannot give a dict. It can give a named tuple, whose class has the keys."""
    if isinstance(tree, dict):
        return _record(tuple(tree))(*map(_without_dicts, tree.values()))
    return like(tree, [*map(_without_dicts, tree)]) if isinstance(tree, tuple | list) else tree


@functools.cache
def _record(keys: tuple[Any, ...]) -> Any:
    fields = namedtuple("fields", [f"item{n}" for n in range(len(keys))])  # type: ignore[misc]
    return type("Record", (fields,), {"dict_keys": keys, "__slots__": ()})


def _with_dicts(tree: Any) -> Any:
    if not isinstance(tree, tuple | list):
        return tree
    items, keys = [_with_dicts(item) for item in tree], getattr(type(tree), "dict_keys", None)
    return like(tree, items) if keys is None else dict(zip(keys, items, strict=True))
