"""The state that a function can reach, as it was before a trace. No stand-in may stay in it."""

from __future__ import annotations

import operator
import random
import sys
from argparse import Namespace
from collections import deque
from collections.abc import Callable
from functools import partial
from types import (
    CodeType,
    FunctionType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from kernel_lab.errors import Error
from kernel_lab.frontend.closures import uses_of
from kernel_lab.frontend.source import is_own
from kernel_lab.frontend.tracing.constants import current
from kernel_lab.frontend.tracing.interception import STAND_INS
from kernel_lab.support.holders import (
    MISSING,
    Entries,
    Holder,
    are_same,
    by_name,
    holders_of,
    of_cell,
)
from kernel_lab.support.trees import like

MAX_THINGS, MAX_ARRAY_BYTES = 100_000, 1 << 25
"""Beyond these, a snapshot is too dear, and the function's effects cannot be undone."""

_VALUES = {bool, int, float, complex, str, bytes, type(None)}
_WRAPPED = ("__wrapped__", "__self__", "__func__", "func", "args", "keywords", "fget", "fset")


class Snapshot:
    def __init__(self, roots: dict[str, Any], package: str) -> None:
        self.can_be_restored = True
        self.cached: set[CodeType] = set()
        """The functions under `functools.cache` and its kin."""
        self.asking_types: list[dict[str, Any]] = []
        """The globals of the functions that call `type`."""
        self._package, self._bytes = package, 0
        self._held: list[tuple[Holder, Entries]] = []
        self._undo: list[Callable[[], object]] = []
        self._attributes: set[str] = set()
        self._modules: list[tuple[str, ModuleType, set[str]]] = []
        self._seen: dict[int, Any] = {}
        self._pending = deque(roots.items())
        while self._pending:
            self._crawl()
            for path, module, known in self._modules:
                self._hold(by_name(f"{path}.", vars(module), self._attributes - known))
                known |= self._attributes

    def restore(self) -> None:
        for holder, old in self._changed():
            holder.write(old)
        for undo in self._undo:
            undo()

    def settle(self) -> Error | None:
        """Put plain arrays in place of the constants that were stored. Traced ones are refused."""
        settled = []
        for holder, old in self._changed():
            entries = holder.read()
            for key, value in entries.items():
                try:
                    if value is not old.get(key, MISSING):
                        entries[key] = _without_stand_ins(value, self._seen)
                except _Traced:
                    self.restore()
                    return Error(
                        f"The function stores a traced value in {holder.spell(key)}, where it "
                        "would outlive the call. Return it, or pass that state as an array "
                        "argument and assign into it, as in state[...] = new."
                    )
            settled.append((holder, entries))
        for holder, entries in settled:
            holder.write(entries)
        return None

    def _changed(self) -> list[tuple[Holder, Entries]]:
        return [(holder, old) for holder, old in self._held if not are_same(holder.read(), old)]

    def _hold(self, holder: Holder, descends: bool = True) -> None:
        self._held.append((holder, entries := holder.read()))
        if descends:
            found = ((key, value) for key, value in entries.items() if type(value) not in _VALUES)
            self._pending += ((holder.spell(key), value) for key, value in found)

    def _crawl(self) -> None:
        while self._pending:
            path, thing = self._pending.popleft()
            if len(self._seen) > MAX_THINGS:
                self.can_be_restored = False
            elif id(thing) not in self._seen and type(thing) not in _VALUES:
                self._seen[id(thing)] = thing
                self._visit(path, thing)

    def _visit(self, path: str, thing: Any) -> None:
        kind = type(thing)
        if kind is FunctionType and self._is_own(thing.__code__.co_filename, thing.__module__):
            self._visit_function(thing)
        elif issubclass(kind, ModuleType):
            if self._is_own_module(thing.__name__):
                self._modules.append((path, thing, set()))
        elif issubclass(kind, np.ndarray):
            self._visit_array(thing)
        elif issubclass(kind, tuple):
            self._pending += ((f"{path}[{n}]", item) for n, item in enumerate(thing))
        elif not (issubclass(kind, STAND_INS) or self._visit_generator(thing)):
            self._visit_object(path, thing)

    def _visit_function(self, function: FunctionType) -> None:
        code, uses = function.__code__, uses_of(function.__code__)
        self._attributes |= uses.attributes
        self._hold(by_name("", function.__globals__, (uses.names | uses.stored) - {"type"}))
        self._hold(by_name(f"{function.__name__}.", vars(function)))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._hold(of_cell(name, cell))
        defaults = *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
        self._pending += ((f"a default of {function.__name__}", value) for value in defaults)
        self._pending += ((name, sys.modules.get(name)) for name in uses.imports)
        if "type" in uses.names:
            self.asking_types.append(function.__globals__)
        if "random" in uses.names | uses.attributes:
            self._pending += [("random", random.random), ("np.random", np.random.get_state)]

    def _visit_array(self, array: Any) -> None:
        if array.flags.writeable:
            self._bytes += array.nbytes
            self.can_be_restored &= self._bytes <= MAX_ARRAY_BYTES
            if self.can_be_restored:
                self._undo.append(partial(_refill, plain := np.asarray(array), plain.copy()))

    def _visit_generator(self, thing: Any) -> bool:
        """A second run must draw the same random numbers."""
        if isinstance(thing, random.Random) and not isinstance(thing, random.SystemRandom):
            self._undo.append(partial(thing.setstate, thing.getstate()))
        elif not str(type(thing).__module__).startswith("numpy.random"):
            return False
        elif isinstance(thing, np.random.RandomState):
            self._undo.append(partial(thing.set_state, thing.get_state(legacy=False)))
        elif hasattr(bits := getattr(thing, "bit_generator", thing), "random_raw"):
            self._undo.append(partial(setattr, bits, "state", bits.state))
        return True

    def _visit_object(self, path: str, thing: Any) -> None:
        kind = type(thing)
        self.can_be_restored &= not hasattr(kind, "__next__")
        is_class = isinstance(thing, type)
        is_open = self._is_own_module(str((thing if is_class else kind).__module__))
        if is_open:
            self._pending += ((c.__name__, c) for c in (thing.__bases__ if is_class else [kind]))
        if is_open or not (is_class or callable(thing)):
            for holder in holders_of(path, thing):
                self._hold(holder, is_open or isinstance(thing, _TRANSPARENT))
        elif hasattr(thing, "cache_clear") and hasattr(thing.__wrapped__, "__code__"):
            self.cached.add(thing.__wrapped__.__code__)
        if not (is_open or is_class):
            inner = ((name, getattr(thing, name)) for name in _WRAPPED if name in dir(thing))
            self._pending += (("self" if name == "__self__" else path, x) for name, x in inner)

    def _is_own(self, file: str, module: str | None) -> bool:
        return is_own(file, module or "", [self._package])

    def _is_own_module(self, name: str) -> bool:
        if name in sys.builtin_module_names:
            return False
        return self._is_own(getattr(sys.modules.get(name), "__file__", None) or "", name)


_TRANSPARENT = (dict, list, set, deque, SimpleNamespace, Namespace)


def _refill(array: Any, old: Any) -> None:
    if array.tobytes() != old.tobytes():
        array[...] = old


class _Traced(Exception):
    pass


def _without_stand_ins(value: Any, seen: dict[int, Any]) -> Any:
    """What the function made is searched here. What it was given has holders of its own."""
    value = current(value)
    if issubclass(type(value), STAND_INS):
        raise _Traced
    if type(value) in _VALUES or id(value) in seen or isinstance(value, type | ModuleType):
        return value
    if isinstance(value, tuple):
        items = [_without_stand_ins(item, seen) for item in value]
        return value if all(map(operator.is_, items, value)) else like(value, items)
    seen[id(value)] = value
    cells = (of_cell("", cell) for cell in getattr(value, "__closure__", None) or ())
    is_ours = str(type(value).__module__).startswith("kernel_lab.")
    for holder in () if is_ours else (*holders_of("", value), *cells):
        entries = {key: _without_stand_ins(x, seen) for key, x in holder.read().items()}
        if not are_same(entries, holder.read()):
            holder.write(entries)
    return value
