"""The segmented graph: each kernel has its own copy of its cone, between reads and writes."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import Any

from kernel_lab.ir import graph as g
from kernel_lab.ir.names import Names
from kernel_lab.passes.graph.segment.cones import SOURCES, Cone, Fusion


def assemble(fusion: Fusion, kernels: list[Cone]) -> g.Graph:
    assembly = _Assembly(fusion)
    made = tuple(assembly.add_kernel(number, cone) for number, cone in enumerate(kernels))
    tensors, results = tuple(assembly.tensors), tuple(assembly.results)
    return replace(fusion.graph, tensors=tensors, results=results, kernels=made)


class _Assembly:
    def __init__(self, fusion: Fusion) -> None:
        self.fusion, self.graph, self.names = fusion, fusion.graph, Names.of(fusion.graph)
        self.tensors: list[g.Tensor] = [t for t in self.graph.tensors if isinstance(t, SOURCES)]
        self.results = list(self.graph.results)
        self._in_memory = {tensor.name: tensor.name for tensor in self.tensors}
        self._placed: set[str] = set()
        self._positions: dict[str, list[int]] = defaultdict(list)
        for position, name in enumerate(self.results):
            self._positions[name].append(position)

    def add_kernel(self, kernel: int, cone: Cone) -> g.KernelSchedule:
        frame = None if self.fusion.streams(cone) else self.fusion.frame(cone)
        used = {*cone.roots, *(x for name in cone.members for x in self.graph[name].operands)}
        local: dict[str, str] = {}
        members = sorted(cone.members, key=self.fusion.order.__getitem__, reverse=True)
        first_users = {x: self.graph[name] for name in members for x in self.graph[name].operands}
        for name in sorted(used, key=self.fusion.order.__getitem__):
            if name not in cone.members:
                array = self._in_memory[name]
                local[name] = self._add(g.Read, name, array, args=(array,), kernel=kernel)
                self._credit_last(first_users.get(name))
                continue
            tensor = self.graph[name]
            arrays = (
                [self._in_memory[tensor.args[0]]] if isinstance(tensor, g.Read | g.Update) else []
            )
            args = *arrays, *(local[operand] for operand in tensor.operands)
            local[name] = self.names.fresh(name) if name in self._placed else name
            self._placed.add(name)
            tensor = replace(tensor, name=local[name], args=args, kernel=kernel, cut="")
            if frame and isinstance(anchor := self.graph[name], g.Anchor):
                self.tensors.append(replace(tensor, domain=frame.of_anchor(anchor)))
                local[name] = self._add(g.Fetch, name, name, args=(tensor.name,), kernel=kernel)
            elif frame and isinstance(tensor, g.LoopWrite):
                self.tensors.append(replace(tensor, domain=frame.of_root(name)))
            else:
                self.tensors.append(tensor)
        for name in cone.roots:
            if isinstance(self.graph[name], g.Scatter | g.LoopWrite):  # These are writes already.
                self._in_memory[name] = local[name]
                continue
            common = {"args": (local[name],), "kernel": kernel}
            common["domain"] = frame and frame.of_root(name)
            for position in self._positions[name]:
                self.results[position] = self._add(g.Write, name, "out", **common)
            if not self._positions[name]:
                self._add(g.Write, name, "tmp", **common)
            self._in_memory.setdefault(name, self.tensors[-1].name)
        return g.KernelSchedule(is_persistent=bool(frame))

    def _credit_last(self, user: g.Tensor | None) -> None:
        """A read belongs to the line that first needs it, though it stems from the array."""
        if user and user.origin and (read := self.tensors[-1]).origin:
            origin = replace(user.origin, nodes=read.origin.nodes)
            self.tensors[-1] = replace(read, origin=origin)

    def _add(self, kind: type[g.Tensor], like: str, name: str, **fields: Any) -> str:
        fields |= self.graph[like].header | {"name": self.names.fresh(name)}
        self.tensors.append(kind(**fields))
        return self.tensors[-1].name
