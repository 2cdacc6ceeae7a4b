"""`op=` in the tile language: a built-in name, a NumPy function, or a `@T.operator`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kernel_lab.errors import Error, Origin, unknown
from kernel_lab.frontend.tiles.builder import Builder
from kernel_lab.frontend.tiles.intrinsics import Intrinsic, dtype_of, intrinsic
from kernel_lab.frontend.tracing.operators import IDENTITIES, Monoid, as_identity
from kernel_lab.ir import dtypes
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import THREAD, Var
from kernel_lab.ir.operations import COMBINERS
from kernel_lab.ir.operator import Operator

_ALIASES = {"max": "maximum", "min": "minimum", "sum": "add"}


def operator_for(b: Builder, op: Any, identity: Any, kinds: Sequence[str]) -> str | Operator:
    if isinstance(op, Operator):
        return op
    name = getattr(op, "__name__", op)
    if identity is None and (name := _ALIASES.get(name, name)) in COMBINERS:
        return str(name)
    if isinstance(op, Intrinsic | str):
        op = getattr(np, name, None)
        if not isinstance(op, np.ufunc) or (identity is None and op not in IDENTITIES):
            raise unknown("scan operator", name, [*COMBINERS, *(f.__name__ for f in IDENTITIES)])
    is_known = identity is None and isinstance(op, np.ufunc) and op in IDENTITIES
    monoid = Monoid.of(op, kinds[0]) if is_known else Monoid(op, identity, len(kinds) > 1)
    return b.operators.named(monoid.traced(kinds))


class Declaration(NamedTuple):
    """What `@T.operator(...)` says about the function below it."""

    identity: Any
    commutes: bool

    def of(
        self, name: str, b: Builder, params: Sequence[Var], returned: Any, at: Origin
    ) -> Operator:
        """`b` holds the function's body, which returns `at` that line."""
        values, half = k.components(returned), len(params) // 2
        earlier, later = tuple(params[:half]), tuple(params[half:])
        kinds = [var.dtype for var in earlier]
        if not values or kinds != [var.dtype for var in later] or len(values) != half:
            raise Error("An operator takes two states with the same dtypes, and returns a third.")
        results = tuple(map(b.scalar, values, kinds))
        bindings = tuple((s.var, s.value) for s in b.statements if isinstance(s, k.Let))
        used = (*results, *(expr for binding in bindings for expr in binding))
        is_pure = all(expr.is_pure and THREAD not in expr.variables for expr in used)
        if len(bindings) < len(b.statements) or not is_pure:
            raise Error("An operator only names values and returns. For a branch, use T.where.")
        identity = as_identity(self.identity, kinds)
        origins = dict(enumerate([*(s.origin for s in b.statements), *[at] * len(results)]))
        return Operator(name, earlier, later, bindings, results, identity, self.commutes, origins)


@intrinsic
def operator(b: Builder, *, identity: Any, commutes: bool = False) -> Declaration:
    """Marks a function within a kernel as an associative operator, as the printed IR does."""
    return Declaration(identity, bool(commutes))


def parameter(b: Builder, name: str, annotation: Any) -> Var:
    if not isinstance(annotation, Intrinsic):
        raise Error(f"An operator's parameters need types, as in {name}: T.float32.")
    return b.names.var(name, dtypes.computed_as(dtypes.name_of(dtype_of(annotation))))
