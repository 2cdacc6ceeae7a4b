"""Values as Python that makes them again, in the user's own namespace."""

from __future__ import annotations

import ast
import builtins
import inspect
import json
import linecache
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import reduce
from itertools import takewhile
from types import FrameType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from kernel_lab.errors import Error
from kernel_lab.frontend.source import definition
from kernel_lab.frontend.specs import Spec
from kernel_lab.ir import dtypes
from kernel_lab.passes.pipeline import Pipeline


class Without(NamedTuple):
    """A pipeline, and the passes to take out of it."""

    whole: Pipeline
    skipped: tuple[str, ...]

    @property
    def pipeline(self) -> Pipeline:
        return reduce(Pipeline.without, self.skipped, self.whole)


class Speller:
    def __init__(self, caller: FrameType, args: Sequence[Any], named: Mapping[str, Any]) -> None:
        """`caller` is in the middle of a call with these arguments."""
        # IPython's `_3` is no name to show. Arrays are spelt as specs, so none need be held.
        self._namespace = {
            name: None if isinstance(value, np.ndarray) else value
            for name, value in {**caller.f_globals, **caller.f_locals}.items()
            if not name.startswith("_")
        }
        self._as_written = {id(value): name for name, value in self._namespace.items()}
        self._as_written |= _as_written(caller, args, named)
        self._unnamed: dict[int, str] = {}

    def call(self, function: str, args: list[Any], named: Mapping[str, Any]) -> str:
        """What has no spelling gets a stand-in, and a comment that says so."""
        self._unnamed.clear()
        text = self._call(function, args, named)
        names = ", ".join(self._unnamed.values())
        return f"{text}  # Put what you gave to kl.explore in place of {names}." if names else text

    def _call(self, function: str, args: Any, named: Mapping[str, Any]) -> str:
        words = [*map(self._spell, args), *(f"{key}={self._spell(v)}" for key, v in named.items())]
        return f"{function}({', '.join(words)})"

    def _spell(self, value: Any) -> str:
        match value:
            case str():
                return json.dumps(value, ensure_ascii=False)
            case np.generic():
                return f"{self._spell(type(value))}({self._spell(value.item())})"
            case float() if not math.isfinite(value):
                return f'float("{value}")'
            case _ if type(value) in (int, float, bool, slice, type(None)):
                return repr(value)
            case Spec():
                return self._call("kl.spec", (value.shape, value.dtype), {})
            case np.dtype():
                return f'np.dtype("{dtypes.name_of(value)}")'
            case Without(whole, names):
                return self._spell(whole) + _without(names)
            case dict():
                items = (f"{self._spell(key)}: {self._spell(item)}" for key, item in value.items())
                return f"{{{', '.join(items)}}}"
            case list():
                return f"[{', '.join(map(self._spell, value))}]"
            case tuple() if hasattr(value, "_fields"):
                return self._call(self._spell(type(value)), value, {})
            case tuple():
                return f"({', '.join(map(self._spell, value))}{',' if len(value) == 1 else ''})"
        spelling = self._by_its_name(value) or self._written_out(value)
        spelling = spelling or self._as_written.get(id(value), "")
        if spelling:
            return spelling
        kind = "pipeline" if isinstance(value, Pipeline) else "function"
        return self._unnamed.setdefault(id(value), f"{kind}_{len(self._unnamed) + 1}")

    def _by_its_name(self, value: Any) -> str:
        """Spell a value by its name, such as `rope`, or `np.cumsum` if the user imported NumPy."""
        name = getattr(value, "__name__", "")
        modules = {"np": np} | self._namespace
        scopes = {f"{key}.": vars(it) for key, it in modules.items() if isinstance(it, ModuleType)}
        for prefix, scope in {"": vars(builtins) | self._namespace, **scopes}.items():
            if name and scope.get(name) is value:
                return prefix + name
        return ""

    def _written_out(self, value: Any) -> str:
        if isinstance(value, Pipeline):
            default = Pipeline.default()
            lacking = tuple(dict.fromkeys(n for n in default.names if n not in value.names))
            if Without(default, lacking).pipeline == value:
                return "kl.Pipeline.default()" + _without(lacking)
        if isinstance(value, type) and issubclass(value, np.generic):
            return f'np.dtype("{np.dtype(value).name}").type'
        if getattr(value, "__name__", "") == "<lambda>" and inspect.isfunction(value):
            with suppress(Error):
                if all(name in self._namespace for name in value.__code__.co_freevars):
                    return ast.unparse(definition(value).node)
        return ""


def _without(names: Sequence[str]) -> str:
    return "".join(f'.without("{name}")' for name in names)


def _as_written(caller: FrameType, args: Sequence[Any], named: Mapping[str, Any]) -> dict[int, str]:
    """By each argument's identity, its expression in the call, such as `make_kernel(64)`."""
    place = inspect.getframeinfo(caller, 0).positions
    source = "".join(linecache.getlines(caller.f_code.co_filename))
    # Without the source, or through `*args`, there is no expression for each argument.
    with suppress(SyntaxError, ValueError, StopIteration):
        call = next(
            node
            for node in ast.walk(ast.parse(source))
            if isinstance(node, ast.Call)
            and place == (node.lineno, node.end_lineno, node.col_offset, node.end_col_offset)
        )
        plain = takewhile(lambda node: not isinstance(node, ast.Starred), call.args)
        pairs = [*zip(args, plain, strict=False)]
        pairs += [(named[it.arg], it.value) for it in call.keywords if it.arg]
        return {id(value): ast.unparse(node) for value, node in pairs}
    return {}
