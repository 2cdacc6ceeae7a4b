"""Which keywords of a call are the function's arguments, and which are the compiler's options."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from kernel_lab import target
from kernel_lab.driver.translation import Callee, parameters_of
from kernel_lab.errors import Error
from kernel_lab.passes.context import GRAPH_OPTIONS, OPTIONS, Options
from kernel_lab.passes.pipeline import Pipeline


def read_options(options: Mapping[str, Any]) -> tuple[str | None, Pipeline, Options]:
    rest = dict(options)
    named, pipeline = rest.pop("target", None), rest.pop("pipeline", None)
    if not isinstance(pipeline, Pipeline | None):
        raise Error("pipeline= takes a kl.Pipeline, such as kl.Pipeline.default().without(name).")
    return named, pipeline or Pipeline.default(), Options.of(rest)


def split_keywords(
    fn: Any, positional: int, keywords: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments and the options, in a call that also has so many arguments by position."""
    named = {k: v for k, v in keywords.items() if is_argument(fn, positional, k, [v])}
    return named, {key: value for key, value in keywords.items() if key not in named}


def is_argument(fn: Any, positional: int, name: str, values: Iterable[Any]) -> bool:
    """A name that could be either has the one meaning that is possible, or is refused."""
    parameter = next((it for it in parameters_of(fn) if it.name == name), None)
    if parameter is None or name not in OPTIONS:
        return parameter is not None
    callee = Callee.of(fn, positional)
    is_given = name in (*callee.positional, *getattr(fn, "keywords", ()))
    if is_given or parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        return False
    if parameter.default is parameter.empty or not may_be_option(fn, name, values):
        return True
    raise Error(
        f"{name}= could be {callee.name}'s own parameter, or the compiler's option of that name. "
        f"To mean the option, also give the parameter by position or by functools.partial. To "
        "mean the parameter, give it only in that way, or rename it."
    )


def may_be_option(fn: Any, name: str, values: Iterable[Any]) -> bool:
    if name not in OPTIONS or (name in GRAPH_OPTIONS and Callee.of(fn, 0).is_kernel):
        return False
    try:
        for value in values:
            if hasattr(value, "shape") and value.shape:
                return False
            if (named := read_options({name: value})[0]) is not None:
                target.named(named)
    except Error:
        return False
    return True
