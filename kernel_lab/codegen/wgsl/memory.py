"""How a kernel's buffers are declared in WGSL, where memory has one type and cannot be recast."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from kernel_lab.codegen.source import Pack
from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import accesses
from kernel_lab.ir.dtypes import is_packed
from kernel_lab.ir.expr import Buffer
from kernel_lab.ir.traversal import statements


class MemoryUse:
    """How one grid accesses each buffer."""

    def __init__(self, grid: k.Grid, packs: Iterable[Pack] = ()) -> None:
        self.read: set[Buffer] = set()
        self.written: set[Buffer] = set()
        self.atomic: set[Buffer] = set()
        """The roots that allow only atomics."""
        self._roots = {member: pack.buffer for pack in packs for member in pack.starts}
        self._lanes: dict[Buffer, set[int]] = defaultdict(set)
        for stmt in statements(grid.body):
            if isinstance(stmt, k.Alias):
                self._roots[stmt.buffer] = self.root(stmt.arena)
            for access in accesses(stmt):
                root, is_half = self.root(access.buffer), holds_pairs(access.buffer)
                self._lanes[root].add(access.lanes // (1 + is_half))
                # Another thread may write the other half of the word.
                if access.atomic or (is_half and access.writes and access.lanes == 1):
                    self.atomic.add(root)
                if access.atomic or not access.writes:
                    self.read.add(access.buffer)
                if access.atomic or access.writes:
                    self.written.add(access.buffer)

    def root(self, buffer: Buffer) -> Buffer:
        """What is declared: the pack or the arena that a buffer lies in, or else itself."""
        return self._roots.get(buffer, buffer)

    def lanes(self, buffer: Buffer) -> int:
        """N if its root can be bound as vecN, because every access to that is one; otherwise 1."""
        seen = self._lanes[self.root(buffer)]
        return min(seen) if buffer.space == "global" and seen in ({2}, {4}) else 1


def holds_pairs(buffer: Buffer) -> bool:
    return is_packed(buffer.dtype, buffer.space)
