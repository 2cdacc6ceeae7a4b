"""Where each tensor is, as a function of its kernel's loops."""

from __future__ import annotations

from kernel_lab.analysis.indexing import Indexer, Position
from kernel_lab.analysis.ranges import Scope
from kernel_lab.ir import graph as g
from kernel_lab.ir.domain import Axes, Domain, Merge
from kernel_lab.ir.expr import Expr, Var, linearize
from kernel_lab.ir.polynomial import Polynomial
from kernel_lab.ir.traversal import substitute


class Positions:
    """Composes a domain's transforms into one index map and one guard, so as to compare them.

    Compared by their lists of transforms, 24 chained rotations would need 2^25 clones.
    """

    def __init__(self, graph: g.Graph) -> None:
        self._scope = Scope.of(graph)
        self._indexers: dict[Axes, tuple[Indexer, Scope]] = {}
        self._names: dict[Expr, Var] = {}
        self._loops: dict[Var, int] = {}

    def loop(self, position: int) -> Var:
        self._loops[var := Var(f"loop {position}")] = position
        return var

    def scope(self, loops: Axes) -> Scope:
        return self._for(loops)[1]

    def __call__(self, domain: Domain) -> Position:
        return self._for(domain.loops)[0](domain)

    def in_memory(self, tensor: g.Tensor, domain: Domain) -> tuple[Expr, ...]:
        """The indices into the array that is read or written. A gather's operands stay unknown."""
        indices = self(domain).indices
        if isinstance(tensor, g.Read) and tensor.at:
            return substitute(tensor.at, tensor.meanings(indices, ()))
        return indices

    def _variables(self, *exprs: Expr) -> set[Var]:
        """The variables in these, also those inside subexpressions that `_name` has abbreviated."""
        found = {var for expr in exprs for var in expr.variables}
        for expr, name in reversed(self._names.items()):
            if name in found:
                found |= expr.variables
        return found

    def loops_in(self, *indices: Expr) -> list[int]:
        """The positions of the loops that these depend on."""
        return sorted(self._loops[var] for var in self._variables(*indices) if var in self._loops)

    def loops_along(self, domain: Domain, axes: tuple[int, ...]) -> list[int]:
        """The positions of the loops that were made from these axes."""
        return self.loops_in(*(self(domain).indices[axis] for axis in axes))

    def by_speed(self, domain: Domain) -> list[int]:
        """The loops that move through a tensor's memory, from the one with the smallest steps."""
        found: list[int] = []
        indices = self(domain).indices
        if any(isinstance(step, Merge) for step in domain.transforms):
            # The quotients and remainders of a merge may add up to a plain offset again.
            offset = self.scope(domain.loops).simplify(
                linearize(indices, (n for n, _ in domain.axes))
            )
            is_plain = all(
                type(x) is Var for monomial, _ in Polynomial.of(offset) for x in monomial
            )
            indices = (offset,) if is_plain else indices
        for index in reversed(indices):
            for monomial, _ in sorted(Polynomial.of(index), key=lambda t: (len(t[0]), abs(t[1]))):
                found += reversed(self.loops_in(*monomial))
        return list(dict.fromkeys(found))

    def _for(self, loops: Axes) -> tuple[Indexer, Scope]:
        if loops not in self._indexers:
            scope = self._scope.copy()
            variables = [self.loop(position) for position in range(len(loops))]
            for var, axis in zip(variables, loops, strict=True):
                scope.count(var, axis.extent)
            indices = [scope.simplify(var) for var in variables]
            self._indexers[loops] = Indexer(indices, scope, name=self._name), scope
        return self._indexers[loops]

    def _name(self, expr: Expr) -> Var:
        return self._names.setdefault(expr, Var(f"part {len(self._names)}", expr.dtype))
