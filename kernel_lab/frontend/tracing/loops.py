"""`kl.loop`, whose step is traced for one trip that stands for all."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from kernel_lab.analysis.loops import variables_in
from kernel_lab.errors import Error
from kernel_lab.frontend.tracing.constants import current
from kernel_lab.frontend.tracing.indexing import remapped
from kernel_lab.frontend.tracing.interception import active_recorder
from kernel_lab.frontend.tracing.pointwise import example, typed
from kernel_lab.frontend.tracing.recorder import Recorder
from kernel_lab.frontend.tracing.symbol import Symbol, expr_of
from kernel_lab.frontend.tracing.tracer import (
    WEAK,
    Number,
    Tracer,
    as_tracer,
    full,
    made_from,
    unboxed,
)
from kernel_lab.ir import dtypes
from kernel_lab.ir import graph as g
from kernel_lab.ir.expr import ZERO, Expr, apply, cast
from kernel_lab.support.trees import leaves_of, map_leaves

Step = Callable[[Any, Any], Any]


def loop(
    step: Step, state: Any, xs: Any = None, *, steps: Any = None, reverse: bool = False
) -> Any:
    """Call `state, y = step(state, x)` for each row `x` of `xs`, and give `(state, ys)`.

    This is `jax.lax.scan`. `state`, `xs` and `y` may be tuples, lists or dicts of arrays, and `y`
    may be None. The state keeps its shapes and dtypes. With `steps=` and no `xs`, `x` is the
    step's number. `reverse` starts from the last row. On plain arrays this computes with NumPy.
    """
    if not callable(step):
        raise Error(f"kl.loop takes a function step(state, x) first, not {step!r}.")
    state, xs = map_leaves((state, xs), current)
    lengths = [_rows(x) for x in _arrays(xs)] + ([] if steps is None else [steps])
    if not lengths:
        raise Error("kl.loop needs xs, or else steps=.")
    if isinstance(steps, Tracer) or not isinstance(lengths[-1], Integral):
        raise Error("steps= is a Python int or an extent. A loop's length cannot depend on data.")
    lengths = [n if isinstance(n, Symbol) else int(n) for n in lengths]
    if r := active_recorder():
        try:
            return _traced(r, step, state, xs, lengths, bool(reverse))
        except Error as error:
            raise r.refusal(error) from None
    return _with_numpy(step, state, xs, lengths, bool(reverse))


def _arrays(nest: Any) -> list[Any]:
    return [leaf for leaf in leaves_of(nest) if leaf is not None]


def _each(nest: Any, change: Callable[[Any], Any]) -> Any:
    return map_leaves(nest, lambda leaf: None if leaf is None else change(leaf))


def _rebuilt(nest: Any, leaves: Sequence[Any]) -> Any:
    rest = iter(leaves)
    return _each(nest, lambda _: next(rest))


def _rows(x: Any) -> Any:
    if not np.ndim(x):
        raise Error("Each array of xs needs a first axis, with a row for each step.")
    return x.shape[0]


def _unequal(lengths: Sequence[Any]) -> Error:
    return Error(f"xs and steps= must agree on one number of steps, from 0 up. They say {lengths}.")


def _stepped(step: Step, state: Any, x: Any) -> tuple[Any, Any]:
    """The next state in the same nest as this one, and y."""
    made = step(state, x)
    if not (isinstance(made, tuple | list) and len(made) == 2):
        raise Error("The step of kl.loop must return (state, y). Where there is no y, give None.")
    new, y = map_leaves(made, current)

    def aligned(old: Any, new: Any) -> Any:
        if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
            return [aligned(old[key], new[key]) for key in old]
        if isinstance(old, tuple | list) and isinstance(new, tuple | list) and len(old) == len(new):
            return list(map(aligned, old, new))
        is_a_nest = isinstance(old, dict | tuple | list) or isinstance(new, dict | tuple | list)
        if is_a_nest or (old is None) != (new is None):
            raise Error("The step of kl.loop must return a state with the same tuples and dicts.")
        return new

    return _rebuilt(state, _arrays(aligned(state, new))), y


def _changes(what: str, old: object, new: object) -> Error:
    return Error(f"The step of kl.loop changes the {what} of its state from {old} to {new}.")


def _with_numpy(step: Step, state: Any, xs: Any, lengths: list[int], reverse: bool) -> Any:
    """The step gets copies, and may change them."""
    if len(set(lengths)) > 1 or lengths[0] < 0:
        raise _unequal(lengths)

    def own(x: Any) -> Any:
        return x.copy() if isinstance(x, np.ndarray) else x

    def trip(state: Any, n: int, rows: Callable[[Any], Any]) -> tuple[Any, Any]:
        new, y = _stepped(step, _each(state, own), _each(xs, rows) if _arrays(xs) else n)
        for old, now in zip(_arrays(state), _arrays(new), strict=True):
            if np.shape(old) != np.shape(now):
                raise _changes("shape", np.shape(old), np.shape(now))
            kinds = {dtypes.name_of(np.result_type(x)) for x in (old, now)}
            # A reference run widens the floats that it is given, and not those that are made.
            if hasattr(old, "dtype") and len(kinds) > 1 and not kinds <= set(dtypes.FLOATS):
                raise _changes("dtype", old.dtype, np.result_type(now))
        return new, _each(y, own)

    def stacked(rows: Sequence[Any]) -> Any:
        """A Python number takes the dtype of the other rows, as it does in the state."""
        return np.array(rows, np.result_type(rows[0], rows[-1]))

    if not lengths[0]:
        with np.errstate(all="ignore"):  # Only for the shapes of y.
            _, y = trip(state, 0, lambda x: np.zeros(x.shape[1:], x.dtype)[()])
        return _each(state, own), _each(y, lambda x: stacked([x])[:0])
    ys = []
    for n in range(lengths[0])[:: -1 if reverse else 1]:
        state, y = trip(state, n, lambda x: own(x[n]))  # noqa: B023
        ys.append(_arrays(y))
    columns = zip(*ys[:: -1 if reverse else 1], strict=True)
    return _each(state, own), _rebuilt(y, list(map(stacked, columns)))


def _traced(r: Recorder, step: Step, state: Any, xs: Any, lengths: list[Any], reverse: bool) -> Any:
    trips, *others = map(expr_of, lengths)
    if not all(map(r.require, (trips >= 0, *(apply("equal", trips, n) for n in others)))):
        raise _unequal(lengths)
    trips = trips if r.require(trips > 0) else ZERO
    xs = _each(xs, lambda x: as_tracer(r, x))
    starts = [x if type(x) in WEAK else as_tracer(r, x) for x in _arrays(state)]
    earlier = r.loop_count

    def trip() -> tuple[_Body, list[Any], Any]:
        r.loop_count = earlier
        body = _Body(r, trips, reverse)
        given = [body.state(start) for start in starts]
        try:
            new, y = _stepped(step, _rebuilt(state, given), body.x(xs))
        finally:
            r.loops.pop()
        return body, _arrays(new), y

    while True:
        # A Python number becomes whatever the step makes of it, which takes another trace.
        body, new, y = trip()
        settled = [_settled(r, *pair) for pair in zip(starts, new, strict=True)]
        if all(a is b for a, b in zip(starts, settled, strict=True)):
            break
        starts = settled
        body.discard()
    work = _value_numbers(r, [*new, *_arrays(y)])
    ends, ys = body.close(new, _arrays(y))
    # One trace stands for all trips only if the step leaves nothing behind for the next.
    second, new, other_y = trip()
    if _value_numbers(r, [*new, *_arrays(other_y)]) != work:
        raise Error(
            "The step of kl.loop does something else when it is called again, so it changes a "
            "value outside itself, or draws random numbers. Put those in the state, or in xs."
        )
    second.discard()
    ends = ends if trips is not ZERO else [x if type(x) in WEAK else x.copy() for x in starts]
    return _rebuilt(state, ends), _rebuilt(y, ys)


def _value_numbers(r: Recorder, values: Sequence[Any]) -> list[int]:
    names = [as_tracer(r, value).tensor.name for value in values]
    r.require_alive(*names)
    return list(map(r.value_number, names))


def _settled(r: Recorder, start: Any, new: Any) -> Any:
    if type(start) not in WEAK or (
        type(new) in WEAK and type(example(new)) is type(example(start))
    ):
        return start
    made = unboxed(typed(r, start, as_tracer(r, new).tensor.dtype))
    return Number(made) if type(new) in WEAK else made


def _like(given: Any, made: Tracer) -> Tracer:
    """The result as the same kind of thing as `given`: a Python number, a scalar or an array."""
    if type(given) in WEAK:
        return Number(made)
    return made if isinstance(given, np.ndarray) else unboxed(made)


class _Body:
    def __init__(self, r: Recorder, trips: Expr, reverse: bool) -> None:
        path = (*(r.loops[-1].path if r.loops else ()), 2 * r.loop_count + 1)
        if path not in r.trips:
            r.trips[path] = r.names.var("step")
        self.r, self.loop, self._first = r, g.Loop(r.trips[path], trips, path), len(r.tensors)
        self._row = trips - 1 - self.loop.trip if reverse else self.loop.trip
        self._states: list[g.Previous] = []
        r.loops.append(self.loop)
        r.loop_count += 1

    def state(self, start: Any) -> Tracer:
        r, first = self.r, as_tracer(self.r, start)
        about: dict[str, Any] = {"dtype": first.tensor.dtype, "shape": first.tensor.shape}
        self._states.append(previous := r.add(g.Previous, self.loop, name="state", **about))
        r.states[previous.name] = len(self._states) - 1
        is_first = full(r, apply("equal", self.loop.trip, 0), dtypes.BOOL, previous.shape)
        args = is_first.tensor.name, first.tensor.name, previous.name
        made = Tracer(r, r.add(g.Pointwise, "where", args=args, **about))
        return _like(start, made)

    def x(self, xs: Any) -> Any:
        def row(x: Tracer) -> Tracer:
            if self.loop.trips is ZERO:
                return unboxed(full(self.r, 0, x.tensor.dtype, x.tensor.shape[1:]))
            return unboxed(remapped(x, x.tensor.shape[1:], lambda *at: (self._row, *at)))

        if _arrays(xs):
            return _each(xs, row)
        return Number(full(self.r, cast(self._row, "int64"), "int64", ()))

    def close(self, states: Sequence[Any], ys: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The last states and the stacks."""
        r, lasts = self.r, []
        for previous, given in zip(self._states, states, strict=True):
            new = as_tracer(r, given)
            pairs = zip(previous.shape, new.tensor.shape, strict=False)
            if len(previous.shape) != new.ndim or not all(
                r.require(apply("equal", *n)) for n in pairs
            ):
                raise _changes("shape", Tracer(r, previous).shape, new.shape)
            if previous.dtype != new.tensor.dtype:
                raise _changes("dtype", previous.dtype, new.dtype)
            made_from(new, g.LoopWrite, loop=self.loop, state=previous.name)
            lasts.append(made_from(new, g.LoopWrite, loop=self.loop).tensor)
        stacks = [
            made_from(as_tracer(r, y), g.LoopWrite, loop=self.loop, row=self._row).tensor
            for y in ys
        ]
        # The reads stand outside the loop.
        ends = [self._read(write) for write in (*lasts, *stacks)]
        self.expire(len(ends))
        return list(map(_like, states, ends)), ends[len(lasts) :]

    def discard(self) -> None:
        for name in self.expire():
            del self.r.tensors[name]
            self.r.wanted_names.pop(name, None)

    def expire(self, but_the_last: int = 0) -> list[str]:
        """Marks the tensors that have a value only within a trip, and gives their names."""
        r = self.r
        own = list(r.tensors.values())[self._first : len(r.tensors) - but_the_last]
        trips = {self.loop.trip, *(t.loop.trip for t in own if isinstance(t, g.LoopWrite))}
        for tensor in own:
            if trips & variables_in(tensor) or not r.expired.isdisjoint(tensor.args):
                r.expired.add(tensor.name)
        return [tensor.name for tensor in own if tensor.name in r.expired]

    def _read(self, write: g.Tensor) -> Tracer:
        if self.loop.trips is ZERO:
            return full(self.r, 0, write.dtype, write.stored_shape)
        return made_from(Tracer(self.r, write), g.Read, shape=write.stored_shape)
