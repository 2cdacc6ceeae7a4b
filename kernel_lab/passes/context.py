"""What a pass is given besides the IR."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from kernel_lab.errors import Error, unknown
from kernel_lab.target import Target

STRATEGIES = ("serial", "rows", "columns", "lookback", "two_pass")
BASELINES = ("transpose", "naive_transpose")
OVERHANGS = ("strided", "guarded", "peeled")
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
        is_count = isinstance(self.tile, int | np.integer) and not isinstance(self.tile, bool)
        if self.tile is not None and not (is_count and 1 <= self.tile <= MAX_TILE):
            raise Error(
                f"tile= is the number of positions along the scan in one tile, from 1 to "
                f"{MAX_TILE:,}. Got {self.tile!r}."
            )
        if self.schedule is not None and not callable(self.schedule):
            raise Error("schedule= takes a function that transforms the reference tensor.")
        for flag in ("deterministic", "fuse"):
            if getattr(self, flag) not in (True, False):
                raise Error(f"{flag}= is True or False, not {getattr(self, flag)!r}.")


OPTIONS = ("target", "pipeline", *(option.name for option in fields(Options)))


@dataclass
class PassContext:
    target: Target
    options: Options = field(default_factory=Options)
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        """Tell the user what the pass decided, and why."""
        self.notes.append(str(text))


def needs(done: bool, this: str, earlier: str, reason: str) -> None:
    if not done:
        raise Error(f"{this} cannot run without {earlier}: {reason}.")
