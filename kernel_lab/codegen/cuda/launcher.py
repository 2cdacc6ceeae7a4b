"""A module's host code as the body of a C++ function: checks, temporaries and launches."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import groupby

from kernel_lab.analysis.launches import unknowable_size
from kernel_lab.codegen.cuda.host import HostPrinter
from kernel_lab.codegen.cuda.interface import Interface, alignment
from kernel_lab.codegen.cuda.literals import string
from kernel_lab.codegen.source import Kernel, Source
from kernel_lab.codegen.syntax import PRODUCT, Code, call
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import INDEX
from kernel_lab.ir.expr import (
    THREAD,
    TRUE,
    ZERO,
    Buffer,
    Const,
    Expr,
    Var,
    all_of,
    apply,
    ceildiv,
    product,
)
from kernel_lab.ir.polynomial import normalize
from kernel_lab.ir.traversal import bound_in, find_all, grids, loads, substitute
from kernel_lab.target import VECTOR_BYTES, Target

_GAP = " "
"""A line that `Draft` keeps, and that ends up empty."""


class LauncherPrinter(HostPrinter):
    """Prints the C++ that does what `analysis.launches.plan` and the CUDA runtime do in Python."""

    def __init__(self, interface: Interface, source: Source, target: Target) -> None:
        self.interface, self._source = interface, source
        super().__init__(interface.module, target)
        self._named = {grid.name: grid for grid in grids(self.module)}
        self._kernels = dict(zip(map(id, grids(self.module)), source.kernels, strict=True))
        self._pointers: dict[str, str] = {}
        """Each array as the kernels take it."""
        self.relied_on: list[str] = []
        """The conditions on the arguments that have been printed."""

    def reserves(self, name: str) -> bool:
        return super().reserves(name) or any(name == own.name for own in self._source.kernels)

    def body(self, in_the_file: Mapping[Buffer, str]) -> tuple[list[str], set[str]]:
        """The lines, and the names that they use. `in_the_file` has the `__device__` arrays."""
        facts, bindings, temporaries, rest = _hoisted(self.module)
        self._check_extents()
        self.relied_on += [self.code(fact.condition).text for fact in facts]
        self.sequence(facts)
        self._check_sizes()
        self._check_pointers()
        self.draft.add(_GAP)
        self.sequence(bindings)
        for buffer, symbol in in_the_file.items():
            name = self._pointers[buffer.name] = self.names.of(buffer.name)
            self.draft.add(f"{self.type(buffer.dtype)}* {name};")
            self.draft.add(f"TRY(cudaGetSymbolAddress((void**)&{name}, {symbol}));")
        buffers = {param.name: param.buffer for param in self.module.arrays}
        results = {name: buffers[result] for name, result in self.interface.updates.items()}
        self.sequence((*temporaries, *map(k.Alloc, results.values())))
        self.draft.add(_GAP)
        self.sequence(rest)
        for name, result in results.items():
            copy = self.names.of(name), self._pointers[result.name], self._bytes(result)
            self.add_call(
                "TRY(cudaMemcpyAsync(", [*copy, "cudaMemcpyDeviceToDevice", "stream"], "));"
            )
        self.draft.add("return cudaSuccess;")
        lines, used = self.draft.finish()
        return [line.text.rstrip() for line in lines], used

    # Checks

    def _check_extents(self) -> None:
        interface = self.interface
        for extent in interface.extents:
            self._rely_on(
                all_of([extent >= interface.least(extent), extent <= interface.max_elements])
            )
        for extent in interface.extents:
            if interface.is_traced and not interface.least(extent):
                self.draft.add(f"if ({self.code(extent)} == 0) return cudaSuccess;")
                self.facts.learn(k.Assert(extent >= 1))
        for scalar in interface.scalars:
            if scalar.dtype == INDEX and interface.module.index == "int32":
                self._rely_on(all_of([scalar > -(2**31), scalar < 2**31]))

    def _check_sizes(self) -> None:
        self._require_shapes(param.buffer for param in self.interface.arrays)
        conditions = []
        for shape in self.interface.shapes:
            named = sorted(
                self.code(extent).within(PRODUCT) for extent in shape if extent.variables
            )
            fixed = product(extent for extent in shape if not extent.variables)
            if normalize(product(shape)) not in self.interface.extents:
                # The product of several extents could overflow an integer.
                size = " * ".join([f"{self.code(fixed)}.0", *named])
                conditions.append(f"{size} <= {self.interface.max_elements}")
        for condition in dict.fromkeys(conditions):
            self.relied_on.append(condition)
            self.draft.add(f"REQUIRE({condition});")

    def _check_pointers(self) -> None:
        rows = []
        for param in self.interface.arrays:
            name, is_written = self.names.of(param.name), param.role != "In"
            fields = name, self._bytes(param.buffer), alignment(param), str(is_written).lower()
            rows.append(f"{{{', '.join(map(str, fields))}}}")
            dtype, const = param.buffer.dtype, "" if is_written else "const "
            needs_cast = dtype in ("int64", "uint64", "float16", "bfloat16")
            cast = f"({const}{self.type(dtype)}*)" if needs_cast else ""
            self._pointers[param.name] = cast + name
        self.add_call("REQUIRE(are_usable({", rows, "}));")

    def _rely_on(self, condition: Expr) -> None:
        self.relied_on.append(self.code(condition).text)
        self.statement(k.Assert(condition))

    def _require_shapes(self, buffers: Iterable[Buffer]) -> None:
        for extent in (extent for buffer in buffers for extent in buffer.shape):
            if not self.facts.never_negative(extent):
                self.statement(k.Assert(extent >= 0))

    # Statements

    def sequence(self, body: k.Body) -> None:
        for kind, run in groupby(body, type):
            if kind is k.Alloc:
                self._allocate_together(find_all(run, k.Alloc))
            else:
                super().sequence(tuple(run))

    def statement(self, stmt: k.Stmt) -> None:
        match stmt:
            case k.Assert(condition, message):
                comment = f"  // {string(message)}" if message else ""
                self.draft.add(f"REQUIRE({self.code(condition)});{comment}")
                self.facts.learn(stmt)
            case k.For(step=step) if not isinstance(step, Const):
                self.statement(k.Assert(apply("not_equal", step, 0)))
                self.for_loop(stmt)
            case k.Grid():
                self._launch_unless_empty(stmt, {})
            case k.Relaunch(name):
                self._launch_unless_empty(self._named[name], stmt.arrays)
            case _:
                super().statement(stmt)

    def _allocate_together(self, allocs: list[k.Alloc]) -> None:
        """The zeroed ones come first, so that one memset clears them all."""
        self._require_shapes(alloc.buffer for alloc in allocs)
        sizes = {
            alloc: self.temporary(
                f"{alloc.buffer.name}_bytes", call("padded", self._bytes(alloc.buffer))
            )
            for alloc in sorted(allocs, key=lambda alloc: not alloc.zeroed)
        }
        total = " + ".join(map(str, sizes.values()))
        zeroed = " + ".join(str(size) for alloc, size in sizes.items() if alloc.zeroed)
        workspace = self.names.local("workspace")
        self.draft.add(f"Workspace {workspace}{{stream}};")
        self.add_call(
            f"TRY({workspace}.allocate(", [total, f"/*zeroed_bytes=*/{zeroed or 0}"], "));"
        )
        for alloc, size in sizes.items():
            name = self._pointers[alloc.buffer.name] = self.names.declare(alloc.buffer.name)
            taken = f"{workspace}.take<{self._stored(alloc.buffer.dtype)}>({size});"
            self.draft.add(f"auto* const {name} = {taken}", name, if_unused=taken)

    def _launch_unless_empty(self, grid: k.Grid, arrays: Mapping[Buffer, Buffer]) -> None:
        doubtful = (n > 0 for n in grid.extents if not self.facts.never_negative(n - 1))
        if (has_blocks := all_of(doubtful)) is TRUE:
            self._launch(grid, arrays)
        else:
            with self.braces(self.head("if", self.code(has_blocks))):
                self._launch(grid, arrays)

    def _launch(self, grid: k.Grid, arrays: Mapping[Buffer, Buffer]) -> None:
        kernel = self._kernels[id(grid)]
        *offsets, shared_bytes = self._lay_out(grid, kernel)
        if kernel.dynamic:
            self.draft.add(f"TRY(allow_shared({kernel.name}, {shared_bytes}));")
        blocks = self.code(product(grid.extents))
        args = [self._pointers[arrays.get(buffer, buffer).name] for buffer in kernel.buffers]
        args += [str(value) for value in (*map(self.code, kernel.scalars), *offsets)]
        how = kernel.name, blocks, grid.threads, shared_bytes, "stream"
        self.add_call("TRY(enqueue(", [*how, *args], "));")

    def _lay_out(self, grid: k.Grid, kernel: Kernel) -> list[Code]:
        """Where each buffer in dynamic shared memory ends, which is where the next one starts."""
        allocs = {s.buffer: s for s in find_all(grid.body, k.Alloc)}
        names = [*filter(None, kernel.dynamic.values()), "shared_bytes"]
        ends: list[Code] = []
        for buffer, name in zip(kernel.dynamic, names, strict=False):
            outside = _seen_from_the_host(allocs[buffer], grid)
            self._require_shapes([outside])
            size = self.code(ceildiv(outside.length * buffer.itemsize, VECTOR_BYTES) * VECTOR_BYTES)
            ends.append(self.temporary(name, Code(f"{ends[-1]} + {size}") if ends else size))
        return ends or [self.code(ZERO)]

    def _stored(self, dtype: str) -> str:
        return self.type(self.interface.module.storable(dtype))

    def _bytes(self, buffer: Buffer) -> Code:
        return self.code(normalize(buffer.length * buffer.itemsize))


def _hoisted(module: k.Module) -> tuple[tuple[k.Assert, ...], k.Body, k.Body, k.Body]:
    """Facts, bindings and temporaries that follow from the arguments alone, and then the rest.

    Moved to the top, they refuse a call before its first launch, and share one allocation.
    """
    arguments = {*module.symbols, *module.params}
    known = set(arguments)
    facts, temporaries = list[k.Assert](), list[k.Alloc]()
    bindings, rest = list[k.Stmt](), list[k.Stmt]()
    for stmt in module.body:
        match stmt:
            case k.Assert(condition) if condition.variables <= arguments:
                facts.append(stmt)
            case k.Assert(condition) if condition.variables <= known:
                bindings.append(stmt)
            case k.Let(var, value) if var.is_pure and value.variables <= known:
                known.add(var)
                bindings.append(stmt)
            case k.Alloc(buffer) if buffer.length.variables <= known:
                temporaries.append(stmt)
            case _:
                rest.append(stmt)
    return tuple(facts), tuple(bindings), tuple(temporaries), tuple(rest)


def _seen_from_the_host(alloc: k.Alloc, grid: k.Grid) -> Buffer:
    """A shared buffer, with the grid's own bindings in its shape written out."""
    definitions: dict[Var, Expr] = {}
    for stmt in grid.body:
        if isinstance(stmt, k.Let) and stmt.var.is_pure:
            definitions[stmt.var] = substitute(stmt.value, definitions)
    shape = tuple(substitute(extent, definitions) for extent in alloc.buffer.shape)
    buffer = replace(alloc.buffer, shape=shape)
    inside = {THREAD, *bound_in([grid])}
    if any(loads(buffer.length)) or buffer.length.variables & inside:
        raise unknowable_size(alloc)
    return buffer
