"""A builder for passes: it opens loops, and knows the ranges of their indices."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from kernel_lab.analysis.indexing import Indexer
from kernel_lab.analysis.ranges import Scope
from kernel_lab.errors import Origin
from kernel_lab.frontend.tiles.builder import Builder
from kernel_lab.frontend.tiles.bundles import Bundle, each, named
from kernel_lab.ir import kernel as k
from kernel_lab.ir.domain import Domain, Transform
from kernel_lab.ir.expr import ONE, TRUE, ZERO, Buffer, Const, Expr, Load, Space, Var
from kernel_lab.ir.graph import Tensor
from kernel_lab.ir.names import Names

Indices = tuple[Expr, ...]
Around = Callable[[tuple[Var, ...], Indices, k.Body], k.Stmt]


def load_each(buffers: Bundle, indices: Indices) -> Bundle:
    return Bundle(Load(buffer, indices) for buffer in buffers)


class LoopBuilder(Builder):
    """An axis of one element gets no loop, and the index 0."""

    def __init__(self, names: Names, scope: Scope) -> None:
        super().__init__(names)
        self.scope = scope
        self._bound: dict[Expr, Var] = {}
        self.instead: dict[Transform, Transform] = {}
        """Transforms that come to simpler ones within the loops that are open."""

    @contextmanager
    def _within(self, variables: Sequence[Var], extents: Indices) -> Iterator[list[k.Stmt]]:
        outer = self.scope, self._bound, self.instead
        self.scope, self._bound = self.scope.copy(), self._bound.copy()
        self.instead = self.instead.copy()
        for var, extent in zip(variables, extents, strict=True):
            self.scope.count(var, extent)
        with self.block(*variables) as body:
            yield body
        self.scope, self._bound, self.instead = outer

    @contextmanager
    def _parallel(
        self,
        names: Sequence[str],
        extents: Sequence[Expr],
        around: Around,
        kept: Sequence[bool] = (),
    ) -> Iterator[Indices]:
        sizes = [self.scope.simplify(extent) for extent in extents]
        needed = (n for n, size in enumerate(sizes) if size is not ONE or any(kept[n : n + 1]))
        used = {n: self.names.var(names[n]) for n in needed}
        variables = tuple(used.values()) or (self.names.var("_"),)
        sides = tuple(sizes[n] for n in used) or (ONE,)
        with self._within(variables, sides) as body:
            yield tuple(used.get(n, ZERO) for n in range(len(sizes)))
        self.emit(around(variables, sides, tuple(body)))

    def grid(
        self, names: Sequence[str], extents: Sequence[Expr], threads: int, **how: Any
    ) -> AbstractContextManager[Indices]:
        def around(variables: tuple[Var, ...], sides: Indices, body: k.Body) -> k.Stmt:
            return k.Grid(variables, sides, threads, body, **{"sync": "shared", **how})

        return self._parallel(names, extents, around)

    def forall(
        self, names: Sequence[str], extents: Sequence[Expr], kept: Sequence[bool] = ()
    ) -> AbstractContextManager[Indices]:
        return self._parallel(names, extents, k.Forall, kept)

    @contextmanager
    def loop(
        self,
        name: str,
        extent: Expr,
        kind: k.LoopKind = "serial",
        start: Expr = ZERO,
        stages: int = 1,
    ) -> Iterator[Expr]:
        if (extent := self.scope.simplify(extent)) is ONE and start is ZERO:
            yield ZERO
            return
        with self._within([var := self.names.var(name)], (extent,)) as body:
            yield var
        self.emit(k.For(var, extent, tuple(body), kind, start, stages=stages))

    @contextmanager
    def loops(
        self, names: Sequence[str], extents: Sequence[Expr], kind: k.LoopKind
    ) -> Iterator[Indices]:
        with ExitStack() as nest:
            pairs = zip(names, extents, strict=True)
            yield tuple(nest.enter_context(self.loop(*pair, kind)) for pair in pairs)

    @contextmanager
    def guarded(self, condition: Expr) -> Iterator[None]:
        if (condition := self.scope.simplify(condition)) is TRUE:
            yield
            return
        with self._within((), ()) as body:
            self.scope.assume(condition)
            yield
        self.emit(k.If(condition, tuple(body)))

    @contextmanager
    def on_behalf_of(self, tensors: Iterable[Tensor]) -> Iterator[None]:
        outer, self.origin = self.origin, Origin.merged(t.origin for t in tensors) or self.origin
        yield
        self.origin = outer

    def comment(self, text: str) -> None:
        """Begin a phase, which the emitted source will have this comment for."""
        self.origin = self.origin and replace(self.origin, comment=text)

    def allocate(
        self,
        name: str,
        dtype: str,
        shape: Sequence[Expr],
        space: Space,
        layout: Domain | None = None,
        fill: Expr | None = None,
    ) -> Buffer:
        buffer = Buffer(self.names.fresh(name), dtype, tuple(shape) or (ONE,), space, layout=layout)
        self.emit(k.Alloc(buffer, fill=fill))
        return buffer

    # The same for each component of a bundle

    def allocate_each(self, name: str, dtypes: Bundle, *how: Any) -> Bundle:
        return Bundle(each(self.allocate, named(name, dtypes), dtypes, *how))

    def let_each(self, name: str, values: Bundle, mutable: bool = False) -> Bundle:
        return Bundle(each(self.let, named(name, values), values, mutable))

    def assign_each(self, targets: Bundle, values: Bundle) -> None:
        each(self.emit, each(k.Assign, targets, values))

    def store_each(self, buffers: Bundle, indices: Indices, values: Bundle) -> None:
        each(self.emit, each(k.Store, buffers, indices, values))

    def copy_each(self, sources: Bundle, targets: Bundle) -> None:
        each(self.emit, each(k.Copy.whole, sources, targets))

    # Indices

    def named(self, name: str, value: Expr) -> Any:
        """For a template: a name for an index or a condition, or its value if that is constant."""
        value = self.scope.simplify(value)
        if isinstance(value, Const):
            return value.value
        return self.let(name, value) if value.operands else value

    def indexer(self, loops: Indices) -> Indexer:
        return Indexer(loops, self.scope, self.bind, self.instead)

    def bind(self, expr: Expr) -> Var:
        """A name for an index or a guard. One that is already in scope is used again."""
        if expr not in self._bound:
            self._bound[expr] = self.let("inside" if expr.dtype == "bool" else "index", expr)
        return self._bound[expr]
