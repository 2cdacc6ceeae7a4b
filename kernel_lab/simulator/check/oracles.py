"""What the results of a stage ought to be, and how far from that they may lie."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernel_lab.errors import Error
from kernel_lab.ir import dtypes
from kernel_lab.ir import graph as g
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import Array
from kernel_lab.ir.expr import Op
from kernel_lab.ir.operator import Operator
from kernel_lab.ir.traversal import statements, walk
from kernel_lab.simulator.check.intervals import Interval, hull, point, result_intervals, rounded
from kernel_lab.simulator.findings import element
from kernel_lab.simulator.rounding import Nudge
from kernel_lab.simulator.values import first

Arrays = Mapping[str, Array]
Reference = Callable[[dict[str, Array]], Sequence[Any]]


@dataclass(frozen=True)
class Oracle:
    """What one result should be."""

    source: str
    """Where the expected values come from, such as "NumPy", for messages."""
    values: Array
    allowed: Interval
    signed_zeros: bool = False
    any_order: bool = False
    """Whether only the sorted values are compared."""

    def complaint(self, name: str, got: Array) -> tuple[str, str, int | None] | None:
        """The first wrong element, how many there are, and its place in row-major order."""
        if self.any_order:
            name, got = f"sorted({name})", _sorted(got)
        if got.shape != self.values.shape:
            wanted = f"{self.source} gives {self.values.shape}."
            return f"{name} has the shape {got.shape}", wanted, None
        wrong = ~self.allowed.contains(got)
        if self.signed_zeros:
            is_zero = (self.allowed.low == 0) & (self.allowed.high == 0) & (self.values == 0)
            wrong = wrong | is_zero & (np.signbit(got) != np.signbit(self.values))
        if not wrong.any():
            return None
        mine, theirs, low, high, *index = first(
            wrong, got, self.values, *self.allowed, *np.indices(got.shape, sparse=True)
        )
        verb = "is" if wrong.sum() == 1 else "are"
        leeway = f" (rounding allows {low:.9g} to {high:.9g})" if low < high else ""
        return (
            f"{element(name, index)} is {mine!s}, and {self.source} gives {theirs!s}{leeway}",
            f"{wrong.sum():,} of {wrong.size:,} elements {verb} wrong.",
            None if self.any_order else int(np.argmax(wrong)),
        )

    def spoiled(self, got: Array) -> int:
        """How many elements are infinite or NaN, though they are finite in the source."""
        if self.any_order or self.allowed.low.dtype.kind != "f":
            return 0
        return int((np.isfinite(self.values) & ~np.isfinite(got)).sum())


def _sorted(values: Array) -> Array:
    return np.sort(dtypes.convert(values, dtypes.name_of(values.dtype)), axis=None)


def as_given(expected: Any, names: Sequence[str], results: Sequence[Array]) -> list[Array]:
    """`expected=` is an array, or one for each result, in order or by name."""
    if isinstance(expected, Mapping):
        expected = tuple(expected[name] for name in names if name in expected)
    elif not isinstance(expected, tuple) and not (isinstance(expected, list) and len(names) > 1):
        expected = (expected,)
    if len(expected) != len(names):
        raise Error(
            f"expected= needs one array for each result: {', '.join(names)}. "
            "Each argument that a tile kernel stores into is one."
        )
    given = [np.asarray(values) for values in expected]
    for name, values, result in zip(names, given, results, strict=True):
        dtypes.name_of(values.dtype)
        if values.shape != result.shape:
            raise Error(f"expected= has the shape {values.shape}, and {name} has {result.shape}.")
    return given


def _like(values: Any, result: Array) -> Array:
    """Round `values` to the result's dtype. Not to an integer one, or 0.5 would match 0."""
    is_float = dtypes.name_of(result.dtype) in dtypes.FLOATS
    return np.asarray(values).astype(result.dtype) if is_float else np.asarray(values)


# Graphs


def for_graph(
    graph: g.Graph,
    arrays: Arrays,
    scalars: Mapping[str, Any],
    results: Sequence[Array],
    signed_zeros: bool,
) -> list[Oracle]:
    """The oracle for the stages after `graph`, which gave `results`."""
    # Whether a sum of zeros is -0.0 depends on what it starts from.
    signed_zeros &= not any(isinstance(t, g.Anchor | g.Scatter) for t in graph.tensors)
    return [
        Oracle("the input stage", values, allowed, signed_zeros and allowed.low.dtype.kind == "f")
        for values, allowed in zip(results, result_intervals(graph, arrays, scalars), strict=True)
    ]


def from_outside(
    graph: g.Graph,
    arrays: Arrays,
    scalars: Mapping[str, Any],
    own: Sequence[Oracle],
    source: str,
    answers: Sequence[Callable[[], Sequence[Any]]],
    loose: Collection[str],
) -> list[Oracle]:
    """The oracle for `graph` itself, which is right where one of the `answers` lies in its range.

    They may have computed the `loose` dtypes in another precision.
    """
    wanted = [_like(values, mine.values) for values, mine in zip(answers[0](), own, strict=True)]
    if any(a.shape != mine.values.shape for a, mine in zip(wanted, own, strict=True)):
        return [Oracle(source, values, point(values, "float64")) for values in wanted]
    ranges = [mine.allowed for mine in own]
    agrees = [allowed.contains(values) for allowed, values in zip(ranges, wanted, strict=True)]
    if not all(where.all() for where in agrees):
        ranges = result_intervals(graph, arrays, scalars, loose)
        for answer in answers:
            triples = zip(ranges, answer(), own, strict=True)
            more = [
                allowed.contains(_like(values, mine.values)) for allowed, values, mine in triples
            ]
            agrees = [a | b for a, b in zip(agrees, more, strict=True)]
    return [
        Oracle(source, values, point(values, "float64").or_anything(where))
        for values, where in zip(wanted, agrees, strict=True)
    ]


def unlike_numpy(graph: g.Graph) -> Collection[str]:
    """The dtypes whose rounding may differ from NumPy's. The 16-bit ones count only with a sum."""
    combining = (t for t in graph.tensors if isinstance(t, g.Accumulate | g.Reduction))
    sums = any(t.dtype in dtypes.FLOATS and t.op not in ("maximum", "minimum") for t in combining)
    return dtypes.FLOATS if sums else ("float32", "float64")


def numpy_answers(
    reference: Reference, arrays: Arrays, loose: Collection[str]
) -> list[Callable[[], Sequence[Any]]]:
    """NumPy's answers with the `loose` dtypes widened, and as given, in case the function asks."""

    def widened(array: Array) -> Array:
        return array.astype(np.float64 if dtypes.name_of(array.dtype) in loose else array.dtype)

    return [
        lambda: reference({name: widened(array) for name, array in arrays.items()}),
        lambda: reference({name: array.copy() for name, array in arrays.items()}),
    ]


# Tile kernels


def for_module(
    module: k.Module,
    results: Sequence[Array],
    rerun: Callable[[Nudge], Sequence[Array]],
    expected: Sequence[Array] | None,
    nudges: int,
) -> list[Oracle]:
    """The oracle for `module`, which gave `results`, and for the stages after it.

    The tolerance is how far they move when roundings are pushed up, down and at random. Those
    runs also give blocks and lanes their turns at an atomic in other orders.
    """
    kinds = list(statements(module.body))
    may_move = expected is not None or any(isinstance(s, (*k.COMBINING, k.Atomic)) for s in kinds)
    takes_turns = any(
        isinstance(stmt, k.Atomic) and (stmt.var or stmt.op in ("store", "exchange"))
        for stmt in kinds
    )
    runs = [rerun(Nudge(n, expected is not None)) for n in range(nudges if may_move else 0)]
    source = "the input stage" if expected is None else "expected="
    made = []
    for position, result in enumerate(results):
        wanted = result if expected is None else _like(expected[position], result)
        others = [run[position] for run in runs]
        # Slots that atomics hand out are filled in an order that no stage promises.
        any_order = takes_turns and _is_shuffled(result, others)
        if any_order:
            wanted, result, others = _sorted(wanted), _sorted(result), list(map(_sorted, others))
        allowed = _around(wanted, result, others)
        if expected is not None and allowed.low.dtype.kind == "f":
            # No rounding explains an infinity or a NaN where the right answer is finite.
            overflows = np.isfinite(wanted) & ~np.isfinite(result)
            allowed = Interval(*(np.where(overflows, wanted, end) for end in allowed))
        made.append(Oracle(source, wanted, allowed, any_order=any_order))
    return made


def _is_shuffled(result: Array, others: Sequence[Array]) -> bool:
    def distance(arrange: Callable[[Array], Array]) -> float:
        mine = arrange(result).astype(np.float64)
        return sum(float(np.nansum(np.abs(arrange(o).astype(np.float64) - mine))) for o in others)

    return distance(_sorted) < distance(np.ravel) / 2


def _around(wanted: Array, result: Array, others: Sequence[Array]) -> Interval:
    """`wanted`, give or take twice the distance of the `others` from `result`."""
    dtype = dtypes.name_of(result.dtype)
    own = point(result, "float64").low
    spread = hull([point(x, "float64").low for x in (result, *others)])
    exact = Interval(wanted, wanted) if dtype not in dtypes.FLOATS else point(wanted, dtype)
    if not spread.is_open.any():
        return exact
    slack = np.where(spread.is_open, 2 * np.maximum(spread.high - own, own - spread.low), 0)
    allowed = point(wanted, "float64").widened(slack).or_anything(~np.isfinite(slack))
    return rounded(allowed, dtype) if dtype in dtypes.FLOATS else allowed


def _multiplies(op: str | Operator) -> bool:
    steps = walk(Operator.of(op, "float32").expressions)
    return any(isinstance(step, Op) and step.name == "multiply" for step in steps)


def whole_numbers(ir: g.Graph | k.Module, arrays: Arrays, fixed: Sequence[str]) -> dict[str, Array]:
    """Inputs on which sums and products are exact. Integers stay, as they may be indices."""
    steps = ir.tensors if isinstance(ir, g.Graph) else statements(ir.body)
    combiners = (g.Accumulate, g.Reduction, *k.COMBINING)
    multiplies = any(isinstance(step, combiners) and _multiplies(step.op) for step in steps)
    choices = np.array([-1, 1] if multiplies else [-3, -2, -1, 1, 2, 3])
    random = np.random.default_rng(0)
    return {
        name: array
        if name in fixed or dtypes.name_of(array.dtype) not in dtypes.FLOATS
        else np.asarray(random.choice(choices, array.shape)).astype(array.dtype)
        for name, array in arrays.items()
    }
