"""Reads printed kernel IR back."""

from __future__ import annotations

import ast
import re
import textwrap
import warnings
from dataclasses import replace

from kernel_lab import target as targets
from kernel_lab.errors import Error
from kernel_lab.frontend.source import Definition, Listing, at_the_users_line
from kernel_lab.frontend.tiles.expressions import TEXT_NAMES
from kernel_lab.frontend.tiles.kernel import parse_function
from kernel_lab.ir.kernel import Module

MAX_CHARACTERS = 4_000_000
MAX_SYMBOLS = 100_000
"""The most symbols in one statement. Python's parser takes about a kilobyte for each."""
MAX_SYMBOLS_IN_ALL = 750_000
FILE = "IR text"


@at_the_users_line
def parse(text: str) -> Module:
    """Kernel IR from its printed text, at any stage. Nothing in the text is executed."""
    if not isinstance(text, str):
        raise Error(f"kl.parse takes text, such as a stage's .text, not a {type(text).__name__}.")
    if len(text) > MAX_CHARACTERS:
        raise Error(f"The text has {len(text):,} characters. The limit is {MAX_CHARACTERS:,}.")
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    text = textwrap.dedent(text.replace("\xa0", " ").expandtabs(4))
    listing = Listing(FILE, 1, tuple(text.split("\n")))
    match _syntax(text, listing).body:
        case [ast.FunctionDef(decorator_list=[decorator]) as node]:
            options = _options(decorator, listing)
            module, _ = parse_function(Definition(node, listing), TEXT_NAMES, {})
            return replace(module, target=options["target"], index=options["index"])
    raise Error("Kernel IR is one function under @T.kernel, and nothing else.", listing.origin(1))


def _syntax(text: str, listing: Listing) -> ast.Module:
    if text.lstrip().startswith("graph "):
        raise Error("This is graph IR. kl.parse reads the stages from lower_to_loops on.")
    _require_short_statements(listing)
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except SyntaxError as error:
        origin, column = listing.origin(max(error.lineno or 1, 1)), (error.offset or 1) - 1
        raise Error(f"The text is not valid Python: {error.msg}.", origin, column) from None
    except (ValueError, RecursionError, MemoryError):
        raise Error("The text is nested too deeply, or holds something that is not text.") from None


def _require_short_statements(listing: Listing) -> None:
    depth = symbols = in_all = 0
    for number, line in enumerate(listing.lines, 1):
        code = re.sub(r"""'[^']*'|"[^"]*"|#.*""", "", line)
        symbols += (own := sum(map(code.count, ",;+-*/([{.")))
        if (in_all := in_all + own) > MAX_SYMBOLS_IN_ALL:
            raise Error(f"The text has more than {MAX_SYMBOLS_IN_ALL:,} items and operators.")
        depth += sum(map(code.count, "([{")) - sum(map(code.count, ")]}"))
        if symbols > MAX_SYMBOLS:
            cause = f"A statement has more than {MAX_SYMBOLS:,} items and operators."
            raise Error(f"{cause} Pass a large table as an array.", listing.origin(number))
        symbols = symbols if depth > 0 else 0


def _options(decorator: ast.expr, listing: Listing) -> dict[str, str]:
    options = {"target": "", "index": "int32"}
    call = decorator if isinstance(decorator, ast.Call) else ast.Call(decorator, [], [])
    match call:
        case ast.Call(ast.Attribute(ast.Name("T"), "kernel"), [], keywords):
            given = {str(k.arg): getattr(k.value, "value", None) for k in keywords}
            if given.keys() <= options.keys() and given.get("index", "int32") in ("int32", "int64"):
                if "target" in given:
                    targets.named(given["target"])
                return options | {key: str(value) for key, value in given.items()}
    usage = 'The decorator is @T.kernel, with target= and index="int64" as its only options.'
    raise Error(usage, listing.origin(decorator.lineno), decorator.col_offset)
