"""Tells when a function's globals or closure have been given other values since it was compiled."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

_MISSING = object()
_PLAIN = (bool, int, float, str)


class Surroundings:
    """What a function, and the helpers of the user's that it calls, see outside themselves.

    Running an edited notebook cell rebinds such a name, and then compiled code is stale.
    """

    def __init__(self, function: Any) -> None:
        self._seen: list[tuple[Callable[[], Any], Any]] = []
        pending, visited = [function], set[int]()
        while pending:
            if id(current := pending.pop()) in visited:
                continue
            visited.add(id(current))
            if isinstance(current, functools.partial):
                pending += [current.func, *current.args, *current.keywords.values()]
            elif isinstance(current, FunctionType) and _is_the_users(current, function):
                found = [(look, look()) for look in _lookups(current)]
                self._seen += found
                pending += [value for _, value in found]
            elif callable(current) and not isinstance(current, type):
                pending += [getattr(current, name, None) for name in ("__wrapped__", "__func__")]

    @property
    def have_changed(self) -> bool:
        return any((now := look()) is not then and _differ(now, then) for look, then in self._seen)


def _differ(a: Any, b: Any) -> bool:
    return type(a) is not type(b) or type(a) not in _PLAIN or repr(a) != repr(b)


def _is_the_users(helper: FunctionType, function: Any) -> bool:
    package = (helper.__module__ or "").partition(".")[0]
    return helper is function or package not in ("numpy", "kernel_lab")


def _lookups(function: FunctionType) -> Iterator[Callable[[], Any]]:
    for name in dict.fromkeys(_names(function.__code__)):
        if name in function.__globals__:
            yield functools.partial(function.__globals__.get, name, _MISSING)
    for cell in function.__closure__ or ():
        yield functools.partial(_contents, cell)


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)
