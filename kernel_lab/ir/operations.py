"""The scalar operations: what each is called, how it is typed, and how it is evaluated.

An operation has the name and the meaning of a NumPy ufunc. Its operands all have one type. The only
additions are `erf`, and two markers, which give their operand, and tell a device's compiler how to
compute it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernel_lab.ir.dtypes import BOOL, FLOATS, Number, limits

MARKERS = {
    "rounded": "The same value, which no later operation may fuse with. See pin_products.",
    "approximate": "The same value, by the hardware's approximate instruction if there is one.",
}


@dataclass(frozen=True)
class Operation:
    name: str
    accepts: str
    """The kinds of operand: (b)ool, (i)nteger, (f)loat."""
    python: str = ""
    """The operator in Python. An operation without one is spelt `T.name(...)`."""
    c: str = ""
    """The operator or library function in C, if C agrees with NumPy."""
    wgsl: str = ""
    is_test: bool = False
    """Whether it gives a bool, and not its operands' type."""
    is_exact: bool = True
    """Whether every device rounds it correctly."""

    @property
    def ufunc(self) -> np.ufunc:
        """NumPy has no `erf`, whose operands and types are those of `tanh`."""
        name = "positive" if self.name in MARKERS else "tanh" if self.name == "erf" else self.name
        ufunc: np.ufunc = getattr(np, name)
        return ufunc

    def takes(self, dtype: str) -> bool:
        return ("b" if dtype == BOOL else "f" if dtype in FLOATS else "i") in self.accepts

    def evaluate(self, *operands: Any) -> Any:
        if self.name == "power" and np.asarray(operands[1]).dtype.kind == "i":
            # NumPy raises on a negative exponent. A device cannot, and counts it as zero.
            return np.power(operands[0], np.maximum(operands[1], 0))
        if self.name == "erf":
            x = np.asarray(operands[0])
            return np.vectorize(math.erf, [np.result_type(x, np.float16)])(x)[()]
        return self.ufunc(*operands)


def _operator(name: str, accepts: str, symbol: str, is_test: bool = False) -> Operation:
    return Operation(name, accepts, symbol, symbol, symbol, is_test)


def _math(name: str, c: str = "", in_wgsl: bool = True) -> Operation:
    return Operation(name, "f", "", c or name, (c or name) if in_wgsl else "", is_exact=False)


_ROWS = (
    _operator("add", "if", "+"),
    _operator("subtract", "if", "-"),
    _operator("multiply", "if", "*"),
    _operator("negative", "if", "-"),
    Operation("divide", "f", "/", "/", "/", is_exact=False),
    Operation("floor_divide", "if", "//"),
    Operation("remainder", "if", "%"),
    Operation("fmod", "if", c="fmod"),
    Operation("power", "if", "**", "pow", is_exact=False),
    Operation("maximum", "if", c="max", wgsl="max"),
    Operation("minimum", "if", c="min", wgsl="min"),
    Operation("absolute", "if", c="fabs", wgsl="abs"),
    *(Operation(name, "f") for name in MARKERS),
    Operation("copysign", "f", c="copysign"),
    Operation("floor", "f", c="floor", wgsl="floor"),
    Operation("ceil", "f", c="ceil", wgsl="ceil"),
    Operation("trunc", "f", c="trunc", wgsl="trunc"),
    Operation("rint", "f", c="rint", wgsl="round"),
    *(_math(name) for name in ("sqrt", "exp", "exp2", "log", "log2")),
    *(_math(name) for name in ("sin", "cos", "tan", "sinh", "cosh")),
    *(_math(name, in_wgsl=False) for name in ("tanh", "expm1", "log1p", "log10", "cbrt", "hypot")),
    _math("erf", in_wgsl=False),
    *(_math(f"arc{name}", f"a{name}") for name in ("sin", "cos", "tan", "tan2")),
    *(_math(f"arc{name}", f"a{name}") for name in ("sinh", "cosh", "tanh")),
    _operator("bitwise_and", "i", "&"),
    _operator("bitwise_or", "i", "|"),
    _operator("bitwise_xor", "i", "^"),
    _operator("invert", "i", "~"),
    _operator("left_shift", "i", "<<"),
    _operator("right_shift", "i", ">>"),
    _operator("less", "if", "<", is_test=True),
    _operator("less_equal", "if", "<=", is_test=True),
    _operator("greater", "if", ">", is_test=True),
    _operator("greater_equal", "if", ">=", is_test=True),
    _operator("equal", "bif", "==", is_test=True),
    _operator("not_equal", "bif", "!=", is_test=True),
    *(Operation(name, "f", c=name, is_test=True) for name in ("isnan", "isinf", "signbit")),
    # As in Python, the second operand of these two is evaluated only where it matters.
    Operation("logical_and", "b", "and", "&&", "&&"),
    Operation("logical_or", "b", "or", "||", "||"),
    Operation("logical_not", "b", "not", "!", "!"),
)
OPERATIONS = {row.name: row for row in _ROWS}

# The operators that a scan or a reduction can combine with, and NumPy's name for each reduction.
COMBINERS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}

# What NumPy's arithmetic comes to on bools.
ON_BOOLS = {
    **dict.fromkeys(("add", "maximum", "bitwise_or"), "logical_or"),
    **dict.fromkeys(("multiply", "minimum", "bitwise_and"), "logical_and"),
    **dict.fromkeys(("bitwise_xor", "logical_xor"), "not_equal"),
    "invert": "logical_not",
}


def depends_on_grouping(combiner: object, dtypes: Iterable[str]) -> bool:
    """Whether a scan's or a reduction's bits do. `combiner` is a name or an operator."""
    return combiner not in ("maximum", "minimum") and any(dtype in FLOATS for dtype in dtypes)


def identity(combiner: str, dtype: str) -> Number:
    """The result of combining no values."""
    low, high = limits(dtype)
    return {"add": 0, "multiply": 1, "maximum": low, "minimum": high}[combiner]


def neutral(combiner: str, dtype: str) -> Number:
    """The value that changes nothing. For floats that is -0.0, as `0.0 + -0.0` loses the sign."""
    return -0.0 if combiner == "add" and dtype in FLOATS else identity(combiner, dtype)
