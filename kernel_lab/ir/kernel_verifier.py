"""Checks that kernel IR is well formed: names, types, and what may stand where."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal

from kernel_lab.errors import Error
from kernel_lab.ir import dtypes, formats
from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import Access, accesses, all_accesses, written_in
from kernel_lab.ir.dtypes import BOOL, HALVES, INDEX
from kernel_lab.ir.expr import THREAD, ZERO, Bitcast, Buffer, Const, Expr, Op, Select, Var
from kernel_lab.ir.kernel_printer import show_statement
from kernel_lab.ir.operations import OPERATIONS
from kernel_lab.ir.operator import Operator
from kernel_lab.ir.polynomial import normalize
from kernel_lab.ir.traversal import (
    blocks,
    bound_by,
    bound_in,
    find_all,
    is_one_step,
    once,
    operands,
    statements,
    used_in,
)
from kernel_lab.target import VECTOR_BYTES, WARP_SIZE

Place = Literal["host", "block", "step"]
"""Outside any grid; in a grid; or within one step of a grid, such as a forall."""

_ANYWHERE = (k.Let, k.Assign, k.Assert, k.For, k.While, k.If, k.Alloc)
_IN_A_THREAD = (
    *_ANYWHERE,
    k.Store,
    k.Move,
    k.DivideRows,
    k.Atomic,
    k.Independent,
    k.Print,
    k.Sleep,
)
_OF_WARPS = (k.Shuffle, k.LoadMatrices, k.Mma)
_WAITS = (k.Barrier, k.WarpBarrier, k.CommitCopies, k.WaitCopies)
_TOGETHER = (*_WAITS, *_OF_WARPS, k.Alias, *k.COLLECTIVE)
_ALLOWED: dict[Place, tuple[type[k.Stmt], ...]] = {
    "host": (*_ANYWHERE, k.Grid, k.Relaunch),
    "block": (*_IN_A_THREAD, *_TOGETHER),
    "step": _IN_A_THREAD,
}
_TILES = {"fragment", "shared"}
_SPACES = {"host": ("global",), "block": ("shared", "fragment", "local"), "step": ("local",)}
_MISPLACED = {
    "host": "outside T.grid, where code runs on the host. Move it into a grid",
    "block": "inside T.grid. Move it out, above the grid",
    "step": "inside a forall or a vectorized loop, whose iterations are independent. Move it out; "
    "for an inner loop, use range",
}


def verify_module(module: k.Module) -> None:
    try:
        _Verifier(module).block(module.body, "host", is_top=True)
    except _Fault as fault:
        raise Error(f"{fault}, among the parameters and their extents.") from None


class _Verifier:
    def __init__(self, module: k.Module) -> None:
        self.visible: dict[str, Var | Buffer] = {}
        self.read_only = {param.buffer for param in module.arrays if param.role == "In"}
        self.host_variables: set[Var | Buffer] = set()
        self.grids: dict[str, k.Grid] = {}
        self.unaligned = {param.buffer for param in module.arrays if not param.aligned}
        self.declare(module.symbols)
        self.declare(p.buffer if isinstance(p, k.Param) else p for p in module.params)

    def declare(self, things: Iterable[Var | Buffer]) -> None:
        for thing in things:
            _require(thing.name not in self.visible, f"{thing.name} is bound twice")
            self.visible[thing.name] = thing

    def forget(self, count: int) -> None:
        while len(self.visible) > count:
            self.visible.popitem()

    def block(self, body: k.Body, place: Place, is_top: bool = False) -> None:
        count = len(self.visible)
        for stmt in body:
            if not isinstance(stmt, k.Stmt):
                raise Error(f"{stmt!r} stands where a statement should.")
            try:
                self.statement(stmt, place, is_top)
            except _Fault as fault:
                raise Error(f"{fault}, in: {show_statement(stmt)[:160]}", stmt.origin) from None
        self.forget(count)

    def statement(self, stmt: k.Stmt, place: Place, is_top: bool) -> None:
        is_misplaced = place == "step" and isinstance(stmt, _OF_WARPS)
        if is_misplaced or not isinstance(stmt, _ALLOWED[place]):
            raise _Fault(f"This cannot stand {_MISPLACED[place]}")
        for operand in operands(stmt):
            self.expression(operand)
        for access in accesses(stmt):
            is_in_a_grid = place != "host" or isinstance(stmt, k.Relaunch)
            _require(is_in_a_grid, "Code outside T.grid is the host's, and cannot read arrays")
            self.access(access)
        _check_types(stmt)
        if isinstance(stmt, k.Assign) and place != "host":
            _require(stmt.target not in self.host_variables, "A grid cannot assign a host variable")
        if isinstance(stmt, k.Alloc | k.Alias):
            self.allocation(stmt, place, is_top)
        elif isinstance(stmt, k.Relaunch):
            self.relaunch(stmt)
        elif isinstance(stmt, k.Grid) and stmt.name:
            _require(stmt.name not in self.grids, f"Two grids have the name {stmt.name!r}")
            self.grids[stmt.name] = stmt
        count = len(self.visible)
        self.declare(bound_by(stmt))
        if isinstance(stmt, k.Grid):
            self.host_variables = set(self.visible.values())
            self.declare([THREAD])
            _check_grid(stmt, is_top)
        for block in blocks(stmt):
            self.block(block, _place_within(stmt, place))
        if blocks(stmt):
            self.forget(count)

    def relaunch(self, stmt: k.Relaunch) -> None:
        _require(stmt.name in self.grids, f"No earlier grid has the name {stmt.name!r}")
        reads, writes, outside, waits = _needs(self.grids[stmt.name])
        _require(not waits, "A grid whose blocks wait cannot be launched again")
        for var in outside:
            self.use(var)
        is_whole = reads <= stmt.arrays.keys() and writes <= dict(stmt.writes).keys()
        _require(is_whole, "It needs a pair for each array that the grid reads or writes")
        for own, other in stmt.arrays.items():
            self.use(own)
            is_alike = replace(other, name=own.name) is own
            is_alike = is_alike and (own in self.unaligned or other not in self.unaligned)
            _require(is_alike, f"{other.name} needs the dtype, shape and alignment of {own.name}")
        given = list(stmt.arrays.values())
        _require(all(given.count(x) == 1 for _, x in stmt.writes), "A result is given twice")

    def allocation(self, stmt: k.Alloc | k.Alias, place: Place, is_top: bool) -> None:
        buffer = stmt.buffer
        _require(buffer.space in _SPACES[place], f"This cannot stand {_MISPLACED[place]}")
        _require(is_top or place != "host", "A temporary cannot be made in a loop or a branch")
        for extent in buffer.shape:
            self.expression(extent)
            _require(extent.dtype == INDEX, "An extent must be an index")
            _require(extent.is_pure, "A size cannot depend on memory or on a mutable local")
            if isinstance(extent, Const):
                _require(extent.value >= 0, "An extent cannot be negative")
            else:
                _require(buffer.space != "local", "A local array needs a static shape")
        if buffer.swizzle:
            run, ways, every = buffer.swizzle
            is_whole = buffer.length % (run * ways) is ZERO and every % (run * ways) == 0
            _require(is_whole, "run * ways must divide both `every` and the tile's static size")
            _require(ways.bit_count() == 1, "A swizzle's ways are a power of 2")
            _require(run * buffer.itemsize % VECTOR_BYTES == 0, "A swizzle moves whole vectors")
            _require(not buffer.padding, "A tile is padded or swizzled, not both")
        if isinstance(stmt, k.Alias):
            self.use(stmt.arena)
            _require(buffer.space == stmt.arena.space == "shared", "Only shared memory has arenas")
        self.declare([buffer])

    def use(self, thing: Var | Buffer) -> None:
        known = self.visible.get(thing.name)
        if known is not thing:
            _require(known is not None, f"{thing.name} is used before it is bound")
            raise _Fault(f"{thing.name} is used with another type or shape than it was given")

    def access(self, access: Access) -> None:
        buffer, indices = access.buffer, access.indices
        self.use(buffer)
        if access.writes:
            _require(buffer not in self.read_only, f"{buffer.name} is a T.In, so it is read-only")
        if indices is not None:
            rank = len(buffer.shape)
            _require(len(indices) in (1, rank), f"{buffer.name} takes {rank} indices")
            _require(all(i.dtype == INDEX for i in indices), "An index must have the type index")

    def expression(self, expr: Expr) -> None:
        for var in expr.variables:
            self.use(var)


@once
def _needs(grid: k.Grid) -> tuple[set[Buffer], set[Buffer], set[Var], bool]:
    """What a grid needs: the arrays it touches and writes, host variables, and whether it waits."""
    touched = {x.buffer for x in all_accesses((grid,)) if x.buffer.space == "global"}
    outside = used_in([grid]) - {THREAD, *bound_in([grid])}
    waits = grid.ordered or bool(find_all([grid], k.LookBack))
    return touched, touched & written_in((grid,)), outside, waits


def _check_grid(grid: k.Grid, is_top: bool) -> None:
    if grid.ordered or any(isinstance(stmt, k.LookBack) for stmt in grid.body):
        # It gets temporaries, which are cleared once for each call.
        _require(is_top, "A grid whose blocks wait cannot stand in a loop or a branch")
        _require(grid.sync != "explicit", 'A grid whose blocks wait cannot be sync="explicit"')
        _require(grid.cluster == 1, "A grid whose blocks wait cannot have clusters")
    is_whole = grid.cluster == 1 or (grid.cluster > 1 and grid.extents[-1] % grid.cluster is ZERO)
    _require(is_whole, "The grid's last extent must be a static multiple of cluster=")
    for stmt in statements(grid.body):
        if isinstance(stmt, k.LookBack | k.ClusterGather):
            name = show_statement(stmt).partition("(")[0]
            is_outermost = any(stmt is own for own in grid.body)
            _require(is_outermost, f"{name} cannot stand in a loop or a branch")
        if isinstance(stmt, k.ClusterGather):
            is_matched = stmt.parts.shape[0] is Const(grid.cluster) and grid.cluster > 1
            _require(is_matched, f"{stmt.parts.name} needs a row for each block of cluster=")
        elif isinstance(stmt, k.LoadMatrices | k.Mma):
            _require(grid.threads % WARP_SIZE == 0, "T.mma and T.ldmatrix need whole warps")
        elif isinstance(stmt, k.ThreadScan):
            fits = grid.threads % (stmt.threads * stmt.stride) == 0
            _require(fits, "The groups of a scan across threads must divide the block")


def _place_within(stmt: k.Stmt, place: Place) -> Place:
    if isinstance(stmt, k.Grid):
        return "block"
    return "step" if place == "block" and is_one_step(stmt) else place


@functools.lru_cache(maxsize=4096)
def _check_expression(expr: Expr) -> None:
    for operand in expr.operands:
        _check_expression(operand)
    match expr:
        case Op(name, args):
            row, kinds = OPERATIONS[name], [arg.dtype for arg in args]
            fits = len(args) == row.ufunc.nin and len(set(kinds)) == 1 and row.takes(kinds[0])
            _require(fits, f"{name} does not take {' and '.join(kinds)}")
        case Select(condition, then, otherwise):
            _expect(condition, BOOL)
            _expect(otherwise, then.dtype)
        case Bitcast(value, to):
            sizes = {dtypes.itemsize(value.dtype), dtypes.itemsize(to)}
            fits = sizes in ({4}, {8}) and INDEX not in (value.dtype, to)
            _require(fits, "A bitcast is between two 32-bit types or two 64-bit types")
        case Var(_, dtype):
            _require(dtype == dtypes.computed_as(dtype), f"No value has the type {dtype}")


@once
def _check_types(stmt: k.Stmt) -> None:
    for operand in operands(stmt):
        _check_expression(operand)
    match stmt:
        case k.Let(var, value):
            _expect(value, var.dtype)
        case k.Assign(target, value):
            _require(target.mutable, f"{target.name} is a binding, and cannot be assigned")
            _expect(value, target.dtype)
        case k.If(condition) | k.While(condition) | k.Assert(condition):
            _expect(condition, BOOL)
        case k.Store(buffer, _, value):
            _expect(value, dtypes.computed_as(buffer.dtype))
        case k.Move(buffer, _, source, _, lanes, mask):
            _expect(mask, BOOL)
            _require(buffer.dtype == source.dtype, "Both sides of a vector need one dtype")
            fits = lanes > 1 and VECTOR_BYTES % (lanes * buffer.itemsize) == 0
            _require(fits, f"A vector has 2, 4, 8 or 16 elements, in at most {VECTOR_BYTES} bytes")
            _check_move(stmt)
        case k.Mma():
            _check_mma(stmt)
        case k.WarpDot():
            _check_warp_dot(stmt)
        case k.WaitCopies(pending):
            _require(pending >= 0, "pending= cannot be negative")
        case k.For(_, stop, _, kind, start, step):
            for bound in (start, stop, step):
                _expect(bound, INDEX)
            _require(1 <= stmt.stages <= k.MAX_STAGES, f"A loop has 1 to {k.MAX_STAGES} stages")
            _require(step is not Const(0), "A loop's step cannot be 0")
            is_static = all(isinstance(bound, Const) for bound in (start, stop, step))
            _require(kind == "serial" or is_static, "An unrolled or vectorized loop must be static")
        case k.Grid(variables, extents) | k.Forall(variables, extents):
            _require(len(variables) == len(extents) > 0, "Each extent needs one index")
            for extent in extents:
                _expect(extent, INDEX)
        case k.Shuffle(var, mode, value, lane, width):
            _require(mode in k.SHUFFLES, f"There is no T.{mode}")
            _expect(value, var.dtype)
            _expect(lane, INDEX)
            _require(width in (1, 2, 4, 8, 16, 32), "A shuffle's width is a power of 2, up to 32")
        case k.Atomic(_, op, buffer, _, value, expected):
            _require(op in k.ATOMICS, f"There is no T.atomic_{op}")
            _require(buffer.space in ("global", "shared"), "Atomics need global or shared memory")
            _require(buffer.itemsize >= 4, "Atomics need a 32-bit or 64-bit dtype")
            _require((op == "cas") == bool(expected), "Only a compare-and-swap expects a value")
            for operand in filter(None, (value, expected)):
                _expect(operand, buffer.dtype)
        case k.Print(form, values):
            _require(len(formats.specs(form)) == len(values), "Each value needs one field")
            _require(
                len(values) <= formats.MAX_VALUES, f"A print takes {formats.MAX_VALUES} values"
            )
            for spec, value in zip(formats.specs(form), values, strict=True):
                formats.check_spec(spec, value.dtype)
        case k.Copy(source, target):
            _require(len(source.shape) == len(target.shape), "Both sides of a copy need one rank")
        case k.Scan(tiles, axis, op, carry=carry):
            regions = k.components(tiles)
            _require(0 <= axis < len(regions[0].shape), f"The tile has no axis {axis}")
            shapes = {tuple(map(normalize, region.shape)) for region in regions}
            _require(len(shapes) == 1, "The tiles of a tuple need one shape")
            _check_state(op, k.tiles_of(stmt), k.components(carry))
        case k.Reduce(None, op, out=out):
            _require(isinstance(op, str) or op.commutes, "Only T.scan keeps the operands' order")
            _require(len({x.shape for x in k.tiles_of(stmt)}) == 1, "The tiles need one shape")
            _check_state(op, k.tiles_of(stmt), k.components(out))
        case k.Alloc(buffer, _, Expr() as fill):
            _require(buffer.space == "fragment", "Only a fragment takes fill=")
            _require(isinstance(fill, Const), "fill= takes a constant")
            _expect(fill, dtypes.computed_as(buffer.dtype))
        case k.DivideRows(values, divisors):
            kinds = {(array.space, array.dtype) for array in (values, divisors)}
            _require(kinds == {("local", "float32")}, "It takes two local arrays of float32")
            is_matched = len(values.shape) == 2 and divisors.shape == values.shape[:1]
            _require(is_matched, "It takes a matrix, and a divisor for each of its rows")
        case k.ClusterGather(mine, theirs):
            _require(mine.space == theirs.space == "shared", "It takes two shared tiles")
            is_plain = not any(x.padding or x.swizzle or x.length.variables for x in (mine, theirs))
            _require(is_plain, "It takes tiles of a static shape, without padding")
            is_matched = theirs.shape[1:] == mine.shape and theirs.dtype == mine.dtype
            _require(is_matched, f"{theirs.name} needs a row like {mine.name} for each block")
        case k.Sleep(nanoseconds):
            _require(0 <= nanoseconds <= 1_000_000, "A thread sleeps for up to a millisecond")
        case k.Dot(left, right, total):
            _require({len(x.shape) for x in (left, right, total)} == {2}, "It takes matrices")
            sides = zip((left, right), stmt.transposed, strict=True)
            a, b = (x.shape[::-1] if is_turned else x.shape for x, is_turned in sides)
            is_matched = (*a, *total.shape[1:]) == (total.shape[0], *b)
            _require(is_matched, "It takes the shapes (m, k) and (k, n), and adds to (m, n)")
            _require({left.space, right.space} <= _TILES, "The factors must be on the chip")
            _require(total.space in _TILES and total not in (left, right), "into= is another tile")
            _require(total.dtype not in (BOOL, *HALVES), "into= holds integers or wide floats")
        case k.LookBack(own, op, window, delay, backoff):
            _require(1 <= window <= 1024, "A window has 1 to 1,024 tiles")
            _require(min(delay, backoff) >= 0, "A thread cannot sleep for less than no time")
            _check_state(op, parts := k.components(own))
            _require(len({x.shape for x in parts}) == 1, "The totals of a tuple need one shape")
            for part in parts:
                _require(part.space in _TILES, "It takes a fragment or a shared tile")
                _require(part.dtype not in HALVES, "Totals of 16-bit floats are kept in float32")
        case k.ThreadScan(values, totals, op, _, stride, copies):
            _check_state(op, parts := k.components(values), twins := k.components(totals))
            for part, twin in zip(parts, twins or parts, strict=True):
                is_twin = replace(twin, name=part.name) is part and part.shape == parts[0].shape
                _require(part.space == "local" and is_twin, "It takes two local arrays of one kind")
            _require(stride % copies == 0, "The copies must divide the stride")
            keeps_order = twins or isinstance(op, str) or op.commutes
            _require(bool(keeps_order), "Only a scan keeps the operands' order")
    for found in k.totals_of(stmt):
        _check_totals(stmt, *found)


def _check_move(move: k.Move) -> None:
    way, size = (move.source.space, move.buffer.space), move.lanes * move.buffer.itemsize
    if isinstance(move, k.AsyncMove):
        _require(way == ("global", "shared"), "It copies from global to shared memory")
        _require(size >= 4, "It copies 4, 8 or 16 bytes")
    elif isinstance(move, k.LoadMatrices):
        _require(way == ("shared", "local"), "It loads from shared memory into a local array")
        _require(move.buffer.dtype in HALVES and move.lanes == 8, "It loads eight 16-bit floats")


def _check_mma(mma: k.Mma) -> None:
    _check_factors(mma.left.buffer, mma.right.buffer, mma.total.buffer)
    for part, rank, run in (mma.left, 3, 2), (mma.right, 2, 2), (mma.total, 2, 1):
        _require(part.buffer.space == "local", "It takes slices of local arrays")
        are_pairs = tuple(map(normalize, part.shape)) == (Const(2),) * rank
        are_neighbours = all(isinstance(axis, k.Span) for axis in part.axes[-run:])
        fits = are_pairs and are_neighbours and part.buffer.shape[-1] is Const(2)
        _require(fits, "It takes slices like a[0:2, 0:2, 0:2], b[n, 0:2, 0:2] and c[0:2, n, 0:2]")


def _check_warp_dot(dot: k.WarpDot) -> None:
    fragments = dot.left.buffer, dot.right, dot.total
    _check_factors(*fragments)
    shapes = tuple(map(normalize, dot.left.shape)), dot.right.shape
    is_matched = shapes == tuple((n, Const(16)) for n in dot.total.shape)
    _require(is_matched, "It takes the shapes (m, 16) and (n, 16), and adds to (m, n)")
    _require(all(x.layout for x in fragments), "It takes three fragments that have layouts")


def _check_factors(left: Buffer, right: Buffer, total: Buffer) -> None:
    fits = left.dtype == right.dtype and left.dtype in HALVES and total.dtype == "float32"
    _require(fits, "Tensor cores take two factors of one 16-bit float type, and add to float32")


def _check_state(
    op: str | Operator, arrays: Sequence[Buffer], totals: Sequence[Buffer] = ()
) -> None:
    kinds = tuple(dtypes.computed_as(array.dtype) for array in arrays)
    wanted = Operator.of(op, kinds[0]).dtypes
    _require(kinds == wanted, f"{op} takes {' and '.join(wanted)}, not {' and '.join(kinds)}")
    _require(len(totals) in (0, len(arrays)), "Each component needs totals of its own")
    _require(len({*arrays, *totals}) == len(arrays) + len(totals), "An array is given twice")


def _check_totals(stmt: k.Stmt, tile: Buffer, axis: int, totals: Buffer) -> None:
    is_whole = not isinstance(stmt, k.Scan) or k.Region.whole(tile) in k.components(stmt.tile)
    is_pair = {tile.space, totals.space} <= _TILES and totals is not tile
    _require(is_whole and is_pair, "It takes two whole fragments or shared tiles")
    shape = (*tile.shape[:axis], Const(1), *tile.shape[axis + 1 :])
    _require(totals.shape == shape, f"{totals.name} needs the tile's shape, with 1 along the axis")
    dtype = dtypes.computed_as(tile.dtype)
    _require(totals.dtype == dtype, f"{totals.name} needs the dtype {dtype}")


class _Fault(Error):
    """A fault that does not know its statement yet."""


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise _Fault(otherwise)


def _expect(expr: Expr, dtype: str) -> None:
    if expr.dtype != dtype:
        raise _Fault(f"{expr} has the type {expr.dtype}, where {dtype} is needed")
