"""The places in which a function can store a value, each read and written as a dict."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import CellType, MemberDescriptorType
from typing import Any, NamedTuple

MISSING = object()
Entries = dict[Any, Any]


class Holder(NamedTuple):
    """Something in which a function can store: an object, a container, a cell, a module."""

    spell: Callable[[Any], str]
    read: Callable[[], Entries]
    write: Callable[[Entries], None]


def are_same(a: Entries, b: Entries) -> bool:
    return len(a) == len(b) and all(value is b.get(key, MISSING) for key, value in a.items())


def holders_of(path: str, thing: Any) -> Iterator[Holder]:
    if isinstance(thing, dict):
        yield by_name("", thing)._replace(spell=lambda key: f"{path}[{key!r}]")
    elif isinstance(thing, list | deque | set):
        yield _of_items(path, thing)
    if isinstance(thing, type):
        yield _by_attribute(path, thing)
        return
    if isinstance(names := getattr(thing, "__dict__", None), dict):
        yield by_name(f"{path}.", names)
    if hasattr(type(thing), "__slots__"):
        members = (item for kind in type(thing).__mro__ for item in vars(kind).items())
        slots = [name for name, member in members if type(member) is MemberDescriptorType]
        yield _by_attribute(path, thing, slots)


def by_name(prefix: str, names: Any, only: Iterable[str] | None = None) -> Holder:
    def read() -> Entries:
        return dict(names) if only is None else {key: names[key] for key in only if key in names}

    return Holder(
        lambda key: f"{prefix}{key}", read, partial(_write, read, names.__setitem__, names.pop)
    )


def _by_attribute(path: str, thing: Any, names: Iterable[str] = ()) -> Holder:
    def read() -> Entries:
        if isinstance(thing, type):
            return dict(vars(thing))
        entries = {}
        for name in names:
            with suppress(AttributeError, ValueError):  # An empty slot, or an empty cell.
                entries[name] = getattr(thing, name)
        return entries

    write = partial(_write, read, partial(setattr, thing), partial(delattr, thing))
    return Holder(lambda key: f"{path}.{key}", read, write)


def of_cell(name: str, cell: CellType) -> Holder:
    return _by_attribute(name, cell, ["cell_contents"])._replace(spell=lambda _: name)


def _of_items(path: str, items: Any) -> Holder:
    def write(entries: Entries) -> None:
        items.clear()
        (items.update if isinstance(items, set) else items.extend)(entries.values())

    return Holder(lambda key: f"{path}[{key}]", lambda: dict(enumerate(items)), write)


def _write(
    read: Callable[[], Entries], put: Callable[..., Any], drop: Callable[..., Any], wanted: Entries
) -> None:
    now = read()
    for key in now.keys() - wanted.keys():
        drop(key)
    for key, value in wanted.items():
        if value is not now.get(key, MISSING):
            put(key, value)
