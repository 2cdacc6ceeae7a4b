"""What a pass is given besides the IR."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from kernel_lab.errors import Error, unknown
from kernel_lab.ir.config import KNOBS, SLEEPS, WORDS
from kernel_lab.ir.dtypes import INDEX
from kernel_lab.ir.expr import Buffer, Expr, Var
from kernel_lab.ir.graph import Graph
from kernel_lab.ir.kernel import Body, Module, Stmt
from kernel_lab.ir.names import Names, identifier
from kernel_lab.ir.traversal import declared_by, rewrite, statements
from kernel_lab.target import Target

STRATEGIES = ("serial", "rows", "columns", "lookback", "two_pass")
BASELINES = ("transpose", "naive_transpose")
OVERHANGS = ("strided", "guarded", "peeled")
CHECKS = ("immediate", "deferred")
MAX_TILE = 1 << 16


@dataclass(frozen=True)
class Options:
    """The choices that a user may take out of the compiler's hands."""

    scan: str | None = None
    tile: int | None = None
    deterministic: bool = False
    overhang: str | None = None
    schedule: Callable[[Any], Any] | None = None
    fuse: bool = True
    checks: str = "immediate"
    config: Mapping[str, Any] | None = None
    tune: bool = False
    fast_math: bool = False

    @staticmethod
    def of(given: dict[str, Any]) -> Options:
        for name in given.keys() - OPTIONS:
            raise unknown("option", name, OPTIONS)
        return Options(**given)

    def __post_init__(self) -> None:
        if self.scan not in (None, *STRATEGIES, *BASELINES):
            raise unknown("scan strategy", self.scan, [*STRATEGIES, *BASELINES])
        if self.overhang not in (None, *OVERHANGS):
            raise unknown("overhang", self.overhang, OVERHANGS)
        if self.checks not in CHECKS:
            raise unknown("value of checks=", self.checks, CHECKS)
        if self.tile is not None and not _is_a_count(self.tile):
            raise Error(
                f"tile= is the size of one tile, from 1 to {MAX_TILE:,}. Got {self.tile!r}."
            )
        if self.schedule is not None and not callable(self.schedule):
            raise Error("schedule= takes a function that transforms the reference tensor.")
        for flag in ("deterministic", "fuse", "tune", "fast_math"):
            if getattr(self, flag) not in (True, False):
                raise Error(f"{flag}= is True or False, not {getattr(self, flag)!r}.")
        if self.config is not None:
            object.__setattr__(self, "config", _checked(self.config, may_nest=True))


def _checked(config: Any, may_nest: bool) -> dict[str, Any]:
    """A copy, in plain Python, so that the caller may go on changing the original."""
    if not isinstance(config, Mapping):
        raise Error(f"config= takes a dict such as {{'threads': 128}}, not {config!r}.")
    copied: dict[str, Any] = {}
    for name, value in config.items():
        if may_nest and isinstance(value, Mapping):
            copied[name] = _checked(value, may_nest=False)
        elif may_nest and str(name).startswith("kernel "):
            raise Error(f"config= gives {name} a dict such as {{'threads': 128}}, not {value!r}.")
        elif name not in KNOBS:
            raise unknown("knob", name, KNOBS)
        elif name in WORDS and isinstance(value, str):
            copied[name] = value
        elif name not in WORDS and _is_a_count(value, least := int(name not in SLEEPS)):
            copied[name] = int(value)
        else:
            kind = "a word" if name in WORDS else f"a whole number from {least} to {MAX_TILE:,}"
            raise Error(f"The knob {name} is {kind}, not {value!r}. It sets {KNOBS[name]}.")
    return copied


def _is_a_count(value: Any, least: int = 1) -> bool:
    is_whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
    return is_whole and least <= value <= MAX_TILE


OPTIONS = ("target", "pipeline", *(option.name for option in fields(Options)))
GRAPH_OPTIONS = ("scan", "tile", "schedule", "fuse", "config", "tune")
"""The options that a tile kernel refuses, since its author has decided these things already."""


@dataclass
class PassContext:
    target: Target
    options: Options = field(default_factory=Options)
    notes: list[str] = field(default_factory=list)
    given: Graph | Module | None = field(default=None, repr=False)
    """The pass's input, whose names `fresh` and `clone` avoid."""

    def note(self, text: str) -> None:
        """Tell the user what the pass decided, and why."""
        self.notes.append(str(text))

    def fresh(self, name: str, dtype: str = INDEX, mutable: bool = False) -> Var:
        """A variable that is not yet used, with this name or one like it."""
        return self._names.var(identifier(name, "v"), dtype, mutable)

    def clone(self, statements: Iterable[Stmt], mapping: Mapping[Any, Any] | None = None) -> Body:
        """A copy with `mapping` substituted, and a fresh name for everything that it binds."""
        return cloned(tuple(statements), mapping or {}, self._names)

    @cached_property
    def _names(self) -> Names:
        return Names.of(self.given) if self.given else Names()


def cloned(body: Body, replacements: Mapping[Any, Any], names: Names) -> Body:
    declared = (thing.name for stmt in statements(body) for thing in declared_by(stmt))
    renamed = {name: names.fresh(name) for name in dict.fromkeys(declared)}

    def rule(node: Any) -> Any:
        if isinstance(node, Expr | Buffer) and node in replacements:
            return replacements[node]
        if isinstance(node, Var | Buffer) and node.name in renamed:
            return replace(node, name=renamed[node.name])

    return rewrite(body, rule)


def needs(done: bool, this: str, earlier: str, reason: str) -> None:
    if not done:
        raise Error(f"{this} cannot run without {earlier}: {reason}.")
