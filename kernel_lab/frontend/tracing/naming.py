"""Gives tensors the names of the user's variables, as in `total = e.sum()`."""

from __future__ import annotations

import bisect
import dis
import functools
import sys
from collections.abc import Mapping
from dataclasses import replace
from types import CodeType, FrameType

from kernel_lab.frontend.source import is_the_users
from kernel_lab.ir import graph as g
from kernel_lab.ir.names import Names, identifier

_TRACE = f"{__package__}.trace"


def assigned_name() -> str:
    """The variable that gets the result of the operation which the user's code is running."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not is_the_users(frame.f_code.co_filename):
        # Beyond the trace is the line that compiles, as in `prog = kl.compile(np.cumsum, x)`.
        frame = None if frame.f_globals.get("__name__") == _TRACE else frame.f_back
    if frame is None:
        return ""
    offsets, names = _stores(frame.f_code)
    return names[min(bisect.bisect(offsets, frame.f_lasti), len(names) - 1)]


@functools.lru_cache(maxsize=256)
def _stores(code: CodeType) -> tuple[list[int], list[str]]:
    """Each instruction's offset, and the local that it stores to, if any."""
    # Python 3.11 may make a call from the PRECALL before it, so the two count as one.
    steps, offsets, names = list(dis.get_instructions(code)), list[int](), list[str]()
    for before, step in zip([steps[-1], *steps], steps, strict=False):
        if before.opname != "PRECALL":
            is_store = step.opname in ("STORE_FAST", "STORE_FAST_LOAD_FAST", "STORE_DEREF")
            name = step.argval[0] if is_store and isinstance(step.argval, tuple) else step.argval
            offsets.append(step.offset)
            names.append(name if is_store else "")
    return offsets, names


def renamed(graph: g.Graph, wanted: Mapping[str, str], names: Names) -> g.Graph:
    new = {old: names.fresh(identifier(name, old)) for old, name in wanted.items()}

    def each(olds: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(new.get(old, old) for old in olds)

    tensors = (replace(t, name=new.get(t.name, t.name), args=each(t.args)) for t in graph.tensors)
    return replace(graph, tensors=tuple(tensors), results=each(graph.results)) if new else graph
