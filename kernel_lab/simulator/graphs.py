"""Runs graph IR: on whole arrays, or through its loop domains once it has them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from kernel_lab.analysis.laws import broken_law
from kernel_lab.ir import dtypes
from kernel_lab.ir import graph as g
from kernel_lab.ir.domain import Domain
from kernel_lab.ir.dtypes import Array
from kernel_lab.ir.evaluate import evaluate, extents
from kernel_lab.ir.expr import Expr
from kernel_lab.ir.operations import OPERATIONS, identity
from kernel_lab.ir.operator import Operator
from kernel_lab.simulator import operators
from kernel_lab.simulator.findings import Fault, Kind, Listing, element
from kernel_lab.simulator.memory import check_size, garbage
from kernel_lab.simulator.progress import Progress
from kernel_lab.simulator.rounding import scan, total
from kernel_lab.simulator.sequence import evaluate_graph
from kernel_lab.simulator.values import first
from kernel_lab.support.prefixes import as_last_axis

Place = tuple[tuple[Any, ...], Any]
"""Indices into some axes, and whether they mean an element."""


class Indexer:
    """Walks transforms backward on arrays of indices."""

    def __init__(self, scalars: Mapping[str, Any]) -> None:
        self.scalars = dict(scalars)
        self._places: dict[Domain, Place] = {}

    def number(self, expr: Expr) -> Any:
        return evaluate(expr, self.scalars)

    def shape(self, tensor: g.Tensor) -> tuple[int, ...]:
        shape = extents(tensor.shape, self.scalars)
        check_size(f"The size of {tensor.name}", math.prod(shape))
        return shape

    def loops(self, domain: Domain) -> tuple[int, ...]:
        return extents(tuple(axis.extent for axis in domain.loops), self.scalars)

    def place(self, domain: Domain) -> Place:
        """The logical indices at every point of the loops."""
        place: Place = domain.fold(self._places, self._step)
        return place

    def _step(self, link: Domain, later: Place | None) -> Place:
        if later is None or link.transform is None:
            return later or (np.indices(self.loops(link), sparse=True), np.True_)
        indices, guards = link.transform.backward(later[0], link.axes, self.number)
        return indices, reduce(np.logical_and, guards, later[1])

    def in_root(self, view: g.View, at: Any) -> Place:
        """Turn indices `at` a view's own axes into indices into its operand."""
        place: Place = at, np.True_
        for link in reversed(list(view.from_root().links())):
            place = self._step(link, place)
        return place

    def view(self, view: g.View, operand: Array, fill: Any) -> Array:
        shape = self.shape(view)
        place = self.in_root(view, np.indices(shape, sparse=True))
        return np.broadcast_to(gather(operand, place, fill), shape)

    def iota(self, iota: g.Iota, indices: Sequence[Any] | None = None) -> Array:
        indices = indices or np.indices(self.shape(iota), sparse=True)
        return dtypes.convert(indices[iota.axis], iota.dtype)

    def read(self, read: g.Read, array: Array, operands: Sequence[Any], own: Any = None) -> Array:
        """A gather, at the read's `own` place, or at all its elements."""
        indices, inside = own or (np.indices(self.shape(read), sparse=True), np.True_)
        values = {var.name: value for var, value in read.meanings(indices, operands).items()}
        at = tuple(evaluate(index, {**self.scalars, **values}) for index in read.at)
        return gather(array, (at, inside), 0)

    def scatter(self, scatter: g.Scatter, values: Array, offsets: Array, into: Any = None) -> Array:
        """Scatter in the values' own dtype, which may be wider than the tensor's."""
        (size,) = extents((scatter.size,), self.scalars)
        check_size(f"The size of {scatter.name}", size)
        if into is None:
            totals = np.full(size, identity(scatter.op, scatter.dtype), values.dtype)
        else:
            totals = np.array(into, values.dtype).ravel()
            values, offsets = values[offsets >= 0], offsets[offsets >= 0]
        if scatter.op == "store":
            totals[offsets] = values
        else:
            OPERATIONS[scatter.op].ufunc.at(totals, np.clip(offsets, 0, size - 1), values)
        return totals.reshape(extents(scatter.stored_shape, self.scalars))

    def partial_totals(self, tensor: g.PartialTotals, values: Array) -> Array:
        rows = values.reshape(-1, values.shape[-1])
        starts = np.arange(0, len(rows), tensor.rows)
        totals = OPERATIONS[tensor.op].ufunc.reduceat(rows, starts, dtype=rows.dtype)
        return np.asarray(totals.reshape(extents(tensor.stored_shape, self.scalars)))

    def is_before(self, join: g.Join, indices: Sequence[Any] | None = None) -> Any:
        indices = indices or np.indices(self.shape(join), sparse=True)
        return indices[join.axis] < self.number(join.boundary)


def gather(array: Array, place: Place, fill: Any) -> Array:
    indices, inside = place
    fill = array.dtype.type(fill)
    if not array.size:
        return np.asarray(fill)
    clipped = tuple(np.clip(i, 0, n - 1) for i, n in zip(indices, array.shape, strict=True))
    return np.asarray(array[clipped]) if inside.all() else np.where(inside, array[clipped], fill)


def pointwise(tensor: g.Pointwise, args: Sequence[Array]) -> Array:
    if tensor.op == "where":
        return np.where(*args)
    if tensor.op == "bitcast":
        return np.asarray(args[0]).view(dtypes.NUMPY[tensor.dtype])
    if tensor.op == "fma":  # As the user wrote it. A device may round once, and not twice.
        return np.asarray(args[0] * args[1] + args[2])
    exact = args[0] if tensor.op == "astype" else OPERATIONS[tensor.op].evaluate(*args)
    return dtypes.convert(exact, tensor.dtype)


def combine(tensor: g.Accumulate | g.Reduction, op: str, values: Array, dtype: str) -> Array:
    """The tensor's scan or reduction, with `op` for its operator."""
    if isinstance(tensor, g.Accumulate):
        return scan(op, values, dtype, tensor.axis, tensor.exclusive, tensor.reverse)
    return total(op, values, tensor.axes, tensor.keepdims, dtype)


def attention(tensor: g.Attention, scores: Array, values: Array) -> Array:
    powers = np.exp(scores - scores.max(tensor.axes, keepdims=True, initial=-np.inf))
    terms = dtypes.convert(powers, tensor.weights).astype(values.dtype) * values
    sums, weight = (x.sum(tensor.axes, keepdims=tensor.keepdims) for x in (terms, powers))
    return dtypes.convert(sums / weight, tensor.dtype)


def as_lines(anchor: g.Anchor, operand: Array) -> tuple[Array, int]:
    """An operand and an axis to scan. A reduction's totals are then the last elements."""
    if isinstance(anchor, g.Accumulate):
        return operand, anchor.axis
    return as_last_axis(operand, anchor.axes), -1


def from_lines(anchor: g.Anchor, scanned: Array) -> Array:
    if isinstance(anchor, g.Accumulate):
        return scanned
    return np.expand_dims(scanned[..., -1], anchor.axes if anchor.keepdims else ())


def source(tensor: g.Argument | g.Captured, arrays: Mapping[str, Array]) -> Array:
    given = tensor.values if isinstance(tensor, g.Captured) else arrays[tensor.name]
    return dtypes.convert(given, tensor.dtype)


class GraphRun:
    """A tensor in a scheduled kernel has a value for each point of its loops, and no other has."""

    def __init__(
        self,
        graph: g.Graph,
        arrays: Mapping[str, Array],
        scalars: Mapping[str, Any],
        stage: str = "",
        checks_laws: bool = False,
    ) -> None:
        self.graph, self.arrays, self.checks_laws = graph, arrays, checks_laws
        self.listing = Listing(stage, graph)
        self.indexer = Indexer(scalars)
        self._factors = set[str]()
        """The tensors that feed an inner product."""
        for tensor in reversed(graph.tensors):
            if isinstance(tensor, g.InnerProduct) or tensor.name in self._factors:
                self._factors.update(tensor.operands)

    def run(self, progress: Progress) -> tuple[Array, ...]:
        graph, computed = self.graph, itertools.count()
        scheduled = [all(tensor.domain for tensor in segment) for segment in graph.segments]

        def compute(tensor: g.Tensor, values: list[Array]) -> Array:
            progress.at(min(next(computed) / len(graph.tensors), 0.99))
            pairs = zip(tensor.args, values, strict=True)
            args = [self._handed(graph[name], tensor, value) for name, value in pairs]
            in_loops = tensor.kernel is not None and scheduled[tensor.kernel]
            return (self._in_loops if in_loops else self._whole)(tensor, args)

        def undefined(state: g.Tensor) -> Array:
            return garbage(self.indexer.shape(state), dtypes.computed_as(state.dtype))

        with np.errstate(all="ignore"):
            values = evaluate_graph(graph, self.indexer.scalars, compute, undefined, np.stack)
            results = (graph[name] for name in graph.results)
            return tuple(values[t.name].astype(dtypes.NUMPY[t.dtype], "C") for t in results)

    def _whole(self, tensor: g.Tensor, args: list[Array]) -> Array:
        indexer = self.indexer
        match tensor:
            case g.Argument() | g.Captured():
                return source(tensor, self.arrays)
            case g.Full(value):
                return np.broadcast_to(indexer.number(value), indexer.shape(tensor))
            case g.Pointwise():
                return pointwise(tensor, args)
            case g.View(_, _, fill):
                return indexer.view(tensor, args[0], 0 if fill is None else indexer.number(fill))
            case g.Join():
                return np.where(indexer.is_before(tensor), *args)
            case g.Iota():
                return np.broadcast_to(indexer.iota(tensor), indexer.shape(tensor))
            case g.Attention():
                return attention(tensor, *args)
            case g.InnerProduct():
                return np.asarray((args[0] * args[1]).sum(-1))
            case g.Accumulate(Operator() as op) | g.Reduction(Operator() as op):
                return self._with_operator(tensor, op, args)
            case g.Accumulate(str(op)) | g.Reduction(str(op)):
                return dtypes.convert(combine(tensor, op, args[0], tensor.dtype), tensor.dtype)
            case g.InBounds():
                return self._checked(tensor, args[0], np.True_)
            case g.Read(_, at) if at:
                picked = indexer.read(tensor, args[0], args[1:])
                return np.broadcast_to(picked, indexer.shape(tensor))
            case g.Scatter():
                return indexer.scatter(tensor, *args[-2:], *args[:-2])
            case g.PartialTotals():
                return indexer.partial_totals(tensor, args[0])
            case g.Write() if tensor.domain:
                # A tensor's loops are chosen before its producers', and must already cover it.
                written = self._scatter(tensor, self._gather(tensor, args[0]))
                return dtypes.convert(written, tensor.dtype)
            case g.Write():
                return dtypes.convert(args[0], tensor.dtype)
        return args[0]

    def _checked(self, tensor: g.InBounds, indices: Array, exists: Any) -> Array:
        extent = int(self.indexer.number(tensor.extent))
        if (bad := exists & ((indices < -extent) | (indices >= extent))).any():
            event = f"it gets the index {first(bad, indices)[0]}"
            raise self._fault("assertion", tensor, event, tensor.complaint)
        return np.where(indices < 0, indices + extent, indices)

    def _with_operator(self, anchor: g.Anchor, op: Operator, args: list[Array]) -> Array:
        state, (axis, *_) = zip(*(as_lines(anchor, arg) for arg in args), strict=True)
        if self.checks_laws and (broken := broken_law(op, state, axis)):
            raise self.listing.fault(
                "mismatch", f"in the operator {op}", [(broken.values, anchor)], broken.meaning
            )
        made = operators.scan(op, state, axis, *g.flags_of(anchor))
        return from_lines(anchor, made[anchor.component])

    def _in_loops(self, tensor: g.Tensor, args: list[Array]) -> Array:
        indexer = self.indexer
        match tensor:
            case g.Read(_, ()):
                return self._gather(tensor, args[0])
            case g.Fetch():
                return self._gather(tensor, self._scatter(self.graph[tensor.args[0]], args[0]))
            case g.Accumulate() | g.Reduction():
                operands = list(map(self._scatter, map(self.graph.__getitem__, tensor.args), args))
                return self._gather(tensor, self._whole(tensor, operands))
            case g.InnerProduct():
                loops = self._loops(self.graph[tensor.args[0]])
                head = np.ones((*[1] * len(loops[1:]), loops[-1]), args[0].dtype)
                return self._whole(tensor, [args[0] * head, args[1]])
        self._check_loops(tensor)
        match tensor:
            case g.Full(value):
                return np.asarray(indexer.number(value))
            case g.Iota():
                return indexer.iota(tensor, self._place(tensor)[0])
            case g.InBounds():
                return self._checked(tensor, args[0], self._place(tensor)[1])
            case g.Read():
                return indexer.read(tensor, args[0], args[1:], self._in_bounds(tensor, "it reads"))
            case g.Pointwise():
                return pointwise(tensor, args)
            case g.View(_, _, fill) if fill is not None:
                _, inside = indexer.in_root(tensor, self._place(tensor)[0])
                return np.where(inside, args[0], indexer.number(fill))
            case g.Join():
                return np.where(indexer.is_before(tensor, self._place(tensor)[0]), *args)
            case g.Scatter():
                sides = [replace(tensor, dtype=self.graph[name].dtype) for name in tensor.operands]
                return indexer.scatter(tensor, *map(self._scatter, sides, args[-2:]), *args[:-2])
            case g.PartialTotals():
                return indexer.partial_totals(tensor, self._scatter(tensor, args[0]))
            case g.Write():
                return dtypes.convert(self._scatter(tensor, args[0]), tensor.dtype)
        return args[0]

    def _handed(self, producer: g.Tensor, consumer: g.Tensor, values: Array) -> Array:
        if not self._changes_threads(producer, consumer):
            return values
        wanted = replace(producer, domain=self.graph.operand_domain(consumer))
        # A read may be sliced or broadcast. What it leaves out is garbage, which would show.
        handed = self._scatter(producer, values, is_whole=not isinstance(producer, g.Read))
        return self._gather(wanted, handed)

    def _changes_threads(self, producer: g.Tensor, consumer: g.Tensor) -> bool:
        """Whether a value passes through shared memory, on its way to other loops."""
        if not (producer.domain and consumer.domain) or producer.name not in consumer.operands:
            return False
        if isinstance(producer, g.Accumulate):
            return producer.domain is not consumer.domain
        is_staged = isinstance(producer, g.Read) and producer.staged
        is_staged |= isinstance(consumer, g.Write) and consumer.staged
        return is_staged and not isinstance(consumer, g.Anchor)

    def _loops(self, tensor: g.Tensor) -> tuple[int, ...]:
        return self.indexer.loops(tensor.scheduled)

    def _place(self, tensor: g.Tensor) -> Place:
        loops, name = self._loops(tensor), f"The number of iterations of {tensor.name}"
        if tensor.name not in self._factors:
            check_size(name, math.prod(loops))
            return self.indexer.place(tensor.scheduled)
        # Its guard would make a factor as large as all loops, even those it does not move with.
        indices, inside = self.indexer.place(tensor.scheduled)
        moved = np.broadcast_shapes((1,) * len(loops), *map(np.shape, indices))
        still = tuple(n for n, size in enumerate(moved) if size == 1)
        return indices, inside.any(still, keepdims=True) if np.ndim(inside) else inside

    def _check_loops(self, tensor: g.Tensor) -> None:
        for producer in (self.graph[name] for name in tensor.operands):
            is_handed = self._changes_threads(producer, tensor)
            if not is_handed and self._loops(producer) != self._loops(tensor):
                rows = [(f"{t.name} loops over {self._loops(t)}", t) for t in (producer, tensor)]
                advice = "A value passes between them in a register, so they need the same loops."
                raise self.listing.fault("mismatch", f"in the loops of {tensor.name}", rows, advice)

    def _in_bounds(self, tensor: g.Tensor, verb: str) -> Place:
        (indices, inside), shape = self._place(tensor), self.indexer.shape(tensor)
        for index, extent in zip(indices, shape, strict=True):
            outside = (index < 0) | (index >= extent)
            if all(self._loops(tensor)) and outside.any() and (bad := inside & outside).any():
                event = f"{verb} {element(tensor.name, first(bad, *indices))}"
                advice = f"{tensor.name} has the shape {shape}, and no guard stops this index."
                raise self._fault("out_of_bounds", tensor, event, advice)
        return indices, inside

    def _gather(self, tensor: g.Tensor, array: Array) -> Array:
        return gather(array, self._in_bounds(tensor, "its loops read"), 0)

    def _scatter(self, tensor: g.Tensor, values: Array, is_whole: bool = True) -> Array:
        indices, inside = self._in_bounds(tensor, "its loops write")
        shape = self.indexer.shape(tensor)
        offset = np.zeros(self._loops(tensor), np.int64)
        for axis, index in enumerate(indices):
            offset += index * math.prod(shape[axis + 1 :])
        chosen = np.broadcast_to(inside, offset.shape)
        offsets, values = offset[chosen], np.broadcast_to(values, offset.shape)[chosen]
        counts = np.bincount(offsets, minlength=math.prod(shape)).reshape(shape)
        if is_whole and (bad := counts != 1).any():
            count, *index = first(bad, counts, *np.indices(shape, sparse=True))
            times = f"{count} times" if count else "not at all"
            event = f"its loops reach {element(tensor.name, index)} {times}"
            advice = (
                f"They must reach each element once, and fail for {bad.sum():,} of {bad.size:,}."
            )
            raise self._fault("race" if count else "uninitialized", tensor, event, advice)
        whole = garbage(shape, dtypes.computed_as(tensor.dtype))
        whole.reshape(-1)[offsets] = values
        return whole

    def _fault(self, kind: Kind, tensor: g.Tensor, event: str, advice: str) -> Fault:
        return self.listing.fault(kind, f"on tensor {tensor.name}", [(event, tensor)], advice)
