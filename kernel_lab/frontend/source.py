"""Finds the Python behind a function or a call, in files and in notebook cells."""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
import os
import sys
import sysconfig
from collections.abc import Callable, Container
from dataclasses import replace
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from kernel_lab.errors import OUR_BUG, Error, Origin, first_line, hide_private_classes
from kernel_lab.support.display import shell
from kernel_lab.support.installation import PACKAGE

_LIBRARIES = (f"{PACKAGE}{os.sep}", f"{Path(np.__file__).parent}{os.sep}")
_PYTORCH = f"-packages{os.sep}torch{os.sep}"
_STANDARD_LIBRARY = f"{sysconfig.get_path('stdlib')}{os.sep}"
# The benchmarks' programs are written as a user would write them, and are shown like a user's.
_WORKLOADS = str(PACKAGE / "bench" / "workloads.py")

F = TypeVar("F", bound=Callable[..., Any])


class Listing(NamedTuple):
    file: str
    first_line: int
    lines: tuple[str, ...]

    def origin(self, line: int) -> Origin:
        position = line - self.first_line
        return Origin(self.file, line, self.lines[position] if position < len(self.lines) else "")


class Definition(NamedTuple):
    node: ast.FunctionDef | ast.Lambda
    listing: Listing


def definition(function: Callable[..., Any]) -> Definition:
    code = function.__code__
    linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    candidates = [n for n in _functions(text).get(code.co_firstlineno, []) if _matches(n, code)]
    if not candidates:
        raise Error(
            f"The source of {function.__name__} cannot be found, and the tile language is parsed "
            "from source. Define it in a file or a notebook cell, or give its text to kl.parse."
        )
    node = candidates[-1]
    lines = text.split("\n")[code.co_firstlineno - 1 : node.end_lineno]
    return Definition(node, Listing(_label(code.co_filename), code.co_firstlineno, tuple(lines)))


def listing_of(function: Any) -> Listing | None:
    while isinstance(function, functools.partial):
        function = function.func
    try:
        function = inspect.unwrap(function)
        is_worth_showing = is_the_users(function.__code__.co_filename)
        return definition(function).listing if is_worth_showing else None
    except (Error, AttributeError):
        return None


def callers_line() -> Origin | None:
    """The innermost line of the user's code that is running."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not is_the_users(frame.f_code.co_filename):
        frame = frame.f_back
    if frame is None:
        return None
    origin, callers = line_at(frame.f_code.co_filename, frame.f_lineno), []
    while frame.f_back and is_the_users(frame.f_back.f_code.co_filename):
        frame = frame.f_back
        callers.append((_label(frame.f_code.co_filename), frame.f_lineno))
    return replace(origin, callers=tuple(dict.fromkeys(callers))) if callers else origin


def at_the_users_line(function: F) -> F:
    """Decorates the package's entry points, so that each error names the user's line.

    A refusal that is about no line of the program is about the line that called. Any other
    exception that passed through none of the user's code is a bug of ours.
    """

    @functools.wraps(function)
    def located(*args: Any, **named: Any) -> Any:
        try:
            return function(*args, **named)
        except MemoryError as error:
            cause = f"This machine has too little memory. {first_line(error)}"
            raise Error(cause, callers_line()) from None
        except RecursionError as error:
            cause = "Something here contains itself, as a dict can, or is nested too deeply."
            raise Error(cause, raising_line(error) or callers_line()) from None
        except Error as error:
            error.origin = error.origin if error.origin and error.origin.file else callers_line()
            hide_private_classes(error)
            raise
        except Exception as error:
            # With no frame below this one, the arguments did not fit the function's signature.
            has_started = error.__traceback__ and error.__traceback__.tb_next
            is_ours = has_started and not isinstance(error, OSError | Warning)
            if is_ours and not raising_line(error) and not hasattr(error, "__notes__"):
                error.add_note(OUR_BUG)
            raise

    return cast(F, located)


def raising_line(error: BaseException) -> Origin | None:
    """The innermost line of the user's code that an exception passed through."""
    found, entry = None, error.__traceback__
    while entry:
        if is_the_users(file := entry.tb_frame.f_code.co_filename):
            here = line_at(file, entry.tb_lineno)
            # Generated code, such as a dataclass's, has no line to quote.
            found = here if here.text or not found else found
        entry = entry.tb_next
    return found


def is_the_users(file: str) -> bool:
    if file.startswith((_STANDARD_LIBRARY, "<frozen ")) and "-packages" not in file:
        return False
    is_library = file.startswith(_LIBRARIES) or file.endswith(".pyx") or _PYTORCH in file
    return file == _WORKLOADS or not is_library


def is_own(file: str, module: str, packages: Container[str]) -> bool:
    """Whether code is the user's, or that of one of these installed packages."""
    return is_the_users(file) and ("-packages" not in file or module.partition(".")[0] in packages)


def line_at(file: str, line: int) -> Origin:
    return Origin(_label(file), line, linecache.getline(file, line).rstrip())


def _label(file: str) -> str:
    """`In[4]` for a notebook cell, whose file name would mean nothing to its author."""
    cell = shell() and shell().compile.format_code_name(file)
    return str(cell[1]) if cell else file


@functools.lru_cache(maxsize=64)
def _functions(text: str) -> dict[int, list[ast.FunctionDef | ast.Lambda]]:
    """The functions in a file, by their first line."""
    found: dict[int, list[ast.FunctionDef | ast.Lambda]] = {}
    try:
        tree = ast.parse(text)
    except SyntaxError:
        return found
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first = (*getattr(node, "decorator_list", ()), node)[0]
            found.setdefault(first.lineno, []).append(node)
    return found


def _matches(node: ast.FunctionDef | ast.Lambda, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        return node.name == code.co_name
    # One line can hold several lambdas, and only columns tell them apart.
    start = node.body.lineno, node.body.col_offset
    end = node.body.end_lineno or 0, node.body.end_col_offset or 0
    places = [(line, column) for line, _, column, _ in code.co_positions() if line and column]
    return code.co_name == "<lambda>" and all(start <= place <= end for place in places)
