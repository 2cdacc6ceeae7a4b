"""Arguments that are dicts, lists and tuples of arrays. A program takes their leaves one by one."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from kernel_lab.errors import Error
from kernel_lab.support.trees import leaves_of, like

_CONSTANTS = (int, str, type(None), type, np.dtype, np.ufunc, slice, enum.Enum)
_NUMBERS = (int, float, np.generic)
MAX_NUMBERS = 64
"""The most numbers in a tuple that each become an argument of their own."""


def is_constant(value: Any) -> bool:
    """Whether an argument is fixed when compiling: an int, a bool, a name, a tuple of those."""
    if isinstance(value, tuple):
        return all(map(is_constant, value))
    return isinstance(value, _CONSTANTS) or callable(value)


def is_nest(value: Any) -> bool:
    """A list of numbers, or a long tuple of them, is not a nest: it counts as one array."""
    if isinstance(value, list | tuple):
        if is_constant(value):
            return False
        return not _has_only_numbers(value) or _is_short_tuple(value)
    return isinstance(value, dict)


def is_stack(value: Any) -> bool:
    """Whether it is a nest of which NumPy can also make one array."""
    if not (is_nest(value) and isinstance(value, list | tuple)):
        return False
    if _has_only_numbers(value):
        return True
    kinds = {x.shape if isinstance(x, np.ndarray) else None for x in leaves_of(value)}
    return len(kinds) == 1 and None not in kinds


def _has_only_numbers(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_has_only_numbers, value))
    return isinstance(value, _NUMBERS)


def _is_short_tuple(value: Any) -> bool:
    return (
        isinstance(value, tuple)
        and len(value) <= MAX_NUMBERS
        and len(leaves_of(value)) <= MAX_NUMBERS
    )


def outline(value: Any, path: str) -> Any:
    """The same nest, with its path in place of each leaf, as in `layers[0].w`."""
    if isinstance(value, dict):
        steps = (f".{key}" if str(key).isidentifier() else f"[{key!r}]" for key in value)
        return {
            key: outline(value[key], path + step) for key, step in zip(value, steps, strict=True)
        }
    if not (is_nest(value) or (type(value) is list and not value)):
        return path
    return like(value, [outline(item, f"{path}[{n}]") for n, item in enumerate(value)])


def leaves(nest: Any, value: Any, name: str) -> Iterator[Any]:
    """The leaves of an argument that has this outline. A dict's keys may come in any order."""
    if isinstance(nest, str):
        yield value
        return
    keys = _keys(nest)
    if not isinstance(value, Mapping if isinstance(nest, dict) else list | tuple | np.ndarray):
        raise Error(f"{name} must be a {type(nest).__name__}, not a {type(value).__name__}.")
    if set(_keys(value)) != set(keys):
        wanted = f"the keys {keys}" if isinstance(nest, dict) else f"{len(keys)} items"
        raise Error(f"{name} must have {wanted}, as when compiling. Compile again, or use kl.jit.")
    for key in keys:
        yield from leaves(nest[key], value[key], f"{name}[{key!r}]")


def _keys(nest: Any) -> list[Any]:
    return list(nest if isinstance(nest, Mapping) else range(len(nest)))
