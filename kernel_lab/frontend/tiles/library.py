"""Python's operators, its built-in functions, `math` and NumPy, on run-time values.

Each is listed by what it is. A name alone would mislead: `math.remainder` is not `np.remainder`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kernel_lab.errors import Error
from kernel_lab.frontend.tiles import elementwise, indexing
from kernel_lab.frontend.tiles.builder import Builder
from kernel_lab.frontend.tiles.intrinsics import NAMES
from kernel_lab.ir import dtypes
from kernel_lab.ir.dtypes import BOOL, FLOATS, INDEX
from kernel_lab.ir.expr import Const, Expr
from kernel_lab.ir.operations import OPERATIONS
from kernel_lab.ir.polynomial import Polynomial

Rule = Callable[..., Any]


def operator(name: str, b: Builder, *operands: Any) -> Expr:
    """An operator is its ufunc, except where Python's own numbers behave otherwise."""
    dtype = b.common_type(operands)
    if name == "add" and dtype == BOOL:  # Python counts them.
        operands = tuple(b.scalar(operand, INDEX) for operand in operands)
    elif name == "power" and b.folds and dtype not in FLOATS:
        exponent = b.scalar(operands[1])
        if dtype == INDEX and _is_negated(exponent):
            return _on_floats(name, b, *operands)
        if isinstance(exponent, Const) and exponent.value < 0:
            raise Error(f"An {dtype} has no negative powers, as in NumPy. Convert it to a float.")
    return b.apply(name, *operands)


def _is_negated(index: Expr) -> bool:
    poly = Polynomial.of(index)
    signs = [poly.constant, *poly.terms.values()]
    return min(signs) < 0 and max(signs) <= 0


def call(b: Builder, function: Any, args: list[Any], named: dict[str, Any]) -> Any:
    name = getattr(function, "__name__", repr(function))
    if function is math.remainder:
        raise Error(
            "math.remainder has no counterpart in a kernel. Write a - b * T.rint(a / b), or use "
            "% or math.fmod, which round the quotient otherwise."
        )
    rule = next((rule for known, rule in _RULES.items() if known is function), None)
    if rule is None:
        raise Error(f"{name} cannot be called on run-time values in a kernel. See the names in T.")
    if named:
        raise Error(f"In a kernel, {name} takes no {min(named)}=. Pass only its operands.")
    try:
        return rule(b, *args) if function is len else elementwise.mapped(b, rule, *args)
    except TypeError:
        raise Error(f"In a kernel, {name} cannot take these {len(args)} arguments.") from None


def _on_floats(name: str, b: Builder, *args: Any) -> Expr:
    dtype = b.float_for(b.common_type(args))
    return b.apply(name, *(b.scalar(arg, dtype) for arg in args))


def _log(b: Builder, value: Any, *base: Any) -> Expr:
    dtype = b.float_for(b.common_type([value, *base]))
    logs = [b.apply("log", b.scalar(x, dtype)) for x in (value, *base)]
    return b.apply("divide", *logs) if base else logs[0]


def _extreme(name: str, b: Builder, *args: Any) -> Expr:
    """Python keeps the earlier value unless a later one beats it, which a NaN never does."""
    values = args if len(args) > 1 else tuple(*args)
    dtype = b.either_type(values)
    best, *rest = (b.scalar(value, dtype) for value in values)
    for value in rest:
        if dtype in FLOATS:
            loser = -math.inf if name == "maximum" else math.inf
            value = b.where(b.apply("isnan", value), loser, value)
        best = b.apply(name, best, value)
    return best


def _len(b: Builder, sized: Any) -> Any:
    if isinstance(sized, elementwise.Array) and sized.shape:
        return indexing.attribute(b, sized, "shape")[0]
    return len(sized)


def _float(b: Builder, value: Any) -> Expr:
    return b.scalar(value, "float64" if b.common_type([value]) == "float64" else b.float_type)


_IN_MATH = {
    **{name: name for name in ("sqrt", "cbrt", "exp", "exp2", "expm1", "log2", "log10", "log1p")},
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "hypot")},
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{name: name for name in ("copysign", "erf", "fmod", "isnan", "isinf")},
    "fabs": "absolute",
    "pow": "power",
}
_RULES: dict[Any, Rule] = {
    **{getattr(np, op): NAMES[op].build for op in OPERATIONS if hasattr(np, op)},
    **{getattr(math, name): functools.partial(_on_floats, op) for name, op in _IN_MATH.items()},
    **{f: NAMES[f.__name__].build for f in (math.floor, math.ceil, math.trunc)},
    **{dtypes.NUMPY[name].type: NAMES[name].build for name in dtypes.STORABLE},
    np.positive: Builder.scalar,
    np.where: Builder.where,
    math.log: _log,
    abs: NAMES["absolute"].build,
    pow: lambda b, base, exponent: operator("power", b, base, exponent),
    max: functools.partial(_extreme, "maximum"),
    min: functools.partial(_extreme, "minimum"),
    len: _len,
    int: NAMES[INDEX].build,
    bool: NAMES[BOOL].build,
    float: _float,
}
