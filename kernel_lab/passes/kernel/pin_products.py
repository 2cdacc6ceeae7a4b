from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import HALVES, INDEX, WIDE_FLOATS
from kernel_lab.ir.expr import ZERO, Buffer, Expr, Load, Op, Select, Var
from kernel_lab.ir.layout import digits_of
from kernel_lab.ir.traversal import (
    blocks,
    bound_by,
    map_expressions,
    operands,
    substitute,
    with_operands,
)
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.kernel.editing import map_grids
from kernel_lab.support.formatting import counted
from kernel_lab.support.graphs import reachable

Holder = Var | Buffer
"""What keeps a value from one statement to another."""
Loops = tuple[tuple[Var, ...], ...]
"""The variables of each loop around a statement."""


def pin_products(module: k.Module, ctx: PassContext) -> k.Module:
    """Round each product that has several uses, so that it is the same number in all of them.

    Before:                              After:
        y = x[i] * s                         y = T.rounded(x[i] * s)
        m = T.max(y)                         m = T.max(y)
        out[i] = y - m                       out[i] = y - m

    A device's compiler would contract `y - m` into a fused multiply-add, which skips the rounding
    that the maximum saw. A product with one use is left for it to fuse. `T.rounded(a * b + c)`
    is a fused multiply-add in every copy.
    """
    pinned = set[Expr]()

    def pin(grid: k.Grid, _: object) -> k.Grid:
        products = _Uses(grid).reused_products()

        def change(expr: Expr) -> Expr:
            if _is_rounded(expr) or not expr.operands:
                return expr
            made = with_operands(expr, map(change, expr.operands))
            if expr not in products:
                return made
            pinned.add(expr)
            return Op("rounded", (made,))

        return replace(grid, body=map_expressions(grid.body, change)) if products else grid

    module = map_grids(module, pin)
    if pinned:
        ctx.note(f"Pinned the rounding of {counted(len(pinned), 'product')}, so no use skips it.")
    return module


class _Uses:
    """Counts how often each element of each variable and buffer is read."""

    def __init__(self, grid: k.Grid) -> None:
        self._counts = Counter[Holder]()
        self._given: dict[Expr | Holder, list[Expr | Holder]] = defaultdict(list)
        self._declared_in: dict[Holder, int] = {}
        self._scanned: set[Buffer] = set()
        """The tiles in which a scan has replaced what was stored."""
        self._spellings: dict[Expr, list[tuple[Expr, bool]]] = defaultdict(list)
        """Each product with whether it stands in a sum, by its text less the loops' variables."""
        self._survey(grid.body, ())

    def reused_products(self) -> set[Expr]:
        reused: list[Expr | Holder] = [it for it, count in self._counts.items() if count > 1]
        sources = reachable(reused, lambda source: self._given.get(source, ()))
        found: set[Expr] = {source for source in sources if isinstance(source, Op)}
        for copies in self._spellings.values():
            if len({is_in_a_sum for _, is_in_a_sum in copies}) > 1:
                found.update(product for product, _ in copies)
        return found

    def _survey(self, body: k.Body, loops: Loops) -> None:
        for stmt in body:
            for operand in [stmt.value] if isinstance(stmt, k.Assign) else operands(stmt):
                self._read(operand, loops)
            self._follow(stmt, loops)
            is_loop = isinstance(stmt, k.For | k.Forall | k.While)
            own: Loops = tuple((var,) for var in bound_by(stmt)) or ((),)
            for block in blocks(stmt):
                self._survey(block, (*loops, *own) if is_loop else loops)

    def _read(self, expr: Expr, loops: Loops, is_in_a_sum: bool = False) -> None:
        if isinstance(expr, Var | Load) and expr.dtype in WIDE_FLOATS:
            holder = expr.buffer if isinstance(expr, Load) else expr
            around = loops[self._declared_in.get(holder, 0) :]
            is_invariant = any(expr.variables.isdisjoint(own) for own in around)
            self._use(holder, 2 if is_invariant else 1)
        elif _is_product(expr):
            erased = substitute(expr, {var: ZERO for own in loops for var in own})
            self._spellings[erased].append((expr, is_in_a_sum))
        is_sum = isinstance(expr, Op) and expr.name in ("add", "subtract")
        for operand in expr.operands:
            if operand.dtype != INDEX:
                self._read(operand, loops, is_sum)

    def _follow(self, stmt: k.Stmt, loops: Loops) -> None:
        match stmt:
            case k.Let(var, value):
                self._declared_in[var] = len(loops)
                self._given[var] += _sources(value)
            case k.Assign(var, value):
                self._given[var] += _sources(value)
            case k.Alloc(buffer):
                self._declared_in[buffer] = len(loops)
            case k.Store(buffer, _, value) if buffer.dtype not in HALVES:
                self._given[buffer] += _sources(value)
                self._scanned.discard(buffer)
                self._counts[buffer] = max(self._counts[buffer], int(buffer.space == "global"))
            case k.Copy(source, target):
                self._use(source.buffer)
                self._given[target.buffer].append(source.buffer)
                self._scanned.discard(target.buffer)
            case k.Scan():
                for tile in k.tiles_of(stmt):
                    self._use(tile)
                    self._scanned.add(tile)
            # Each lane of a butterfly adds its own term to another lane's, and all must agree.
            case k.Reduce(None, axis=axis):
                for tile in k.tiles_of(stmt):
                    self._use(tile, 1 if _has_registers(tile, axis) else 2)
            case k.Reduce(_, _, k.Region(tile)):
                self._use(tile, 1 if _has_registers(tile) else 2)
            case k.Reduce(Var() as var, _, Expr() as value):
                self._given[var] += _sources(value)
                self._use(var, 2)
            case k.ThreadScan(values):
                for local in k.components(values):
                    self._use(local, 2)

    def _use(self, holder: Holder, times: int = 1) -> None:
        if holder not in self._scanned:
            self._counts[holder] += times


def _sources(value: Expr) -> Iterator[Expr | Holder]:
    """The products and the holders that a value may be a copy of, but for its sign."""
    match value:
        case _ if value.dtype not in WIDE_FLOATS:
            pass
        case Select(_, then, otherwise):
            yield from (*_sources(then), *_sources(otherwise))
        case Op("negative", (operand,)):
            yield from _sources(operand)
        case Load(buffer):
            yield buffer
        case Var() | Op("multiply"):
            yield value


def _has_registers(tile: Buffer, axis: int | None = None) -> bool:
    """Whether a thread combines several elements of its own before it meets other threads."""
    by_axis = digits_of(tile.layout) if tile.layout else ()
    along = by_axis if axis is None else by_axis[axis : axis + 1]
    return any(not digit.stride for digits in along for digit in digits)


def _is_product(expr: Expr) -> bool:
    return isinstance(expr, Op) and expr.name == "multiply" and expr.dtype in WIDE_FLOATS


def _is_rounded(expr: Expr) -> bool:
    return isinstance(expr, Op) and expr.name == "rounded"
