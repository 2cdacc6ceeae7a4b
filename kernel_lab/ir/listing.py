"""Printed IR, line by line, with the node that each line shows."""

from __future__ import annotations

from typing import NamedTuple

from kernel_lab.errors import Origin
from kernel_lab.ir.graph import Tensor
from kernel_lab.ir.kernel import Stmt


class Line(NamedTuple):
    text: str
    node: Stmt | Tensor | None = None
    source: Origin | None = None
    """The origin of a line that shows no node, as in an operator's body."""

    @property
    def origin(self) -> Origin | None:
        return self.node.origin if self.node else self.source
