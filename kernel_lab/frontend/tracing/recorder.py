"""The graph that is being traced."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from kernel_lab.analysis.ranges import Scope
from kernel_lab.errors import Error
from kernel_lab.frontend.source import callers_line
from kernel_lab.frontend.tracing.naming import assigned_name
from kernel_lab.frontend.tracing.rules import apply_rule
from kernel_lab.ir.domain import Reorder
from kernel_lab.ir.dtypes import INDEX, Array, Number
from kernel_lab.ir.expr import FALSE, TRUE, Expr, Var, apply, cast
from kernel_lab.ir.graph import Argument, Captured, Loop, Read, Tensor, View
from kernel_lab.ir.names import Names, OperatorNames
from kernel_lab.support.notices import announce

MAX_OPERATIONS = 50_000
MANY_OPERATIONS = 2_000
"""So many take seconds to compile. A line that makes half as many is in a long loop."""
USE_A_LOOP = "A Python loop is traced trip by trip, and kl.loop is not."
MAX_AXES = 63
"""The simulator uses an index array for each axis, and NumPy allows no more of them."""

T = TypeVar("T", bound=Tensor)


class Recorder:
    def __init__(self, symbols: list[Var]) -> None:
        self.names = Names(symbol.name for symbol in symbols)
        self.operators = OperatorNames(self.names)
        self.scope = Scope.given(symbols)
        self.tensors: dict[str, Tensor] = {}
        self.transposed: set[str] = set()
        """What NumPy may not keep row-major, since it lays a result out like its operands."""
        self.facts: list[Expr] = []
        self.is_open = True
        self.has_writes = self.asked_for_layouts = False
        self.doubts: list[Expr] = []
        """What was assumed of named extents to tell a copy from a view. Only a write shows it."""
        self.refused: Error | None = None
        """The first refusal that reached the function, which may have caught it."""
        self.borrowed: list[tuple[Array, Array]] = []
        """The plain arrays of which the function has traced views, each with its values then."""
        self.captured: dict[object, Captured] = {}
        """The captured tensors, by the address and shape of the array that each was copied from."""
        self.loops: list[Loop] = []
        """The loops whose steps are being traced, from the outermost."""
        self.trips: dict[tuple[int, ...], Var] = {}
        """Each loop's variable, by its path."""
        self.states: dict[str, int] = {}
        """For each `Previous` tensor, its position in the state of its loop."""
        self.loop_count, self.expired = 0, set[str]()
        """The tensors that had a value only within a step."""
        self.wanted_names: dict[str, str] = {}
        """For each tensor that was assigned to a variable, the variable's name."""
        self._numbers: dict[str, int] = {}
        self._number_of_work: dict[object, int] = {}
        self._depth, self._errors = 0, np.geterr()

    def add(self, kind: type[T], *attributes: Any, name: str = "", **common: Any) -> T:
        if not self.is_open:
            raise Error("A traced array was kept, and used after its function had returned.")
        if len(self.tensors) >= MAX_OPERATIONS:
            raise self.refusal(
                f"The function has more than {MAX_OPERATIONS:,} operations. {USE_A_LOOP}"
            )
        self.require_alive(*common.get("args", ()))
        if (rank := len(common["shape"])) > MAX_AXES:
            raise Error(f"An array has {rank} axes, and the limit is {MAX_AXES}. Squeeze or merge.")
        name = self.names.fresh(name or f"t{len(self.tensors)}")
        self.tensors[name] = tensor = kind(*attributes, name=name, origin=callers_line(), **common)
        if len(tensor.shape) > 1 and (_transposes(tensor) or self.transposed & {*tensor.args}):
            self.transposed.add(name)
        return tensor

    def value_number(self, name: str) -> int:
        """A number that is equal for tensors that are made alike, as every `x < 0` is."""
        pending, known = [name], self._number_of_work
        while name not in self._numbers:
            tensor = self.tensors[pending[-1]]
            if unnumbered := [arg for arg in tensor.args if arg not in self._numbers]:
                pending += unnumbered
            else:
                self._numbers[pending.pop()] = known.setdefault(self._work(tensor), len(known))
        return self._numbers[name]

    def _work(self, tensor: Tensor) -> object:
        if isinstance(tensor, Argument):
            return tensor.name
        if isinstance(tensor, Captured):
            return tensor.dtype, tensor.shape, tensor.digest
        operands = [self._numbers[arg] for arg in tensor.args]
        return replace(tensor, name="", args=()), self.states.get(tensor.name), *operands

    def point_at_a_slow_loop(self) -> None:
        """Say so before the passes start, so that the user need not wait to hear of it."""
        if len(self.tensors) >= MANY_OPERATIONS:
            made = Counter((t.origin, t.origin.callers) for t in self.tensors.values() if t.origin)
            for (origin, _), count in made.most_common(1):
                if count >= MANY_OPERATIONS // 2:
                    cause = f"{origin.place} makes {count:,} operations, which are slow to compile."
                    announce(f"{cause} {USE_A_LOOP}")

    def require_alive(self, *names: str) -> None:
        if not self.expired.isdisjoint(names):
            raise self.refusal(
                "A value from within the step of kl.loop is used after the loop, or in a later "
                "trip. Return that value in the step's state, or as its y."
            )

    def dispatch(self, function: Any, *args: Any, **named: Any) -> Any:
        self._depth += 1
        try:
            if self._depth == 1 and (errors := np.geterr()) != self._errors:
                _refuse_to_trap(errors, self._errors)
            count = len(self.tensors)
            result = apply_rule(self, function, args, named)
            if self._depth == 1 and len(self.tensors) > count:
                self._name_the_last(result)
            return result
        except Error as error:
            if self._depth == 1:
                self.refused = self.refused or error
            raise
        finally:
            self._depth -= 1

    def _name_the_last(self, result: Any) -> None:
        last = next(reversed(self.tensors.values()))
        is_the_result = getattr(result, "_tensor", None) is last and last.args
        if is_the_result and (name := assigned_name().strip("_")):
            self.wanted_names[last.name] = name

    @property
    def is_outermost(self) -> bool:
        """Whether the rule that runs was called by the function, and not by another rule."""
        return self._depth == 1

    def refusal(self, error: Error | str) -> Error:
        """An error to raise. It fails the trace even if caught, as NumPy would have gone on."""
        error = Error(error) if isinstance(error, str) else error
        if not (self._depth or self.refused):
            self.refused, error.origin = error, error.origin or callers_line()
        return error

    def are_equal_strides(self, a: Expr, b: Expr) -> bool:
        self.asked_for_layouts = True
        if not (is_equal := self.scope.equal(a, b)) and (named := a.variables | b.variables):
            self.doubts += [apply("not_equal", a, b), *(var > 1 for var in sorted(named, key=str))]
        return is_equal

    def require(self, condition: Expr) -> bool:
        """Compile for the calls in which this holds, unless it never does.

        A call in which it fails is traced again with its own extents, where NumPy's clamping and
        NumPy's errors apply. That keeps shapes polynomial.
        """
        fact = self.scope.simplify(condition)
        if fact not in (TRUE, FALSE, *self.facts):
            self.facts.append(fact)
            self.scope.assume(fact)
        return fact is not FALSE

    def require_of_floats(self, condition: Expr) -> None:
        """Where Python's arithmetic would raise. A call in which it fails is refused."""
        if condition not in (TRUE, *self.facts):
            self.facts.append(condition)

    def require_within(self, value: Expr, low: Number, high: Number) -> None:
        """Compile for the calls in which a number that is made of extents is in this range."""
        if not is_of_extents(value):
            return
        least, most = self.scope.interval(value) if value.dtype == INDEX else (-math.inf, math.inf)
        # Compared as a float, or the scheduler would take the bound for the extent's size.
        number = cast(value, "float64")
        doubts = [number >= low] if least < low else []
        if most > high:
            doubts.append(number <= high)
        if most < low or least > high or not all(map(self.require, doubts)):
            raise Error(f"{value} is out of bounds: it must lie between {low} and {high} here.")


def _transposes(tensor: Tensor) -> bool:
    if isinstance(tensor, View):
        return any(isinstance(step, Reorder) for step in tensor.transforms)
    return isinstance(tensor, Read) and bool(tensor.at)


def is_of_extents(value: Expr) -> bool:
    """Whether it depends on extents alone, and on no float argument."""
    return all(var.dtype == INDEX for var in value.variables)


class NeedsValues(Error):
    """A plain array met traced data. A stand-in in its place might have done."""


def make_static(why: str, *extents: Expr) -> Error:
    names = sorted({var.name for extent in extents for var in extent.variables})
    return NeedsValues(f"{why}. Make the extent {' or '.join(map(repr, names))} static in kl.spec.")


def _refuse_to_trap(errors: Mapping[str, Any], outside: Mapping[str, Any]) -> None:
    if any(mode in ("raise", "call") and outside[kind] != mode for kind, mode in errors.items()):
        raise Error(
            "A kernel cannot raise on a floating-point error, as np.errstate asks here. Test the "
            "result with np.isfinite."
        )
