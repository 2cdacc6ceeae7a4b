"""The rules of index algebra: quotients, remainders and comparisons, with Python's flooring."""

from __future__ import annotations

import math

from kernel_lab.analysis.bounds import Bounds
from kernel_lab.ir.expr import FALSE, TRUE, Const, Expr, Op, all_of
from kernel_lab.ir.polynomial import Polynomial, term

_NOTHING = Polynomial()


def divide(bounds: Bounds, top: Polynomial, bottom: Polynomial) -> tuple[Polynomial, Polynomial]:
    """The quotient and the remainder."""
    if bounds.range_of(bottom)[0] < 0 or bottom.is_zero:
        return _undivided(top, bottom)
    if bottom.terms:
        return _divide_by_symbol(bounds, top, bottom)
    whole, rest = top.factor(bottom)
    quotient, remainder = _divide_rest(bounds, rest, bottom.constant)
    return whole + quotient, remainder


def _divide_rest(bounds: Bounds, top: Polynomial, step: int) -> tuple[Polynomial, Polynomial]:
    bottom = Polynomial(constant=step)
    low, high = bounds.range_of(top)
    if math.isfinite(low) and math.isfinite(high) and low // step == high // step:
        return Polynomial(constant=int(low // step)), top - int(low // step) * step
    if peeled := peel(bounds, top, step):
        quotient, remainder = divide(bounds, peeled[0], bottom)
        return quotient, remainder + peeled[1]
    if (common := math.gcd(step, top.constant, *top.terms.values())) > 1:
        smaller, _ = top.factor(Polynomial(constant=common))
        quotient, remainder = _divide_rest(bounds, smaller, step // common)
        return quotient, remainder * common
    quotient, remainder = _undivided(top, bottom)
    match top.only_atom:
        case Op("floor_divide", (inner, Const(first))) if first > 0:
            quotient = divide(bounds, Polynomial.of(inner), bottom * first)[0]
        case Op("remainder", (inner, Const(first))) if first > 0 and first % step == 0:
            remainder = divide(bounds, Polynomial.of(inner), bottom)[1]
    return quotient, _NOTHING if bounds.multiple_of(top) % step == 0 else remainder


def _divide_by_symbol(
    bounds: Bounds, top: Polynomial, bottom: Polynomial
) -> tuple[Polynomial, Polynomial]:
    for whole, rest in (top.factor(bottom), (_NOTHING, top)):
        if bounds.never_negative(rest) and bounds.never_negative(bottom - rest - 1):
            return whole, rest
    if peeled := peel(bounds, top, bounds.multiple_of(bottom)):
        quotient, remainder = _undivided(peeled[0], bottom)
        return quotient, remainder + peeled[1]
    return _undivided(top, bottom)


def _undivided(top: Polynomial, bottom: Polynomial) -> tuple[Polynomial, Polynomial]:
    a, b = top.expr(), bottom.expr()
    return Polynomial.atom(a // b), Polynomial.atom(a % b)


def peel(bounds: Bounds, poly: Polynomial, modulus: int) -> tuple[Polynomial, Polynomial] | None:
    """Split off low digits that cannot carry, as `k` in `4 * i + k` when `0 <= k < 4`.

    The first part is a multiple of some divisor of `modulus`, and the second is less than that.
    """
    terms = sorted(poly, key=lambda t: -math.gcd(modulus, bounds.term_multiple(*t)))
    unit = modulus
    for count, high_digit in enumerate(terms, 1):
        if (unit := math.gcd(unit, bounds.term_multiple(*high_digit))) <= 1:
            break
        digits = Polynomial(terms[count:], poly.constant)
        low, high = bounds.range_of(digits)
        if math.isfinite(low) and math.isfinite(high) and low // unit == high // unit:
            digits -= int(low // unit) * unit
            if not digits.is_zero:
                return poly - digits, digits
    return None


def recombine(bounds: Bounds, poly: Polynomial, definitions: dict[Expr, Expr]) -> Polynomial:
    """Turn `a // n * n + a % n` back into `a`, also where the two parts have names."""
    for monomial, coefficient in poly if len(poly.terms) > 1 else ():
        for position, atom in enumerate(monomial):
            meaning = definitions.get(atom, atom)
            if not (isinstance(meaning, Op) and meaning.name == "remainder"):
                continue
            top, bottom = map(Polynomial.of, meaning.args)
            quotient = divide(bounds, top, bottom)[0]
            for other in (other for monomial, _ in poly for other in monomial):
                if definitions.get(other, other) is quotient.only_atom:
                    scale = term(monomial[:position] + monomial[position + 1 :], coefficient)
                    parts = Polynomial.atom(other) * bottom + Polynomial.atom(atom)
                    joined = poly + (top - parts) * scale
                    if not any(x in (atom, other) for monomial, _ in joined for x in monomial):
                        return recombine(bounds, joined, definitions)
    return poly


def gap_of(comparison: Expr) -> Polynomial | None:
    """What an inequality between indices says is not negative."""
    match comparison:
        case Op(name, (a, b)) if a.dtype == "index" and name.startswith(("less", "greater")):
            gap = Polynomial.of(b - a if name.startswith("less") else a - b)
            return gap if name.endswith("equal") else gap - 1
    return None


def not_negative(bounds: Bounds, gap: Polynomial) -> Expr:
    """The plainest condition that says `gap >= 0`."""
    if bounds.never_negative(gap):
        return TRUE
    if bounds.never_negative(gap * -1 - 1):
        return FALSE
    while peeled := peel(bounds, gap, 0):
        gap = peeled[0]
    if (common := math.gcd(*gap.terms.values())) > 1:
        gap, _ = gap.factor(Polynomial(constant=common))
    added = Polynomial((m, c) for m, c in gap if c > 0)
    taken = Polynomial((m, -c) for m, c in gap if c < 0)
    if not taken.terms:
        return added.expr() >= -gap.constant
    if added.terms and not gap.constant:
        return taken.expr() <= added.expr()
    limit = added + gap.constant + 1
    if not added.terms or limit.constant >= 0:
        return taken.expr() < limit.expr()
    return (taken - limit.constant).expr() < added.expr()


def without_division(node: object) -> Expr | None:
    """A rule for `rewrite`: `a // 3 < n` is `a < 3 * n`, where neighbours' bounds can be joined."""
    if not isinstance(node, Expr) or not (gap := gap_of(node)):
        return None
    for monomial, sign in gap:
        match monomial:
            case [Op("floor_divide", (top, Const(step))) as atom] if step > 0 and abs(sign) == 1:
                rest = (gap - Polynomial.atom(atom) * sign) * step + (step - 1) * (sign < 0)
                return not_negative(Bounds(), rest + Polynomial.of(top) * sign)
    return None


def conjoin(conditions: list[Expr]) -> Expr:
    """All of the conditions, with only the tightest bound on each side of each quantity.

    The order is canonical, so that equal guards are one expression.
    """
    tightest: dict[Expr, tuple[int, Expr]] = {}
    others = []
    for condition in dict.fromkeys(conditions):
        if (gap := gap_of(condition)) is None:
            others.append(condition)
            continue
        quantity, opposite = (Polynomial(gap * sign).expr() for sign in (1, -1))
        if opposite in tightest and tightest[opposite][0] + gap.constant < 0:
            return FALSE
        if quantity not in tightest or gap.constant < tightest[quantity][0]:
            tightest[quantity] = gap.constant, condition
    kept = [condition for _, condition in tightest.values()]
    kept.sort(key=lambda bound: (bound.operands[0].digest, _is_upper(bound), bound.digest))
    return all_of([*kept, *others])


def _is_upper(bound: Expr) -> bool:
    return isinstance(bound, Op) and bound.name == "less"
