"""A print as a call of `printf`. The user's text never reaches it as anything but text."""

from __future__ import annotations

from kernel_lab.codegen.cuda.literals import string
from kernel_lab.codegen.expressions import ExpressionPrinter
from kernel_lab.codegen.syntax import LOGIC, UNARY, Code, call
from kernel_lab.ir import formats
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import Expr


def printf(stmt: k.Print, printer: ExpressionPrinter) -> Code:
    form, args, values = "", [], iter(stmt.values)
    for text, spec in formats.pieces(stmt.format + "\n"):
        form += text.replace("%", "%%")
        if spec is not None:
            conversion, arg = _field(spec, next(values), printer)
            form += conversion
            args.append(arg)
    return call("printf", string(form), *args)


def _field(spec: str, value: Expr, printer: ExpressionPrinter) -> tuple[str, str]:
    """The conversion, and an argument of just the type that it reads."""
    code, register = printer.code(value), printer.register(value.dtype)
    if register == "bool" and not spec:
        return "%s", f'{code.within(LOGIC)} ? "True" : "False"'
    parts = formats.SPEC.fullmatch(spec)
    assert parts
    side = "-" if parts["align"] == "<" else ""
    head = f"%{side}{parts['flags']}{parts['width']}{parts['precision']}"
    kind = parts["kind"] or ("g" if register[0] == "f" else "d")
    if kind in "eEfg":
        return head + kind, code.text if register[0] == "f" else f"(double){code.within(UNARY)}"
    kind = "u" if kind == "d" and register[0] == "u" else kind
    if register.endswith("64"):
        return f"{head}ll{kind}", f"(long long){code.within(UNARY)}"
    return head + kind, code.text
