"""A config: the choices that decide how fast one kernel is, as plain data."""

from __future__ import annotations

from dataclasses import dataclass

from kernel_lab.ir.domain import Transform
from kernel_lab.ir.kernel import LookBack

WORDS = {
    "strategy": "how the work is shared among blocks, and how a total gets from one to the next",
    "staging": "how a tile goes through shared memory on its way to and from registers",
    "held": "what stays on the chip from one phase to the next, and is not computed again",
    "order": "whether the lines are taken in the order of the input's memory or of its axes",
}
"""The knobs whose values are words. All others are whole numbers."""
KNOBS = {
    **WORDS,
    "threads": "the threads of a block",
    "warps": "the groups of lanes that follow each other along a line",
    "lanes": "the neighbouring threads that lie along a line",
    "across": "the neighbouring threads that lie across the columns",
    "rounds": "the pieces that each thread loads before it uses the first",
    "run": "the neighbouring positions along a line in one such piece",
    "width": "the neighbouring columns or elements in one such piece",
    "align": "the multiple of elements at which a row's first tile starts, early if need be",
    "chunks": "the pieces of a line that are worked on side by side",
    "window": "the earlier tiles whose totals a look-back reads in one round trip to memory",
    "delay": "the nanoseconds that a look-back sleeps before its first poll",
    "backoff": "the nanoseconds that a look-back sleeps after a poll in vain",
    "planes": "the whole [scan, inner] planes that a block takes",
    "repeats": "the most times that a value is stored, where a broadcast repeats it",
    "tile_rows": "the rows of a block's tile",
    "tile_columns": "the columns of a block's tile",
    "tile_depth": "the terms of the sum that are staged at a time",
    "stages": "the tiles of a factor in shared memory, of which all but one are being loaded",
}
SLEEPS = ("delay", "backoff")
"""The knobs that may be 0."""
PRODUCTS = ("tensor_cores", "product")
"""The strategies in which a block has a tile of a matrix product."""


@dataclass(frozen=True)
class Config:
    """A position along a line is [warp, round, lane, run], and a column is [across, width].

    So `warps * lanes * across` threads share a tile, and a block may have several such teams.
    `docs/tuning.md` says what each knob means for each kind of kernel.
    """

    strategy: str = ""
    threads: int = 0
    warps: int = 1
    lanes: int = 1
    across: int = 1
    rounds: int = 1
    run: int = 1
    width: int = 1
    align: int = 1
    staging: str = "none"
    chunks: int = 0
    window: int = LookBack.window
    delay: int = LookBack.delay
    backoff: int = LookBack.backoff
    planes: int = 0
    held: str = "computed"
    order: str = "logical"
    repeats: int = 1
    tile_rows: int = 1
    tile_columns: int = 1
    tile_depth: int = 1
    stages: int = 1

    # The rest follows from the knobs. `configure` fills it in, so that `schedule` decides nothing.
    knobs: tuple[str, ...] = ()
    """Those that mean something for this kernel."""
    staged: tuple[str, ...] = ()
    """The reads and writes that go through shared memory."""
    totals: Config | None = None
    """For the launch that combines the chunks' totals."""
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


def kernel_name(number: int) -> str:
    """Its key in `config=`, and its heading in a printed graph."""
    return f"kernel {number}"
