"""Tuples, lists and dicts, nested around other things."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def map_leaves(tree: Any, change: Callable[[Any], Any]) -> Any:
    """The same tuples, lists and dicts, around other leaves."""
    if isinstance(tree, dict):
        return {key: map_leaves(value, change) for key, value in tree.items()}
    if isinstance(tree, tuple | list):
        items = [map_leaves(item, change) for item in tree]
        return like(tree, items)
    return change(tree)


def like(sequence: Any, items: list[Any]) -> Any:
    """A sequence of the same kind. Other kinds than named tuples may not take any items."""
    if hasattr(sequence, "_fields"):
        return type(sequence)(*items)
    return tuple(items) if isinstance(sequence, tuple) else items


def leaves_of(tree: Any) -> list[Any]:
    if isinstance(tree, dict | tuple | list):
        items = tree.values() if isinstance(tree, dict) else tree
        return [leaf for item in items for leaf in leaves_of(item)]
    return [tree]
