"""Python numbers that are known only when the program is called: named extents, and floats."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from kernel_lab.errors import Error
from kernel_lab.frontend.tracing.recorder import NeedsValues, Recorder, is_of_extents, make_static
from kernel_lab.ir.dtypes import BOOL, INDEX
from kernel_lab.ir.expr import Const, Expr, Op, Var, all_of, apply, cast

_LARGEST = 2**62
"""Python's integers have no limit. A symbol has 64 bits, less a margin for sums."""


def _arithmetic(name: str, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Symbol, *others: Any) -> Any:
        if not all(type(x) in (Symbol, bool, int, float) for x in others):
            return NotImplemented
        operands = [self.expr, *map(expr_of, others)][:: -1 if reflected else 1]
        return number(self.recorder, _as_in_python(self.recorder, name, operands))

    return method


def _as_in_python(r: Recorder, name: str, operands: list[Expr]) -> Expr:
    """Where Python would raise, or would outgrow 64 bits, the call is traced again."""
    if name in ("divide", "floor_divide", "remainder"):
        _require_divisor(r, operands[1])
    is_float = any(x.dtype == "float64" for x in operands)
    floats = [cast(x, "float64") for x in operands]
    operands = floats if is_float else [cast(x, INDEX) for x in operands]
    if is_float and name == "power":
        _require_real_power(r, *floats)
    if is_float or name == "divide" or (name == "power" and not r.require(operands[1] >= 0)):
        return apply(name, *floats)
    is_large = any(isinstance(x, Const) and abs(x.value) >= 2**32 for x in operands)
    if name == "power" or (name == "multiply" and is_large):
        r.require_within(apply("absolute", apply(name, *floats)), -math.inf, _LARGEST)
    return apply(name, *operands)


def _require_divisor(r: Recorder, divisor: Expr) -> None:
    is_nonzero = apply("not_equal", divisor, 0)
    if not is_of_extents(divisor):
        r.require_of_floats(is_nonzero)
    elif not (is_a_size(divisor) or r.require(is_nonzero)):
        raise ZeroDivisionError("division by zero")


def _require_real_power(r: Recorder, base: Expr, exponent: Expr) -> None:
    """From finite operands, Python never gives an infinity or a NaN."""
    operands = (apply("absolute", x) < math.inf for x in (base, exponent))
    is_finite = apply("absolute", apply("power", base, exponent)) < math.inf
    fact = apply("logical_or", is_finite, apply("logical_not", all_of(operands)))
    if is_of_extents(fact):
        r.require(fact)
    else:
        r.require_of_floats(fact)


def is_a_size(expr: Expr) -> bool:
    """Whether it is a product of extents. That is never 0: such a call is traced again."""
    if isinstance(expr, Op) and expr.name == "multiply":
        return all(map(is_a_size, expr.args))
    return isinstance(expr, Var) or (isinstance(expr, Const) and expr.value > 0)


class Symbol:
    """Like the number that it stands for, it takes on the dtype of an array that it meets."""

    def __init__(self, recorder: Recorder, expr: Expr) -> None:
        self.recorder, self.expr = recorder, expr

    def __repr__(self) -> str:
        return str(self.expr)

    @property
    def example(self) -> bool | int | float:
        return {BOOL: True, INDEX: 1}.get(self.expr.dtype, 1.0)

    def _unknown(self, *_: Any) -> NoReturn:
        if is_of_extents(self.expr):
            why = make_static(f"Python needs the value of {self} here", self.expr)
            raise self.recorder.refusal(why)
        why = NeedsValues(
            f"{self} depends on a float argument, whose value is given at run time. Use NumPy's "
            "functions and np.where on it, or fix its value with functools.partial."
        )
        raise self.recorder.refusal(why)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(self.example, name):
            raise AttributeError(f"A number has no attribute {name!r}")
        self._unknown()

    # A set or a dict looks a number up by its hash, so that needs the value too.
    __bool__ = __index__ = __int__ = __float__ = __round__ = __trunc__ = __hash__ = _unknown

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance(n, int)` takes the branch that it takes when NumPy runs."""
        return type(self.example)

    __add__, __radd__ = _arithmetic("add"), _arithmetic("add", True)
    __sub__, __rsub__ = _arithmetic("subtract"), _arithmetic("subtract", True)
    __mul__, __rmul__ = _arithmetic("multiply"), _arithmetic("multiply", True)
    __truediv__, __rtruediv__ = _arithmetic("divide"), _arithmetic("divide", True)
    __floordiv__, __rfloordiv__ = _arithmetic("floor_divide"), _arithmetic("floor_divide", True)
    __mod__, __rmod__ = _arithmetic("remainder"), _arithmetic("remainder", True)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    __pow__, __rpow__ = _arithmetic("power"), _arithmetic("power", True)
    __neg__, __abs__ = _arithmetic("negative"), _arithmetic("absolute")
    __lt__, __le__ = _arithmetic("less"), _arithmetic("less_equal")
    __gt__, __ge__ = _arithmetic("greater"), _arithmetic("greater_equal")
    __eq__, __ne__ = _arithmetic("equal"), _arithmetic("not_equal")

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        self._unknown()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **named: Any) -> Any:
        return self.recorder.dispatch(f"ufunc.{method}", ufunc, *inputs, **named)

    def __array_function__(self, function: Any, _: Any, args: Any, named: Any) -> Any:
        return self.recorder.dispatch(function, *args, **named)


def expr_of(value: Symbol | bool | int | float) -> Expr:
    if isinstance(value, Symbol):
        return value.expr
    if isinstance(value, int) and abs(value) >= 2**63:
        raise Error(f"{value} needs more than 64 bits beside a named extent. Write it as a float.")
    return Const(value, "float64") if isinstance(value, float) else Const(int(value))


def clamped(value: Any, limit: np.ufunc, bound: int) -> Any:
    """`max` or `min` of a Python number or a symbol, for `np.maximum` or `np.minimum`."""
    if isinstance(value, Symbol):
        return value if abs(bound) > _LARGEST else _arithmetic(limit.__name__)(value, bound)
    return max(value, bound) if limit is np.maximum else min(value, bound)


def number(recorder: Recorder, expr: Expr) -> Any:
    """A Python number if the value is known, and otherwise a symbol."""
    expr = recorder.scope.simplify(expr)
    return expr.value if isinstance(expr, Const) else Symbol(recorder, expr)
