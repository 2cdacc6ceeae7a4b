"""What the WGSL standard promises of a float32 operation, in its section on accuracy.

It promises nothing if an operand, the result or a step towards it is infinite or NaN. Subnormals
may be flushed, and "correctly rounded" allows either neighbour. Where a bound is inherited from an
expression, this carries the bounds of the parts through that expression.
"""

import numpy as np

from kernel_lab.ir.operations import OPERATIONS

ULP, TINY, HUGE = 2.0**-23, 2.0**-126, 2.0**127


def _exp(x):
    return (3 + 2 * abs(x)) * ULP


def _log(x):
    return np.where((x >= 0.5) & (x <= 2), 2.0**-21, 3 * ULP * abs(np.log2(x)))


def _angle(x):
    return np.where(abs(x) <= np.pi, 2.0**-11, np.inf)


def _log_of(x, error):
    """The error of log(x), where x is itself off by so much."""
    return np.where(error < x / 2, 2 * error / x + _log(x), np.inf)


# The error allowed, from the operands and the right result.
_BOUNDS = {
    **dict.fromkeys(("add", "subtract", "multiply"), lambda a, b, y: ULP * abs(y)),
    "divide": lambda a, b, y: 2.5 * ULP * abs(y),
    "sqrt": lambda a, b, y: np.where(a == 0, np.inf, 5 * ULP * y),
    **dict.fromkeys(("exp", "exp2"), lambda a, b, y: _exp(a) * y),
    **dict.fromkeys(("log", "log2"), lambda a, b, y: _log(a)),
    **dict.fromkeys(("sin", "cos"), lambda a, b, y: _angle(a)),
    "tan": lambda a, b, y: 2 * _angle(a) * (1 + abs(y)) / np.maximum(abs(np.cos(a)) - 2**-11, 0),
    **dict.fromkeys(("sinh", "cosh"), lambda a, b, y: (_exp(a) + 2 * ULP) * np.exp(abs(a))),
    "arctan": lambda a, b, y: 4096 * ULP * abs(y),
    "arctan2": lambda a, b, y: np.where(a * b == 0, np.inf, 4096 * ULP * abs(y)),
    **dict.fromkeys(
        ("arcsin", "arccos"),
        lambda a, b, y: np.where(abs(a) < 0.99, 4200 * ULP * abs(y) + 7e-5, np.inf),
    ),
    "arcsinh": lambda a, b, y: _log_of(np.exp(y), 8 * ULP * (1 + abs(a))),
    "arccosh": lambda a, b, y: _log_of(np.exp(y), 8 * ULP * a * a / np.sqrt(a * a - 1)),
    "arctanh": lambda a, b, y: _log_of(np.exp(2 * y), 5 * ULP * np.exp(2 * y)),
    # These are our own helpers, made of the operations above.
    "power": lambda a, b, y: (_exp(np.log2(abs(y))) + abs(b) * _log(abs(a))) * 2 * abs(y),
    "floor_divide": lambda a, b, y: 5 * ULP * abs(y),
    "remainder": lambda a, b, y: ULP * abs(y),
    "log10": lambda a, b, y: _log(a) + ULP * abs(y),
    **dict.fromkeys(
        ("erf", "tanh", "expm1", "log1p", "cbrt", "hypot"), lambda a, b, y: 2e-5 * abs(y)
    ),
}


def allowed_error(name, a, b):
    """For each element; infinite where the standard allows any result."""
    row, a, b = OPERATIONS[name], a.astype("float64"), b.astype("float64")
    operands = [a, b][: row.ufunc.nin]
    with np.errstate(all="ignore"):
        right = row.evaluate(*operands).astype("float64")
        bound = _BOUNDS[name](a, b, right) + TINY if name in _BOUNDS else 0.0
        is_promised = np.all([abs(x) < HUGE for x in (*operands, right)], axis=0)
        return np.where(is_promised & ~np.isnan(bound), bound, np.inf)
