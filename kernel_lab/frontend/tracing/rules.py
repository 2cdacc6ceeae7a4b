"""The table of NumPy's functions that can be traced, and how a call reaches its rule."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from kernel_lab.errors import Error
from kernel_lab.frontend.specs import require_plain
from kernel_lab.frontend.tracing.constants import Constant, current
from kernel_lab.support.trees import leaves_of, map_leaves

F = TypeVar("F", bound=Callable[..., Any])

RULES: dict[Any, Callable[..., Any]] = {}
"""How each NumPy function is traced. A rule takes the recorder, and then NumPy's arguments."""
_UPDATED: dict[Any, int] = {}
"""For a function that works in place, the position of the argument that it changes."""
_WIDENED_BY_OUT = {
    *("ufunc.reduce", "ufunc.accumulate", np.sum, np.prod, np.cumsum, np.cumprod, np.trace, np.ptp),
    *(np.nansum, np.nanprod, np.nancumsum, np.nancumprod, np.einsum, np.concatenate, np.stack),
    *(np.mean, np.var, np.std, np.nanmean, np.nanvar, np.nanstd),
    *(getattr(np, name) for name in ("cumulative_sum", "cumulative_prod") if hasattr(np, name)),
}


def traces(*functions: Any) -> Callable[[F], F]:
    def register(rule: F) -> F:
        RULES.update(dict.fromkeys(functions, rule))
        return rule

    return register


def updates(function: Any, position: int = 0) -> Callable[[F], F]:
    _UPDATED[function] = position
    return traces(function)


def apply_rule(recorder: Any, function: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """A rule sees no constants, only plain and traced arrays. Nor does it see `out=`."""
    if function not in RULES:
        raise unsupported(_spelling(function, args))
    args, named = _by_name(function, args, named)
    named = {key: value for key, value in named.items() if _matters(key, value)}

    def target(array: Any) -> Any:
        traced = array.traced(recorder) if type(array) is Constant else array
        return recorder.dispatch(np.asarray, traced) if type(traced) is np.ndarray else traced

    if (position := _UPDATED.get(function)) is not None:
        args = (*args[:position], target(args[position]), *args[position + 1 :])
    out = named.pop("out", None)
    targets = map_leaves(out, target)
    args, named = map_leaves((args, named), _operand)
    if out is None:
        return _noting_views(recorder, _call(recorder, function, args, named))
    args, named = _widened(recorder, function, args, named, _listed(targets)[0])
    is_ufunc = function == "ufunc.__call__"
    how = named.pop("where", True) if is_ufunc else True, named.pop("casting", None)
    results = _listed(_call(recorder, function, args, named))
    for array, result in zip(_listed(targets), results, strict=True):
        if array is not None:
            if not (is_ufunc or function is np.clip) and np.shape(array) != np.shape(result):
                raise Error(f"out= has the shape {array.shape}, and the result {result.shape}.")
            recorder.dispatch("out", array, result, *how)
    made = [new if old is None else old for old, new in zip(_listed(out), results, strict=True)]
    return tuple(made) if made[1:] else made[0]


def _operand(value: Any) -> Any:
    if type(value := current(value)) is not np.ndarray and issubclass(type(value), np.ndarray):
        require_plain(value, "An operand")
    return value


def _noting_views(recorder: Any, results: Any) -> Any:
    """A traced view of a plain array holds a copy, so that array must not change afterwards."""
    for result in leaves_of(results) if recorder.is_outermost else ():
        memory = getattr(result, "__dict__", {}).get("memory")
        if memory and (plain := memory.borrowed) is not None:
            recorder.borrowed.append((plain, plain.copy()))
    return results


def _widened(
    recorder: Any, function: Any, args: tuple[Any, ...], named: dict[str, Any], out: Any
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Unlike a ufunc, these functions work in the dtype of `out`, if that is the wider."""
    if function not in _WIDENED_BY_OUT or named.get("dtype") is not None:
        return args, named
    if function in (np.concatenate, np.stack):
        parts = [recorder.dispatch(np.asarray, part) for part in args[0]]
        if all(np.can_cast(part.dtype, out.dtype, "same_kind") for part in parts):
            return args, named | {"dtype": out.dtype}
        return args, named

    def widen(value: Any) -> Any:
        if not isinstance(value, np.ndarray | np.generic):
            return value
        return value.astype(np.result_type(value.dtype, out.dtype), copy=False)

    return tuple(map(widen, args)), named


def _listed(values: Any) -> tuple[Any, ...]:
    return values if isinstance(values, tuple) else (values,)


def _call(recorder: Any, function: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
    try:
        return RULES[function](recorder, *args, **named)
    except TypeError:
        taken = inspect.signature(RULES[function])
        try:
            taken.bind(recorder, *args, **named)
        except TypeError:
            extra = [f"{key}=" for key in named if key not in taken.parameters]
            what = ", ".join(extra) or "these arguments"
            raise Error(
                f"{_spelling(function, args)} with {what} is not supported. It takes "
                f"{', '.join(name for name in list(taken.parameters)[1:] if name != 'ufunc')}."
            ) from None
        raise


def _by_name(
    function: Any, args: tuple[Any, ...], named: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The array first and the rest as keywords, so that a rule lists only those that it takes."""
    names = _parameter_names(function)
    if (
        not names
        or function is np.arange
        or len(args) > len(names)
        or not named.keys().isdisjoint(names[: len(args)])
    ):
        return args, named
    given = dict(zip(names, args, strict=False)) | named
    return ((given.pop(names[0]),), given) if names[0] in given else (args, named)


@functools.cache
def _parameter_names(function: Any) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    names = (p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD))
    return ["shape" if name == "newshape" else name for name in names]  # Its name in NumPy 2.0.


def _matters(keyword: str, value: Any) -> bool:
    """Whether an argument can change the values of a result."""
    match keyword, value:
        case ("out" | "device", None) | ("device", "cpu") | ("where", True) | ("subok" | "like", _):
            return False
    return True


def _spelling(function: Any, args: tuple[Any, ...]) -> str:
    if not isinstance(function, str):
        package = getattr(function, "__module__", "numpy").replace("numpy", "np")
        return f"{package}.{function.__name__}"
    if function.startswith("ufunc"):
        return function.replace("ufunc", f"np.{args[0].__name__}").removesuffix(".__call__")
    return function


def unsupported(name: str) -> Error:
    return Error(
        f"{name} is not supported. Do it before or after the compiled function, or write a tile "
        "kernel. docs/numpy.md lists what is supported."
    )
