"""A program's launches, as a list to read or as a launcher in C++."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kernel_lab.analysis.launches import plan
from kernel_lab.analysis.overflow import overflows
from kernel_lab.codegen.cuda.export import export
from kernel_lab.codegen.cuda.interface import Interface
from kernel_lab.driver import specialization
from kernel_lab.driver.compilation import Compilation
from kernel_lab.errors import Error
from kernel_lab.frontend.specs import MAX_ELEMENTS
from kernel_lab.ir import kernel as k
from kernel_lab.ir.evaluate import extents
from kernel_lab.ir.expr import Expr, Var
from kernel_lab.ir.graph import Graph
from kernel_lab.runtime.cuda_calls import prepare

Shapes = Sequence[tuple[Expr, ...]]


class Launch(NamedTuple):
    name: str
    """The kernel's, in the source."""
    blocks: int
    threads: int
    shared_bytes: int


def launches_of(compiled: Compilation, scalars: Mapping[str, Any]) -> list[Launch]:
    kernels = compiled.emitted.kernels
    return [
        Launch(kernels[one.number].name, one.blocks, one.grid.threads, one.shared_bytes)
        for one in plan(compiled.module, scalars, compiled.target).launches
    ]


def as_cuda_file(compiled: Compilation) -> str:
    module, target, ir = compiled.module, compiled.target, compiled.translation.ir
    if target.kind != "cuda":
        raise Error(
            f"export writes CUDA, and this was compiled for {target}. Compile it with "
            "target='cuda', which needs no GPU. prog.source has the WGSL."
        )
    if not module.symbols and module.params == module.arrays:
        prepare(module, compiled.emitted, {}, target)  # Raises if no call could be launched.
    sized = ((shape, _variables(shape)) for shape in specialization.indexed_shapes(ir))
    shapes = tuple(shape for shape, named in sized if named and named <= {*ir.symbols})
    limit = MAX_ELEMENTS if module.index == "int64" else _narrow_limit(ir, shapes)
    results = [param.name for param in module.arrays if param.role != "In"]
    changed = compiled.translation.updates.items()
    updates = {name: results[position] for name, position in changed if results[position] != name}
    interface = Interface(module, compiled.captured, updates, isinstance(ir, Graph), shapes, limit)
    return export(interface, target)


def _variables(shape: tuple[Expr, ...]) -> set[Var]:
    return {var for extent in shape for var in extent.variables}


def _narrow_limit(ir: Graph | k.Module, shapes: Shapes) -> int:
    """The elements up to which 32-bit indices will do.

    A call from Python would get a specialization with wider ones. A tile kernel may need that
    early, as `i * 40503` does. An index grows with the extents, so it is largest at a corner of
    the region that a limit allows.
    """
    limits = [*(2**bits for bits in range(31)), specialization.MAX_32_BIT_ELEMENTS]
    if isinstance(ir, Graph) or not ir.symbols:
        return limits[-1]

    def is_too_high(limit: int) -> bool:
        orders = itertools.islice(itertools.permutations(ir.symbols), math.factorial(4))
        corners = {frozenset(_corner(order, shapes, limit).items()) for order in orders}
        return any(overflows(ir, dict(corner)) for corner in corners)

    return limits[max(bisect.bisect(limits, False, key=is_too_high) - 1, 0)]


def _corner(order: Sequence[Var], shapes: Shapes, limit: int) -> dict[str, int]:
    """Each extent in turn grows for as long as no shape has more than `limit` elements."""
    values = {var.name: 1 for var in order}

    def largest_growth(name: str) -> int:
        def size(value: int) -> int:
            return max(math.prod(extents(shape, values | {name: value})) for shape in shapes)

        return bisect.bisect(range(2, limit + 1), limit, key=size)

    for var in order:
        values[var.name] += largest_growth(var.name)
    return values
