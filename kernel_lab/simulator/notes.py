"""What a check remarks on: things that are no finding, and that the user may not expect."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from kernel_lab.analysis.uniformity import Uniformity
from kernel_lab.ir import graph as g
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import Array
from kernel_lab.ir.expr import Expr, Load, Var
from kernel_lab.ir.traversal import grids, loads, statements
from kernel_lab.simulator.check.oracles import Oracle
from kernel_lab.simulator.rounding import epsilon
from kernel_lab.support.formatting import counted

_ROUNDINGS = 128


def on_judges(results: Sequence[str], first: str, second: str | None) -> str:
    """What was compared, on the given data and then on whole numbers. "" is the input stage."""
    if not results:
        return "The kernel writes to none of its arguments, so there were no results to compare."
    said = f"Results were compared with {first or 'the input stage'}"
    if second is not None:
        judge = "" if second == first else f" with {second or 'the input stage alone'}"
        said += f" within rounding, and again{judge} on small whole numbers"
    if first == "expected=":
        return f"{said}. The results are: {', '.join(results)}."
    return f"{said}." if first else f"{said}. To test what the kernel computes, pass expected=."


def on_unwritten(results: Sequence[str], written: Sequence[Array]) -> Iterator[str]:
    for name, cells in zip(results, written, strict=False):
        if not cells.all():
            yield (
                f"The kernel did not write {counted(int((~cells).sum()), 'element')} of {name}. "
                "There, what you passed in was compared."
            )


def on_comparison(result: str, oracle: Oracle) -> Iterator[str]:
    if oracle.any_order:
        yield f"Atomics decide the order in {result}, so it was compared sorted."
    elif oracle.allowed.low.dtype.kind == "f" and (count := oracle.allowed.is_anything.sum()):
        yield (
            f"On these inputs rounding could make anything of {count:,} elements of {result}, so "
            "those were not compared."
        )


def on_doubts(result: str, oracle: Oracle, values: Array, is_final: bool) -> str:
    """Why agreeing proves little. A comparison `is_final` if it cannot be made on whole numbers."""
    if oracle.allowed.low.dtype.kind != "f" or not values.size or oracle.any_order:
        return ""
    got, wanted = values.astype("float64"), oracle.values.astype("float64")
    if not (finite := np.isfinite(got)).any():
        return f"{result} has no finite value on these data, so they test little."
    # The tolerance is for roundings that all go one way. Real ones come nowhere near it.
    gaps = np.where(finite, np.abs(got - wanted), 0)
    noise = _ROUNDINGS * epsilon(values.dtype.name) * np.abs(got[finite]).max()
    unlikely = gaps > np.maximum((oracle.allowed.high - oracle.allowed.low) / _ROUNDINGS, noise)
    if not (is_final and unlikely.any()):
        return ""
    return (
        f"{result} differs from expected= by up to {gaps[unlikely].max():.3g}, which rounding "
        "explains only at its very worst. Give expected= as a function, to compare exactly on "
        "whole numbers."
    )


def on_updates_made_once(ir: g.Graph | k.Module) -> Iterator[str]:
    """`out[0] += 1` looks as if each thread added 1, and a block that moves in steps adds 1."""
    for grid in grids(ir) if isinstance(ir, k.Module) else ():
        if grid.sync == "explicit" or grid.threads == 1:
            continue
        for store in filter(Uniformity(grid).is_the_blocks, _updates(grid)):
            place = f" in {store.origin.place}" if store.origin else ""
            yield (
                f"All threads agree on the update of {store.buffer.name}{place}, so it is made "
                "once for the block. For once in each thread, use an atomic, such as T.atomic_add."
            )


def _updates(grid: k.Grid) -> Iterator[k.Store]:
    """The stores whose value comes from the element that they overwrite."""
    loaded: dict[Var, set[Load]] = {}
    for stmt in statements(grid.body):
        match stmt:
            case k.Let(var, value):
                loaded[var] = _sources(value, loaded)
            case k.Store(buffer, at, value) if Load(buffer, at) in _sources(value, loaded):
                yield stmt


def _sources(value: Expr, loaded: dict[Var, set[Load]]) -> set[Load]:
    return set(loads(value)).union(*(loaded.get(var, ()) for var in value.variables))


def on_overflow(source: g.Graph | k.Module, count: int) -> str:
    """Regrouping is allowed, so this is no finding. But the user has no answer either."""
    is_graph = isinstance(source, g.Graph)
    scans = isinstance(source, g.Graph) and any(type(t) is g.Accumulate for t in source.tensors)
    way_out = 'Keep the order with scan="serial", or use' if scans else "Scale the values, or use"
    return (
        f"regrouping overflows, and gives NaN or infinity for {counted(count, 'element')} that "
        f"{'NumPy' if is_graph else 'the input stage'} has finite. {way_out} float64."
    )
