"""What is known of the variables at one place in a program, and the simplifier that uses it."""

from __future__ import annotations

import functools
import math
from collections.abc import Container, Iterable, Iterator

from kernel_lab.analysis import algebra
from kernel_lab.analysis.bounds import Bounds
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import BOOL, INDEX
from kernel_lab.ir.expr import (
    FALSE,
    THREAD,
    TRUE,
    ZERO,
    Cast,
    Const,
    Expr,
    Op,
    Select,
    Var,
    all_of,
    apply,
    cast,
    conjuncts,
    select,
)
from kernel_lab.ir.graph import Graph
from kernel_lab.ir.polynomial import ARITHMETIC, Polynomial, term
from kernel_lab.ir.traversal import blocks, substitute, with_operands

MAX_RECALLED = 32
"""The longest chain of definitions that is memoized. Longer ones would take quadratic time."""
# A chain of bindings can double at each link, so past this many nodes a name stays a name.
MAX_EXPANSION = 400


@functools.lru_cache(maxsize=8192)
def _remembered(expr: Expr, known: frozenset[object]) -> list[Expr]:
    """A cell for the simplest form of an index or a condition."""
    return []


class Scope(Bounds):
    def __init__(self) -> None:
        super().__init__()
        self.definitions: dict[Expr, Expr] = {}
        self._assumed: set[Expr] = set()
        self._tied: set[Var] = set()
        """The variables of the assumptions."""
        self._simplified: dict[Expr, Expr] = {}
        self._polynomials: dict[Expr, Polynomial] = {}

    @staticmethod
    def of(program: k.Module | Graph) -> Scope:
        """What holds at the start: extents are not negative, and a graph's facts are true."""
        if not isinstance(program, Graph):
            return Scope.given(program.symbols)
        scope = Scope.given(program.symbols, program.facts)
        for loop in program.loops:
            scope.count(loop.trip, loop.trips)
        return scope

    @staticmethod
    def given(extents: Iterable[Var], facts: Iterable[Expr] = ()) -> Scope:
        scope = Scope()
        scope.ranges.update(dict.fromkeys(extents, (0, math.inf)))
        for fact in facts:
            scope.assume(fact)
        return scope

    def copy(self) -> Scope:
        inner = object.__new__(Scope)
        inner.__dict__ = {name: known.copy() for name, known in vars(self).items()}
        return inner

    @property
    def is_in_a_grid(self) -> bool:
        return THREAD in self.ranges

    # Learning

    def enter(self, stmt: k.Stmt, branch: int = 0) -> Scope:
        """The scope within a compound statement."""
        inner = self.copy()
        match stmt:
            case k.If(condition):
                inner.assume(apply("logical_not", condition) if branch else condition)
            case k.For(var, stop, _, _, start, step) if self.interval(step)[1] < 0:
                inner.ranges[var] = self.interval(stop)[0] + 1, self.interval(start)[1]
            case k.For(var, stop, _, _, start, step) if self.interval(step)[0] >= 0:
                inner.count(var, stop, start)
                inner.multiples[var] = math.gcd(self.multiple(start), self.multiple(step))
            case k.Grid(variables, extents) | k.Forall(variables, extents):
                for var, extent in zip(variables, extents, strict=True):
                    inner.count(var, extent)
                if isinstance(stmt, k.Grid):
                    inner.count(THREAD, Const(stmt.threads))
        return inner

    def count(self, var: Var, stop: Expr, start: Expr = ZERO) -> None:
        """Learn that a new variable counts from `start` up to `stop`."""
        low = self.interval(start)[0]
        self.ranges[var] = low, max(low, self.interval(stop)[1] - 1)
        if stop.variables and stop.is_pure:
            self.ceilings[var] = Polynomial.of(stop) - 1

    def learn(self, stmt: k.Stmt) -> None:
        match stmt:
            # In a grid, a thread that fails an assertion goes on.
            case k.Assert(condition) if not self.is_in_a_grid:
                self.assume(condition)
            case k.Let(var, value) if not var.mutable:
                if value.is_pure:
                    self.definitions[var] = value
                if var.dtype == INDEX:
                    self.ranges[var] = self.interval(value)
                    self.multiples[var] = self.multiple(value)

    def assume(self, condition: Expr) -> None:
        for part in conjuncts(self.simplify(condition)):
            if not part.is_pure:
                continue
            self._assumed.add(part)
            self._tied |= part.variables
            match part:
                case Op("equal", (Op("remainder", (Var() as var, Const(step))), Const(0))):
                    self.multiples[var] = math.lcm(step, self.multiples.get(var, 1))
                case Op("equal", (a, b)) if a.dtype == INDEX:
                    self._assume_not_negative(Polynomial.of(a - b))
                    self._assume_not_negative(Polynomial.of(b - a))
                case _ if gap := algebra.gap_of(part):
                    self._assume_not_negative(gap)
            for cache in (self._intervals, self._simplified, self._polynomials):
                cache.clear()

    def _assume_not_negative(self, gap: Polynomial) -> None:
        if atom := Polynomial(gap).only_atom:
            low, high = self.interval(atom)
            self.ranges[atom] = max(low, -gap.constant), high
        elif atom := Polynomial(gap * -1).only_atom:
            low, high = self.interval(atom)
            self.ranges[atom] = low, min(high, gap.constant)
        else:
            self.truths.append(gap)
        self._intervals.clear()

    def walk(self, body: k.Body) -> Iterator[tuple[k.Stmt, Scope]]:
        """Every statement with the scope before it. This scope learns along the way."""
        for stmt in body:
            yield stmt, self
            for branch, block in enumerate(blocks(stmt)):
                if block:
                    yield from self.enter(stmt, branch).walk(block)
            self.learn(stmt)

    # Asking

    def proves(self, condition: Expr) -> bool:
        return self.simplify(condition) is TRUE

    def equal(self, a: Expr, b: Expr) -> bool:
        return a is b or self.proves(apply("equal", a, b))

    def expand(self, expr: Expr, only: Container[Var] | None = None) -> Expr:
        """The expression with the meanings of index bindings in the place of their names."""
        while named := {
            var: meaning
            for var in expr.variables
            if var.dtype in (INDEX, BOOL)
            and (only is None or var in only)
            and (meaning := self.definitions.get(var))
        }:
            if (whole := substitute(expr, named)).size > MAX_EXPANSION:
                break
            expr = whole
        return expr

    def simplify(self, expr: Expr) -> Expr:
        if isinstance(expr, Const):
            return expr
        if (simple := self._simplified.get(expr)) is None:
            simple = self._recalled(expr) if expr.dtype in (INDEX, BOOL) else self._rebuild(expr)
            if simple in self._assumed:
                simple = TRUE
            self._simplified[expr] = simple
        return simple

    def _recalled(self, expr: Expr) -> Expr:
        """Memoized simplification: each pass meets the same indices again, under the same facts."""
        known = self._known_of(expr.variables) if expr.operands else None
        cell = [] if known is None else _remembered(expr, known)
        if not cell:
            is_index = expr.dtype == INDEX
            cell.append(self.polynomial(expr).expr() if is_index else self._rebuild(expr))
        return cell[0]

    def _known_of(self, variables: frozenset[Var]) -> frozenset[object] | None:
        """The facts about these variables. None if an assumption may tie them to others."""
        if self.truths or FALSE in self._assumed:
            return None  # In dead code the assumptions contradict each other, and prove anything.
        known, pending = dict[Var, object](), list(variables)
        for var in pending:
            if var in self._tied or var in self.ceilings or len(known) > MAX_RECALLED:
                return None
            meaning = self.definitions.get(var)
            known[var] = self.ranges.get(var), self.multiples.get(var), meaning
            pending += meaning.variables - known.keys() if meaning else ()
        return frozenset(known.items())

    def polynomial(self, expr: Expr) -> Polynomial:
        """An index, simplified, in its normal form."""
        if (poly := self._polynomials.get(expr)) is None:
            poly = algebra.recombine(self, self._arithmetic(expr), self.definitions)
            self._polynomials[expr] = poly
        return poly

    def _arithmetic(self, expr: Expr) -> Polynomial:
        of = self.polynomial
        match expr:
            case Op(name, args) if name in ARITHMETIC:
                return ARITHMETIC[name](*map(of, args))
            case Op("floor_divide" | "remainder" as name, (a, b)):
                return algebra.divide(self, of(a), of(b))[name == "remainder"]
            case Op("minimum" | "maximum" as name, (a, b)):
                for small, large in ((a, b), (b, a)):
                    if self.never_negative(of(large) - of(small)):
                        return of(small if name == "minimum" else large)
        atom = self._rebuild(expr)
        low, high = self.interval(atom)
        return Polynomial(constant=int(low)) if low == high else Polynomial.of(atom)

    def _rebuild(self, expr: Expr) -> Expr:
        if isinstance(expr, Var):
            meaning = self.definitions.get(expr, expr)
            if isinstance(meaning, Const) and expr.dtype == "uint32":
                return expr  # A status or a mask reads better by its name.
            return meaning if isinstance(meaning, Const | Var) and meaning is not THREAD else expr
        operands = [self.simplify(operand) for operand in expr.operands]
        match expr:
            case Select():
                return select(*operands)
            case Cast(_, to):
                return cast(operands[0], to)
            case Op("logical_and"):
                parts = [part for operand in operands for part in conjuncts(operand)]
                is_pure = all(part.is_pure for part in parts)
                return algebra.conjoin(parts) if is_pure else all_of(parts)
            case Op("logical_not"):
                return self._negate(operands[0])
            case Op(name):
                return self._compare(apply(name, *operands))
        return with_operands(expr, operands)

    def _negate(self, condition: Expr) -> Expr:
        if isinstance(condition, Op) and condition.name == "logical_not":
            return condition.args[0]
        if gap := algebra.gap_of(condition):
            return algebra.not_negative(self, gap * -1 - 1)
        return apply("logical_not", condition)

    def _compare(self, expr: Expr) -> Expr:
        if gap := algebra.gap_of(expr):
            return algebra.not_negative(self, gap)
        match expr:
            case Op("equal" | "not_equal" as name, (a, b)) if a.dtype == INDEX:
                gap = self._without_exact_quotients(Polynomial.of(a - b))
                low, high = self.range_of(gap)
                if low > 0 or high < 0 or low == high:
                    return TRUE if (low == high == 0) == (name == "equal") else FALSE
        return expr

    def _without_exact_quotients(self, poly: Polynomial) -> Polynomial:
        """Replace `n // 2 * 2` by `n`, where `n` is known to be even."""
        for monomial, coefficient in poly:
            for position, atom in enumerate(monomial):
                match atom:
                    case Op("floor_divide", (a, Const(step))) if (
                        step > 0 and coefficient % step == 0 and self.multiple(a) % step == 0
                    ):
                        others = monomial[:position] + monomial[position + 1 :]
                        scale = term(others, coefficient // step)
                        exact = Polynomial.of(a) - Polynomial.atom(atom) * step
                        return self._without_exact_quotients(poly + exact * scale)
        return poly
