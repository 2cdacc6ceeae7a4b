"""Tells when something that a function takes from outside has changed since it was compiled."""

from __future__ import annotations

import dis
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

MAX_WATCHED = 1000
"""A function that reaches more things than this has wandered into a library."""
_MISSING = object()
_PLAIN = (bool, int, float, str)

Look = Callable[[], Any]


class Surroundings:
    """The globals, helpers, attributes, containers and arrays that some functions reach.

    Running an edited notebook cell changes one of them, and then compiled code is stale.
    """

    def __init__(self, *functions: Any) -> None:
        self._seen: list[tuple[Look, Any]] = []
        self._attributes: set[str] = set()
        self._reached = {id(function): function for function in functions}
        # A later function may name an attribute of an earlier object, so those are looked at again.
        count = None
        while count != (count := len(self._attributes)):
            self._seen.clear()
            pending = list(self._reached.values())
            for thing in pending:
                for look in self._looks(thing) if len(self._seen) < MAX_WATCHED else ():
                    self._seen.append((look, found := look()))
                    pending += self._new(found if type(found) is tuple else (found,))

    @property
    def have_changed(self) -> bool:
        return any((now := look()) is not then and _differ(now, then) for look, then in self._seen)

    def _new(self, things: tuple[Any, ...]) -> list[Any]:
        new = {id(x): x for x in things if id(x) not in self._reached and type(x) not in _PLAIN}
        self._reached |= new
        return list(new.values())

    def _looks(self, thing: Any) -> Iterator[Look]:
        match thing:
            case FunctionType() if not _is_library(thing.__module__):
                names, attributes = _names(thing.__code__)
                self._attributes |= attributes
                known = thing.__globals__
                yield from (partial(known.get, name, _MISSING) for name in known.keys() & names)
                yield from (partial(_contents, cell) for cell in thing.__closure__ or ())
                yield lambda: (thing.__defaults__, thing.__kwdefaults__)
            case partial():
                yield lambda: (thing.func, thing.args, thing.keywords)
            case MethodType():
                yield lambda: (thing.__func__, thing.__self__)
            case np.ndarray():
                yield thing.tobytes
            case dict() | list() | tuple() if len(thing) < MAX_WATCHED:
                yield lambda: (*thing, *(thing.values() if isinstance(thing, dict) else ()))
            case ModuleType() if _is_library(thing.__name__):
                pass
            case _:
                classes = (thing if isinstance(thing, type) else type(thing)).__mro__
                owners = [getattr(owner, "__dict__", {}) for owner in (thing, *classes[:-1])]
                for name in ("__wrapped__", "__call__", *self._attributes):
                    if any(name in owner for owner in owners):
                        yield from (partial(owner.get, name, _MISSING) for owner in owners)


def _differ(a: Any, b: Any) -> bool:
    if type(a) is type(b) is tuple:
        return len(a) != len(b) or any(map(_differ, a, b))
    if type(a) is type(b) is bytes:
        return bool(a != b)
    return a is not b and (type(a) is not type(b) or type(a) not in _PLAIN or repr(a) != repr(b))


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in ("numpy", "kernel_lab")


def _contents(cell: Any) -> Any:
    with suppress(ValueError):
        return cell.cell_contents
    return _MISSING


@lru_cache(maxsize=256)
def _names(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals that some code reads, and all the names that it could use as attributes."""
    steps = dis.get_instructions(code)
    names, attributes = {s.argval for s in steps if s.opname == "LOAD_GLOBAL"}, set(code.co_names)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            names |= _names(inner)[0]
            attributes |= _names(inner)[1]
    return frozenset(names), frozenset(attributes)
