"""Writes a config as transforms of iter domains. Nothing here makes a choice."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from kernel_lab.analysis import products
from kernel_lab.analysis.ranges import Scope
from kernel_lab.ir import graph as g
from kernel_lab.ir.config import Config
from kernel_lab.ir.domain import (
    Axes,
    Broadcast,
    Domain,
    Merge,
    Parallel,
    Parallelize,
    Reorder,
    Resize,
    Skew,
    Split,
    Squeeze,
    Transform,
    axes_of,
    merge_all,
    reorder,
    transformed,
)
from kernel_lab.ir.expr import ONE, ZERO, Const, Expr, ceildiv, static
from kernel_lab.ir.polynomial import normalize
from kernel_lab.target import WARP_SIZE


class Schedules(NamedTuple):
    """The transforms of what is loaded, of the kernel's own work, and of what is stored."""

    load: list[Transform]
    work: list[Transform]
    store: list[Transform]


class Loops:
    """Axes by name, and the transforms that led to them. A name that is absent is ignored."""

    ROLES = ("outer", "scan", "inner")

    def __init__(self, names: Sequence[str], axes: Axes, steps: Sequence[Transform] = ()) -> None:
        self.names, self.axes, self.steps = list(names), axes, list(steps)

    def copy(self) -> Loops:
        return Loops(self.names, self.axes, self.steps)

    def extent(self, name: str) -> Expr:
        return self.axes[self.names.index(name)].extent if name in self.names else ONE

    def apply(self, step: Transform, *made: str) -> None:
        self.names[step.axis : step.axis + step.takes] = made
        self.axes, self.steps = step.forward(self.axes), [*self.steps, step]

    def cut(self, name: str, outer: str, inner: str, size: Expr, count: Expr | None = None) -> None:
        if name in self.names:
            self.apply(Split(self.names.index(name), size, count), outer, inner)

    def factor(self, name: str, **parts: int) -> None:
        """Split an axis into parts whose product is its extent. Those of 1 get no loop."""
        sizes = {part: size for part, size in parts.items() if size > 1}
        if name in self.names and sizes:
            *leading, last = sizes
            for part in leading:
                outer = Const(sizes.pop(part))
                self.cut(name, part, name, Const(math.prod(sizes.values())), outer)
            self.names[self.names.index(name)] = last

    def order(self, *names: str) -> None:
        """Put these last, in this order."""
        last = [name for name in names if name in self.names]
        wanted = [*(name for name in self.names if name not in last), *last]
        if moved := [n for n, name in enumerate(wanted) if name != self.names[n]]:
            first, window = moved[0], wanted[moved[0] : moved[-1] + 1]
            self.apply(Reorder(first, tuple(self.names.index(n) - first for n in window)), *window)

    def merge(self, into: str, *names: str) -> None:
        """Merge axes into one. They must be neighbours."""
        first, *rest = (name for name in names if name in self.names)
        self.names[at := self.names.index(first)] = into
        for _ in rest:
            self.apply(Merge(at), into)

    def mark(self, kind: Parallel, *names: str) -> None:
        for name in (name for name in names if name in self.names):
            self.apply(Parallelize(self.names.index(name), kind), name)


def as_lines(
    shape: Sequence[Expr],
    groups: Sequence[Sequence[int]],
    scope: Scope | None = None,
    whole: bool = False,
) -> Loops:
    """Merge the outer axes, those along the scan, and the inner ones. No data moves.

    Unless `whole`, an outer or inner axis of one element is left out.
    """
    roles = zip(Loops.ROLES, groups, strict=True)
    loops = _merged(shape, {role: group for role, group in roles if group or whole})
    for axis, (extent, _) in enumerate(loops.axes):
        # Where the facts fix a named extent, a tile can be that size.
        if scope and extent.variables and isinstance(known := scope.simplify(extent), Const):
            loops.apply(Resize(axis, ZERO, normalize(known - extent), False), loops.names[axis])
    for name in () if whole else ("outer", "inner"):
        if name in loops.names and loops.extent(name) is ONE:
            loops.apply(Squeeze(loops.names.index(name)))
    return loops


def tiled(
    lines: Loops,
    f: Config,
    sector: int = 1,
    period: int = 1,
    in_one_block: bool = False,
    turns: int = 1,
) -> Schedules:
    """`sector` is in elements. An unflattened tile has whole pieces of `period` positions."""
    positions = f.span // period * period
    loops, length, inner = lines.copy(), lines.extent("scan"), lines.extent("inner")
    if f.align > 1 and "outer" in loops.names:
        loops.apply(Skew(0, (length,), f.align, wraps=False), "outer", "scan")
    if f.staging == "slab":
        loops.names = ["j" if name == "inner" else name for name in loops.names]
    else:
        loops.cut("inner", "strip", "j", Const(f.columns))
    loops.cut("scan", "tile", "i", Const(positions))
    if f.chunks:
        share = normalize(ceildiv(loops.extent("tile"), f.chunks))
        loops.cut("tile", "chunk", "tile", share, Const(f.chunks))
    if turns > 1:
        loops.cut("outer", "outer", "turn", Const(turns))
    loops.order("outer", "chunk", "strip", "turn", "tile", "i", "j")
    if f.teams > 1 and loops.names[0] != "tile":
        loops.merge("outer", "outer", "chunk", "strip")
        loops.cut("outer", "outer", "team", Const(f.teams))
        loops.order("turn", "tile", "team", "i", "j")
    if not in_one_block:
        loops.mark(
            "block", "outer", "chunk", "strip", *(["tile"] if f.strategy == "lookback" else [])
        )

    staged = loops.copy()
    if f.staging == "slab":
        staged.merge("i", "i", "j")
    elif f.staging == "rotated":
        plane, row = length * inner, inner * f.span
        strides = {"outer": plane, "chunk": row * loops.extent("tile"), "tile": row, "i": inner}
        steps = tuple(normalize(strides.get(name, ZERO)) for name in loops.names[:-1])
        staged.apply(Skew(0, steps, sector, wraps=True), *loops.names)
        staged.factor("i", warp=f.warps, run=f.rounds * f.run)
        staged.mark("unroll", "run")
    elif f.staging == "unflattened":
        staged.cut("i", "j", "i", Const(period // sector), Const(positions * sector // period))
        staged.order("i", "j")
    else:
        staged.order("j", "i")
    staged.mark("thread", "i", "warp", "j")

    _share_out(loops, f)
    return Schedules(
        (staged if f.staging not in ("none", "transposed store") else loops).steps,
        loops.steps,
        (staged if f.staging in ("slab", "rotated", "transposed store") else loops).steps,
    )


def _share_out(loops: Loops, f: Config) -> None:
    """Split a tile's axes, i and j, into threads and registers. Some may hold no element."""
    for name, size in ("i", f.span), ("j", f.columns):
        if name in loops.names and (spare := size - (static(loops.extent(name)) or 0)):
            loops.apply(Resize(loops.names.index(name), ZERO, Const(spare), grows=True), name)
    loops.factor("i", warp=f.warps, round=f.rounds, lane=f.lanes, run=f.run)
    loops.factor("j", across=f.across, width=f.width)
    loops.mark("thread", "team", "warp", "lane", "across")
    registers = [name for name in loops.names if name in ("i", "round", "run", "j", "width")]
    vector = [name for name in registers[-1:] if name == loops.names[-1]]
    loops.mark("unroll", *(name for name in registers if name not in vector))
    loops.mark("vector", *vector)


def whole_planes(lines: Loops, f: Config, sector: int) -> Schedules:
    """A block takes several [scan, inner] planes, which together are one run of memory.

    It works on them where they are staged if the config names `planes`, and else in registers.
    """
    planes = f.planes or f.teams
    loops = lines.copy()
    loops.names = [{"scan": "i", "inner": "j"}.get(name, name) for name in loops.names]
    if planes > 1:
        loops.cut("outer", "outer", "team", Const(planes))
    loops.mark("block", "outer")
    staged = loops.copy()
    staged.merge("run", "team", "i", "j")
    if not f.planes and (static(size := staged.extent("run")) or 0) % sector:
        staged.apply(Skew(0, (size,), sector, wraps=True), "outer", "run")
    staged.mark("thread", "run")
    if f.planes:
        loops.mark("thread", "team", "i", "j")
    else:
        _share_out(loops, f)
    return Schedules(staged.steps, loops.steps, staged.steps)


def by_rows(lines: Loops) -> Schedules:
    """The baseline's loops: one over the lines, and one along them."""
    steps = lines.steps if "outer" in lines.names else [*lines.steps, Broadcast(0)]
    return Schedules(steps, steps, steps)


def _merged(shape: Sequence[Expr], groups: Mapping[str, Sequence[int]]) -> Loops:
    steps = reorder([axis for group in groups.values() for axis in group])
    for position, group in enumerate(groups.values()):
        steps += merge_all(position, len(group))
    return Loops(list(groups), transformed(axes_of(shape), steps), steps)


def flattened(shape: Sequence[Expr], repeats: Sequence[int], fastest: int | None) -> Loops:
    """One axis for all the loops of pointwise work, but for those that only repeat its values."""
    others = [n for n in range(len(shape)) if n not in (*repeats, fastest)]
    others += [] if fastest is None else [fastest]
    return _merged(shape, {f"repeat {n}": [n] for n in repeats} | {"block": others})


def in_vectors(loops: Loops, f: Config) -> Schedules:
    """Splits `flattened` loops into blocks, rounds, threads and a vector."""
    loops, repeats = loops.copy(), loops.names[:-1]
    for name, size in ("width", f.width), ("thread", f.threads), ("round", f.rounds):
        if size > 1 or name == "thread":
            loops.cut("block", "block", name, Const(size))
    loops.mark("repeat", *repeats)
    loops.mark("block", "block")
    # Rounds of vectors count as a vector, so that all their loads come before the first use.
    loops.mark("vector" if f.width > 1 else "unroll", "round")
    loops.mark("thread", "thread")
    loops.mark("vector", "width")
    return Schedules(loops.steps, loops.steps, loops.steps)


def transposing(shape: Sequence[Expr], read: int, written: int, f: Config) -> Schedules:
    """Tiles of the plane between the loop along which memory is read, and that which writes it."""
    others = {f"outer {n}": [n] for n in range(len(shape)) if n not in (read, written)}
    loops = _merged(shape, others | {"rows": [read], "columns": [written]})
    if f.strategy == "register_tiles":
        loops.cut("columns", "columns", "width", Const(f.width))
        loops.cut("rows", "rows", "round", Const(f.rounds))
    sides = (f.tile_rows, f.tile_columns) if f.is_staged else (f.threads // f.across, f.across)
    loops.cut("columns", "columns", "j", Const(sides[1]))
    loops.cut("rows", "rows", "i", Const(sides[0]))
    loops.order("i", "j", "round", "width")
    loops.mark("block", *others, "rows", "columns")
    staged = loops.copy()
    staged.order("j", "i")
    for each in loops, staged:
        each.mark("thread", "i", "j")
    loops.mark("unroll", "round")
    loops.mark("vector", "width")
    return Schedules(staged.steps, loops.steps, loops.steps)


def product_tiles(terms: Sequence[Expr], axes: products.Axes, f: Config) -> list[Transform]:
    """A block takes a tile of the result, and each thread a small tile of that."""
    loops = _merged(terms, {name: group for name, group in axes._asdict().items() if group})
    loops.cut("rows", "rows", "i", Const(f.tile_rows))
    loops.cut("depth", "step", "k", Const(f.tile_depth))
    loops.cut("columns", "columns", "j", Const(f.tile_columns))
    loops.order("batch", "rows", "columns", "step", "i", "k", "j")
    loops.mark("block", "batch", "rows", "columns")
    if f.strategy == "tensor_cores":
        return _in_matrices(loops, f).steps
    down = f.threads // f.across
    # A warp's threads take neighbouring rows, which lie in different banks of the left tile.
    loops.factor("i", i_round=f.tile_rows // down, i_thread=down)
    loops.factor("j", j_round=f.tile_columns // f.columns, j_thread=f.across, j_run=f.width)
    loops.mark("thread", "i_thread", "j_thread")
    loops.mark("unroll", "i_round", "k", "j_round", "j_run")
    return loops.steps


def _in_matrices(loops: Loops, f: Config) -> Loops:
    """Each warp has a part of the tile, made of 8 x 8 matrices with a pair for each lane."""
    down = f.threads // (WARP_SIZE * f.warps)
    loops.factor("i", i_warp=down, i_matrix=f.tile_rows // (8 * down), i_lane=8)
    loops.factor("j", j_warp=f.warps, j_matrix=f.tile_columns // (8 * f.warps), j_lane=4, pair=2)
    loops.order("i_warp", "j_warp", "i_matrix", "i_lane", "k", "j_matrix", "j_lane", "pair")
    loops.mark("thread", "i_warp", "j_warp", "i_lane", "j_lane")
    loops.mark("unroll", "i_matrix", "k", "j_matrix", "pair")
    return loops


class Replay:
    """Appends the reference's transforms to a tensor's own."""

    def __init__(self, transforms: Sequence[Transform]) -> None:
        self._transforms = transforms
        self._known: dict[Domain, Domain] = {}

    def __call__(self, tensor: g.Tensor) -> g.Tensor:
        return replace(tensor, domain=tensor.scheduled.fold(self._known, self._link))

    def _link(self, link: Domain, rest: Domain | None) -> Domain:
        if rest is None:
            return Domain.of(link.axes, self._transforms)
        return Domain(link.axes, link.transform, rest)
