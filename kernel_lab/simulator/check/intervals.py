"""The range in which each element of a graph's results may lie, given what a compiler may do.

It may regroup a sum, and fuse a multiplication with an addition. So a rounding may or may not
happen, and a comparison of two close values may go either way. A rounding to 16 bits always
happens, but within a softmax that feeds a product. Where the arithmetic is exact, the range is a
single point.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from kernel_lab.analysis.softmaxes import is_a_product, softmaxes
from kernel_lab.ir import dtypes
from kernel_lab.ir import graph as g
from kernel_lab.ir.dtypes import Array
from kernel_lab.ir.evaluate import extents
from kernel_lab.ir.operations import OPERATIONS
from kernel_lab.ir.operator import Operator
from kernel_lab.simulator import operators
from kernel_lab.simulator.graphs import Indexer, as_lines, combine, from_lines, source
from kernel_lab.simulator.rounding import epsilon, is_whole, largest, scan, smallest
from kernel_lab.simulator.sequence import evaluate_graph

_LIBRARY_ULPS = 8
"""How far a function such as `exp` may be from the true value."""
_ODDS = (0.5, 0, 1, *[0.5] * 5)
"""In each sample of an operand, the chance that an element is at the low end of its range."""
_GRAINS = (1.0, 2.0**-4, 2.0**-8)
_MONOTONE_ON_INTEGERS = (
    *("add", "subtract", "multiply", "negative", "absolute", "maximum", "minimum", "invert"),
    *("logical_and", "logical_or", "logical_not"),
)


class Interval(NamedTuple):
    """Floats are held in float64. From -inf to inf means anything, NaN included."""

    low: Array
    high: Array

    @property
    def is_open(self) -> Any:
        """Where the interval is wider than one value. NaN counts as one value."""
        return self.low < self.high

    @property
    def is_anything(self) -> Any:
        least, most = dtypes.limits(self.low.dtype.name)
        return (self.low == least) & (self.high == most)

    def contains(self, values: Array) -> Array:
        if self.low.dtype.kind != "f":
            return np.asarray((self.low <= values) & (values <= self.high))
        values = values.astype(np.float64)
        inside = (self.low <= values) & (values <= self.high)
        if inside.all():
            return np.asarray(inside)
        return np.asarray(inside | (np.isnan(values) & (np.isnan(self.low) | self.is_anything)))

    def or_anything(self, where: Any) -> Interval:
        if not np.any(where):
            return self
        least, most = map(self.low.dtype.type, dtypes.limits(self.low.dtype.name))
        return Interval(np.where(where, least, self.low), np.where(where, most, self.high))

    def widened(self, by: Any) -> Interval:
        by = np.where(np.isfinite(by), by, 0)
        return Interval(self.low - by, self.high + by)

    @property
    def magnitude(self) -> Array:
        return np.asarray(np.maximum(np.abs(self.low), np.abs(self.high)))


def point(values: Any, dtype: str) -> Interval:
    held = np.asarray(values, np.float64 if dtype in dtypes.FLOATS else dtypes.NUMPY[dtype])
    return Interval(held, held)


def hull(samples: Sequence[Array]) -> Interval:
    """The range of some values. If only some of them are NaN, nothing is known."""
    made = Interval(*(np.asarray(reduce(op, samples)) for op in (np.minimum, np.maximum)))
    if made.low.dtype.kind != "f" or len(samples) == 1:
        return made
    return made.or_anything(np.isnan(made.low) & ~np.isnan(reduce(np.fmin, samples)))


def rounded(interval: Interval, dtype: str) -> Interval:
    """The interval once its values are stored in `dtype`."""
    return Interval(*(point(dtypes.convert(end, dtype), dtype).low for end in interval))


def _as_computed(exact: Interval, dtype: str, is_loose: bool) -> Interval:
    """The range of an operation's result, from that of its exact value."""
    made = exact
    for step in dict.fromkeys([dtypes.computed_as(dtype), dtype]) if dtype in dtypes.FLOATS else ():
        low, high = rounded(made, step)
        made = Interval(np.minimum(low, made.low), np.maximum(high, made.high))
    return rounded(made, dtype) if dtype in dtypes.HALVES and not is_loose else made


def result_intervals(
    graph: g.Graph,
    arrays: Mapping[str, Array],
    scalars: Mapping[str, Any],
    loose: Collection[str] = (),
) -> list[Interval]:
    """`graph` is the input stage, as traced. In the `loose` dtypes a range also covers a reference
    in another precision: with no rounding, even of constants, or with sums made in 16 bits.
    """
    indexer, online = Indexer(scalars), list(softmaxes(graph))
    regrouped, has_infinities = {name for it in online for name in it.steps}, False

    def compute(tensor: g.Tensor, args: list[Interval]) -> Interval:
        nonlocal has_infinities
        if isinstance(tensor, g.Argument | g.Captured):
            made = point(source(tensor, arrays), tensor.dtype)
        else:
            made = _interval(
                tensor, args, indexer, tensor.dtype in loose or tensor.name in regrouped
            )
        for it in online:
            is_scores = tensor.name not in regrouped and is_a_product(graph, tensor)
            if tensor is it.weights:
                made = _as_weights(made, {graph[name].dtype for name in it.steps})
            elif tensor is it.values.tensor or is_scores:
                has_infinities |= not np.isfinite(made.magnitude).all()
            elif tensor is it.total and has_infinities:
                # NumPy makes NaN of a masked key that is not finite. Its tile may be skipped.
                made = made.or_anything(~np.isfinite(made.magnitude))
        shape = tensor.shape if isinstance(tensor, g.LoopWrite) else tensor.stored_shape
        return Interval(*(np.broadcast_to(end, extents(shape, scalars)) for end in made))

    def undefined(state: g.Tensor) -> Interval:
        return point(np.zeros(indexer.shape(state)), state.dtype)

    def stack(rows: list[Interval]) -> Interval:
        return Interval(*map(np.stack, zip(*rows, strict=True)))

    with np.errstate(all="ignore"):
        values = evaluate_graph(graph, indexer.scalars, compute, undefined, stack)
        return [rounded(values[name], graph[name].dtype) for name in graph.results]


def _as_weights(exact: Interval, kinds: Collection[str]) -> Interval:
    """An online softmax rounds a weight before it divides, and scales it for each new maximum."""
    coarse = max(kinds, key=epsilon)
    size, fine = exact.magnitude, epsilon(dtypes.computed_as(coarse))
    error = size * (epsilon(coarse) + fine * (32 + 2 * np.abs(np.log(size + (size == 0)))))
    return exact.widened(error + smallest(coarse) * epsilon(coarse))


def _interval(tensor: g.Tensor, args: list[Interval], indexer: Indexer, loose: bool) -> Interval:
    dtype = tensor.dtype

    def constant(value: Any) -> Interval:
        made = point(value, dtype)
        return made.widened((made.magnitude + smallest(dtype)) * epsilon(dtype)) if loose else made

    match tensor:
        case g.Full(value):
            return constant(indexer.number(value))
        case g.View(_, _, fill):
            fills = constant(0 if fill is None else indexer.number(fill))
            return Interval(
                *(indexer.view(tensor, *ends) for ends in zip(args[0], fills, strict=True))
            )
        case g.Join():
            return _where(point(indexer.is_before(tensor), dtypes.BOOL), *args)
        case g.Pointwise("where"):
            return _where(*args)
        case g.Pointwise("astype"):
            return _as_computed(_cast(args[0], dtype), dtype, loose)
        case g.Pointwise(op):
            return _as_computed(_operation(op, args, dtype), dtype, loose)
        case g.InBounds(extent):
            index = args[0].low
            index = np.where(index < 0, index + int(indexer.number(extent)), index)
            return point(index, dtype).or_anything(args[0].is_open)
        case g.Read(_, at) if at:
            indices = [arg.low for arg in args[1:]]
            made = Interval(*(indexer.read(tensor, end, indices) for end in args[0]))
            return made.or_anything(reduce(np.logical_or, (a.is_open for a in args[1:]), False))
        case g.Scatter():
            return _as_computed(_scattered(tensor, indexer, *args[-2:], *args[:-2]), dtype, loose)
        case g.Iota():
            return point(indexer.iota(tensor), dtype)
        case g.Accumulate(Operator() as op) | g.Reduction(Operator() as op):
            return _with_operator(tensor, op, args)
        case g.Accumulate(str(op)) | g.Reduction(str(op)):
            precision = dtype if loose else dtypes.computed_as(dtype)
            return _as_computed(_combination(tensor, op, args[0], precision), dtype, loose)
    return args[0]


def _scattered(
    scatter: g.Scatter,
    indexer: Indexer,
    values: Interval,
    at: Interval,
    into: Interval | None = None,
) -> Interval:
    """Atomics come in any order. Where an offset is in doubt, so is every element."""
    ends = zip(values, into or (None, None), strict=True)
    made = Interval(*(indexer.scatter(scatter, end, at.low, start) for end, start in ends))
    if scatter.op == "add" and scatter.dtype in dtypes.FLOATS:
        sizes, start = values.magnitude, into.magnitude if into else None
        scale = indexer.scatter(scatter, sizes, at.low, start)
        terms = indexer.scatter(scatter, np.ones_like(sizes), at.low, into and np.ones_like(start))
        error = scale * epsilon(scatter.dtype)
        is_exact = all(_is_on_grid(end, 1.0) for end in (*values, *(into or ()))) & (error < 2)
        made = made.widened(np.where(is_exact, 0, np.maximum(terms - 1, 0) * error))
    may_wrap = scatter.dtype not in dtypes.FLOATS and values.is_open.any()
    return made.or_anything(at.is_open.any() or may_wrap)


def _where(condition: Interval, then: Interval, otherwise: Interval) -> Interval:
    sides = list(zip(then, otherwise, strict=True))
    return hull([np.where(holds, *ends) for holds in condition for ends in sides])


def _samples(interval: Interval) -> list[Array]:
    """Most operations are monotone on each side of 0, so these points give their range."""
    if not interval.is_open.any():
        return [interval.low]
    straddles = (interval.low < 0) & (interval.high > 0)
    zero = (
        [np.where(straddles, interval.low.dtype.type(0), interval.low)] if straddles.any() else []
    )
    return [*interval, *zero]


def _cast(operand: Interval, dtype: str) -> Interval:
    if dtype in dtypes.FLOATS:
        return Interval(*(point(end, dtype).low for end in operand))
    made = hull([dtypes.convert(sample, dtype) for sample in _samples(operand)])
    if dtype == dtypes.BOOL:
        return made
    least, most = dtypes.limits(dtype)
    fits = (operand.low > least - 1.0) & (operand.high < most + 1.0)
    # An integer that does not fit wraps. For a float that does not, there is no rule.
    return made.or_anything(~fits & (operand.is_open | (operand.low.dtype.kind == "f")))


def _operation(op: str, args: list[Interval], dtype: str) -> Interval:
    row = OPERATIONS[op]
    corners = list(itertools.product(*map(_samples, args)))
    made = hull([np.asarray(row.evaluate(*corner)) for corner in corners])
    if len(corners) > 1:
        made = made.or_anything(_hides_more(op, args, corners, made))
    if dtype in dtypes.FLOATS and not row.is_exact and op not in ("divide", "sqrt"):
        precision = dtypes.computed_as(dtype)
        ulp = made.magnitude * epsilon(precision) + smallest(precision)
        made = made.widened(_LIBRARY_ULPS * ulp)
    if op in ("sin", "cos") and len(corners) > 1:
        made = made.widened(np.minimum((args[0].high - args[0].low) ** 2, 2))
    return made


def _hides_more(op: str, args: list[Interval], corners: list[Any], made: Interval) -> Any:
    """Where an operation may be undefined or not monotone between the sampled points."""
    first, last = args[0], args[-1]
    is_open, is_float = first.is_open | last.is_open, first.low.dtype.kind == "f"
    unknown = is_float & (first.is_anything | last.is_anything)
    if op in ("equal", "not_equal"):
        return unknown | is_open & (first.low <= last.high) & (last.low <= first.high)
    if OPERATIONS[op].is_test:
        return unknown
    if not is_float:
        if op not in _MONOTONE_ON_INTEGERS:
            return is_open
        if first.low.dtype.kind == "b":
            return False
        # A result that wrapped differs from the one in floats.
        exact = [[end.astype(np.float64) for end in corner] for corner in corners]
        wide = made if op == "invert" else hull([OPERATIONS[op].evaluate(*ends) for ends in exact])
        return is_open & ((wide.low != made.low) | (wide.high != made.high))
    if op in ("remainder", "fmod"):
        return unknown | hull([np.floor(a / b) for a, b in corners]).is_open
    if op == "tan":
        return unknown | (first.high - first.low > 1) | (np.tan(first.high) < np.tan(first.low))
    return unknown | (made.is_open & ~np.isfinite(made.magnitude))


def _with_operator(anchor: g.Anchor, op: Operator, args: list[Interval]) -> Interval:
    """Interval arithmetic would double the range at each level of a scan, so this is estimated."""
    random, (_, axis) = np.random.default_rng(0), as_lines(anchor, args[0].low)

    def sample(operand: Interval, dtype: str, odds: float) -> Array:
        chosen = np.where(random.random(operand.low.shape) < odds, *operand)
        return as_lines(anchor, dtypes.convert(chosen, dtype))[0]

    samples = [
        [sample(*pair, odds) for pair in zip(args, op.dtypes, strict=True)]
        for odds in (_ODDS if any(arg.is_open.any() for arg in args) else _ODDS[:1])
    ]
    values, slack = (
        from_lines(anchor, state[anchor.component])
        for state in (
            operators.scan(op, samples[0], axis, *g.flags_of(anchor)),
            operators.leeway(op, samples, axis, *g.flags_of(anchor)),
        )
    )
    made = point(values, anchor.dtype)
    made = made.widened(slack) if anchor.dtype in dtypes.FLOATS else made
    return made.or_anything(slack == np.inf)


def _combination(tensor: g.Anchor, op: str, operand: Interval, precision: str) -> Interval:
    def over(op: str, values: Any) -> Array:
        return combine(tensor, op, values, tensor.dtype if op == tensor.op else values.dtype.name)

    def any_of(flags: Array) -> Array:
        return combine(tensor, "maximum", flags, dtypes.BOOL)

    ends = _samples(operand)[:2]
    made = hull([over(op, end) for end in ends])
    if op in ("maximum", "minimum"):
        return made.or_anything(any_of(operand.is_anything) & (precision in dtypes.FLOATS))
    if precision == dtypes.BOOL:
        return made
    if precision not in dtypes.FLOATS:
        if len(ends) == 1:
            return made
        may_wrap = over("add", point(operand.low, "float64").magnitude + np.abs(operand.high * 1.0))
        doubtful = (op == "multiply") | (may_wrap > dtypes.limits(precision)[1])
        return made.or_anything(any_of(operand.is_open) & doubtful)

    magnitude = operand.magnitude
    size = np.where(np.isfinite(magnitude), magnitude, 0)
    line = [n if axis in g.along(tensor) else 1 for axis, n in enumerate(size.shape)]
    steps = np.maximum(over("add", np.ones(line)) - 1, 0)
    error = steps * epsilon(precision)
    grain = next((n for n in _GRAINS if all(_is_on_grid(end, n) for end in ends)), 0.0)
    if op == "add":
        scale = over("add", size)
        # Each step rounds a partial sum. Where terms cancel, prefix sums stay far below `scale`.
        # The term with the square root covers the strided partial sums of single threads.
        peak = reduce(np.maximum, (_largest_prefix(tensor, end) for end in ends))
        typical = np.fmin(peak + 2 * scale / np.sqrt(np.maximum(steps, 1)), scale)
        made = made.widened(np.where(scale * epsilon(precision) < 2 * grain, 0, error * typical))
        return made.or_anything(scale > largest(precision))

    # The sign of a product is not monotone, so bound its size and give it the sign afterwards.
    straddles = (operand.low < 0) & (operand.high > 0)
    least = np.where(straddles, 0, np.minimum(np.abs(operand.low), np.abs(operand.high)))
    most, sign = over(op, magnitude), over(op, np.sign(operand.low + operand.high))
    made = hull([sign * over(op, least), np.where(any_of(straddles), -most, sign * most)])
    made = hull([*made, np.where(any_of(straddles), most, made.high)])
    # Some order multiplies all the large factors first, or all the small ones.
    growth = over(op, np.maximum(size, 1))
    is_exact = (grain == 1) & (growth * epsilon(precision) < 2)
    vanishes = over(op, np.where(least == 0, 1, np.minimum(least, 1))) < smallest(precision)
    lost = np.where(vanishes, most + smallest(precision) * growth, 0)
    made = made.widened(np.where(is_exact, 0, np.expm1(np.minimum(error, math.e)) * most + lost))
    return made.or_anything((growth > largest(precision)) | any_of(operand.is_anything))


def _largest_prefix(tensor: g.Accumulate | g.Reduction, values: Array) -> Array:
    """The largest running sum in each line, in a shape that broadcasts with the result."""
    lines, axis = as_lines(tensor, values)
    sums = scan("add", lines, "float64", axis, *g.flags_of(tensor))
    return from_lines(tensor, np.abs(sums).max(axis, keepdims=True, initial=0))


def _is_on_grid(values: Array, grain: float) -> bool:
    return bool((is_whole(values / grain) | np.isnan(values)).all())
