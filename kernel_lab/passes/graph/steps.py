"""For a pass that replaces one tensor by several."""

from __future__ import annotations

from dataclasses import replace

from kernel_lab.ir import graph as g
from kernel_lab.ir.expr import Bitcast, Cast, Const, Expr, Op, Select, Var
from kernel_lab.ir.names import Names


class Steps:
    """Spells expressions out as tensors of one shape. A variable is a tensor's name."""

    def __init__(self, like: g.Tensor, names: Names) -> None:
        self._like, self._names = like, names
        self._known: dict[Expr, str] = {}
        self.made: list[g.Tensor] = []

    def in_its_place(self, expr: Expr) -> list[g.Tensor]:
        """All the steps. The last takes the name of the tensor that is replaced."""
        self.tensor(expr)
        *steps, last = self.made
        return [*steps, replace(last, name=self._like.name, cut=self._like.cut)]

    def tensor(self, expr: Expr) -> str:
        if isinstance(expr, Var):
            return expr.name
        if expr not in self._known:
            args = tuple(map(self.tensor, expr.operands))
            dtype = expr.to if isinstance(expr, Cast) else expr.dtype
            header = self._like.header
            header.update(name=self._names.fresh("part"), dtype=dtype)
            if isinstance(expr, Const):
                self.made.append(g.Full(expr, **header))
            else:
                op = expr.name if isinstance(expr, Op) else _SPELLINGS[type(expr)]
                self.made.append(g.Pointwise(op, args=args, **header))
            self._known[expr] = header["name"]
        return self._known[expr]


_SPELLINGS: dict[type[Expr], str] = {Select: "where", Cast: "astype", Bitcast: "bitcast"}
