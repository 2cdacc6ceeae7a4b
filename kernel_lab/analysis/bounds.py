"""How small and how large an index can be, and what it is a multiple of."""

from __future__ import annotations

import math

from kernel_lab.ir import dtypes
from kernel_lab.ir.expr import Bounded, Cast, Const, Expr, Op, Select
from kernel_lab.ir.polynomial import ARITHMETIC, Monomial, Polynomial, term, without

Interval = tuple[float, float]
ANYTHING: Interval = (-math.inf, math.inf)

# How many symbolic bounds one proof may chain.
_PROOF_DEPTH = 3


class Bounds:
    def __init__(self) -> None:
        self.ranges: dict[Expr, Interval] = {}
        self.multiples: dict[Expr, int] = {}
        self.ceilings: dict[Expr, Polynomial] = {}
        """Symbolic upper bounds, inclusive."""
        self.truths: list[Polynomial] = []
        """Known not to be negative."""
        self._intervals: dict[Expr, Interval] = {}

    def interval(self, expr: Expr) -> Interval:
        if isinstance(expr, Const):
            return expr.value, expr.value
        if (known := self._intervals.get(expr)) is None:
            (low, high), (floor, ceiling) = self._derive(expr), self.ranges.get(expr, ANYTHING)
            known = self._intervals[expr] = max(low, floor), min(high, ceiling)
        return known

    def range_of(self, poly: Polynomial) -> Interval:
        low: float = poly.constant
        high = low
        for monomial, coefficient in poly.terms.items():
            span: Interval = (coefficient, coefficient)
            for atom in monomial:
                span = product(span, self.interval(atom))
            low, high = low + span[0], high + span[1]
        return low, high

    def _derive(self, expr: Expr) -> Interval:
        if expr.dtype != dtypes.INDEX:
            return dtypes.limits(expr.dtype)
        match expr:
            case Op(name) if name in ARITHMETIC:
                poly = Polynomial.of(expr)
                return self.range_of(poly) if poly.only_atom is not expr else ANYTHING
            case Op("floor_divide", (a, b)) if (divisor := self.interval(b))[0] >= 0:
                # An index is never divided by zero.
                ends = [_quotient(x, max(y, 1)) for x in self.interval(a) for y in divisor]
                return min(ends), max(ends)
            case Op("remainder", (a, b)) if (divisor := self.interval(b))[0] >= 0:
                low, high = self.interval(a)
                largest = max(divisor[1] - self.multiple(expr), 0)
                return 0, min(high, largest) if low >= 0 else largest
            case Op("minimum" | "maximum" as name, args):
                pick = min if name == "minimum" else max
                lows, highs = zip(*map(self.interval, args), strict=True)
                return pick(lows), pick(highs)
            case Op("bitwise_and", args) if any(self.interval(x)[0] >= 0 for x in args):
                return 0, min(high for low, high in map(self.interval, args) if low >= 0)
            case Op("bitwise_xor", args) if all(self.interval(x)[0] >= 0 for x in args):
                most = max(self.interval(x)[1] for x in args)
                return 0, 2 ** int(most).bit_length() - 1 if most < math.inf else most
            case Op("left_shift", (Const(base), b)) if base > 0:
                low, high = self.interval(b)
                return base, base << int(high) if low >= 0 and high < 62 else math.inf
            case Op("left_shift" | "power" as name, (a, b)) if 0 <= (n := self.interval(b)[1]) < 64:
                low, high = self.interval(a)
                most = max(-low, high, 1)
                if most < 2**63 and self.interval(b)[0] >= 0:
                    most = most * 2**n if name == "left_shift" else int(most) ** int(n)
                    if most < 2**128:
                        return 0 if low >= 0 else -most, most
            case Select(_, then, otherwise):
                lows, highs = zip(self.interval(then), self.interval(otherwise), strict=True)
                return min(lows), max(highs)
            case Bounded(value):
                return self.interval(value)
            case Cast(value) if dtypes.itemsize(value.dtype) < 4:
                return dtypes.limits(value.dtype)
        return ANYTHING

    def multiple(self, expr: Expr) -> int:
        """A number that divides the index. Zero if the index is zero."""
        if not expr.operands:
            return abs(int(expr.value)) if isinstance(expr, Const) else self.multiples.get(expr, 1)
        match expr:
            case Op("add" | "subtract" | "remainder" | "minimum" | "maximum" | "negative", args):
                return math.gcd(*map(self.multiple, args))
            case Op("multiply", (a, b)):
                return self.multiple(a) * self.multiple(b)
            case Op("floor_divide", (a, Const(step))) if step and self.multiple(a) % step == 0:
                return self.multiple(a) // abs(int(step))
        return self.multiples.get(expr, 1)

    def term_multiple(self, monomial: Monomial, coefficient: int) -> int:
        return abs(coefficient) * math.prod(map(self.multiple, monomial))

    def multiple_of(self, poly: Polynomial) -> int:
        return math.gcd(poly.constant, *(self.term_multiple(m, c) for m, c in poly))

    def never_negative(self, poly: Polynomial, depth: int = _PROOF_DEPTH) -> bool:
        low, high = self.range_of(poly)
        if low >= 0 or high < 0 or not depth:
            return low >= 0
        if any(self.range_of(poly - truth)[0] >= 0 for truth in self.truths):
            return True
        # Put a bound in the place of something that is subtracted.
        for monomial, coefficient in poly:
            for atom in monomial if coefficient < 0 else ():
                for scale, ceiling in self._ceilings(atom):
                    others = term(without(monomial, (atom,)) or (), coefficient)
                    rest = poly - term(monomial, coefficient)
                    if self.range_of(others)[1] <= 0 and self.never_negative(
                        rest * scale + others * ceiling, depth - 1
                    ):
                        return True
        return False

    def _ceilings(self, atom: Expr) -> list[tuple[int, Polynomial]]:
        """Pairs with `scale * atom <= ceiling`."""
        match atom:
            case Op("floor_divide", (a, Const(step))) if step > 0:
                return [(step, Polynomial.of(a))]
            case Op("remainder", (_, b)) if b.variables and self.interval(b)[0] >= 0:
                return [(1, Polynomial.of(b) - 1)]
            case Op("minimum", args):
                return [(1, Polynomial.of(arg)) for arg in args]
        return [(1, self.ceilings[atom])] if atom in self.ceilings else []


def product(a: Interval, b: Interval) -> Interval:
    ends = [x * y if x and y else 0 for x in a for y in b]
    return min(ends), max(ends)


def _quotient(a: float, b: float) -> float:
    if math.isinf(a):
        return a
    return -(a < 0) if math.isinf(b) else a // b
