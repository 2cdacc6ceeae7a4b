"""Whether the iterations of a vector loop touch neighbouring elements, from an aligned start."""

from __future__ import annotations

import math
from typing import NamedTuple

from kernel_lab.analysis.ranges import Scope
from kernel_lab.ir.expr import Expr, Op, Var
from kernel_lab.ir.polynomial import Polynomial, term


class Run(NamedTuple):
    start: Expr
    """The lowest of the offsets."""
    step: int
    """1, or -1 if the lanes walk backward, or 0 if they all touch one element."""


def run_of(scope: Scope, offset: Expr, lane: Var, lanes: int) -> Run | None:
    poly = scope.polynomial(offset)
    step = poly.terms.get((lane,), 0)
    start = (poly - term((lane,), step) + min(step, 0) * (lanes - 1)).expr()
    return Run(start, step) if abs(step) <= 1 and lane not in start.variables else None


def within_a_vector(scope: Scope, offset: Expr, lane: Var, lanes: int) -> tuple[Expr, Expr] | None:
    """If one aligned vector holds all the lanes' elements: its start, and a lane's offset."""
    poly = scope.polynomial(offset)
    own = [(m, c) for m, c in poly if all(atom.variables == {lane} for atom in m)]
    place = Polynomial(own, poly.constant % lanes)
    start, (low, high) = (poly - place).expr(), scope.range_of(place)
    fits = own and low >= 0 and high < lanes and lane not in start.variables
    return (start, place.expr()) if fits and alignment(scope, start) % lanes == 0 else None


def alignment(scope: Scope, offset: Expr) -> int:
    """A known divisor of the offset. It expands bound names, and knows that n divides a - a % n."""
    poly = scope.polynomial(scope.expand(offset))
    forms = [poly]
    for monomial, coefficient in poly:
        match monomial:
            case (Op("remainder", (a, n)) as atom,):
                unwrapped = Polynomial.of(a) - Polynomial.atom(a // n) * Polynomial.of(n)
                forms.append(poly + (unwrapped - Polynomial.atom(atom)) * coefficient)
    return math.lcm(*map(scope.multiple_of, forms))


def is_uniform_or_vector(scope: Scope, offset: Expr, lane: Var, lanes: int) -> bool:
    run = run_of(scope, offset, lane, lanes)
    if run and (run.step == 0 or alignment(scope, run.start) % lanes == 0):
        return True
    return within_a_vector(scope, offset, lane, lanes) is not None
