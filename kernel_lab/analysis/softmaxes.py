"""Recognizes a softmax that is a factor of a matrix product, in its several spellings.

With `e = exp(x - max(x))` and `s = sum(e)`, they are

    (e / s) @ v        (e * (1 / s)) @ v        exp(x - max(x) - log(s)) @ v        (e @ v) / s

Views and conversions may stand anywhere. So elements are compared by their indices.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from kernel_lab.analysis.indexing import Indexer
from kernel_lab.analysis.products import is_rearranged, is_widened
from kernel_lab.analysis.ranges import Scope
from kernel_lab.ir import graph as g
from kernel_lab.ir.dtypes import FLOATS, WIDE_FLOATS
from kernel_lab.ir.expr import Const, Expr, Var

KEY = Var("key")
"""The index along the softmax, and along the product's sum."""


def axis(number: int) -> Var:
    return Var(f"axis {number}")


class Element(NamedTuple):
    tensor: g.Tensor
    indices: tuple[Expr, ...]
    way: tuple[g.Tensor, ...] = ()
    """The consumers through which it was reached, from the last."""

    @property
    def op(self) -> str:
        return self.tensor.op if isinstance(self.tensor, g.Pointwise) else ""

    @property
    def variables(self) -> set[Var]:
        return {var for index in self.indices for var in index.variables}


class Softmax(NamedTuple):
    """Indices are in terms of `KEY`, and of the `axis` numbers of the product's result."""

    total: g.Reduction
    weights: g.Tensor
    scores: Element
    values: Element
    steps: set[str]
    """The tensors from the scores up to the product, and on to any `division`."""
    division: g.Tensor | None
    matcher: Matcher


Found = list[Element]
"""The scores, once for each way to them. Empty if an expression is no part of a softmax."""


def softmaxes(graph: g.Graph) -> Iterator[Softmax]:
    if not any(isinstance(t, g.Reduction) and t.op == "maximum" for t in graph.tensors):
        return
    late: dict[str, tuple[g.Tensor, set[str]]] = {}
    for tensor in reversed(graph.tensors):
        if isinstance(tensor, g.Pointwise) and tensor.op in ("divide", "multiply"):
            matcher = Matcher(graph, tensor)
            if found := matcher.normalized(matcher.start, matcher.weighted):
                late[matcher.total] = tensor, _steps(found)
        elif is_a_product(graph, tensor):
            assert isinstance(tensor, g.Reduction)
            matcher = Matcher(graph, tensor)
            division, steps = late.get(tensor.name, (None, set()))
            for weights, values in matcher.factors(matcher.start):
                if found := (matcher.exponential if division else matcher.softmax)(weights):
                    steps = steps | _steps(found)
                    yield Softmax(
                        tensor, weights.tensor, found[0], values, steps, division, matcher
                    )
                    break


def is_a_product(graph: g.Graph, total: g.Tensor) -> bool:
    if not (type(total) is g.Reduction and total.op == "add" and len(total.axes) == 1):
        return False
    terms = graph[total.args[0]]
    return isinstance(terms, g.Pointwise) and terms.op == "multiply" and terms.dtype in WIDE_FLOATS


def _steps(found: Found) -> set[str]:
    return {tensor.name for element in found for tensor in element.way}


def _alike(*parts: Found) -> Found:
    found = [element for part in parts for element in part]
    return found if all(parts) and len({(x.tensor.name, x.indices) for x in found}) == 1 else []


class Matcher:
    """Goes from one element of a tensor to those that it is computed from."""

    def __init__(self, graph: g.Graph, tensor: g.Tensor) -> None:
        self._graph, self._scope, self._length = graph, Scope.of(graph), list[Expr]()
        for n, extent in enumerate(tensor.shape):
            self._scope.count(axis(n), extent)
        indices = (self._scope.simplify(axis(n)) for n in range(len(tensor.shape)))
        self.start, self.total = Element(tensor, tuple(indices)), ""

    def operands(self, it: Element, along: Var = KEY) -> list[Element]:
        tensor, indices = it.tensor, it.indices
        if isinstance(tensor, g.View):
            indices = Indexer(indices, self._scope)(tensor.from_root()).indices
        elif isinstance(tensor, g.Reduction):
            (n,) = tensor.axes
            extent = self._graph[tensor.args[0]].shape[n]
            if along not in self._scope.ranges:
                self._scope.count(along, extent)
                self._length.append(extent)
            indices = (*indices[:n], along, *indices[n + tensor.keepdims :])
        return [Element(self._graph[name], indices, (*it.way, tensor)) for name in tensor.args]

    def source(self, it: Element, is_exact: bool = False) -> Element:
        """Look through views and float conversions. If `is_exact`, stop at one that rounds."""
        while True:
            rounds = it.op == "astype" and self._graph[it.tensor.args[0]].dtype in FLOATS
            rounds = rounds and it.tensor.dtype in FLOATS and not is_exact
            if not (rounds or is_rearranged(it.tensor) or is_widened(self._graph, it.tensor)):
                return it
            (it,) = self.operands(it)

    def factors(self, total: Element, along: Var = KEY) -> list[tuple[Element, Element]]:
        """The two factors of a product's term, in both orders."""
        a, b = self.operands(self.operands(total, along)[0])
        return [(a, b), (b, a)]

    def _of(self, op: str, it: Element) -> list[Element]:
        """The operands of the operation that made it, if that is `op`."""
        return self.operands(it) if (it := self.source(it)).op == op else []

    def _line(self, op: str, it: Element) -> list[Element]:
        """The operand of a reduction along all the keys, if it is one with `op`."""
        total = (it := self.source(it)).tensor
        if type(total) is not g.Reduction or (total.op, len(total.axes)) != (op, 1):
            return []
        if KEY in it.variables:
            return []
        length = self._graph[total.args[0]].shape[total.axes[0]]
        operands = self.operands(it)
        return operands if self._scope.equal(length, self._length[0]) else []

    def _peak(self, it: Element) -> Found:
        for peak, initial in _either_way(self._of("maximum", it)):
            if _is(self.source(initial).tensor, -math.inf):
                return self._peak(peak)
        return [self.source(x, is_exact=True) for x in self._line("maximum", it)]

    def _shifted(self, it: Element) -> Found:
        match self._of("subtract", it):
            case [x, peak]:
                return _alike([self.source(x, is_exact=True)], self._peak(peak))
        return []

    def exponential(self, it: Element) -> Found:
        return [x for shifted in self._of("exp", it) for x in self._shifted(shifted)]

    def _sum(self, it: Element) -> Found:
        return [x for term in self._line("add", it) for x in self.exponential(term)]

    def _logarithm(self, it: Element) -> Found:
        return [x for total in self._of("log", it) for x in self._sum(total)]

    def normalized(self, it: Element, numerator: Callable[[Element], Found]) -> Found:
        if sides := self._of("divide", it):
            return (top := numerator(sides[0])) and _alike(top, self._sum(sides[1]))
        for a, b in _either_way(self._of("multiply", it)):
            if (inverse := self._of("divide", b)) and _is(self.source(inverse[0]).tensor, 1):
                return (top := numerator(a)) and _alike(top, self._sum(inverse[1]))
        return []

    def softmax(self, it: Element) -> Found:
        match [x for power in self._of("exp", it) for x in self._of("subtract", power)]:
            case [x, log_total] if self._of("log", log_total):
                return _alike(self._shifted(x), self._logarithm(log_total))
            case [x, both]:
                for peak, log_total in _either_way(self._of("add", both)):
                    own = [self.source(x, is_exact=True)]
                    if found := _alike(own, self._peak(peak), self._logarithm(log_total)):
                        return found
        return self.normalized(it, self.exponential)

    def weighted(self, it: Element) -> Found:
        """`e @ v`."""
        if not is_a_product(self._graph, (it := self.source(it)).tensor):
            return []
        self.total = it.tensor.name
        return next(filter(None, (self.exponential(e) for e, _ in self.factors(it))), [])


def _either_way(operands: list[Element]) -> list[list[Element]]:
    return [operands, operands[::-1]] if operands else []


def _is(tensor: g.Tensor, number: float) -> bool:
    value = tensor.value if isinstance(tensor, g.Full) else None
    return isinstance(value, Const) and value.value == number
