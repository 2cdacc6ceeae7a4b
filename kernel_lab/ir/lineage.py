"""Which statements and tensors of the stage before each one was made from.

A pass hands a node's origin on to whatever replaces the node. So if each origin knows whose it is,
a new node finds its parent there, and no pass has to keep that record.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from kernel_lab.errors import Origin
from kernel_lab.ir.graph import Graph
from kernel_lab.ir.kernel import Module, Stmt
from kernel_lab.ir.traversal import blocks


def mark_lineage(ir: Graph | Module) -> None:
    """Give each new node an origin of its own. Origins are no part of the IR's value."""
    _mark(ir.tensors if isinstance(ir, Graph) else ir.body)


def _mark(nodes: Iterable[Any]) -> None:
    for node in nodes:
        if (inherited := node.origin) is not None:
            if inherited.nodes == (own := (id(node),)):
                continue  # The node is from an earlier stage, and so is all that it holds.
            # Every pass comes here for every node, and `replace` would take five times as long.
            origin = vars(node)["origin"] = object.__new__(Origin)
            vars(origin).update(vars(inherited), nodes=own, parents=inherited.nodes)
        for block in blocks(node) if isinstance(node, Stmt) else ():
            _mark(block)
