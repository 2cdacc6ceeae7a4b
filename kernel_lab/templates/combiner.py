"""The operator of a scan or a reduction, as templates use it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernel_lab.ir import dtypes, operations
from kernel_lab.ir.expr import Const, Expr, apply, select

Value = Any
"""What a name in the tile language stands for: a number, known now or only at run time."""
Array = Any
"""The same for a buffer, or a part of one."""


@dataclass(frozen=True)
class Combiner:
    name: str
    stored: str
    """The dtype that memory holds the values in."""

    @property
    def dtype(self) -> str:
        return dtypes.computed_as(self.stored)

    @property
    def combine(self) -> Any:
        return getattr(np, self.name)

    @property
    def neutral(self) -> Value:
        return Const(operations.neutral(self.name, self.dtype), self.dtype)

    @property
    def identity(self) -> Value:
        return Const(operations.identity(self.name, self.dtype), self.dtype)

    def starting(self, position: Expr, length: Expr, reverse: bool, value: Expr) -> Expr:
        """An element of an exclusive scan. A sum starts with 0.0, but is computed from -0.0."""
        if self.identity is self.neutral:
            return value
        return select(apply("equal", position, length - 1 if reverse else 0), self.identity, value)
