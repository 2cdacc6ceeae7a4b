"""Nodes of which equal ones are one object, so that comparing and hashing never recurse."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, TypeVar, dataclass_transform
from weakref import WeakValueDictionary

T = TypeVar("T")


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def interned(cls: type[T]) -> type[T]:
    """A frozen dataclass that gives the same object for the same fields.

    A class may say what "the same" means with a static method `_key`, which takes its fields.
    A metaclass could do this too, but would slow every `isinstance` and `match` on a node.
    """
    made: Any = dataclass(frozen=True, eq=False)(cls)
    initialize, key = made.__init__, getattr(cls, "_key", None)
    instances: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()

    def values(node: Any) -> tuple[Any, ...]:
        return tuple([getattr(node, name) for name in made.__match_args__])

    def new(_: type, *args: Any, **named: Any) -> Any:
        if not named and (known := instances.get(key(*args) if key else args)) is not None:
            return known
        node = object.__new__(cls)
        initialize(node, *args, **named)
        return instances.setdefault(key(*values(node)) if key else values(node), node)

    del made.__init__  # Python would run it again on a node that exists.
    made.__new__, made.__reduce__ = staticmethod(new), lambda node: (cls, values(node))
    return cls
