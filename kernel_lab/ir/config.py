"""A config: the choices that decide how fast one kernel is, as plain data."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any

from kernel_lab.ir.domain import Transform
from kernel_lab.ir.kernel import LookBack

SLEEPS = ("delay", "backoff")
"""The knobs that may be 0."""
PRODUCTS = ("tensor_cores", "product")
"""The strategies in which a block has a tile of a matrix product."""


def _knob(default: int | str, meaning: str) -> Any:
    return field(default=default, metadata={"meaning": meaning})


@dataclass(frozen=True)
class Config:
    """A position along a line is [warp, round, lane, run], and a column is [across, width].

    So `warps * lanes * across` threads share a tile, and a block may have several such teams.
    `docs/tuning.md` says what each knob means for each kind of kernel.
    """

    strategy: str = _knob("", "how blocks share the work, and how a total gets to the next one")
    threads: int = _knob(0, "the threads of a block")
    warps: int = _knob(1, "the groups of lanes that follow each other along a line")
    lanes: int = _knob(1, "the neighbouring threads that lie along a line")
    across: int = _knob(1, "the neighbouring threads that lie across the columns")
    rounds: int = _knob(1, "the pieces that each thread loads before it uses the first")
    run: int = _knob(1, "the neighbouring positions along a line in one such piece")
    width: int = _knob(1, "the neighbouring columns or elements in one such piece")
    align: int = _knob(1, "the multiple of elements at which a row's first tile starts")
    staging: str = _knob("none", "how a tile goes through shared memory")
    chunks: int = _knob(0, "the pieces of a line that are worked on side by side")
    window: int = _knob(
        LookBack.window, "the earlier tiles that a look-back reads in one round trip"
    )
    delay: int = _knob(LookBack.delay, "the nanoseconds of sleep before a look-back's first poll")
    backoff: int = _knob(LookBack.backoff, "the nanoseconds of sleep after a poll that failed")
    planes: int = _knob(0, "the whole [scan, inner] planes that a block takes")
    held: str = _knob("computed", "what stays on the chip from one phase to the next")
    order: str = _knob("logical", "whether lines are taken in the order of memory or of the axes")
    repeats: int = _knob(1, "the most times that one value of a broadcast is stored")
    tile_rows: int = _knob(1, "the rows of a block's tile")
    tile_columns: int = _knob(1, "the columns of a block's tile")
    tile_depth: int = _knob(1, "the terms of the sum that are staged at a time")
    stages: int = _knob(1, "the tiles of a factor that are in shared memory at a time")

    # The rest follows from the knobs. `configure` fills it in, so that `schedule` decides nothing.
    knobs: tuple[str, ...] = ()
    """The knobs that this kernel has."""
    staged: tuple[str, ...] = ()
    """The reads and writes that go through shared memory."""
    totals: Config | None = None
    """The config of the launch that combines the chunks' totals."""
    by_hand: tuple[Transform, ...] | None = None
    """What `schedule=` made of the loops."""

    @property
    def settings(self) -> dict[str, int | str]:
        return {name: getattr(self, name) for name in self.knobs}

    @property
    def is_staged(self) -> bool:
        return self.staging != "none"

    @property
    def team_size(self) -> int:
        return self.warps * self.lanes * self.across

    @property
    def teams(self) -> int:
        return self.threads // self.team_size

    @property
    def span(self) -> int:
        """The positions along a line in one tile."""
        return self.warps * self.rounds * self.lanes * self.run

    @property
    def columns(self) -> int:
        return self.across * self.width

    @property
    def items(self) -> int:
        """The elements of a tile in each thread's registers."""
        return self.rounds * self.run * self.width


KNOBS = {it.name: it.metadata["meaning"] for it in fields(Config) if it.metadata}
WORDS = {name: KNOBS[name] for name in KNOBS if isinstance(getattr(Config, name), str)}
"""The knobs whose values are words. All others are whole numbers."""


def kernel_name(number: int) -> str:
    """A kernel's key in `config=`, and its heading in a printed graph."""
    return f"kernel {number}"
