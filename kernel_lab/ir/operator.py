"""What a scan or a reduction combines with: a built-in name, such as "add", or an `Operator`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kernel_lab.errors import Origin
from kernel_lab.ir import operations
from kernel_lab.ir.dtypes import computed_as
from kernel_lab.ir.evaluate import Adjust, evaluate
from kernel_lab.ir.expr import Const, Expr, Var, apply
from kernel_lab.ir.expr_printer import number, show_tuple, show_typed
from kernel_lab.ir.traversal import Closed, substitute

Binding = tuple[Var, Expr]


@dataclass(frozen=True)
class Operator(Closed):
    """An associative function of two states. A state has one or more components."""

    name: str
    earlier: tuple[Var, ...]
    later: tuple[Var, ...]
    bindings: tuple[Binding, ...]
    """The subexpressions that are used twice, in order."""
    results: tuple[Expr, ...]
    identity: tuple[Const, ...]
    commutes: bool = False
    origins: Mapping[int, Origin | None] = field(default_factory=dict, compare=False, repr=False)
    """The origin of each of `expressions`, by position."""

    def __str__(self) -> str:
        return self.name

    @staticmethod
    def of(op: str | Operator, dtype: str) -> Operator:
        """A built-in name is short for an operator on one component of any dtype."""
        if isinstance(op, Operator):
            return op
        (a,), (b,) = sides([dtype := computed_as(dtype)])
        neutral = Const(operations.neutral(op, dtype), dtype)
        return Operator(op, (a,), (b,), (), (apply(op, a, b),), (neutral,), commutes=True)

    @property
    def dtypes(self) -> tuple[str, ...]:
        return tuple(var.dtype for var in self.earlier)

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (*(value for _, value in self.bindings), *self.results)

    def evaluate(
        self, earlier: Sequence[Any], later: Sequence[Any], adjust: Adjust | None = None
    ) -> tuple[Any, ...]:
        """Apply the operator to NumPy arrays."""
        names = (var.name for var in (*self.earlier, *self.later))
        values = dict(zip(names, (*earlier, *later), strict=True))
        for var, value in self.bindings:
            values[var.name] = evaluate(value, values, adjust)
        return tuple(evaluate(result, values, adjust) for result in self.results)

    def lines(self) -> list[tuple[str, Origin | None]]:
        """The operator's definition in the tile language, with the origin of each line."""
        options = f"identity={show_tuple([number(value) for value in self.identity])}"
        params = ", ".join(f"{var}: T.{var.dtype}" for var in (*self.earlier, *self.later))
        origins = [self.origins.get(n) for n in range(len(self.expressions))]
        bindings = (f"    {var} = {show_typed(value)}" for var, value in self.bindings)
        returned = f"    return {', '.join(map(show_typed, self.results))}"
        return [
            (f"@T.operator({options}{', commutes=True' if self.commutes else ''})", None),
            (f"def {self.name}({params}):", None),
            *zip(bindings, origins, strict=False),
            (returned, Origin.merged(origins[len(self.bindings) :])),
        ]


def total_name(op: str | Operator) -> str:
    """What to call the result of a reduction, such as "sum" for "add"."""
    return operations.COMBINERS[op] if isinstance(op, str) else "total"


def sides(dtypes: Sequence[str]) -> tuple[tuple[Var, ...], tuple[Var, ...]]:
    """The variables of the earlier state and of the later one."""
    numbers = range(len(dtypes)) if dtypes[1:] else [""]
    pairs = list(zip(numbers, dtypes, strict=True))
    earlier, later = (tuple(Var(f"{side}{n}", dtype) for n, dtype in pairs) for side in "ab")
    return earlier, later


def side_by_side(name: str, parts: Sequence[Operator]) -> Operator:
    """The direct product of operators: one operator whose state has the components of them all."""
    earlier, later = sides([dtype for part in parts for dtype in part.dtypes])
    lefts, rights = iter(earlier), iter(later)
    bindings: list[Binding] = []
    results: list[Expr] = []
    for part in parts:
        renamed = {var: next(lefts) for var in part.earlier}
        renamed |= {var: next(rights) for var in part.later}
        for var, value in part.bindings:
            own = replace(var, name=f"t{len(bindings)}")
            bindings.append((own, substitute(value, renamed)))
            renamed[var] = own
        results += substitute(part.results, renamed)
    identity = tuple(value for part in parts for value in part.identity)
    commutes = all(part.commutes for part in parts)
    places = [(part, n) for part in parts for n in range(len(part.expressions))]
    places.sort(key=lambda place: place[1] >= len(place[0].bindings))
    origins = dict(enumerate(part.origins.get(n) for part, n in places))
    body = tuple(bindings), tuple(results)
    return Operator(name, earlier, later, *body, identity, commutes, origins)


def operators_in(nodes: Iterable[object]) -> list[Operator]:
    """The operators of some tensors or statements, each once."""
    found = (getattr(node, "op", None) for node in nodes)
    return list(dict.fromkeys(op for op in found if isinstance(op, Operator)))
