"""CUDA C++ for sm_75 and later. It includes no header, so NVRTC needs none and starts at once."""

from __future__ import annotations

from kernel_lab.analysis.uniformity import Uniformity
from kernel_lab.codegen import reserved
from kernel_lab.codegen.cuda.printf import printf
from kernel_lab.codegen.draft import INDENT
from kernel_lab.codegen.library import Library
from kernel_lab.codegen.limits import shared_buffers
from kernel_lab.codegen.printer import Printer
from kernel_lab.codegen.registers import is_one_register, width
from kernel_lab.codegen.source import Kernel
from kernel_lab.codegen.syntax import LOGIC, TERNARY, UNARY, Code, call, unary
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import HALVES, INDEX
from kernel_lab.ir.expr import (
    ONE,
    TRUE,
    ZERO,
    Buffer,
    Cast,
    Const,
    Expr,
    Load,
    Op,
    Select,
    product,
    static,
)
from kernel_lab.ir.listing import Line
from kernel_lab.ir.operations import OPERATIONS
from kernel_lab.ir.polynomial import Polynomial
from kernel_lab.ir.traversal import statements
from kernel_lab.support.integers import round_up
from kernel_lab.target import VECTOR_BYTES, WARP_SIZE

STATIC_SHARED_BYTES = 48 * 1024
"""More shared memory than this must be dynamic, and the launch must opt in to it."""
UNBOUNDED_THREADS = 256
"""A block of up to this many threads always fits a multiprocessor's 65,536 registers."""
LEAST_BOUND = 512
"""Under a lower bound ptxas has finer steps of occupancy in reach, and spills for the next one."""

_TYPES = {
    "bool": "bool",
    "i32": "int",
    "u32": "unsigned",
    "i64": "long long",
    "u64": "unsigned long long",
    "f32": "float",
    "f64": "double",
}
_SMALL_TYPES = {
    "int8": "signed char",
    "uint8": "unsigned char",
    "int16": "short",
    "uint16": "unsigned short",
    "float16": "Float16",
    "bfloat16": "BFloat16",
}
_VECTORS = {2: "unsigned short", 4: "unsigned", 8: "uint2", 16: "uint4"}
_ATOMICS = {
    "add": "atomicAdd",
    "max": "atomicMax",
    "min": "atomicMin",
    "exchange": "atomicExch",
    "cas": "atomicCAS",
}
_SHUFFLES = {
    "shuffle": "__shfl_sync",
    "shuffle_up": "__shfl_up_sync",
    "shuffle_down": "__shfl_down_sync",
    "shuffle_xor": "__shfl_xor_sync",
}


def aligned(size: int) -> int:
    """The bytes of a shared buffer, rounded up so that the next one is aligned for any vector."""
    return round_up(size, VECTOR_BYTES)


class CudaPrinter(Printer):
    library = Library("cuda", "cuh", _TYPES)
    suffixes = {"i32": "", "u32": "u", "i64": "LL", "u64": "ULL", "f32": "f", "f64": ""}  # noqa: RUF012
    built_ins = {name: row.c for name, row in OPERATIONS.items()}  # noqa: RUF012
    unroll_hint = "#pragma unroll"

    def reserves(self, name: str) -> bool:
        return name in reserved.CUDA or bool(reserved.CUDA_MACROS.fullmatch(name))

    def type(self, dtype: str) -> str:
        return _SMALL_TYPES.get(dtype) or _TYPES[self.register(dtype)]

    # Kernels

    def kernel(self, name: str) -> tuple[Kernel, list[Line]]:
        index = self.declaration(self.thread, INDEX, mutable=False)
        self.draft.add(f"{index} = threadIdx.x;", self.thread)
        self.bind_grid_variables(Code("blockIdx.x"))
        self._uniformity: Uniformity | None = None
        self._offsets = self._lay_out_shared()
        self.sequence(self.grid.body)
        body, used, scalars = self.finish()

        buffers = tuple(buffer for buffer in self.arrays if self.names.of(buffer.name) in used)
        ordering = (k.Barrier, k.WarpBarrier, k.Atomic)
        exchanges = any(isinstance(stmt, ordering) for stmt in statements(self.grid.body))
        params = [self._pointer(buffer, exchanges) for buffer in buffers]
        params += [f"{self.type(var.dtype)} {self.names.of(var.name)}" for var in scalars]
        params += [f"int {offset}" for offset in self._offsets.values() if offset]
        self.used.update(self.type(buffer.dtype) for buffer in buffers)
        head = ['extern "C" __global__ void']
        # With __launch_bounds__, ptxas may spill to raise occupancy, so only large blocks get it.
        if self.grid.threads > UNBOUNDED_THREADS:
            head[0] += f" __launch_bounds__({max(self.grid.threads, LEAST_BOUND)})"
        if self.grid.cluster > 1:
            head[0] += f" __cluster_dims__({self.grid.cluster}, 1, 1)"
        head.append(f"{name}({', '.join(params)}) {{")
        if len(head[-1]) > 100:
            head[-1:] = (f"{name}(\n{INDENT}" + f",\n{INDENT}".join(params) + "\n) {",)
        lines = [Line(text, self.grid) for text in "\n".join(head).splitlines()]
        kernel = Kernel(name, buffers, self.written, scalars, self._offsets)
        return kernel, [*lines, *body, Line("}", self.grid)]

    def _pointer(self, buffer: Buffer, exchanges: bool) -> str:
        element, name = self.type(buffer.dtype), self.names.of(buffer.name)
        if buffer not in self.written:
            return f"const {element}* __restrict__ {name}"
        # __restrict__ would let the compiler carry an access across a barrier or an atomic.
        return f"{element}* {name}" if exchanges else f"{element}* __restrict__ {name}"

    def _lay_out_shared(self) -> dict[Buffer, str]:
        """If shared memory is dynamic, each buffer but the first has its offset passed in."""
        buffers = shared_buffers(self.grid)
        if not any(buffer.length.variables for buffer in buffers):
            sizes = (aligned((static(b.length) or 0) * b.itemsize) for b in buffers)
            if sum(sizes) <= STATIC_SHARED_BYTES:
                return {}
        self._pool = self.names.local("dynamic_shared")
        self.draft.add(f"extern __shared__ __align__(16) unsigned char {self._pool}[];", self._pool)
        return {buffers[0]: ""} | {b: self.names.local(f"{b.name}_offset") for b in buffers[1:]}

    # Statements

    def declaration(self, name: str, dtype: str, mutable: bool) -> str:
        return f"{'' if mutable else 'const '}{self.type(dtype)} {name}"

    def allocate(self, stmt: k.Alloc) -> None:
        buffer = stmt.buffer
        if buffer in self._offsets:
            offset = self._offsets[buffer]
            self._view(buffer, f"&{self._pool}[{offset}]" if offset else self._pool, "uint8")
            return
        name = self.names.declare(buffer.name)
        length = "" if is_one_register(buffer) else f"[{static(buffer.length) or 1}]"
        array = f"{self.type(buffer.dtype)} {name}{length}"
        if buffer.space == "shared":
            array = f"__shared__ __align__(16) {array}"
        self.draft.add(f"{array} = {{}};" if stmt.zeroed else f"{array};", name)

    def alias(self, stmt: k.Alias) -> None:
        self._view(stmt.buffer, f"&{self._element(stmt.arena, (stmt.offset,))}", stmt.arena.dtype)

    def _view(self, buffer: Buffer, address: str, dtype: str) -> None:
        name, pointer = self.names.declare(buffer.name), f"{self.type(buffer.dtype)}*"
        cast = "" if buffer.dtype == dtype else f"({pointer})"
        self.draft.add(f"{pointer} const {name} = {cast}{address};", name)

    def store(self, stmt: k.Store) -> None:
        value, dtype = stmt.value, stmt.buffer.dtype
        if dtype not in HALVES:
            stored = self.code(value)
        elif isinstance(value, Load) and value.buffer.dtype == dtype:
            stored = self._element(value.buffer, value.indices)
        else:
            if isinstance(value, Cast) and value.to == dtype and value.value.dtype == "float32":
                value = value.value
            stored = call(f"to_{dtype}", self.code(value))
        self.draft.add(f"{self._element(stmt.buffer, stmt.indices)} = {stored};")

    def move(self, stmt: k.Move) -> None:
        """Locals are packed by value. A pointer cast could force them out of their registers."""
        dtype = stmt.buffer.dtype
        itemsize = width(self.register(dtype)) // 8 if dtype == INDEX else stmt.buffer.itemsize
        vector = _VECTORS[stmt.lanes * itemsize]
        target = self._element(stmt.buffer, stmt.indices)
        source = self._element(stmt.source, stmt.source_indices)
        is_local = stmt.source.space == "local"
        bits = f"pack<{vector}>(&{source})" if is_local else f"*(const {vector}*)&{source}"
        if isinstance(stmt, k.LoadMatrices):
            bits = self._matrices(stmt)
        if isinstance(stmt, k.AsyncMove):
            mask = "" if stmt.mask is TRUE else f", {self.code(stmt.mask)}"
            self.draft.add(f"copy_async<{stmt.lanes * itemsize}>(&{target}, &{source}{mask});")
            return
        if stmt.mask is not TRUE:
            zero = "0" if "unsigned" in vector else f"{vector}{{}}"
            bits = f"{self.code(stmt.mask).within(LOGIC)} ? {bits} : {zero}"
        if stmt.buffer.space == "local":
            unpack = "unpack_bfloat16" if dtype == "bfloat16" else "unpack"
            self.draft.add(f"{unpack}<{vector}>(&{target}, {bits});")
        else:
            self.draft.add(f"*({vector}*)&{target} = {bits};")

    def _matrices(self, stmt: k.LoadMatrices) -> str:
        """A ring's stage is added last, so that ptxas folds it into the instruction."""
        tile, stage = stmt.source, Polynomial()
        offset, size = Polynomial.of(tile.offset(stmt.source_indices)), product(tile.shape[1:])
        if len(tile.shape) > 2 and static(size):
            stage, offset = offset.factor(Polynomial.of(size))
        args = [f"&{self._element(tile, (offset.expr(),))}"]
        args += [] if stage.is_zero else [self.code(stage.expr() * (size * tile.itemsize)).text]
        loaded = call("load_transposed_matrices" if stmt.transposed else "load_matrices", *args)
        return (call("by_columns", loaded) if stmt.by_columns else loaded).text

    def statement(self, stmt: k.Stmt) -> None:
        match stmt:
            case k.ClusterGather(own, parts):
                sizes = f"{self.grid.cluster}, {static(own.length)}, {self.grid.threads}"
                tiles = ", ".join(self.names.of(tile.name) for tile in (own, parts))
                self.draft.add(f"cluster_gather<{sizes}>({tiles});")
            case k.Mma(left, right, total):
                rows = (total, ZERO), (total, ONE), (left, ZERO), (left, ONE), (right, ZERO)
                starts = (f"&{self._element(x.buffer, x.at((n, ZERO, ZERO)))}" for x, n in rows)
                self.draft.add(f"{call(f'mma_{left.buffer.dtype}', *starts)};")
            case k.DivideRows():
                self._divide_rows(stmt)
            case k.Sleep(nanoseconds):
                self.draft.add(f"__nanosleep({nanoseconds});")
            case k.CommitCopies():
                self.draft.add("commit_copies();")
            case k.WaitCopies(pending):
                self.draft.add(f"wait_copies<{pending}>();")
            case _:
                super().statement(stmt)

    def _divide_rows(self, stmt: k.DivideRows) -> None:
        rows, count = stmt.values.shape
        for row in map(Const, range(static(rows) or 0)):
            values, divisor = self._element(stmt.values, (row, ZERO)), Load(stmt.divisors, (row,))
            self.draft.add(f"divide_row<{count}>(&{values}, {self.code(divisor)});")

    def barrier(self, stmt: k.Barrier | k.WarpBarrier) -> None:
        self.draft.add("__syncthreads();" if isinstance(stmt, k.Barrier) else "__syncwarp();")

    def print(self, stmt: k.Print) -> None:
        self.draft.add(f"{printf(stmt, self)};")

    def shuffle(self, stmt: k.Shuffle) -> None:
        value, lanes = self.code(stmt.value), "0xffffffff"
        if stmt.width < WARP_SIZE:
            self._uniformity = self._uniformity or Uniformity(self.grid, per_warp=True)
            if self._uniformity.is_divergent(stmt):
                # Other groups of the warp may have taken another path, and would never arrive.
                lanes = f"lane_group({stmt.width})"
        if stmt.mode != "warp_any":
            widths = [str(stmt.width)] if stmt.width < WARP_SIZE else []
            result = call(_SHUFFLES[stmt.mode], lanes, value, self.code(stmt.lane), *widths)
        else:
            result = call("__any_sync", lanes, value)
        self.bind(stmt.var, result)

    def atomic(self, stmt: k.Atomic) -> None:
        helper = f"atomic_{stmt.op}_{self.register(stmt.buffer.dtype)}"
        args = [f"&{self._element(stmt.buffer, stmt.indices)}"]
        args += [self.code(operand).text for operand in (stmt.expected, stmt.value) if operand]
        update = call(helper if helper in self.library else _ATOMICS[stmt.op], *args)
        if stmt.var:
            self.bind(stmt.var, update, if_unused=f"{update};")
        else:
            self.draft.add(f"{update};")

    # Expressions

    def rounded(self, value: Expr) -> Code:
        """Only a plain product is ever contracted, and only into a plain sum."""
        match value:
            case Op("multiply", factors):
                intrinsic = "__fmul_rn" if value.dtype == "float32" else "__dmul_rn"
                return call(intrinsic, *map(self.code, factors))
            case Op("add" | "subtract" as name, (Op("multiply", (a, b)), c)):
                addend = self.rounded(c) if name == "add" else unary("-", self.rounded(c))
                return call("fma", self.code(a), self.code(b), addend)
            case Op("add" | "subtract" as name, (c, Op("multiply", (a, b)))):
                return call("fma", self.code(a if name == "add" else -a), *map(self.code, (b, c)))
        return self.code(value)

    def select(self, expr: Select) -> Code:
        condition, then, otherwise = map(self.code, expr.operands)
        return Code(f"{condition.within(LOGIC)} ? {then.within(LOGIC)} : {otherwise}", TERNARY)

    def load(self, expr: Load) -> Code:
        element = self._element(expr.buffer, expr.indices)
        dtype = expr.buffer.dtype
        return call(f"from_{dtype}", element) if dtype in HALVES else element

    def _element(self, buffer: Buffer, indices: tuple[Expr, ...]) -> Code:
        name = self.names.of(buffer.name)
        return Code(
            name if is_one_register(buffer) else f"{name}[{self.code(buffer.offset(indices))}]"
        )

    def convert(self, value: Code, source: str, to: str) -> Code:
        return Code(f"({_TYPES[to]}){value.within(UNARY)}", UNARY)

    def bitcast(self, value: Code, to: str) -> Code:
        return call(f"bit_cast<{_TYPES[to]}>", value)

    def wrap(self, value: Code, dtype: str) -> Code:
        return Code(f"({_SMALL_TYPES[dtype]}){value.within(UNARY)}", UNARY)
