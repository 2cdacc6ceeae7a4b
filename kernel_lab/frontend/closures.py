"""Proves, where it can, that nothing that a function takes from outside has changed."""

from __future__ import annotations

import builtins
import dis
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from types import BuiltinFunctionType, CodeType, EllipsisType, FunctionType, ModuleType, NoneType
from typing import Any, NamedTuple

import numpy as np

MAX_WATCHED = 1000
"""Beyond so many things, looking at them all is no quicker than tracing."""

_MISSING = object()
_VALUES = (bool, int, float, complex, str, bytes, range, NoneType, EllipsisType)
_ROUTINES = (type, FunctionType, BuiltinFunctionType, type(np.sum))
_PURE_LIBRARIES = ("numpy", "ml_dtypes", "kernel_lab", "math", "_operator", "operator", "itertools")
_IMPURE_NAMES = {
    *("random", "load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "memmap", "datetime64"),
    *("geterr", "get_printoptions", "getbufsize", "ctypeslib", "DataSource", "devices"),
    *("attrgetter", "methodcaller", "format", "format_map"),  # These read attributes by a string.
}
_HARMLESS_DUNDERS = {"__name__", "__array_namespace__"}
_PURE_BUILTINS = """
    abs all any bool dict divmod enumerate filter float int isinstance len list map max min pow
    print range reversed round set slice sorted str sum tuple type zip
    AssertionError NotImplementedError TypeError ValueError
""".split()  # noqa: SIM905

Look = Callable[[], Any]


class _Opaque(Exception):
    """Reading this thing may run any code, or give another answer each time."""


class Surroundings:
    """A snapshot of what some functions reach.

    It understands plain functions, modules, built-in containers, arrays and constants. Anything
    else defeats the proof. Taken before a trace, it also sees what the trace itself changes.
    """

    def __init__(self, *functions: Any) -> None:
        self._seen: list[tuple[Look, Any]] | None = None
        self._attributes: set[str] = set()
        with suppress(_Opaque):
            # A later function may name an attribute of an earlier module, which is then read again.
            count = None
            while count != (count := len(self._attributes)):
                seen = list(self._crawl(functions))
            dunders = {name for name in self._attributes if name.startswith("__")}
            is_opaque = self._attributes & _IMPURE_NAMES or dunders - _HARMLESS_DUNDERS
            self._seen = None if is_opaque else seen

    @property
    def are_unchanged(self) -> bool:
        return self._seen is not None and all(
            (now := look()) is then or _same(now, then) for look, then in self._seen
        )

    def _crawl(self, roots: tuple[Any, ...]) -> Iterator[tuple[Look, Any]]:
        pending, reached = list(roots), set[int]()
        for thing in pending:
            if len(pending) > MAX_WATCHED:
                raise _Opaque
            if type(thing) is tuple:
                pending += thing[: MAX_WATCHED + 1]
            elif id(thing) not in reached and not _is_fixed(thing):
                reached.add(id(thing))
                for look in self._looks(thing):
                    pending.append(found := look())
                    yield look, found

    def _looks(self, thing: Any) -> Iterator[Look]:
        kind = type(thing)
        if kind is FunctionType:
            yield from self._looks_of_function(thing)
        elif kind is partial:
            yield lambda: (thing.func, thing.args, thing.keywords)
        elif kind is np.ndarray and not thing.dtype.hasobject:
            yield lambda: (thing.shape, thing.dtype, thing.tobytes())
        elif kind in (list, set, dict) and len(thing) <= MAX_WATCHED:
            yield lambda: (*thing, *(thing.values() if kind is dict else ()))
        elif kind is ModuleType and "__getattr__" not in vars(thing):
            yield from (partial(vars(thing).get, name, _MISSING) for name in self._attributes)
        elif _is_our_decorator(thing):
            yield lambda: thing.__wrapped__
        else:
            raise _Opaque

    def _looks_of_function(self, function: FunctionType) -> Iterator[Look]:
        uses, known = uses_of(function.__code__), function.__globals__
        if not all(_is_pure_library(name) for name in uses.imports):
            raise _Opaque
        if any(hasattr(builtins, n) and n not in _PURE_BUILTINS for n in uses.names - known.keys()):
            raise _Opaque
        self._attributes |= uses.attributes
        yield from (partial(known.get, name, _MISSING) for name in uses.names)
        yield from (partial(_contents, cell) for cell in function.__closure__ or ())
        yield lambda: (function.__code__, function.__defaults__, function.__kwdefaults__)
        yield lambda: tuple(vars(function).values())


def _is_fixed(thing: Any) -> bool:
    """Whether it cannot change, and gives the same answers whenever it is used."""
    if type(thing) in (*_VALUES, CodeType) or thing is _MISSING:
        return True
    if isinstance(thing, np.ufunc):
        return not thing.__name__.endswith("(vectorized)")  # As np.frompyfunc names them.
    if isinstance(thing, np.generic | np.dtype):
        return not isinstance(thing, np.void)
    if isinstance(thing, ModuleType):
        return _is_pure_library(thing.__name__)
    # An object that is called may have state, though it comes from a library: np.vectorize has.
    is_routine = isinstance(thing, _ROUTINES)
    if not is_routine or not isinstance(getattr(thing, "__self__", None), ModuleType | NoneType):
        return False
    name, module = getattr(thing, "__name__", None), getattr(thing, "__module__", None) or ""
    if module == "builtins":
        return name in _PURE_BUILTINS
    return _is_pure_library(module) and name not in _IMPURE_NAMES


def _is_our_decorator(thing: Any) -> bool:
    """`kl.jit` and `T.kernel` add nothing that could change to the function that they wrap."""
    return type(thing).__module__.startswith("kernel_lab.") and type(thing).__name__ in (
        "Jit",
        "ForTorch",
        "Kernel",
    )


def _is_pure_library(module: str) -> bool:
    first, *rest = module.split(".")
    return first in _PURE_LIBRARIES and _IMPURE_NAMES.isdisjoint(rest)


def _same(a: Any, b: Any) -> bool:
    if type(a) is not type(b):
        return False
    if type(a) is tuple:
        return len(a) == len(b) and all(map(_same, a, b))
    if type(a) is bytes:
        return bool(a == b)
    # By its text, a float tells 0.0 from -0.0.
    return a is b or (type(a) in _VALUES and repr(a) == repr(b))


def _contents(cell: Any) -> Any:
    with suppress(ValueError):
        return cell.cell_contents
    return _MISSING


class _Uses(NamedTuple):
    names: frozenset[str]
    """The globals and built-ins that some code reads."""
    attributes: frozenset[str]
    imports: frozenset[str]
    stored: frozenset[str]
    """The globals that it assigns to."""


@lru_cache(maxsize=256)
def uses_of(code: CodeType) -> _Uses:
    steps = list(dis.get_instructions(code))
    kinds = (
        ("LOAD_GLOBAL", "LOAD_NAME"),
        ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "IMPORT_FROM"),
        ("IMPORT_NAME",),
        ("STORE_GLOBAL", "DELETE_GLOBAL"),
    )
    own = [{step.argval for step in steps if step.opname in names} for names in kinds]
    inner = [uses_of(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    return _Uses(*(frozenset().union(*found) for found in zip(own, *inner, strict=True)))
