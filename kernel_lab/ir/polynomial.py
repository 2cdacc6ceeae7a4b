"""Index arithmetic in a normal form: a sum of whole multiples of products of atoms.

An atom is whatever is not a sum or a product: a variable, a quotient, a remainder, a load.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator

from kernel_lab.ir.expr import ZERO, Const, Expr, Op, Var

Monomial = tuple[Expr, ...]

# Multiplying out a product of sums is exponential, so a larger one stays an atom.
MAX_TERMS = 64
ARITHMETIC: dict[str, Callable[..., Polynomial]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": lambda poly: poly * -1,
}
"""The operations that make a polynomial of polynomials."""


def _rank(atom: Expr) -> tuple[int, str, int]:
    return -atom.size, atom.name if isinstance(atom, Var) else "", atom.digest


Terms = Iterable[tuple[Monomial, int]] | dict[Monomial, int]


class Polynomial:
    __slots__ = ("constant", "terms")

    def __init__(self, terms: Terms = (), constant: int = 0) -> None:
        self.terms = dict(terms)
        self.constant = constant

    @staticmethod
    def atom(expr: Expr) -> Polynomial:
        if isinstance(expr, Const):
            return Polynomial(constant=expr.value)
        return Polynomial([((expr,), 1)])

    @staticmethod
    @functools.lru_cache(maxsize=4096)
    def of(expr: Expr) -> Polynomial:
        if isinstance(expr, Op) and expr.name in ARITHMETIC:
            return ARITHMETIC[expr.name](*map(Polynomial.of, expr.args))
        return Polynomial.atom(expr)

    def __iter__(self) -> Iterator[tuple[Monomial, int]]:
        return iter(self.terms.items())

    def __add__(self, other: Polynomial | int) -> Polynomial:
        if isinstance(other, int):
            return Polynomial(self.terms, self.constant + other)
        total = Polynomial(self.terms, self.constant + other.constant)
        for monomial, coefficient in other.terms.items():
            total._add(monomial, coefficient)
        return total

    def __sub__(self, other: Polynomial | int) -> Polynomial:
        return self + other * -1

    def __mul__(self, other: Polynomial | int) -> Polynomial:
        if isinstance(other, int):
            terms = {m: c * other for m, c in self.terms.items() if other}
            return Polynomial(terms, self.constant * other)
        if len(self.terms) * len(other.terms) > MAX_TERMS:
            return Polynomial.atom(self.expr()) * Polynomial.atom(other.expr())
        total = self * other.constant
        for right, d in other:
            total._add(right, self.constant * d)
            for left, c in self:
                total._add(tuple(sorted(left + right, key=_rank)), c * d)
        return total

    def _add(self, monomial: Monomial, coefficient: int) -> None:
        if total := self.terms.get(monomial, 0) + coefficient:
            self.terms[monomial] = total
        else:
            self.terms.pop(monomial, None)

    @property
    def is_zero(self) -> bool:
        return not self.terms and not self.constant

    @property
    def only_atom(self) -> Expr | None:
        """The atom that this polynomial is, if it is nothing more."""
        if len(self.terms) == 1 and not self.constant:
            ((monomial, coefficient),) = self.terms.items()
            if coefficient == 1 and len(monomial) == 1:
                return monomial[0]
        return None

    def factor(self, divisor: Polynomial) -> tuple[Polynomial, Polynomial]:
        """`q` and `r` with `self == q * divisor + r`: the terms that visibly divide go to `q`."""
        if not divisor.terms:
            step = divisor.constant
            whole, left = divmod(self.constant, step)
            quotient = Polynomial(((m, c // step) for m, c in self if c % step == 0), whole)
            return quotient, Polynomial(((m, c) for m, c in self if c % step), left)
        leading, step = max(divisor, key=lambda term: len(term[0]))
        quotient = Polynomial()
        for monomial, coefficient in self:
            others = without(monomial, leading)
            if others is not None and coefficient % step == 0:
                quotient += term(others, coefficient // step)
        return quotient, self - quotient * divisor

    def expr(self) -> Expr:
        """The expression, written as people do: large strides first, and the constant last."""
        return _written(tuple(self.terms.items()), self.constant)


@functools.lru_cache(maxsize=4096)
def _written(terms: tuple[tuple[Monomial, int], ...], constant: int) -> Expr:
    ordered = sorted(terms, key=lambda t: (t[1] < 0, -len(t[0]), -abs(t[1]), *map(_rank, t[0])))
    total: Expr = ZERO
    if constant > 0 and ordered and ordered[0][1] < 0:
        total, constant = Const(constant), 0
    for monomial, coefficient in ordered:
        value = monomial[0]
        for atom in monomial[1:]:
            value = Op("multiply", (value, atom))
        if abs(coefficient) != 1:
            value = Op("multiply", (value, Const(abs(coefficient))))
        if total is ZERO:
            total = value if coefficient > 0 else Op("negative", (value,))
        else:
            total = Op("add" if coefficient > 0 else "subtract", (total, value))
    if total is ZERO or not constant:
        return Const(constant) if constant else total
    return Op("add" if constant > 0 else "subtract", (total, Const(abs(constant))))


def term(monomial: Monomial, coefficient: int = 1) -> Polynomial:
    return Polynomial([(monomial, coefficient)]) if monomial else Polynomial(constant=coefficient)


def without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    """What is left of a product without these factors, if it has them all."""
    left = list(monomial)
    for factor in factors:
        if factor not in left:
            return None
        left.remove(factor)
    return tuple(left)


def normalize(expr: Expr) -> Expr:
    return Polynomial.of(expr).expr() if expr.operands else expr
