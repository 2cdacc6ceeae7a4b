"""Finds where an index, which has 32 or 64 bits, parts from the Python int that it stands for."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from kernel_lab.ir import dtypes
from kernel_lab.ir.dtypes import INDEX
from kernel_lab.ir.expr import Cast, Const, Op
from kernel_lab.ir.operations import OPERATIONS
from kernel_lab.simulator.findings import Fault
from kernel_lab.simulator.values import Mask, Value, first, tainted_by, within

if TYPE_CHECKING:
    from kernel_lab.simulator.evaluator import Evaluator

_GROWING = ("add", "subtract", "multiply", "power", "negative", "absolute")
_WIDEN = (
    'For 64-bit indices, say @T.kernel(index="int64"). To wrap on purpose, compute in a stated '
    "type, such as T.uint32(i)."
)


def check_fit(run: Evaluator, what: object, exact: Value, mask: Mask, dtype: str = INDEX) -> None:
    """`exact` is the value that Python would have, of what is about to take this type."""
    held = run.setup.index.name if dtype == INDEX else dtype
    low, high = dtypes.limits(held)
    fits = (exact.data >= low) & (exact.data <= high)
    if (bad := within(_defined(mask, exact), ~fits)).any():
        event = f"{run.who(bad)} finds that {what} is {first(bad, exact.data)[0]:,.0f}"
        advice = _WIDEN if dtype == INDEX else "Convert both sides with T.int64(...)."
        raise _overflow(run, event, f"It is held as {held}, so it wraps. {advice}")


def check_operation(run: Evaluator, expr: Op, mask: Mask, *operands: Value) -> None:
    if OPERATIONS[expr.name].is_test and not any(isinstance(arg, Const) for arg in expr.args):
        # An index takes the type of the integer that it is compared with.
        for arg in expr.args:
            if isinstance(arg, Cast) and arg.value.dtype == INDEX and arg.to in ("int32", "uint64"):
                check_fit(run, arg.value, run.value(arg.value, mask), mask, arg.to)
    if expr.dtype != INDEX:
        return
    mask, bits = _defined(mask, *operands), 8 * run.setup.index.itemsize
    floats = [np.asarray(operand.data, np.float64) for operand in operands]
    if expr.name in ("left_shift", "right_shift"):
        if (bad := within(mask, (floats[1] < 0) | (floats[1] >= bits))).any():
            event = f"{run.who(bad)} shifts by {first(bad, floats[1])[0]:.0f} in {expr}"
            raise _overflow(run, event, f"An index shifts by 0 to {bits - 1} places. {_WIDEN}")
        if expr.name == "left_shift":
            check_fit(run, expr, Value(floats[0] * 2 ** floats[1]), mask)
    elif expr.name in _GROWING:
        check_fit(run, expr, Value(OPERATIONS[expr.name].ufunc(*floats)), mask)


def check_exponent(run: Evaluator, expr: Op, exponent: Value, mask: Mask) -> None:
    if (bad := within(_defined(mask, exponent), exponent.data < 0)).any():
        event = f"{run.who(bad)} finds that {expr} has a negative exponent"
        advice = "An index cannot hold a fraction. Make the base a float, as in 2.0 ** i."
        raise _overflow(run, event, advice)


def check_slice(run: Evaluator, index: Value, extent: Value, mask: Mask) -> None:
    outside = (index.data < 0) | (index.data >= extent.data)
    if (bad := within(_defined(mask, index, extent), outside)).any():
        at, count = first(bad, index.data, extent.data)
        event = f"{run.who(bad)} reaches outside the slice, to position {at} of {max(count, 0)}"
        advice = "Fix the index, or guard the access with a condition."
        raise run.outside("", "on a slice", event, advice, bad)


def _defined(mask: Mask, *values: Value) -> Mask:
    """What stems from unwritten memory is reported as that."""
    taint = tainted_by(*values)
    return mask if taint is None else within(mask, taint == 0)


def _overflow(run: Evaluator, event: str, advice: str) -> Fault:
    return run.fault("overflow", "in index arithmetic", event, advice)
