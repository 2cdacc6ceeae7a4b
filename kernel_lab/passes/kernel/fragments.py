"""How a forall or a tile operation meets fragments, which only their own threads can reach."""

from __future__ import annotations

from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import Access, all_accesses
from kernel_lab.ir.expr import ONE, ZERO, Buffer, Expr
from kernel_lab.ir.layout import Digit, count, digits_of
from kernel_lab.ir.polynomial import normalize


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
        is_whole = owner and own == wanted
        if not (
            is_whole or (own is not None and own.items() <= wanted.items() and not access.writes)
        ):
            indices = ", ".join(map(str, access.indices or ()))
            conflicts[access.buffer] = f"[{indices}] may be an element that another thread holds"
    spaces = {access.buffer.space for access in touched if access.writes} - {"local"}
    if owner and has_copies(owner.buffer, threads) and "fragment" in spaces and len(spaces) > 1:
        conflicts[owner.buffer] = (
            "several threads hold each element, and only one may store to memory"
        )
    return owner, conflicts


def _digits(access: Access, forall: k.Forall) -> dict[Expr, tuple[Digit, ...]] | None:
    """The layout along each of the forall's indices, if each axis longer than 1 has just one."""
    buffer, extents = (
        access.buffer,
        dict(zip(forall.vars, map(normalize, forall.extents), strict=True)),
    )
    if not buffer.layout or access.lanes > 1 or len(access.indices or ()) != len(buffer.shape):
        return None
    found: dict[Expr, tuple[Digit, ...]] = {}
    for index, extent, digits in zip(
        access.indices or (), buffer.shape, digits_of(buffer.layout), strict=True
    ):
        if extents.get(index) is extent and index not in found:  # type: ignore[call-overload]
            found |= {index: digits} if digits else {}
        elif (index, extent, digits) != (ZERO, ONE, ()):
            return None
    return found
