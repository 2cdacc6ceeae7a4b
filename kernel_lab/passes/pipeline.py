"""The passes in order, and the loop that runs them."""

from __future__ import annotations

import difflib
import functools
import inspect
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import FrozenInstanceError, dataclass
from typing import Any, NamedTuple

import numpy as np

from kernel_lab.analysis.tiles import verify_tiles
from kernel_lab.analysis.uniformity import verify_collectives
from kernel_lab.errors import OUR_BUG, Error, first_line, unknown
from kernel_lab.frontend import text
from kernel_lab.frontend.source import raising_line
from kernel_lab.ir.dtypes import NUMPY, Array
from kernel_lab.ir.graph import Captured, Graph
from kernel_lab.ir.graph_verifier import verify_graph
from kernel_lab.ir.kernel import Module, Param
from kernel_lab.ir.kernel_printer import module_lines
from kernel_lab.ir.kernel_verifier import verify_module
from kernel_lab.ir.lineage import mark_lineage
from kernel_lab.passes.context import Options, PassContext
from kernel_lab.passes.graph.cancel_reshapes import cancel_reshapes
from kernel_lab.passes.graph.canonicalize import canonicalize
from kernel_lab.passes.graph.carry_exponents import carry_exponents
from kernel_lab.passes.graph.configure import configure
from kernel_lab.passes.graph.expand_powers import expand_powers
from kernel_lab.passes.graph.fold_columns import fold_columns
from kernel_lab.passes.graph.index_masks import index_masks
from kernel_lab.passes.graph.lower_to_loops import lower_to_loops
from kernel_lab.passes.graph.online_attention import online_attention
from kernel_lab.passes.graph.online_softmax import online_softmax
from kernel_lab.passes.graph.pin_roundings import pin_roundings
from kernel_lab.passes.graph.propagate_resizes import propagate_resizes
from kernel_lab.passes.graph.push_gathers import push_gathers
from kernel_lab.passes.graph.recompute import recompute
from kernel_lab.passes.graph.schedule import schedule
from kernel_lab.passes.graph.segment import segment
from kernel_lab.passes.graph.share_kernels import share_kernels
from kernel_lab.passes.kernel.assign_layouts import assign_layouts
from kernel_lab.passes.kernel.coalesce_registers import coalesce_registers
from kernel_lab.passes.kernel.distribute_forall import distribute_forall
from kernel_lab.passes.kernel.eliminate_pad_predicates import eliminate_pad_predicates
from kernel_lab.passes.kernel.flatten_indices import flatten_indices
from kernel_lab.passes.kernel.hoist_reciprocals import hoist_reciprocals
from kernel_lab.passes.kernel.hoist_scalars import hoist_scalars
from kernel_lab.passes.kernel.insert_barriers import insert_barriers
from kernel_lab.passes.kernel.load_matrices import load_matrices
from kernel_lab.passes.kernel.lower_block_scans import lower_block_scans
from kernel_lab.passes.kernel.lower_dots import lower_dots
from kernel_lab.passes.kernel.lower_look_back import lower_look_back
from kernel_lab.passes.kernel.lower_shuffles import lower_shuffles
from kernel_lab.passes.kernel.lower_tile_ops import lower_tile_ops
from kernel_lab.passes.kernel.lower_warp_scans import lower_warp_scans
from kernel_lab.passes.kernel.merge_shared import merge_shared
from kernel_lab.passes.kernel.pin_products import pin_products
from kernel_lab.passes.kernel.pipeline_copies import pipeline_copies
from kernel_lab.passes.kernel.reuse_temporaries import reuse_temporaries
from kernel_lab.passes.kernel.roll_launches import roll_launches
from kernel_lab.passes.kernel.simplify import simplify
from kernel_lab.passes.kernel.stage_results import stage_results
from kernel_lab.passes.kernel.stage_scans import stage_scans
from kernel_lab.passes.kernel.swizzle_tiles import swizzle_tiles
from kernel_lab.passes.kernel.take_tickets import take_tickets
from kernel_lab.passes.kernel.use_fast_math import use_fast_math
from kernel_lab.passes.kernel.use_tensor_cores import use_tensor_cores
from kernel_lab.passes.kernel.vectorize import vectorize
from kernel_lab.target import Target

IR = Graph | Module
Pass = Callable[[Any, PassContext], IR]


class BuiltIn(NamedTuple):
    run: Pass
    idle: str
    """Why the pass left a program unchanged, for when it has no note of its own."""
    is_optional: bool = False
    """Whether every program compiles without it. The workbench has a switch for each of those."""


_needed, _optional = BuiltIn, functools.partial(BuiltIn, is_optional=True)
GRAPH_PASSES = (
    _needed(canonicalize, "there is no constant to fold, no dead tensor and no repeated work"),
    _optional(expand_powers, "there is no small whole power"),
    _needed(carry_exponents, "no scan or reduction multiplies floats"),
    _optional(online_attention, "no product has the factor exp(s - s.max()) over its own sum"),
    _optional(index_masks, "no attention has a captured mask that is a triangle or a band"),
    _optional(online_softmax, "no softmax has lines that are too long to stay on the chip"),
    _needed(pin_roundings, "no value with several uses could be rounded in two ways"),
    _needed(push_gathers, "no gather reads a tensor that it could be moved through"),
    _needed(segment, "the graph is already cut into kernels"),
    _optional(fold_columns, "no kernel that goes through rows could also sum their columns"),
    _optional(share_kernels, "no two kernels that could be one differ only in their arrays"),
    _needed(recompute, "each tensor is needed under one index map only"),
    _optional(cancel_reshapes, "no kernel's loops need another order to read its largest input"),
    _needed(propagate_resizes, "each tensor already has its loops"),
    _needed(configure, "each kernel already has a config"),
    _needed(schedule, "each kernel is already scheduled"),
    _needed(lower_to_loops, ""),
)
KERNEL_PASSES = (
    _optional(reuse_temporaries, "no temporary could take the memory of an earlier one"),
    _optional(roll_launches, "no sequence of launches repeats"),
    _optional(eliminate_pad_predicates, "no guarded border already holds the pad value"),
    _needed(lower_look_back, "there is no `T.look_back`"),
    _needed(take_tickets, "no block waits for another"),
    _needed(assign_layouts, "each fragment has a layout, and no shared tile needs padding"),
    _needed(pin_products, "no product of floats has several uses that are not pinned already"),
    _optional(use_tensor_cores, "there is no `T.dot` of 16-bit floats for sm_80 or later"),
    _needed(lower_dots, "there is no `T.dot`"),
    _optional(stage_results, "no 16-bit result goes from tensor cores straight to memory"),
    _optional(swizzle_tiles, "no shared tile would give tensor cores bank conflicts"),
    _needed(stage_scans, "no scan works on a tile in shared memory"),
    _needed(lower_tile_ops, "there is no fragment, and no operation on a whole tile"),
    _optional(load_matrices, "no warp loads whole 8 x 8 matrices for tensor cores"),
    _optional(pipeline_copies, "there is no `T.pipelined` loop that runs to its end"),
    _needed(lower_block_scans, "no scan or reduction goes from one warp to another"),
    _needed(lower_warp_scans, "there is no `T.warp_scan`"),
    _needed(flatten_indices, "each access already has a single index"),
    _optional(simplify, "no index can be simplified, and no code is dead"),
    _optional(vectorize, "no loop moves neighbouring, aligned elements"),
    _needed(distribute_forall, "there is no `T.forall`"),
    _needed(lower_shuffles, "there is no shuffle or warp barrier that the target lacks"),
    _optional(simplify, "no index can be simplified, and no code is dead"),
    _needed(use_fast_math, "`fast_math=True` was not asked for"),
    _optional(hoist_reciprocals, "no thread divides many values exactly by one"),
    _optional(coalesce_registers, "no local array is only a copy of another"),
    _optional(hoist_scalars, "no index arithmetic is repeated or loop-invariant"),
    _optional(merge_shared, "no kernel has shared buffers to put in an arena"),
    _optional(insert_barriers, "each grid places its own barriers"),
)
BUILT_IN = {it.run: it for it in (*GRAPH_PASSES, *KERNEL_PASSES)}


class _Step(NamedTuple):
    name: str
    run: Pass
    takes: type[IR]


@dataclass(frozen=True)
class Pipeline:
    """An immutable list of passes. A pass is `fn(ir, ctx) -> ir`, and is named after its function.

    Where a pass runs twice, its name means the last run, but `without` and `replace` affect both.
    """

    _steps: tuple[_Step, ...]

    @staticmethod
    @functools.cache
    def default() -> Pipeline:
        parts = (GRAPH_PASSES, Graph), (KERNEL_PASSES, Module)
        return Pipeline(tuple(_step(it.run, takes) for passes, takes in parts for it in passes))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(step.name for step in self._steps)

    def __repr__(self) -> str:
        return f"Pipeline({', '.join(self.names)})"

    def without(self, name: str) -> Pipeline:
        self._position(name)
        return Pipeline(tuple(step for step in self._steps if step.name != name))

    def replace(self, name: str, fn: Pass) -> Pipeline:
        self._position(name)
        return Pipeline(tuple(_step(fn, s.takes) if s.name == name else s for s in self._steps))

    def insert_before(self, name: str, fn: Pass) -> Pipeline:
        return self._insert(self._position(name), fn)

    def insert_after(self, name: str, fn: Pass) -> Pipeline:
        return self._insert(self._position(name) + 1, fn)

    def _insert(self, position: int, fn: Pass) -> Pipeline:
        before, after = self._steps[:position], self._steps[position:]
        return Pipeline((*before, _step(fn, after[0].takes if after else Module), *after))

    def _position(self, name: str) -> int:
        if name not in self.names:
            raise unknown("pass", name, dict.fromkeys(self.names))
        return len(self.names) - 1 - self.names[::-1].index(name)


def _step(fn: Pass, takes: type[IR]) -> _Step:
    if not callable(fn):
        raise Error(f"A pass is a function fn(ir, ctx) that returns IR, not {fn!r}.")
    named = getattr(fn, "func", fn)
    return _Step(getattr(named, "__name__", type(named).__name__), fn, takes)


class Record(NamedTuple):
    """What one pass did."""

    name: str
    ir: IR
    doc: str = ""
    notes: tuple[str, ...] = ()
    seconds: float = 0.0


class PassFailure(Error):
    def __init__(self, name: str, what: str, error: Exception, blame: str) -> None:
        cause = error.cause if isinstance(error, Error) else first_line(error)
        kind = "" if isinstance(error, Error) else f"{type(error).__name__}: "
        if isinstance(error, FrozenInstanceError):
            cause += ". IR is immutable: return dataclasses.replace(node, ...) instead."
        origin = getattr(error, "origin", None) or raising_line(error)
        super().__init__(f"The pass {name!r} {what}. {kind}{cause}\n{blame}", origin)
        self.name = name


def run(pipeline: Pipeline, ir: IR, target: Target, options: Options) -> Iterable[Record]:
    """The input and each pass's result. One that is ill-formed comes before it is refused.

    Verifying takes a sixth of the time. So the default passes first run with their last result
    alone verified. If anything fails, they run again with each verified, to find who is to blame.
    """
    if pipeline == Pipeline.default():
        with suppress(Error):
            records = list(_run(pipeline, ir, target, options, verifies_kernels=False))
            _verify_module(records[-1].ir)
            return records
    return _run(pipeline, ir, target, options, verifies_kernels=True)


def _run(
    pipeline: Pipeline, ir: IR, target: Target, options: Options, verifies_kernels: bool
) -> Iterator[Record]:
    mark_lineage(ir)
    yield Record("input", ir, "The program as it was written.")
    is_graph, last_own = isinstance(ir, Graph), ""
    for name, fn, takes in pipeline._steps:
        if takes is Graph and not is_graph:
            continue
        if takes is Module and isinstance(ir, Graph):
            raise Error(f"{name} cannot run without lower_to_loops, which makes its kernel IR.")
        blame = _blame(fn, last_own)
        ctx, start = PassContext(target, options, given=ir), time.perf_counter()
        try:
            result = fn(ir, ctx)
            if not isinstance(result, IR):
                raise TypeError(f"it returned {type(result).__name__}, and not IR")
        except Exception as error:
            if isinstance(error, Error) and _is_built_in(fn):
                raise  # A refusal of the program, and no fault of the pass.
            if fn is configure and options.schedule and raising_line(error):
                blame = "It came from the function that you gave as schedule=."
            raise PassFailure(name, "raised an error", error, blame) from error
        seconds = time.perf_counter() - start
        result = ir if are_equal(result, ir) else result
        if result is ir and not ctx.notes and _is_built_in(fn):
            ctx.note(f"Nothing changed, since {BUILT_IN[fn].idle}.")
        yield Record(name, result, inspect.getdoc(fn) or "", tuple(ctx.notes), seconds)
        if result is not ir and (verifies_kernels or isinstance(result, Graph)):
            try:
                _verify(ir, result)
            except Exception as error:
                raise PassFailure(name, "left ill-formed IR", error, blame) from error
            last_own = last_own if _is_built_in(fn) else name
        mark_lineage(ir := result)


def _is_built_in(fn: Pass) -> bool:
    return isinstance(fn, Hashable) and fn in BUILT_IN


def are_equal(first: IR, second: IR) -> bool:
    """Like `==`, which does not look at the values of captured arrays."""
    return first == second and have_equal_values(first, second)


def have_equal_values(first: IR, second: IR) -> bool:
    pairs = zip(captured_arrays(first).values(), captured_arrays(second).values(), strict=False)
    return all(a is b or a.tobytes() == b.tobytes() for a, b in pairs)


def captured_arrays(ir: IR) -> dict[str, Array]:
    """The arrays that a graph holds itself. Its kernels take them as arguments."""
    tensors = ir.tensors if isinstance(ir, Graph) else ()
    captured = (tensor for tensor in tensors if isinstance(tensor, Captured))
    return {t.name: np.asarray(t.values, NUMPY[t.dtype], order="C") for t in captured}


def _blame(fn: Pass, last_own: str) -> str:
    """Whose fault it is if `fn` fails. `last_own` is the user's latest pass that changed the IR."""
    if not _is_built_in(fn):
        return "It is a pass of your own. The error's .stages holds the IR so far."
    if last_own:
        return f"It is built in, but your pass {last_own!r} changed its input. Look there first."
    return OUR_BUG


def _verify(before: IR, after: IR) -> None:
    if isinstance(after, Graph):
        verify_graph(after)
        verify_tiles(after)
        if not isinstance(before, Graph) or _interface(before) != _interface(after):
            raise Error("The arguments or the results are not those of its input.")
        return
    if isinstance(before, Module):
        if _parameters(before) != _parameters(after):
            raise Error("The parameters are not those of its input.")
        if after.body and after.body[0].origin and after.body[0].origin.file == text.FILE:
            _restore_origins(before, after)
    _verify_module(after)


def _verify_module(module: IR) -> None:
    assert isinstance(module, Module)
    verify_module(module)
    verify_collectives(module)


def _interface(graph: Graph) -> object:
    results = map(graph.__getitem__, graph.results)
    return graph.params, [(tensor.dtype, len(tensor.stored_shape)) for tensor in results]


def _parameters(module: Module) -> object:
    return [(p.name, p.buffer.dtype if isinstance(p, Param) else p.dtype) for p in module.params]


def _restore_origins(before: Module, after: Module) -> None:
    """A pass that goes through text loses the user's lines. A diff finds them again."""
    old, new = module_lines(before), module_lines(after)
    was, now = ([line.text.strip() for line in lines] for lines in (old, new))
    for _, first, end, start, stop in difflib.SequenceMatcher(None, was, now).get_opcodes():
        for offset, line in enumerate(new[start:stop]):
            origin = old[max(min(first + offset, end - 1), 0)].origin
            if line.node and line.origin and line.origin.file == text.FILE and origin:
                vars(line.node)["origin"] = origin
