"""From a whole function of the tile language to a module."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn, get_args

import numpy as np

from kernel_lab.analysis.uniformity import verify_collectives
from kernel_lab.errors import Error, unknown
from kernel_lab.frontend.source import Definition, Listing, definition
from kernel_lab.frontend.specs import Scalar, Spec
from kernel_lab.frontend.tiles.builder import Builder
from kernel_lab.frontend.tiles.expressions import TEXT_NAMES, Frame
from kernel_lab.frontend.tiles.intrinsics import NAMES, Intrinsic, dtype_of
from kernel_lab.frontend.tiles.statements import Parser, outside_of
from kernel_lab.ir import dtypes
from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import all_accesses, written_in
from kernel_lab.ir.expr import Buffer, Expr, Var
from kernel_lab.ir.kernel_verifier import verify_module
from kernel_lab.ir.names import Names, identifier

Params = dict[str, k.Param | Var]
"""A module's parameters, by their names in the Python function."""


@dataclass(frozen=True)
class Annotation:
    """`T.In`, `T.Out` or `T.InOut`, perhaps with `[dtype, shape]`."""

    role: k.Role
    details: tuple[Any, ...] = ()

    def __getitem__(self, details: Any) -> Annotation:
        return Annotation(self.role, details if isinstance(details, tuple) else (details,))


NAMES.update({role: Annotation(role) for role in get_args(k.Role)})


class Kernel:
    """A function in the tile language. Give it to `kl.compile` or `kl.jit`."""

    def __init__(self, function: Callable[..., Any], target: str, index: str) -> None:
        if not inspect.isfunction(function):
            raise Error(f"@T.kernel goes on a function, not on a {type(function).__name__}.")
        functools.update_wrapper(self, function)
        self.function, self.target, self.index = function, target, index
        self.source = definition(function)

    def __call__(self, *args: Any, **named: Any) -> NoReturn:
        raise Error("A tile kernel must be compiled first: kl.compile(kernel, *args)(*args).")

    __getitem__ = __call__  # Triton launches as kernel[grid](...).

    def parse(self, given: Mapping[str, Any]) -> tuple[k.Module, Params]:
        module, params = parse_function(self.source, outside_of(self.function), given)
        return replace(module, target=self.target, index=self.index), params


def kernel(function: Any = None, /, *, target: str = "", index: str = "int32") -> Any:
    """Mark a function as a tile kernel, which says what each block does."""
    if index not in ("int32", "int64"):
        raise unknown("index type", index, ["int32", "int64"])
    if function is None:
        return functools.partial(kernel, target=target, index=index)
    return Kernel(function, target, index)


def parse_function(
    source: Definition, outside: Mapping[str, Any], given: Mapping[str, Any]
) -> tuple[k.Module, Params]:
    """`given` has a spec, a scalar's type or a constant for each unannotated parameter."""
    node, types = source.node, list[Expr]()
    name = identifier(getattr(node, "name", ""), "kernel")
    while True:
        parser = Parser(Builder(Names(), folds=outside is not TEXT_NAMES))
        parser.frame, parser.types = Frame(source.listing, outside), types
        try:
            params, values = _parameters(parser, node, given)
            returned = parser.translate(source, outside, values)
        except RecursionError:
            raise Error(f"{name} is nested too deeply to be parsed.") from None
        if parser.is_settled:
            break
    if returned is not None:
        last = source.listing.origin(node.end_lineno or node.lineno)
        raise Error("A tile kernel returns nothing. It writes into its arguments.", last)
    body = tuple(parser.b.statements)
    written = written_in(body)
    _refuse_lost_results(source, params, {access.buffer for access in all_accesses(body)})
    annotated = {arg.arg for arg in _arguments(node) if _is_annotated(parser, arg)}
    for key, param in params.items():
        if isinstance(param, k.Param) and key not in annotated and param.buffer in written:
            params[key] = replace(param, role="InOut")
    module = k.Module(name, tuple(params.values()), body)
    verify_module(module)
    verify_collectives(module)
    return module, params


def _refuse_lost_results(source: Definition, params: Params, used: set[Buffer]) -> None:
    """`out = tile` gives the name another meaning, and writes nothing."""
    for node in ast.walk(source.node):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            param = params.get(node.id)
            if isinstance(param, k.Param) and param.buffer not in used:
                cause = f"This only renames. To write into the array, assign to {node.id}[:]."
                raise Error(cause, source.listing.origin(node.lineno), node.col_offset)


def _arguments(node: ast.FunctionDef | ast.Lambda) -> list[ast.arg]:
    return [*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs]


def _annotation(parser: Parser, arg: ast.arg) -> Any:
    """Annotations that are not the tile language's, such as `np.ndarray`, mean nothing here."""
    head = arg.annotation.value if isinstance(arg.annotation, ast.Subscript) else arg.annotation
    if arg.annotation and isinstance(head, ast.Attribute) and head.attr in NAMES:
        found = parser.value(arg.annotation)
        return found if isinstance(found, Annotation | Intrinsic) else None
    return None


def _is_annotated(parser: Parser, arg: ast.arg) -> bool:
    return _annotation(parser, arg) is not None


def _parameters(
    parser: Parser, node: ast.FunctionDef | ast.Lambda, given: Mapping[str, Any]
) -> tuple[Params, dict[str, Any]]:
    """The module's parameters, and what each name stands for in the body."""
    if node.args.vararg or node.args.kwarg:
        raise parser.blame(Error("A tile kernel names each of its parameters."), node)
    symbols: dict[str, Var] = {}
    described: dict[str, tuple[Any, k.Role]] = {}
    for arg in _arguments(node):
        try:
            described[arg.arg] = _describe(parser, arg, given, symbols)
        except Error as error:
            raise parser.blame(error, arg) from None  # type: ignore[arg-type]
    specs = [what for what, _ in described.values() if isinstance(what, Spec)]
    if any(spec.dtype == "float64" for spec in specs):
        parser.b.float_type = "float64"
    names = parser.b.names
    for symbol in {var.name for spec in specs for n in spec.extents for var in n.variables}:
        names.fresh(symbol)
    params: Params = {}
    values: dict[str, Any] = dict(symbols)
    for name, (what, role) in described.items():
        if isinstance(what, Spec):
            values[name] = Buffer(names.fresh(name), what.dtype, what.extents)
            params[name] = k.Param(values[name], role, what.aligned)
        elif isinstance(what, Scalar):
            dtype = dtypes.computed_as(what.dtype or parser.b.float_type)
            values[name] = params[name] = names.var(name, dtype)
        else:
            values[name] = what
    return params, values


def _describe(
    parser: Parser, arg: ast.arg, given: Mapping[str, Any], symbols: dict[str, Var]
) -> tuple[Any, k.Role]:
    match _annotation(parser, arg):
        case Intrinsic() as scalar:
            return Scalar(dtype_of(scalar)), "In"
        case Annotation(role, (dtype, tuple(shape), *flags)) if flags in ([], ["unaligned"]):
            extents = tuple(_extent(parser, n, symbols) for n in shape)
            is_aligned = not flags and getattr(given.get(arg.arg), "aligned", True)
            return Spec(extents, dtypes.name_of(dtype_of(dtype)), is_aligned), role
        case Annotation(role, ()) if isinstance(given.get(arg.arg), Spec):
            return given[arg.arg], role
        case None if arg.arg in given:
            return given[arg.arg], "In"
    raise Error(
        f"Nothing says what {arg.arg} is. Give kl.compile an example of it, or annotate it, as in "
        f'{arg.arg}: T.InOut["float32", ("n", 64)].'
    )


def _extent(parser: Parser, extent: Any, symbols: dict[str, Var]) -> Expr:
    """A number, or the text of an expression over named extents."""
    if not isinstance(extent, str):
        if not isinstance(extent, int | np.integer) or extent < 0:
            raise Error(f"An extent is a whole number or a name, not {extent!r}.")
        return parser.b.index(int(extent))
    try:
        tree = ast.parse(extent, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise Error(f"The extent {extent[:40]!r} is not an expression.") from None
    for name in (n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and n.id != "T"):
        symbols.setdefault(name, Var(name))
    inner = Parser(parser.b)
    inner.frame = Frame(Listing("an extent", 1, (extent,)), TEXT_NAMES, [dict(symbols)])
    return parser.b.index(inner.value(tree))
