"""What threads do together: barriers, shuffles, atomics and copies.

None of this uses the passes that lower these statements, so it can judge them.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import Array
from kernel_lab.ir.expr import ZERO, Buffer, Const, Expr, Load, Var, all_of, cast, select
from kernel_lab.ir.operations import OPERATIONS
from kernel_lab.simulator.evaluator import Evaluator
from kernel_lab.simulator.memory import View
from kernel_lab.simulator.rounding import is_whole
from kernel_lab.simulator.values import (
    Value,
    active,
    choose,
    first,
    tainted_by,
)
from kernel_lab.target import WARP_SIZE

_ATOMIC_OPERATIONS = {"add": "add", "max": "maximum", "min": "minimum"}


def barrier(run: Evaluator) -> None:
    require_all(run, run.frame.lanes.numbers.size, "a barrier", "block")
    run.cohort.barriers = run.cohort.barriers + run.cohort.blocks_in(run.frame.mask)[:, None]
    _synchronize(run)


def warp_barrier(run: Evaluator) -> None:
    require_all(run, WARP_SIZE, "a warp barrier", "warp")
    _synchronize(run)


def _synchronize(run: Evaluator) -> None:
    mask, cohort = run.frame.mask, run.cohort
    now = cohort.statements
    cohort.synced = now if mask is None else np.where(mask, now, cohort.synced)


def require_all(run: Evaluator, size: int, what: str, group: str) -> None:
    """Each group of `size` threads must be here in full, or not at all."""
    mask, threads = run.frame.mask, run.frame.lanes.numbers
    if mask is None or mask.shape[-1] == 1:
        return
    leaders = threads[0] // size * size
    if (differs := mask != mask[:, leaders]).any():
        block, thread, leader, is_here = first(differs, run.cohort.blocks, threads, leaders, mask)
        here, away = (thread, leader) if is_here else (leader, thread)
        who = run.who((run.cohort.blocks == block) & (threads == here))
        raise run.fault(
            "divergent_barrier",
            f"at {what}",
            f"{who} gets here, and thread {away} does not",
            f"All threads of a {group} must reach {what} together. Move it out of the branch or "
            "loop that depends on the thread.",
        )


def shuffle(run: Evaluator, stmt: k.Shuffle) -> Value:
    group = "warp" if stmt.width == WARP_SIZE else f"group of {stmt.width} lanes"
    require_all(run, stmt.width, "a shuffle", group)
    mask, threads = run.frame.mask, run.frame.lanes.numbers
    value, count = run.value(stmt.value, mask), threads.size

    def by_thread(data: Any) -> Array:
        return np.broadcast_to(data, np.broadcast_shapes(np.shape(data), threads.shape))

    if stmt.mode == "warp_any":
        starts, groups = np.arange(0, count, stmt.width), threads[0] // stmt.width
        return value.map(lambda x: np.maximum.reduceat(by_thread(x), starts, 1)[:, groups])
    source = source_threads(run, stmt)
    known = np.minimum(source, count - 1)

    def moved(data: Any) -> Array:
        if len(known) == 1:
            return np.asarray(by_thread(data).take(known[0], axis=1))
        return np.asarray(np.take_along_axis(by_thread(data), known, axis=1))

    made = value.map(moved)
    # A shuffle_xor may ask a lane of an earlier group, which need not be here.
    absent = source >= count if mask is None else (source >= count) | ~moved(mask)
    if run.setup.taints and absent.any():
        nowhere = Buffer(stmt.var.name, stmt.var.dtype, ())
        taint = run.setup.taints.source(stmt, nowhere, None, run.frame.lanes, 0)
        return choose(absent, Value(made.data, taint), made)
    return made


def source_threads(run: Evaluator, stmt: k.Shuffle) -> Array:
    """As in CUDA, a thread that asks for a lane beyond its group keeps its own value."""
    mode, width, threads = stmt.mode, stmt.width, run.frame.lanes.numbers
    lane = run.decisive(stmt.lane, run.frame.mask, "an index") % WARP_SIZE
    start = threads // width * width
    if mode == "shuffle":
        source = start + lane % width
    elif mode == "shuffle_up":
        source = np.where(threads - lane >= start, threads - lane, threads)
    else:
        asked = threads + lane if mode == "shuffle_down" else threads ^ lane
        source = np.where(asked < start + width, asked, threads)
    return np.asarray(source)


def atomic(run: Evaluator, stmt: k.Atomic) -> Value:
    """Lanes that meet at one element take their turns in order."""
    mask, view = run.frame.mask, run.frame.names[stmt.buffer]
    offset = run.offset(stmt.buffer, run.indices(stmt.indices, mask), mask)
    operand = None if stmt.value is None else run.value(stmt.value, mask)
    expected = run.value(stmt.expected, mask) if stmt.expected else Value(0)
    run.observe(view, offset, mask, stmt.op != "load", atomic=True)
    (before,) = run.read(view, offset)
    if operand is None:
        return before

    shape = (len(run.cohort), run.frame.lanes.numbers.size)
    lanes = np.arange(math.prod(shape)).reshape(shape)
    taint = (
        tainted_by(operand)
        if stmt.op in ("store", "exchange")
        else tainted_by(before, operand, expected)
    )
    address = view.address(offset, run.cohort.slots)
    columns = active(
        mask, lanes, address, operand.data, expected.data, 0 if taint is None else taint
    )
    turn = -1 if run.setup.nudge and run.setup.nudge.direction < 0 else 1
    order = np.argsort(columns[1][::turn], kind="stable")
    lanes, addresses, operands, wanted, taints = (column[::turn][order] for column in columns)

    is_first = np.concatenate([[True], addresses[1:] != addresses[:-1]])
    held = view.data[addresses]
    if stmt.op == "cas":
        after = _swapped_in_turn(held, wanted, operands, is_first)
    else:
        after = _in_turn(stmt.op, held, operands, is_first)
    seen = np.zeros(shape, held.dtype)
    seen.flat[lanes] = np.where(is_first, held, np.roll(after, 1))
    _leave(run, stmt.op, view, addresses, np.flatnonzero(is_first), operands, after, taints)
    return Value(seen, before.taint)


def _in_turn(op: str, held: Array, operands: Array, is_first: Array) -> Array:
    """What an element holds after each lane's turn: a scan within each run of one address."""
    if op not in _ATOMIC_OPERATIONS:
        return operands
    combine = OPERATIONS[_ATOMIC_OPERATIONS[op]].ufunc
    positions = np.arange(len(held))
    rank = positions - np.maximum.accumulate(np.where(is_first, positions, 0))
    after: Array = np.where(is_first, combine(held, operands), operands)
    for distance in (1 << level for level in range(int(rank.max()).bit_length())):
        merged = combine(after[:-distance], after[distance:])
        after[distance:] = np.where(rank[distance:] >= distance, merged, after[distance:])
    return after


def _swapped_in_turn(held: Array, expected: Array, operands: Array, is_first: Array) -> Array:
    """Compare-and-swap, lane after lane. Each round finds the next winner at each address."""
    positions, bits = np.arange(len(held)), f"u{held.itemsize}"
    starts, address = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    after, is_waiting = held.copy(), np.ones(len(held), bool)
    while (succeeds := is_waiting & (after.view(bits) == expected.view(bits))).any():
        winner = np.minimum.reduceat(np.where(succeeds, positions, len(held)), starts)[address]
        after[positions >= winner] = operands[winner[positions >= winner]]
        is_waiting = positions > winner
    return after


def _leave(
    run: Evaluator,
    op: str,
    view: View,
    addresses: Array,
    starts: Array,
    operands: Array,
    after: Array,
    taints: Array,
) -> None:
    """Store what the last lane at each address left."""
    touched, ends = addresses[starts], np.append(starts[1:], len(addresses))
    held, final = view.data[touched], after[ends - 1]
    if op == "add" and run.setup.nudge and final.dtype.kind == "f":
        magnitude = np.add.reduceat(np.abs(operands), starts) + np.abs(held)
        whole = is_whole(operands).all() and is_whole(held).all()
        final = run.setup.nudge.combined(op, final, ends - starts + 1, magnitude, whole)
    run.version += final.tobytes() != held.tobytes()
    view.scatter(touched, [final])
    if taints.any():
        view.storage.taints()[view.cells(touched)] = np.maximum.reduceat(taints, starts)[:, None]


def as_loop(stmt: k.Copy | k.Dot | k.WarpDot | k.DivideRows) -> k.Stmt:
    """A statement's meaning, spelt out as a loop."""
    if isinstance(stmt, k.DivideRows):
        return stmt.as_loop(*(Var(f"division position {axis}") for axis in "ij"))
    if isinstance(stmt, k.Dot | k.WarpDot):
        return stmt.as_forall(*(Var(f"dot position {axis}") for axis in "ijk"))
    position = tuple(Var(f"copy position {axis}") for axis in range(len(stmt.target.shape)))
    source, target = stmt.source.buffer, stmt.target.buffer
    reads, writes = stmt.source.at(position), stmt.target.at(position)

    def inside(buffer: Buffer, indices: tuple[Expr, ...]) -> Expr:
        pairs = zip(indices, buffer.shape, strict=True) if buffer.space == "global" else ()
        return all_of(side for index, extent in pairs for side in (index >= ZERO, index < extent))

    loaded = Load(source, reads)
    value = select(inside(source, reads), loaded, Const(0, loaded.dtype))
    store = k.Store(target, writes, cast(value, target.dtype), origin=stmt.origin)
    guarded = k.If(inside(target, writes), (store,), origin=stmt.origin)
    return k.Forall(position, stmt.target.shape, (guarded,), origin=stmt.origin)
