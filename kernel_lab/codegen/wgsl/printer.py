"""Statements and kernels in WGSL."""

from __future__ import annotations

from dataclasses import replace
from itertools import combinations_with_replacement

from kernel_lab.analysis.survey import Survey
from kernel_lab.analysis.uniformity import Uniformity
from kernel_lab.codegen.draft import INDENT
from kernel_lab.codegen.limits import check_grid, not_lowered
from kernel_lab.codegen.registers import is_one_register
from kernel_lab.codegen.source import Kernel, Source
from kernel_lab.codegen.syntax import Code, binary, call, unary
from kernel_lab.codegen.wgsl.expressions import (
    Place,
    WgslExpressions,
    as_bits,
    from_bits,
    needs_statements,
    offset_of,
)
from kernel_lab.codegen.wgsl.infinities import Infinities
from kernel_lab.codegen.wgsl.memory import MemoryUse, holds_pairs
from kernel_lab.codegen.wgsl.packing import groups_of, pack
from kernel_lab.errors import Error
from kernel_lab.ir import dtypes
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import BOOL, FLOATS, HALVES, INDEX
from kernel_lab.ir.expr import (
    FALSE,
    TRUE,
    ZERO,
    Buffer,
    Cast,
    Const,
    Expr,
    Load,
    Var,
    cast,
    product,
    static,
)
from kernel_lab.ir.listing import Line
from kernel_lab.ir.traversal import find_all
from kernel_lab.target import VECTOR_BYTES, Target

MAX_UNROLLED = 256
"""The most copies of one statement that unrolling may make."""

_LANES = "xyzw"
_COMBINERS = {"max": "maximum", "min": "minimum"}


class WgslPrinter(WgslExpressions):
    """A kernel's buffers are bound in order in group 0, and then a uniform with its scalars."""

    def __init__(self, module: k.Module, target: Target) -> None:
        super().__init__(module, target)
        self.group, self._groups, self._lane = map(self.names.fresh, ("group", "groups", "lane"))
        self.infinities = Infinities(module)
        types = {b: self.stored_type(b) for b in self.arrays if b is not self.report.buffer}
        self._packs = tuple(pack(it, self.names.fresh) for it in groups_of(module, types, target))
        packed = {member for it in self._packs for member in it.starts}
        for stmt in find_all(module.body, k.Relaunch):
            if any(a is not b and {a, b} & packed for a, b in stmt.arrays.items()):
                cause = "A grid whose arrays share a binding cannot be launched on other arrays."
                raise Error(f"{cause} Leave share_kernels out of the pipeline.", stmt.origin)

    def source(self) -> Source:
        return replace(
            super().source(), packs=self._packs, part_bytes=self.target.max_binding_bytes
        )

    # Kernels

    def kernel(self, name: str) -> tuple[Kernel, list[Line]]:
        self.constants, self._copies = {}, 1
        self._outside = self.facts
        self._needs_storage_barriers: bool | None = None
        roots = self._place_arrays()
        self._workgroup: dict[Buffer, k.Alloc] = {}
        self._provable: Uniformity | None = None
        self._agreed = ""
        self._number_threads()
        self.sequence(self.grid.body)
        self.epilogue()
        body, used, scalars = self.finish()

        bound = [
            (x, own) for x in roots if self.places[x].name in used for own in self.places[x].names
        ]
        buffers = tuple(buffer for buffer, _ in bound)
        head = [self._binding(number, *binding) for number, binding in enumerate(bound)]
        fields = self._uniform(len(buffers), scalars, head)
        lines, overrides = self._workgroup_memory(used)
        if self._agreed:
            head.append(f"var<workgroup> {self._agreed}: {self.register(INDEX)};")
        built_ins = {
            self.group: "@builtin(workgroup_id) {}: vec3<u32>",
            self._groups: "@builtin(num_workgroups) {}: vec3<u32>",
            self._lane: "@builtin(local_invocation_index) {}: u32",
        }
        params = [text.format(param) for param, text in built_ins.items() if param in used]
        entry = [f"@compute @workgroup_size({self.grid.threads})", f"fn {name}("]
        entry += [*(f"{INDENT}{param}," for param in params), ") {", *fields]
        lines = [*self._lines(head), *lines, Line(""), *self._lines(entry), *body]
        return Kernel(name, buffers, self.written, scalars, overrides), lines + self._lines(["}"])

    def _place_arrays(self) -> list[Buffer]:
        """Say where each array is and how it is held, and give what may be bound."""
        memory = self.memory = MemoryUse(self.grid, self._packs)
        # Many threads may set one flag, and WGSL allows that only of atomics.
        memory.atomic.add(self.report.buffer)
        # Only integers can be atomic.
        infinite = filter(self.may_be_infinite, memory.read | memory.written)
        self.as_integers = memory.atomic | set(map(memory.root, infinite))
        roots = list(dict.fromkeys(map(memory.root, self.arrays)))
        self.places = {root: Place(self._global(root.name)) for root in roots}
        whole = memory.atomic | {packed.buffer for packed in self._packs}
        parts = {
            root: self.target.parts(
                static(root.length), dtypes.stored_size(root.dtype, self.target)
            )
            for root in roots
            if root not in whole and (root in memory.read or root in memory.written)
        }
        # With too few bindings all stay whole, which an adapter with larger ones can still run.
        used = set(map(memory.root, memory.read | memory.written))
        has_a_report = bool(find_all(self.grid.body, k.Assert))
        if sum(parts.get(root, 1) for root in used) + has_a_report <= self.target.max_buffers:
            for root, count in parts.items():
                more = tuple(self.names.fresh(f"{root.name}_part") for _ in range(1, count))
                self.places[root] = self.places[root]._replace(more=more)
        for packed in self._packs:
            if not self.written.isdisjoint(packed.starts):
                self.written |= {packed.buffer, *packed.starts}
            for member, start in packed.starts.items():
                code = self.code(start // memory.lanes(member))
                named = self.temporary(f"{member.name}_start", code)
                self.places[member] = self.places[packed.buffer]._replace(start=named)
        return roots

    def epilogue(self) -> None:
        """A place for the runtime to add its own lines."""

    def _lines(self, texts: list[str]) -> list[Line]:
        return [Line(text, self.grid) for text in texts]

    def _global(self, name: str) -> str:
        """Each kernel declares its own bindings, because their types depend on its accesses."""
        return self.names.of(name) if self.has_one_grid else self.names.fresh(name + self.numbering)

    def _number_threads(self) -> None:
        index, count = self.register(INDEX), product(self.grid.extents)
        lane = self.convert(Code(self._lane), "u32", index)
        group = self.convert(Code(f"{self.group}.x"), "u32", index)
        self.draft.add(f"let {self.thread} = {lane};", self.thread)
        if (static(count) or self.target.max_grid_side + 1) <= self.target.max_grid_side:
            self.bind_grid_variables(group)
            return
        # Blocks that exceed one dimension's limit are launched in two. The surplus returns.
        flat = f"{self.group}.y * {self._groups}.x + {self.group}.x"
        number = self.bind_grid_variables(self.convert(Code(flat), "u32", index))
        with self.braces(f"if {binary(number, '>=', self.code(count))}"):
            self.draft.add("return;")

    def _binding(self, number: int, buffer: Buffer, name: str) -> str:
        access = "read_write" if buffer in self.written else "read"
        array = f"{name}: array<{self._element_type(buffer)}>"
        return f"@group(0) @binding({number}) var<storage, {access}> {array};"

    def _element_type(self, buffer: Buffer) -> str:
        lanes, word = self.memory.lanes(buffer), self.declared_type(buffer)
        if self.is_atomic(buffer):
            return f"atomic<{word}>"
        return f"vec{lanes}<{word}>" if lanes > 1 else word

    def _uniform(self, number: int, scalars: tuple[Var, ...], head: list[str]) -> list[str]:
        """Adds the declarations to `head`, and gives the lines that unpack the fields."""
        if not scalars:
            return []
        struct, uniform = (self.names.fresh(n + self.numbering) for n in ("Scalars", "scalars"))
        fields, unpacking = [], []
        for var in scalars:
            name, is_bool = self.names.of(var.name), var.dtype == BOOL
            fields.append(f"{name}: {'u32' if is_bool else self.register(var.dtype)}")
            unpacking.append(f"{INDENT}let {name} = {uniform}.{name}{' != 0u' if is_bool else ''};")
        head.insert(0, f"struct {struct} {{ {', '.join(fields)} }}")
        head.append(f"@group(0) @binding({number}) var<uniform> {uniform}: {struct};")
        return unpacking

    def _workgroup_memory(self, used: set[str]) -> tuple[list[Line], dict[Buffer, str]]:
        lines, overrides = [], {}
        for buffer, stmt in self._workgroup.items():
            if (name := self.places[buffer].name) in used:
                length = str(static(buffer.length) or 1)
                if buffer.length.variables:
                    length = overrides[buffer] = self.names.fresh(f"{name}_length")
                    lines.append(Line(f"override {length}: u32 = 1u;", stmt))
                array = f"array<{self._element_type(buffer)}, {length}>"
                lines.append(Line(f"var<workgroup> {name}: {array};", stmt))
        return lines, overrides

    # Control

    def declaration(self, name: str, dtype: str, mutable: bool) -> str:
        return f"{'var' if mutable else 'let'} {name}"

    def head(self, keyword: str, condition: Code) -> str:
        return f"{keyword} {condition}"

    def statement(self, stmt: k.Stmt) -> None:
        match stmt:
            case k.Let(var, value) if not var.mutable and self._is_unrolled_constant(value):
                self.constants[var] = self.folded(value)
            case k.Assign(target, value):
                self.draft.add(f"{self.held(target, target)} = {self.held(value, target)};")
            case _:
                super().statement(stmt)

    def bind(self, var: Var, value: Code, if_unused: str = "") -> None:
        if self.may_be_infinite(var):
            value = as_bits(value, self.register(var.dtype))
        super().bind(var, value, if_unused)

    def _is_unrolled_constant(self, value: Expr) -> bool:
        is_known = bool(value.variables) and self.constants.keys() >= value.variables
        return is_known and value.is_pure and isinstance(self.folded(value), Const)

    def sequence(self, body: k.Body) -> None:
        outer, self.constants = self.constants, dict(self.constants)
        super().sequence(body)
        self.constants = outer

    def branch(self, stmt: k.If) -> None:
        if (condition := self.folded(stmt.condition)) in (TRUE, FALSE):
            self.block(stmt, 0 if condition is TRUE else 1)
        elif self._must_agree(stmt):
            super().branch(replace(stmt, condition=self._uniformly(stmt.condition)))
        else:
            super().branch(stmt)

    def for_loop(self, stmt: k.For) -> None:
        """WGSL has no hint to unroll, so the printer does it, and local indices are constants."""
        start, stop, step = map(static, (stmt.start, stmt.stop, stmt.step))
        trips = range(start or 0, stop or 0, step or 1)
        if stmt.kind == "serial" or self._copies * len(trips) > MAX_UNROLLED:
            super().for_loop(self._with_uniform_bounds(stmt) if self._must_agree(stmt) else stmt)
            return
        constants, copies = self.constants, self._copies
        self._copies *= len(trips)
        for value in trips:
            self.constants = {**constants, stmt.var: Const(value)}
            self.block(stmt)
        self.constants, self._copies = constants, copies

    def while_loop(self, stmt: k.While) -> None:
        must_agree = self._must_agree(stmt)
        if not (must_agree or needs_statements(stmt.condition)):
            super().while_loop(stmt)
            return
        with self.braces("loop"):
            condition = self._uniformly(stmt.condition) if must_agree else stmt.condition
            with self.braces(f"if {unary('!', self.code(condition))}"):
                self.draft.add("break;")
            self.block(stmt)

    # WGSL wants a proof that all threads reach a barrier, and trusts no value from memory that
    # the kernel writes. So one thread publishes such a value through workgroupUniformLoad.

    def _must_agree(self, stmt: k.Stmt) -> bool:
        if not find_all([stmt], k.Barrier):
            return False
        if not self._provable:
            shared = {buffer for buffer in self.memory.read if buffer.space == "shared"}
            self._provable = Uniformity(self.grid, distrusted=self.written | shared)
        return self._provable.is_varying(stmt)

    def _uniformly(self, value: Expr) -> Expr:
        """A name for `value` as thread 0 has it."""
        if not self._agreed:
            self._agreed = self.names.fresh(f"agreed{self.numbering}")
            check_grid(self.grid, self.target, more_shared=VECTOR_BYTES)
        with self.braces(f"if {self._lane} == 0u"):
            self.draft.add(f"{self._agreed} = {self.code(cast(value, INDEX))};")
        name = Var(self.names.fresh("uniform_value"))
        self.bind(name, call("workgroupUniformLoad", f"&{self._agreed}"))
        return cast(name, value.dtype)

    def _with_uniform_bounds(self, loop: k.For) -> k.For:
        bounds = (loop.start, loop.stop, loop.step)
        start, stop, step = (b if isinstance(b, Const) else self._uniformly(b) for b in bounds)
        return replace(loop, start=start, stop=stop, step=step)

    # Memory

    def allocate(self, stmt: k.Alloc) -> None:
        buffer = stmt.buffer
        if buffer.space == "local":
            name = self.names.declare(buffer.name)
            self.places[buffer] = Place(name)
            kind = self.declared_type(buffer)
            array = f"array<{kind}, {static(buffer.length) or 1}>"
            self.draft.add(f"var {name}: {kind if is_one_register(buffer) else array};", name)
        elif buffer not in self._workgroup:
            is_taken = any(other.name == buffer.name for other in self.places)
            is_taken |= self.names.is_declared(buffer.name)
            spell = self.names.fresh if is_taken else self._global
            self.places[buffer] = Place(spell(buffer.name))
            self._workgroup[buffer] = stmt

    def alias(self, stmt: k.Alias) -> None:
        if self.stored_type(stmt.buffer) != self.stored_type(stmt.arena):
            raise self.refusal(
                f"WGSL cannot keep {stmt.buffer.dtype} in an arena of {stmt.arena.dtype}. "
                "Compile from a stage before merge_shared, which then makes one arena per dtype."
            )
        place, name = self.places[stmt.arena], f"{stmt.buffer.name}_start"
        if stmt.offset is not ZERO:
            start = self.temporary(name, self.position(stmt.arena, stmt.offset))
            place = place._replace(start=start)
        self.places[stmt.buffer] = place

    def store(self, stmt: k.Store) -> None:
        dtype, value = stmt.buffer.dtype, self.code(stmt.value)
        match stmt.value:
            case _ if dtype == BOOL:
                value = call("u32", value)
            case Cast(_, source) | Load(Buffer(_, source)) if source == dtype:
                pass
            case _ if dtype in HALVES and self.may_be_infinite(stmt.buffer):
                rounded = call(f"round_to_{dtype}", value)
                value = from_bits(call("unless_infinite", as_bits(value, "f32"), rounded), "f32")
            case _ if dtype in HALVES:
                value = call(f"round_to_{dtype}", value)
        write = self.write_half if holds_pairs(stmt.buffer) else self.write
        write(stmt.buffer, offset_of(stmt.buffer, stmt.indices), value)

    def move(self, stmt: k.Move) -> None:
        if self.folded(stmt.mask) is TRUE:
            self._move_lanes(stmt)
            return
        with self.braces(f"if {self.code(stmt.mask)}"):
            self._move_lanes(stmt)
        with self.braces("else"):
            zero = self.code(Const(0, "uint32" if stmt.buffer.dtype == BOOL else stmt.buffer.dtype))
            self._write_lanes(stmt, [zero] * stmt.lanes)

    def _move_lanes(self, stmt: k.Move) -> None:
        source, offset = stmt.source, self.folded(offset_of(stmt.source, stmt.source_indices))
        each = 1 + holds_pairs(source)
        if self.memory.lanes(source) == 1:
            values = [self.read(source, offset // each + n) for n in range(stmt.lanes // each)]
            if holds_pairs(source):
                values = [self.temporary("pair", word) for word in values]
        else:
            vector = self.temporary("lanes", self.fetch(source, offset // stmt.lanes))
            lanes = (Code(f"{vector}.{lane}") for lane in _LANES[: stmt.lanes // each])
            values = [self.from_memory(source, lane) for lane in lanes]
        if holds_pairs(source):
            halves = (half for word in values for half in (word, binary(word, ">>", Code("16u"))))
            values = [call(f"from_{source.dtype}", half) for half in halves]
        self._write_lanes(stmt, values)

    def _write_lanes(self, stmt: k.Move, values: list[Code]) -> None:
        target, offset = stmt.buffer, self.folded(offset_of(stmt.buffer, stmt.indices))
        if holds_pairs(target):
            pairs = zip(values[::2], values[1::2], strict=True)
            values = [call(f"pack_{target.dtype}", *pair) for pair in pairs]
        if self.memory.lanes(target) > 1:
            vector = call(f"vec{len(values)}", *(self.to_memory(target, x) for x in values))
            self.assign(target, offset // stmt.lanes, vector)
            return
        for n, value in enumerate(values):
            self.write(target, offset // (1 + holds_pairs(target)) + n, value)

    # Between threads

    def barrier(self, stmt: k.Barrier | k.WarpBarrier) -> None:
        if isinstance(stmt, k.WarpBarrier):
            raise not_lowered("T.warp_barrier", "lower_shuffles", stmt)
        if self._needs_storage_barriers is None:
            self._needs_storage_barriers = self._threads_meet_in_arrays()
        if self._needs_storage_barriers:
            self.draft.add("storageBarrier();")
        self.draft.add("workgroupBarrier();")

    def _threads_meet_in_arrays(self) -> bool:
        """`workgroupBarrier` orders only workgroup memory, and two writes need an order too."""
        if any(buffer.space == "global" for buffer in self.memory.written & self.memory.read):
            return True
        writes = list(Survey(self.grid, self._outside.scope(), ("global",)).within(self.grid))
        return any(a.clashes(b) for a, b in combinations_with_replacement(writes, 2))

    def print(self, stmt: k.Print) -> None:
        self.draft.add("// A print is left out here. WGSL has none.")

    def shuffle(self, stmt: k.Shuffle) -> None:
        raise not_lowered(f"T.{stmt.mode}", "lower_shuffles", stmt)

    def atomic(self, stmt: k.Atomic) -> None:
        buffer, offset = stmt.buffer, stmt.buffer.offset(stmt.indices)
        if stmt.value is None:
            if stmt.var:
                self.bind(stmt.var, self.read(buffer, offset))
            return
        value = self.code(stmt.value)
        if stmt.op == "store":
            self.write(buffer, offset, value)
        elif stmt.op == "cas" or (buffer.dtype in FLOATS and stmt.op != "exchange"):
            self._compare_and_swap(stmt, self.element(buffer, offset), value)
        else:
            element, operand = self.element(buffer, offset), self.to_memory(buffer, value)
            update = call(f"atomic{stmt.op.title()}", f"&{element}", operand)
            if stmt.var:
                self.bind(stmt.var, self.from_memory(buffer, update), if_unused=f"{update};")
            else:
                self.draft.add(f"{update};")

    def _compare_and_swap(self, stmt: k.Atomic, element: Code, value: Code) -> None:
        """WGSL has no float atomics, and only a compare-and-swap that may fail for no reason."""
        buffer, cell = stmt.buffer, self.temporary("cell", Code(f"&{element}"))
        operand = after = self.temporary("operand", self.to_memory(buffer, value))
        seen = Code(self.names.local("seen"))
        before, start = self.from_memory(buffer, seen), call("atomicLoad", cell)
        if stmt.expected:
            start = self.to_memory(buffer, self.code(stmt.expected))
        elif stmt.op in _COMBINERS:
            after = call(f"{_COMBINERS[stmt.op]}_bits_{self.stored_type(buffer)}", seen, operand)
        else:
            after = self.to_memory(buffer, binary(before, "+", self.from_memory(buffer, operand)))
        self.draft.add(f"var {seen} = {start};")
        with self.braces("loop"):
            swap = call("atomicCompareExchangeWeak", cell, seen, after)
            attempt = self.temporary("attempt", swap)
            is_done = f"{attempt}.exchanged"
            if stmt.expected:
                differs = f"{attempt}.old_value != {seen}"
                is_done = self.temporary("done", Code(f"{is_done} || {differs}"), BOOL).text
            self.draft.add(f"{seen} = {attempt}.old_value;")
            with self.braces(f"if {is_done}"):
                self.draft.add("break;")
        if stmt.var:
            self.bind(stmt.var, before)
