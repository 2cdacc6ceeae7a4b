"""Finds matrix products: sums of products whose factors are each broadcast over the other."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from kernel_lab.analysis.positions import Positions
from kernel_lab.ir import dtypes
from kernel_lab.ir import graph as g


class Axes(NamedTuple):
    """The axes of a product's terms. Only the left factor has `rows`, only the right `columns`."""

    batch: tuple[int, ...]
    rows: tuple[int, ...]
    depth: tuple[int, ...]
    columns: tuple[int, ...]


class Product(NamedTuple):
    left: str
    right: str
    axes: Axes


def product_of(graph: g.Graph, total: g.Tensor, at: Positions) -> Product | None:
    """A matrix times a vector does not count: it uses each element once, as any reduction does."""
    if not (isinstance(total, g.Reduction) and total.op == "add"):
        return None
    terms = graph[total.args[0]]
    if isinstance(total, g.Attention):
        own = *total.rows, *total.axes, *total.columns
        batch = tuple(n for n in range(len(terms.shape)) if n not in own)
        return Product(
            terms.name, total.args[1], Axes(batch, total.rows, total.axes, total.columns)
        )
    if not isinstance(terms, g.Pointwise) or terms.op != "multiply" or terms.dtype in dtypes.HALVES:
        return None
    kept = set(range(len(terms.shape))) - set(total.axes)

    def varies_along(name: str) -> set[int]:
        if not isinstance(view := graph[name], g.View):
            return kept
        indices, guard = at(view.from_root())
        return kept & set(at.loops_in(*indices, guard))

    first, second = map(varies_along, terms.args)
    if not (first - second and second - first):
        return None
    (rows, left), (columns, right) = sorted(
        zip((first - second, second - first), terms.args, strict=True),
        key=lambda side: max(side[0]),
    )
    groups = kept - rows - columns, rows, total.axes, columns
    return Product(left, right, Axes(*(tuple(sorted(group)) for group in groups)))


def products_among(
    graph: g.Graph, tensors: Iterable[g.Tensor], at: Positions
) -> dict[str, Product]:
    found = {tensor.name: product_of(graph, tensor, at) for tensor in tensors}
    return {name: product for name, product in found.items() if product}


def as_stored(graph: g.Graph, name: str) -> g.Tensor:
    """The tensor whose values a factor has, before views and conversions that change none."""
    tensor = graph[name]
    while is_rearranged(tensor) or is_widened(graph, tensor):
        tensor = graph[tensor.args[0]]
    return tensor


def is_rearranged(tensor: g.Tensor) -> bool:
    return isinstance(tensor, g.View) and tensor.fill is None


def is_widened(graph: g.Graph, tensor: g.Tensor) -> bool:
    if not (isinstance(tensor, g.Pointwise) and tensor.op == "astype"):
        return False
    given = graph[tensor.args[0]].dtype
    are_floats = given in dtypes.FLOATS and tensor.dtype in dtypes.FLOATS
    return are_floats and dtypes.itemsize(given) < dtypes.itemsize(tensor.dtype)
