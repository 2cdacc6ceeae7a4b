"""What an exported launcher takes, and what it demands of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import Array
from kernel_lab.ir.expr import ZERO, Expr, Var
from kernel_lab.ir.polynomial import normalize
from kernel_lab.ir.traversal import substitute, walk
from kernel_lab.target import VECTOR_BYTES


@dataclass(frozen=True)
class Interface:
    module: k.Module
    constants: Mapping[str, Array]
    """The captured arrays, which the file holds."""
    updates: Mapping[str, str]
    """For each argument that a NumPy function changes, the result that has its new values."""
    is_traced: bool
    """A NumPy function is compiled for axes that are not empty."""
    shapes: tuple[tuple[Expr, ...], ...]
    """The shapes with named extents that indices run over."""
    max_elements: int
    """The most elements that one of those arrays may hold before an index could overflow."""

    @cached_property
    def arrays(self) -> list[k.Param]:
        """The caller's arrays, with the results last."""
        own = {*self.constants, *self.updates.values()}
        given = [param for param in self.module.arrays if param.name not in own]
        given = [replace(p, role="InOut") if p.name in self.updates else p for p in given]
        return sorted(given, key=lambda param: param.role == "Out")

    @cached_property
    def scalars(self) -> list[Var]:
        return [param for param in self.module.params if isinstance(param, Var)]

    @cached_property
    def extents(self) -> list[Var]:
        """The named extents, in the order in which the arrays' shapes first mention them."""
        nodes = (node for p in self.arrays for extent in p.buffer.shape for node in walk(extent))
        return [node for node in dict.fromkeys(nodes) if node in self.module.symbols]

    def empties_every_result(self, extent: Var) -> bool:
        lengths = (param.buffer.length for param in self.arrays if param.role != "In")
        return all(normalize(substitute(length, {extent: ZERO})) is ZERO for length in lengths)

    def least(self, extent: Var) -> int:
        return int(self.is_traced and not self.empties_every_result(extent))


def alignment(param: k.Param) -> int:
    return VECTOR_BYTES if param.aligned else param.buffer.itemsize
