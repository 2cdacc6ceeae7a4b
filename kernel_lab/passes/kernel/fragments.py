"""How a forall or a tile operation meets fragments, which only their own threads can reach."""

from __future__ import annotations

from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import Access, all_accesses
from kernel_lab.ir.domain import Domain
from kernel_lab.ir.dtypes import HALVES
from kernel_lab.ir.expr import ONE, ZERO, Buffer, Expr, product, static
from kernel_lab.ir.layout import Digit, count, digits_of, layout_of
from kernel_lab.ir.polynomial import normalize
from kernel_lab.ir.traversal import find_all, statements
from kernel_lab.passes.configs.defaults import layout_for
from kernel_lab.support.integers import ceil_div, largest_divisor
from kernel_lab.target import Target


def is_scalar(buffer: Buffer) -> bool:
    """Whether a fragment is one element, of which every thread has a copy."""
    return buffer.layout is not None and not buffer.layout.loops


def has_copies(buffer: Buffer, threads: int) -> bool:
    assert buffer.layout
    return count(d for digits in digits_of(buffer.layout) for d in digits if d.stride) < threads


def owner_of(forall: k.Forall, threads: int) -> tuple[Access | None, dict[Buffer, str]]:
    """The access that says which thread runs an iteration, and why other fragments conflict.

    It is the first that has an axis for each of the forall's indices. Others may leave some out,
    and so broadcast, if they are only read.
    """
    touched = list(all_accesses(forall.body))
    digits = {a: _digits(a, forall) for a in touched if a.buffer.space == "fragment"}
    needed = {
        var for var, extent in zip(forall.vars, forall.extents, strict=True) if extent is not ONE
    }
    owner = next((a for a, own in digits.items() if own is not None and needed <= own.keys()), None)
    wanted, conflicts = (owner and digits[owner]) or {}, {}
    for access, own in digits.items():
        is_held = owner and own is not None and own.items() <= wanted.items()
        if not is_held or (access.writes and own != wanted):
            indices = ", ".join(map(str, access.indices or ()))
            conflicts[access.buffer] = f"[{indices}] may be an element that another thread holds"
    spaces = {access.buffer.space for access in touched if access.writes} - {"local"}
    if owner and has_copies(owner.buffer, threads):
        cause = "several threads hold each element, and only one may"
        if "fragment" in spaces and len(spaces) > 1:
            conflicts[owner.buffer] = f"{cause} store to memory"
        elif find_all(forall.body, k.Print):
            conflicts[owner.buffer] = f"{cause} print"
    return owner, conflicts


def axes_in(access: Access, forall: k.Forall) -> dict[int, int] | None:
    """For each axis longer than 1, which of the forall's indices runs over just that axis."""
    shape, indices = access.buffer.shape, access.indices or ()
    if access.lanes > 1 or len(indices) != len(shape):
        return None
    loops = list(zip(forall.vars, map(normalize, forall.extents), strict=True))
    found = {}
    for axis, own in enumerate(zip(indices, shape, strict=True)):
        if own in loops:
            found[axis] = loops.index(own)
        elif own != (ZERO, ONE):
            return None
    is_diagonal = len(set(found.values())) < len(found)
    return None if is_diagonal else {a: loop for a, loop in found.items() if shape[a] is not ONE}


def _digits(access: Access, forall: k.Forall) -> dict[Expr, tuple[Digit, ...]] | None:
    """The layout along each of the forall's indices."""
    if not access.buffer.layout or axes_in(access, forall) is None:
        return None
    pairs = zip(access.indices or (), digits_of(access.buffer.layout), strict=True)
    found = {index: digits for index, digits in pairs if digits}
    return None if ZERO in found else found


def default_layout(shape: tuple[Expr, ...], threads: int) -> Domain:
    """Lay the tile out as a matrix, and deal the threads of its rows out to the leading axes."""
    if len(shape) in (1, 2):
        return layout_for(shape, threads)
    if not shape:
        return layout_of((), ())
    down, along = digits_of(layout_for((product(shape[:-1]), shape[-1]), threads))
    spare = count(digit for digit in down if digit.stride)
    stride, digits = count(digit for digit in along if digit.stride), [along]
    for extent in (static(n) or 1 for n in reversed(shape[:-1])):
        share = largest_divisor(spare, extent)
        digits.append((Digit(share, stride), Digit(ceil_div(extent, share))))
        spare, stride = spare // share, stride * share
    return layout_of(shape, digits[::-1])


def dots_for_tensor_cores(grid: k.Grid, target: Target) -> list[k.Dot]:
    """The dots whose types and shapes suit tensor cores. float32 would lose bits there."""
    if not (target.has_tensor_cores and target.has_shuffles(grid.threads)):
        return []
    return [
        dot
        for dot in statements(grid.body)
        if isinstance(dot, k.Dot) and dot.left.dtype == dot.right.dtype and dot.left.dtype in HALVES
        if (dot.total.space, dot.total.dtype) == ("fragment", "float32")
        if static(dot.total.length) and static(dot.depth)
    ]


def fixed_tiles(grid: k.Grid) -> set[Buffer]:
    """The shared tiles that are used by address, so that no pad or swizzle may move an element."""
    elements = (access for access in all_accesses(grid.body) if access.indices)
    fixed = {access.buffer for access in elements if len(access.indices or ()) == 1}
    fixed.update(x for it in find_all(grid.body, k.Alias) for x in (it.buffer, it.arena))
    fixed.update(x for it in find_all(grid.body, k.ClusterGather) for x in (it.own, it.parts))
    return fixed
