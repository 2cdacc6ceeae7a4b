"""`x[mask]`, for a mask that is data.

Its length is unknown, so it stays where it is in the whole array. That serves for pointwise work on
it, for a sum or a mean of it, and for an assignment under the same mask: `y[m] = np.exp(x[m])`.
"""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from kernel_lab.errors import Error
from kernel_lab.frontend.source import callers_line
from kernel_lab.frontend.tracing.constants import current
from kernel_lab.frontend.tracing.tracer import Tracer
from kernel_lab.support.trees import map_leaves

_POINTWISE = ("ufunc.__call__", np.where, np.clip, np.astype, np.copy, np.round, np.nan_to_num)
_REDUCTIONS = np.sum, np.prod, np.mean, np.var, np.std, np.any, np.all
"""The reductions that have a value even if nothing is selected."""


class Selection(Tracer):
    def __init__(self, whole: Tracer, mask: Tracer, trailing: int) -> None:
        """`mask` broadcasts with `whole`, whose last `trailing` axes come after the mask's."""
        self.recorder, self.whole, self.mask, self.trailing = whole.recorder, whole, mask, trailing
        self._origin = callers_line()

    def __repr__(self) -> str:
        return f"<traced {self.dtype} elements that a mask selects>"

    @property
    def tensor(self) -> NoReturn:
        why = Error(
            "The shape of x[mask] depends on the data, and every shape must be known before the "
            "call. It can only be summed, or assigned under the same mask. Otherwise keep the "
            "shape: np.where(mask, x, 0), or x.max(where=mask, initial=0) for x[mask].max().",
            self._origin,
        )
        raise self.recorder.refusal(why)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.whole.dtype

    def dispatch(self, function: Any, *args: Any, **named: Any) -> Any:
        if function in _REDUCTIONS and args[0] is self and not args[2:]:
            return self._reduced(function, *args[1:], **named)
        if function not in _POINTWISE or (function == _POINTWISE[0] and args[0].signature):
            return super().dispatch(function, *args, **named)
        result = self.whole.dispatch(
            function, *map_leaves(args, self.in_place), **map_leaves(named, self.in_place)
        )
        return map_leaves(result, lambda whole: Selection(whole, self.mask, self.trailing))

    def _reduced(self, function: Any, axis: Any = None, **named: Any) -> Any:
        """The mask's axes are one axis of the selection, which must be among those reduced."""
        first, last = self.whole.ndim - self.mask.ndim, self.whole.ndim - self.trailing
        spans: list[tuple[int, ...]] = [(n,) for n in range(self.whole.ndim)]
        spans[first:last] = [tuple(range(first, last))]
        chosen = range(len(spans)) if axis is None else normalize_axis_tuple(axis, len(spans))
        if first not in chosen or named.keys() - {"dtype", "ddof"}:
            return self.tensor
        axes = tuple(n for position in chosen for n in spans[position])
        return function(self.whole, axes, where=self.mask, **named)

    def in_place(self, value: Any) -> Any:
        """What broadcasts with the whole array as `value` does with the selected elements."""
        if isinstance(value := current(value), Selection):
            is_alike = value.trailing == self.trailing and value.whole.ndim == self.whole.ndim
            masks = {self.recorder.value_number(it.mask.tensor.name) for it in (self, value)}
            if is_alike and len(masks) == 1:
                return value.whole
        elif not isinstance(value, np.ndarray | list) or np.ndim(value) <= self.trailing:
            return value
        elif np.shape(value)[: np.ndim(value) - self.trailing] == (1,):
            return value[0]
        return self.tensor
