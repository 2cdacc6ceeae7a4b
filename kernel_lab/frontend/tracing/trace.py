"""Calls a NumPy function on stand-ins, and gives the graph of what it did."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from kernel_lab.errors import Error, first_line
from kernel_lab.frontend.source import raising_line
from kernel_lab.frontend.specs import Scalar, Spec, require_possible
from kernel_lab.frontend.tracing import (
    assignment,
    associative,
    derived,
    factories,
    indexing,
    numerics,
    pointwise,
    products,
    remaps,
    resizes,
    scans,
    scatters,
    shapes,
    statistics,
)
from kernel_lab.frontend.tracing.constants import stale_view
from kernel_lab.frontend.tracing.interception import Interception, intercepting
from kernel_lab.frontend.tracing.naming import renamed
from kernel_lab.frontend.tracing.recorder import NeedsValues, Recorder, is_of_extents
from kernel_lab.frontend.tracing.snapshot import Snapshot
from kernel_lab.frontend.tracing.symbol import Symbol
from kernel_lab.frontend.tracing.tracer import Tracer, as_tracer, laid_out, unboxed
from kernel_lab.frontend.tracing.updates import in_place
from kernel_lab.ir import graph as g
from kernel_lab.ir.expr import Var
from kernel_lab.ir.names import identifier
from kernel_lab.support.trees import map_leaves

RULE_MODULES = (
    *(assignment, associative, derived, factories, indexing, numerics, pointwise),
    *(products, remaps, resizes, scans, scatters, shapes, statistics),
)
"""Importing them registers their rules."""


class Traced(NamedTuple):
    graph: g.Graph
    structure: Any
    """What the function returned, with the position of a result in each array's place."""
    updates: dict[str, int]
    """For each argument that the function changed, the position of the result to copy back."""
    depends_on_layouts: bool
    """Whether arguments with other strides might give another graph."""


Call = Callable[[dict[str, Any]], Any]


def trace(name: str, call: Call, given: Mapping[str, Any], function: Any, module: str) -> Traced:
    """`call` passes the arguments to `function`, which is defined in `module`.

    The arrays that the function makes itself are plain ones. Only if it writes traced values into
    one is it put back as it was, and called again with stand-ins for them.
    """
    package = module.partition(".")[0]
    before = Snapshot({name: function, **given}, package)
    how = Interception(package, not before.can_be_restored, before.cached)
    while True:
        r = how.recorder = _recorder(given)
        try:
            with intercepting(how, before.asking_types):
                traced = _recorded(r, name, call, given)
        except BaseException as error:
            needs_constants = isinstance(r.refused or error, NeedsValues) and how.has_made_arrays
            if needs_constants and not how.gives_constants and isinstance(error, Exception):
                before.restore()
                how.gives_constants = True
                continue
            if isinstance(error, Error):
                before.restore()
            before.settle()
            raise
        if leak := before.settle():
            raise leak
        r.point_at_a_slow_loop()
        return traced


def _recorder(given: Mapping[str, Any]) -> Recorder:
    specs = [what for what in given.values() if isinstance(what, Spec)]
    return Recorder([var for spec in specs for extent in spec.extents for var in extent.variables])


def _recorded(r: Recorder, name: str, call: Call, given: Mapping[str, Any]) -> Traced:
    params: list[str | Var] = []
    values, arguments = dict(given), dict[str, Tracer]()
    for key, what in given.items():
        wanted = identifier(re.sub(r"\W+", "_", key.rstrip("]'")), "argument")
        if isinstance(what, Spec):
            tensor = r.add(
                g.Argument, what.aligned, name=wanted, dtype=what.dtype, shape=what.extents
            )
            params.append(tensor.name)
            x = laid_out(Tracer(r, tensor), what.strides)
            x = values[key] = arguments[tensor.name] = unboxed(x) if what.is_scalar else x
            x.is_list = what.is_list
        elif isinstance(what, Scalar):
            params.append(var := r.names.var(wanted, "float64"))
            values[key] = Symbol(r, var)
    results: list[str] = []
    updates: dict[str, int] = {}

    def position(leaf: Any) -> int | None:
        if leaf is None:
            return None
        x = as_tracer(r, leaf)
        if changed := [n for key, n in updates.items() if x is arguments[key]]:
            return changed[0]
        r.require_alive(x.tensor.name)
        results.append(x.tensor.name)
        return len(results) - 1

    with _refusals(r):
        returned = call(values)
        changed = {key: x for key, x in arguments.items() if x.tensor.name != key}
        updated = in_place(r, changed)
        for key, argument in changed.items():
            updates[key] = len(results)
            results.append(updated.get(key, argument.tensor.name))
        structure = map_leaves(returned, position)
        if any(plain.tobytes() != then.tobytes() for plain, then in r.borrowed):
            raise stale_view()
    for doubt in r.doubts if r.has_writes else ():
        r.require(doubt)
    if not results and (assigned := [key for key, x in arguments.items() if x.memory.is_assigned]):
        # At these sizes the assignments change nothing, but a graph needs a result.
        updates, results = {assigned[0]: 0}, assigned[:1]
    if not results:
        what = "None" if returned is None else "no array"
        raise Error(
            f"{name} returns {what}, and changes no argument. Return arrays, or mark a tile "
            "kernel @T.kernel."
        )
    for shape, origin in {tensor.shape: tensor.origin for tensor in r.tensors.values()}.items():
        require_possible(shape, origin)
    graph = g.Graph(name, tuple(params), tuple(r.tensors.values()), tuple(results), tuple(r.facts))
    graph = renamed(graph, r.wanted_names, r.names)
    return Traced(graph, structure, updates, r.has_writes and r.asked_for_layouts)


@contextmanager
def _refusals(r: Recorder) -> Iterator[None]:
    """Whatever goes wrong in the function becomes an error about its line."""
    try:
        try:
            yield
        except Exception as error:
            # NumPy and the function may each have raised something else in a refusal's place.
            if r.refused is None or r.refused is error:
                raise
            r.refused.origin = r.refused.origin or raising_line(error)
        if r.refused:
            raise r.refused from None
    except Error as error:
        error.origin = error.origin or raising_line(error)
        if (facts := list(filter(is_of_extents, r.facts))) and "static" not in error.cause:
            assumed = ", ".join(map(str, facts[-3:]))
            error.cause += f" The trace assumed {assumed}. If that is wrong, use static extents."
        raise
    except (TypeError, ValueError, IndexError, ArithmeticError, AttributeError) as error:
        # These are how NumPy refuses. The user's own exceptions keep their traceback as the cause.
        if isinstance(cause := error.__cause__ or error.__context__, Error):
            raise Error(cause.cause, raising_line(error)) from None
        raise Error(f"{type(error).__name__}: {first_line(error)}", raising_line(error)) from error
    finally:
        r.is_open = False
