"""Kernel IR as the tile language."""

from __future__ import annotations

from collections.abc import Iterator

from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import ONE, TRUE, ZERO, Buffer, Const, Expr, Var
from kernel_lab.ir.expr_printer import show, show_element, show_tuple, show_typed
from kernel_lab.ir.layout import show_layout
from kernel_lab.ir.listing import Line
from kernel_lab.ir.operations import COMBINERS
from kernel_lab.ir.operator import Operator, operators_in
from kernel_lab.ir.polynomial import normalize
from kernel_lab.ir.traversal import blocks, statements
from kernel_lab.support.formatting import keywords
from kernel_lab.target import WARP_SIZE

_WIDTH = 100
_INDENT = "    "
_LOOPS = {"serial": "range", "unroll": "T.unroll", "vector": "T.vectorized"}
_ALLOCATORS = {"global": "temporary", "shared": "shared", "fragment": "fragment", "local": "local"}


def module_lines(module: k.Module) -> list[Line]:
    options = [f'target="{module.target}"'] if module.target else []
    options += [f'index="{module.index}"'] if module.index != "int32" else []
    params = [_param(param) for param in module.params]
    head = [f"def {module.name}({', '.join(params)}):"]
    if len(head[0]) > _WIDTH:
        head = [f"def {module.name}(", *(f"{_INDENT}{param}," for param in params), "):"]
    decorator = f"@T.kernel({', '.join(options)})" if options else "@T.kernel"
    defined = (line for op in operators_in(statements(module.body)) for line in op.lines())
    operators = (Line(_INDENT + text, None, origin) for text, origin in defined)
    return [*map(Line, (decorator, *head)), *operators, *_block(module.body, _INDENT)]


def _param(param: k.Param | Var) -> str:
    if isinstance(param, Var):
        return f"{param.name}: T.{param.dtype}"
    shape = [show(n) if isinstance(n, Const) else f'"{show(n)}"' for n in param.buffer.shape]
    unaligned = "" if param.aligned else ', "unaligned"'
    return f'{param.name}: T.{param.role}["{param.buffer.dtype}", {show_tuple(shape)}{unaligned}]'


def _block(body: k.Body, indent: str) -> Iterator[Line]:
    if not body:
        yield Line(f"{indent}pass")
    for stmt in body:
        yield Line(indent + show_statement(stmt), stmt)
        for position, block in enumerate(blocks(stmt)):
            if position and block:
                yield Line(f"{indent}else:", stmt)
            if block or not position:
                yield from _block(block, indent + _INDENT)


def show_statement(stmt: k.Stmt) -> str:
    """A statement's first line."""
    match stmt:
        case k.Let(var, value) if var.mutable:
            return f'{var.name} = T.var({show(value)}, "{var.dtype}")'
        case k.Let(var, value):
            return f"{var.name} = {show_typed(value)}"
        case k.Assign(target, value):
            return f"{target.name} = {show(value)}"
        case k.Assert(condition, message):
            return f"assert {show_typed(condition)}" + (f", {message!r}" if message else "")
        case k.Print(form, values):
            return f"print({form!r}.format({', '.join(map(show_typed, values))}))"
        case k.Alloc(buffer, zeroed, fill):
            return _allocation(buffer, *keywords(zeroed=zeroed, fill=fill))
        case k.Alias(buffer, arena, offset):
            return _allocation(buffer, f"at={arena.name}[{show(offset)}]")
        case k.Store(buffer, indices, value):
            return f"{_element(buffer, indices)} = {show(value)}"
        case k.AsyncMove() | k.LoadMatrices():
            args = [_vector(stmt.source, stmt.source_indices, stmt.lanes)]
            args += [_vector(stmt.buffer, stmt.indices, stmt.lanes)]
            args += [] if stmt.mask is TRUE else [f"mask={show_typed(stmt.mask)}"]
            if isinstance(stmt, k.AsyncMove):
                return f"T.copy_async({', '.join(args)})"
            args += [f"{flag}=True" for flag in ("transposed", "by_columns") if getattr(stmt, flag)]
            return f"T.ldmatrix({', '.join(args)})"
        case k.CommitCopies():
            return "T.commit_copies()"
        case k.WaitCopies(pending):
            return f"T.wait_copies(pending={pending})"
        case k.Mma(left, right, total):
            return f"T.mma({_region(left)}, {_region(right)}, into={_region(total)})"
        case k.Move(buffer, indices, source, source_indices, lanes, mask):
            masked = "" if mask is TRUE else f" if {show_typed(mask)} else 0"
            into = _vector(buffer, indices, lanes)
            return f"{into} = {_vector(source, source_indices, lanes)}{masked}"
        case k.DivideRows(values, divisors):
            return f"T.divide_rows({values.name}, {divisors.name})"
        case k.For(var, stop, _, kind, start, step):
            bounds = [start, stop, step] if step is not ONE else [start, stop][start is ZERO :]
            if stmt.stages > 1:
                return f"for {var.name} in T.pipelined({_list(bounds)}, stages={stmt.stages}):"
            return f"for {var.name} in {_LOOPS[kind]}({_list(bounds)}):"
        case k.While(condition):
            return f"while {show_typed(condition)}:"
        case k.If(condition):
            return f"if {show_typed(condition)}:"
        case k.Grid(variables, extents, threads, _, sync, ordered):
            options = f"threads={threads}" + ("" if sync == "steps" else f', sync="{sync}"')
            options += ", ordered=True" if ordered else ""
            options += f", cluster={stmt.cluster}" if stmt.cluster > 1 else ""
            options += f", name={stmt.name!r}" if stmt.name else ""
            return f"for {_list(variables)} in T.grid({_list(extents)}, {options}):"
        case k.Relaunch(name, reads, writes):
            given = (", ".join(f"({a.name}, {b.name})" for a, b in own) for own in (reads, writes))
            return "T.relaunch({!r}, reads=[{}], writes=[{}])".format(name, *given)
        case k.Forall(variables, extents):
            return f"for {_list(variables)} in T.forall({_list(extents)}):"
        case k.Independent():
            return "with T.independent():"
        case k.Barrier():
            return "T.barrier()"
        case k.Sleep(nanoseconds):
            return f"T.sleep({nanoseconds})"
        case k.WarpBarrier():
            return "T.warp_barrier()"
        case k.Shuffle(var, mode, value, lane, width):
            args = [show_typed(value), *([] if mode == "warp_any" else [show(lane)])]
            args += [f"width={width}"] if width != WARP_SIZE else []
            return f"{var.name} = T.{mode}({', '.join(args)})"
        case k.Atomic(var, op, buffer, indices, value, expected):
            args = [_element(buffer, indices), *(show(x) for x in (expected, value) if x)]
            return f"{f'{var.name} = ' if var else ''}T.atomic_{op}({', '.join(args)})"
        case k.Copy(source, target):
            return f"T.copy({_region(source)}, {_region(target)})"
        case k.Scan(tile, axis, op, exclusive, reverse, carry):
            args = [_arrays(tile), f"axis={axis}", *_operator(op)]
            args += keywords(reverse=reverse, exclusive=exclusive)
            args += [f"carry={_arrays(carry)}"] if carry else []
            return f"T.{'cumsum' if op == 'add' else 'scan'}({', '.join(args)})"
        case k.Reduce(var, op, source, axis, out):
            name, more = (COMBINERS[op], []) if isinstance(op, str) else ("reduce", _operator(op))
            args = [show_typed(source) if isinstance(source, Expr) else _arrays(source)]
            args += [f"axis={axis}", *more, f"out={_arrays(out)}"] if out else []
            return f"{f'{var.name} = ' if var else ''}T.{name}({', '.join(args)})"
        case k.Dot(left, right, total, transposed):
            pairs = zip((left, right), transposed, strict=True)
            factors = (f"{tile.name}.T" if is_turned else tile.name for tile, is_turned in pairs)
            return f"T.dot({', '.join(factors)}, into={total.name})"
        case k.WarpDot(left, right, total):
            return f"T.warp_dot({_region(left)}, {right.name}, into={total.name})"
        case k.LookBack(own, op):
            knobs = {name: getattr(stmt, name) for name in ("window", "delay", "backoff")}
            args = [f"{name}={n}" for name, n in knobs.items() if n != getattr(k.LookBack, name)]
            return f"T.look_back({', '.join([_arrays(own), *_operator(op), *args])})"
        case k.ClusterGather(own, parts):
            return f"T.cluster_gather({own.name}, {parts.name})"
        case k.ThreadScan(values, totals, op, threads, stride, copies, reverse):
            args = [_arrays(values), *([_arrays(totals)] if totals else []), f"threads={threads}"]
            args += keywords(stride=stride > 1 and stride, copies=copies > 1 and copies)
            args += [*_operator(op), *keywords(reverse=reverse)]
            name = f"{'warp' if stmt.is_in_a_warp else 'block'}_{'scan' if totals else 'reduce'}"
            return f"T.{name}({', '.join(args)})"
    raise TypeError(f"{stmt!r} is not a statement")


def _operator(op: str | Operator) -> list[str]:
    return [] if op == "add" else [f"op=T.{op}" if isinstance(op, str) else f"op={op}"]


def _arrays(arrays: k.Several[Buffer] | k.Several[k.Region]) -> str:
    parts: tuple[Buffer | k.Region, ...] = k.components(arrays)
    texts = [x.name if isinstance(x, Buffer) else _region(x) for x in parts]
    return show_tuple(texts) if texts[1:] else texts[0]


def _list(exprs: tuple[Expr, ...] | list[Expr]) -> str:
    return ", ".join(map(show, exprs))


def _allocation(buffer: Buffer, *options: str) -> str:
    args = [show_tuple([show(extent) for extent in buffer.shape]), f'"{buffer.dtype}"']
    args += [f"pad={tuple(buffer.padding)}"] if buffer.padding else []
    args += [f"swizzle={tuple(buffer.swizzle)}"] if buffer.swizzle else []
    if buffer.layout:
        args.append("layout=" + show_tuple([f'"{axis}"' for axis in show_layout(buffer.layout)]))
    return f"{buffer.name} = T.{_ALLOCATORS[buffer.space]}({', '.join([*args, *options])})"


def _element(buffer: Buffer, indices: tuple[Expr, ...]) -> str:
    return show_element(buffer, [show(index) for index in indices])


def _vector(buffer: Buffer, indices: tuple[Expr, ...], lanes: int) -> str:
    *leading, start = indices
    if start.size > 3:
        return f"{show_element(buffer, [*map(show, leading), f'{start}:'])}[:{lanes}]"
    return show_element(buffer, [*map(show, leading), f"{start}:{normalize(start + lanes)}"])


def _region(region: k.Region) -> str:
    if region == k.Region.whole(region.buffer):
        return region.buffer.name
    axes = [f"{a.start}:{a.stop}" if isinstance(a, k.Span) else show(a) for a in region.axes]
    return show_element(region.buffer, axes)
