"""Emitted text, and what a runtime must know to launch the kernels in it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from kernel_lab.codegen.assertions import Report
from kernel_lab.ir.expr import Buffer, Expr, Var
from kernel_lab.ir.listing import Line


@dataclass(frozen=True)
class Kernel:
    name: str
    buffers: tuple[Buffer, ...]
    """The arrays that it uses, in the order of its parameters or bindings."""
    written: frozenset[Buffer]
    scalars: tuple[Var, ...]
    """The host variables that it uses, in the order of its parameters or uniform fields."""
    dynamic: Mapping[Buffer, str] = field(default_factory=dict)
    """Shared buffers that the launch sizes, each with the name of its offset or its `override`."""


@dataclass(frozen=True)
class Pack:
    """Arrays that lie in one `buffer`, which the kernels take in their place."""

    buffer: Buffer
    starts: Mapping[Buffer, Expr]
    """Where each member starts, in elements of `buffer`."""


@dataclass(frozen=True)
class Source:
    lines: tuple[Line, ...]
    kernels: tuple[Kernel, ...]
    """One for each grid, in the order of the module's text."""
    helpers: str
    """The part of the text that comes from the library of helper functions."""
    report: Report
    """The report's buffer is the last of the `buffers` of each kernel that has an assertion."""
    packs: tuple[Pack, ...] = ()
    part_bytes: int = 2**63
    """A larger array is bound in parts, and stands in a kernel's `buffers` once for each."""

    @cached_property
    def text(self) -> str:
        return "".join(f"{line.text}\n" for line in self.lines)
