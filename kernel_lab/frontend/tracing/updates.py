"""Small changes to a large argument are made in its own memory, and touch nothing else.

Any other change makes a whole new array, which the driver copies back.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from kernel_lab.analysis.sizes import typical
from kernel_lab.frontend.tracing.indexing import Places, is_in_range
from kernel_lab.frontend.tracing.memory import Patch
from kernel_lab.frontend.tracing.recorder import Recorder
from kernel_lab.frontend.tracing.shapes import broadcast, reshaped
from kernel_lab.frontend.tracing.symbol import Symbol
from kernel_lab.frontend.tracing.tracer import (
    Tracer,
    as_tracer,
    convert,
    full,
    index_dtype,
    iota,
    made_from,
)
from kernel_lab.ir import dtypes
from kernel_lab.ir import graph as g
from kernel_lab.ir.expr import ONE, Expr, Op, cast, linearize, product, static
from kernel_lab.ir.operations import OPERATIONS
from kernel_lab.ir.polynomial import normalize
from kernel_lab.support.graphs import reachable

MIN_ELEMENTS = 1 << 16
"""A smaller array is copied in less time than one more launch takes."""
MAX_SHARE, MAX_PATCHES = 1 / 4, 8


def in_place(r: Recorder, changed: Mapping[str, Tracer]) -> dict[str, str]:
    """For each argument that can be updated in place, the last of its updates.

    A module's outputs keep the order of its parameters, so these are the first of the `changed`.
    """
    checks = [tensor for tensor in r.tensors.values() if isinstance(tensor, g.InBounds)]
    names = list(itertools.takewhile(lambda name: _is_worth_it(changed[name], checks), changed))
    passes: Any = True
    for check in checks if names else ():
        passes = passes & _passes(r, check)
    lasts = {}
    for name in names:
        last = r.tensors[name]
        whole, size = last.shape, normalize(product(last.shape))
        for patch in changed[name].memory.patches:
            offsets = _offsets(r, patch, whole)
            offsets = offsets if passes is True else np.where(passes, offsets, -1)
            parts = (_before(x, names).tensor.name for x in (Tracer(r, patch.values), offsets))
            about = {"op": patch.op, "size": size, "whole": whole, "args": (last.name, *parts)}
            last = made_from(Tracer(r, patch.values), g.Update, **about).tensor
        lasts[name] = last.name
    return lasts


def _is_worth_it(x: Tracer, checks: Collection[g.Tensor]) -> bool:
    def size(shape: tuple[Expr, ...]) -> int:
        return typical(product(shape), x.recorder.scope)

    def suits(patch: Patch) -> bool:
        if patch.op != "store":  # It needs an atomic.
            return patch.op in g.SCATTERS and dtypes.itemsize(patch.values.dtype) >= 4
        # Each index is compared with all later ones, to find the last write to an element.
        return (
            not patch.places or patch.places.are_distinct or size(patch.places.common) ** 2 <= whole
        )

    patches, whole = x.memory.patches, size(x.tensor.shape)
    touched = sum(size(tensor.shape) for tensor in (*checks, *(it.values for it in patches)))
    is_small = whole >= MIN_ELEMENTS and touched <= MAX_SHARE * whole
    return is_small and 0 < len(patches) <= MAX_PATCHES and all(map(suits, patches))


def _passes(r: Recorder, check: g.InBounds) -> Any:
    """A call that fails must change no argument. Using the checked index makes it fail here too."""
    extent = static(check.extent) or Symbol(r, check.extent)
    is_valid = is_in_range(Tracer(r, r.tensors[check.args[0]]), extent) & (Tracer(r, check) >= 0)
    return is_valid.all() if set(check.shape) - {ONE} else reshaped(is_valid, ())


def _offsets(r: Recorder, patch: Patch, whole: tuple[Expr, ...]) -> Any:
    """Where each value goes in the whole array, or -1 if a later one goes there too."""
    window, places, shape = patch.window, patch.places, patch.values.shape
    dtype, positions = index_dtype(r, product(whole)), [*map(g.position, range(len(window.shape)))]
    indices, scope = window.indices()

    def traced(expr: Expr) -> Any:
        if expr in positions:
            axis = positions.index(expr)
            return convert(places.index(axis) if places else iota(r, shape, axis), dtype)
        if expr.variables.isdisjoint(positions):
            return full(r, cast(expr, dtype), dtype, shape)
        assert isinstance(expr, Op)
        return OPERATIONS[expr.name].ufunc(*map(traced, expr.args))

    offsets = traced(scope.simplify(linearize(indices, whole)))
    if not places or places.are_distinct or patch.op != "store" or product(places.common) is ONE:
        return offsets
    return np.where(_is_overwritten(places), -1, offsets)


def _is_overwritten(places: Places) -> Any:
    count = normalize(product(places.common))
    order: Any = iota(places.x.recorder, (count,), 0)
    is_named_later = order > order[:, None]
    for index in places.indices.values():
        line: Any = reshaped(broadcast(index, places.common), (count,))
        is_named_later = is_named_later & (line == line[:, None])
    trailing = [ONE] * (len(places.shape) - places.after)
    return reshaped(is_named_later.any(1), (*places.common, *trailing))


def _before(x: Any, arguments: Collection[str]) -> Tracer:
    """What is computed from an argument goes through memory before any of them changes."""
    traced = as_tracer(x.recorder, x)
    sources = reachable([traced.tensor.name], lambda name: traced.recorder.tensors[name].args)
    return made_from(traced, g.Read) if any(name in arguments for name in sources) else traced
