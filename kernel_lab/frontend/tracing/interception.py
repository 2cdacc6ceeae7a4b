"""Lets `np.zeros` and `np.asarray` take part in a trace, although NumPy offers no hook for them.

While a function is traced, looking up one of these names in the module `numpy` gives a stand-in,
but only in that thread, and only to the user's own code. The module's contents never change.
A module whose traced functions call `type` has that name shadowed meanwhile.
"""

from __future__ import annotations

import dis
import sys
import threading
import traceback
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise
from types import CodeType, FrameType, ModuleType
from typing import Any

import numpy as np

from kernel_lab.frontend.source import is_own
from kernel_lab.frontend.tracing import constants
from kernel_lab.frontend.tracing.recorder import Recorder
from kernel_lab.frontend.tracing.symbol import Symbol
from kernel_lab.frontend.tracing.tracer import Tracer
from kernel_lab.ir import dtypes

_FACTORIES = """
    zeros ones empty full zeros_like ones_like empty_like full_like
    array asarray asanyarray ascontiguousarray asfortranarray frombuffer copy
    arange linspace eye identity tri indices meshgrid
""".split()  # noqa: SIM905
_TYPES = "ndarray", "bool_", "double", *(name for name in dtypes.STORABLE if hasattr(np, name))
"""The types get a stand-in only where they are called, since `dtype=np.float32` needs the type."""
STAND_INS = Tracer, constants.Constant, Symbol
_JOINERS = "r_", "c_"
_INTERCEPTED = {name: getattr(np, name) for name in (*_FACTORIES, *_TYPES, *_JOINERS)}
# What an empty array happens to hold would be compiled in, and differ from trace to trace.
_INTERCEPTED["empty"] = np.zeros


@dataclass
class Interception:
    package: str
    """The package of the traced function."""
    gives_constants: bool
    """If false, a call without traced arguments gives NumPy's own array."""
    cached: Container[CodeType] = ()
    """The functions whose results outlive the trace, and which therefore get no stand-ins."""
    has_made_arrays: bool = False
    recorder: Recorder | None = None

    def call(self, function: Any, /, *args: Any, **named: Any) -> Any:
        if r := constants.recorder_in(args, named):
            return r.dispatch(function, *args, **named)
        self.has_made_arrays = True
        callers = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
        if self.gives_constants and not any(code in self.cached for code in callers):
            return constants.with_numpy(function, args, named)
        return function(*args, **named)


_lock = threading.Lock()
_active: dict[int, list[Interception]] = {}
"""For each thread that is tracing, the stack of traces that it is in."""
_shadowed: list[dict[str, Any]] = []


def active_recorder() -> Recorder | None:
    """The recorder of the function that this thread is tracing."""
    active = _active.get(threading.get_ident())
    return active[-1].recorder if active else None


class _Joiner:
    """`np.r_` and `np.c_`, which would make a plain array of each part."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getitem__(self, key: Any) -> Any:
        if r := constants.recorder_in(key):
            return r.dispatch(self._name, key if type(key) is tuple else (key,))
        return _call(_INTERCEPTED[self._name].__getitem__, key)


class _Intercepted(ModuleType):
    def __getattribute__(self, name: str) -> Any:
        if name in _INTERCEPTED and _is_traced(sys._getframe(1), name):
            return _Joiner(name) if name in _JOINERS else partial(_call, _INTERCEPTED[name])
        return super().__getattribute__(name)


def _call(function: Any, /, *args: Any, **named: Any) -> Any:
    """A stand-in that the function keeps is NumPy's own function once the trace is over."""
    if active := _active.get(threading.get_ident()):
        return active[-1].call(function, *args, **named)
    return function(*args, **named)


def _is_traced(frame: FrameType, name: str) -> bool:
    """Other installed libraries, and modules that are being imported, keep their plain arrays."""
    active, code = _active.get(threading.get_ident()), frame.f_code
    if not active or code.co_name == "<module>":
        return False
    if not is_own(
        code.co_filename, frame.f_globals.get("__name__", ""), [x.package for x in active]
    ):
        return False
    # Otherwise an extension module asks, which has no frame, and needs a real array.
    return _lookups(code).get(frame.f_lasti) == name


@lru_cache(maxsize=256)
def _lookups(code: CodeType) -> dict[int, str]:
    """The attribute that each instruction looks up. That of a type counts only if it is called."""
    kinds, steps = ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"), [*dis.get_instructions(code)]
    calls = {_start(step) for step in steps if step.opname.startswith("CALL")} - {None}
    return {
        step.offset: step.argval
        for step, following in pairwise(steps)
        if step.opname in kinds
        and (step.argval not in _TYPES or (_start(step) in calls and following.opname not in kinds))
    }


def _start(step: dis.Instruction) -> object:
    """Where its expression starts in the source. A call starts where its callee does."""
    at = step.positions
    return None if at is None or at.col_offset is None else (at.lineno, at.col_offset)


class _LikeType(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, type)


class _Type(type, metaclass=_LikeType):
    """`type`, to which a stand-in is what it stands for, as it already is to `isinstance`."""

    def __new__(cls, *args: Any, **named: Any) -> Any:
        if len(args) != 1:
            return type(*args, **named)
        kind = type(args[0])
        return args[0].__class__ if issubclass(kind, STAND_INS) else kind


@contextmanager
def intercepting(how: Interception, asking_types: Iterable[dict[str, Any]]) -> Iterator[None]:
    """`asking_types` has the globals of the functions that call `type`."""
    thread = threading.get_ident()
    with _lock:
        _active.setdefault(thread, []).append(how)
        np.__class__ = _Intercepted
        _shadowed.extend(
            names for names in asking_types if names.setdefault("type", _Type) is _Type
        )
    try:
        yield
    finally:
        with _lock:
            _active[thread].pop()
            if not _active[thread]:
                del _active[thread]
            if not _active:
                np.__class__ = ModuleType
                while _shadowed:
                    _shadowed.pop().pop("type", None)
