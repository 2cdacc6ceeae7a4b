"""An array that the function makes itself, as with `np.zeros`.

NumPy computes with it, and Python can look at its values, until traced values are written into it.
From then on it stands for a traced array, and so do its views. Only a function that does write such
values into a plain array is given these. See `trace.py`.
"""

from __future__ import annotations

import gc
import operator
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.lib.stride_tricks import as_strided

from kernel_lab.errors import Error
from kernel_lab.frontend.tracing.flat import Flat
from kernel_lab.support.trees import leaves_of, map_leaves

Operation = Callable[..., Any]


def _forwarded(operation: Operation) -> Operation:
    return lambda self, *args, **named: operation(current(self), *args, **named)


class Constant(NDArrayOperatorsMixin):
    def __init__(self, values: Any, source: Constant | None, trace: Operation) -> None:
        """A view has the `source` that it was taken of. `trace` makes the same array, traced."""
        self._values, self._source, self._trace = values, source, trace
        self._base: Constant = self if source is None else source._base
        self._traced: Any = None
        self._loans: list[weakref.ref[Any]] = []
        """The plain views of its memory that other code was given."""

    @staticmethod
    def owning(values: Any) -> Constant:
        return Constant(values, None, lambda r: r.dispatch("constant", values))

    @staticmethod
    def borrowing(values: Any) -> Constant:
        """A constant on the memory of an outside array, which a compiled function cannot change."""
        return Constant(values, None, lambda r: r.dispatch(np.asarray, values))

    def traced(self, recorder: Any) -> Any:
        chain = [self]
        while chain[-1]._traced is None and chain[-1]._source is not None:
            chain.append(chain[-1]._source)
        for constant in reversed(chain):
            if constant._traced is None:
                constant._start_tracing(recorder)
        return self._traced

    def _start_tracing(self, recorder: Any) -> None:
        if self._is_lent():
            gc.collect()
        if self._is_lent():
            raise recorder.refusal(stale_view())
        made = self._traced = self._trace(recorder)
        is_same = (made.shape, made.dtype) == (self._values.shape, self._values.dtype)
        if not is_same or made.memory.root is not self._base._traced.memory:
            raise recorder.refusal(stale_view())

    def _is_lent(self) -> bool:
        return any(loan() is not None for loan in self._loans)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """Lend the constant's own memory, so that a library can fill it."""
        if type(values := current(self)) is not np.ndarray:
            return values.__array__()
        # No array is the base of this one, so each view of it keeps it alive.
        loan = as_strided(values)
        self._base._loans = [*(x for x in self._base._loans if x() is not None), weakref.ref(loan)]
        return np.array(loan, dtype, copy=copy)

    def __buffer__(self, flags: int) -> memoryview:
        return memoryview(self.__array__())

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"An array has no attribute {name!r}")
        if not callable(getattr(np.ndarray, name)):
            return Flat(self) if name == "flat" else self._apply(operator.attrgetter(name))
        call = lambda x, *args, **named: getattr(x, name)(*args, **named)  # noqa: E731
        return partial(self._apply, call, writes=name in ("fill", "put"))

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            object.__setattr__(self, name, value)
        else:
            self._apply(setattr, name, value, writes=True)

    def __getitem__(self, key: Any) -> Any:
        """A row that data picks is a view, through which traced values may be written."""
        parts = key if isinstance(key, tuple) else (key,)
        is_basic = not any(isinstance(part, np.ndarray | list) for part in parts)
        keeps_axes = any(part is ... or part is None or type(part) is slice for part in parts)
        is_view = is_basic and (keeps_axes or len(parts) < self._values.ndim)
        return self._apply(operator.getitem, key, writes=is_view)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._apply(operator.setitem, key, value, writes=True)

    def __iter__(self) -> Iterator[Any]:
        if r := recorder_in(self):
            items: Iterator[Any] = iter(self.traced(r))
            return items
        return (self[position] for position in range(len(self)))

    def __pow__(self, exponent: Any) -> Any:
        return self._apply(operator.pow, exponent)

    def __copy__(self, *_: Any) -> Any:
        return self.copy()

    __deepcopy__ = __copy__
    __len__, __bool__, __index__ = _forwarded(len), _forwarded(bool), _forwarded(operator.index)
    __int__, __float__ = _forwarded(int), _forwarded(float)
    __repr__, __str__, __format__ = _forwarded(repr), _forwarded(str), _forwarded(format)
    __contains__ = _forwarded(operator.contains)
    __reduce__ = _forwarded(np.ndarray.__reduce__)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **named: Any) -> Any:
        if r := recorder_in(inputs, named):
            return r.dispatch(f"ufunc.{method}", ufunc, *inputs, **named)
        return with_numpy(getattr(ufunc, method), inputs, named)

    def __array_function__(self, function: Any, _: Any, args: Any, named: Any) -> Any:
        if r := recorder_in(args, named):
            return r.dispatch(function, *args, **named)
        return with_numpy(function, args, named)

    def _apply(self, operation: Operation, *args: Any, writes: bool = False, **named: Any) -> Any:
        if r := recorder_in(self, args, named):
            own = self.traced(r) if writes else r.dispatch("snapshot", self)
            return operation(own, *args, **named)
        return with_numpy(operation, (self, *args), named)


def stale_view() -> Error:
    return Error(
        "An array is changed here, and a view of it cannot follow: one of the two is traced, and "
        "the other is plain. Take the view after the change, or .copy() it."
    )


def current(value: Any) -> Any:
    """What a constant now stands for: a plain array, or a traced one. Other things stay."""
    if type(value) is not Constant:
        return value
    whole = value._base._traced
    return value._values if whole is None else value.traced(whole.recorder)


def recorder_in(*values: Any) -> Any:
    """The recorder of whatever is traced among these, if anything is."""
    for leaf in map(current, leaves_of(values)):
        for part in (leaf.start, leaf.stop) if type(leaf) is slice else (leaf,):
            if recorder := getattr(part, "recorder", None):
                return recorder
    return None


def with_numpy(operation: Operation, args: Any, named: Any) -> Any:
    """Nothing here is traced. The arrays among the results become constants in their turn."""
    arrays = [leaf for leaf in leaves_of((args, named)) if isinstance(leaf, np.ndarray)]
    args, named = map_leaves((args, named), current)
    results = operation(*args, **named)

    def constant(result: Any) -> Any:
        if type(result) is not np.ndarray or result.dtype.hasobject:
            return result
        sharing = (x for x in arrays if np.may_share_memory(current(x), result))
        source: Any = next(sharing, None)
        if type(source) is not Constant:
            return Constant.owning(result) if source is None else Constant.borrowing(result)

        def trace(r: Any) -> Any:
            """The same view, of the traced array."""
            swap = lambda x: source.traced(r) if x is source._values else x  # noqa: E731
            views = operation(*map_leaves(args, swap), **map_leaves(named, swap))
            pairs = zip(leaves_of(results), leaves_of(views), strict=True)
            return next(view for plain, view in pairs if plain is result)

        return source if result is source._values else Constant(result, source, trace)

    return map_leaves(results, constant)
