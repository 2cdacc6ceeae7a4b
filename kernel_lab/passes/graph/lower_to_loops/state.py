"""Scans or reductions that are computed together, as one operator on one state."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from kernel_lab.frontend.tiles.bundles import Bundle
from kernel_lab.ir import graph as g
from kernel_lab.ir.expr import Expr, apply
from kernel_lab.ir.names import OperatorNames
from kernel_lab.ir.operator import Operator, side_by_side
from kernel_lab.templates.combiner import Combiner


class State:
    """Independent reductions go side by side, so that their threads meet only once."""

    def __init__(self, graph: g.Graph, anchors: Sequence[g.Anchor], names: OperatorNames) -> None:
        parts = {g.work_of(anchor): anchor for anchor in anchors}
        self.args: list[str] = []
        self.anchors: list[g.Anchor] = []
        """For each of `args`, an anchor that takes it as an operand."""
        self._starts: dict[object, int] = {}
        for work, anchor in parts.items():
            self._starts[work] = len(self.args)
            self.args += anchor.args
            self.anchors += [anchor] * len(anchor.args)
        op = anchors[0].op
        if len(parts) > 1:
            operators = [Operator.of(anchor.op, anchor.dtype) for anchor in parts.values()]
            name = "_and_".join(dict.fromkeys(part.name for part in operators))
            op = names.named(side_by_side(f"each_{name}", operators))
        self.op = Combiner(op, (graph[name].dtype for name in self.args))

    def operands(self, values: Mapping[str, Expr]) -> Bundle:
        return Bundle(values[name] for name in self.args)

    def position(self, anchor: g.Anchor) -> int:
        return self._starts[g.work_of(anchor)] + anchor.component

    def result(self, anchor: g.Anchor, values: Sequence[Expr]) -> Expr:
        """NumPy reduces from the identity, which makes a sum of negative zeros positive."""
        value = values[self.position(anchor)]
        return (
            apply("add", 0, value) if type(anchor) is g.Reduction and anchor.op == "add" else value
        )
