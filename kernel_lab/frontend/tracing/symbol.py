"""Python numbers that are known only when the program is called: named extents, and floats."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from kernel_lab.errors import Error
from kernel_lab.frontend.tracing.recorder import Recorder, make_static
from kernel_lab.ir.dtypes import BOOL, INDEX
from kernel_lab.ir.expr import Const, Expr, apply, cast


def _arithmetic(name: str, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Symbol, *others: Any) -> Any:
        if not all(type(x) in (Symbol, bool, int, float) for x in others):
            return NotImplemented
        operands = [self.expr, *map(expr_of, others)][:: -1 if reflected else 1]
        is_float = name == "divide" or any(x.dtype == "float64" for x in operands)
        if name == "power" and not (isinstance(operands[1], Const) and operands[1].value >= 0):
            is_float = True
        operands = [cast(x, "float64" if is_float else INDEX) for x in operands]
        return number(self.recorder, apply(name, *operands))

    return method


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
        if all(var.dtype == INDEX for var in self.expr.variables):
            raise make_static(f"Python needs the value of {self} here", self.expr)
        raise Error(
            f"{self} depends on a float argument, whose value is given at run time. Use NumPy's "
            "functions and np.where on it, or fix its value with functools.partial."
        )

    __bool__ = __index__ = __int__ = __float__ = __round__ = _unknown

    def __hash__(self) -> int:
        return hash(self.expr)

    __add__, __radd__ = _arithmetic("add"), _arithmetic("add", True)
    __sub__, __rsub__ = _arithmetic("subtract"), _arithmetic("subtract", True)
    __mul__, __rmul__ = _arithmetic("multiply"), _arithmetic("multiply", True)
    __truediv__, __rtruediv__ = _arithmetic("divide"), _arithmetic("divide", True)
    __floordiv__, __rfloordiv__ = _arithmetic("floor_divide"), _arithmetic("floor_divide", True)
    __mod__, __rmod__ = _arithmetic("remainder"), _arithmetic("remainder", True)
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
    return Const(value, "float64") if isinstance(value, float) else Const(int(value))


def number(recorder: Recorder, expr: Expr) -> Any:
    """A Python number if the value is known, and otherwise a symbol."""
    expr = recorder.scope.simplify(expr)
    return expr.value if isinstance(expr, Const) else Symbol(recorder, expr)
