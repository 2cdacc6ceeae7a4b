"""The outcome of a comparison or of the suite: to read, plot, save and load."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from kernel_lab.bench import tables
from kernel_lab.errors import Error
from kernel_lab.records import Row, Run, storage
from kernel_lab.support.files import write_text
from kernel_lab.support.installation import DATA
from kernel_lab.views import plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class Results(Run):
    """One row for each contender on each case, and the machine that they were measured on."""

    recorded: bool = field(default=False, compare=False)
    """Whether these came from a file."""

    @property
    def best(self) -> Row:
        """The fastest row, apart from the copy. Counted bytes are not speeds, and pick none."""
        if any(row.is_disputed for row in self.rows):
            raise Error(
                "The variants give different answers, and nothing says which is right, so none is "
                "the best. The notes say which differ. Compare again with expected=."
            )
        if timed := [row for row in self.rows if row.median and row.role != "copy"]:
            return min(timed, key=lambda row: row.median or 0)
        raise Error(f"There is no fastest row. {self._timed_on()} See kl.devices().")

    def plot(self, kind: str | None = None, ax: Axes | None = None) -> Figure:
        """Draw "time", "bandwidth", "speedup" or "traffic", on `ax` if one is given.

        With no `kind`: bandwidth if anything was timed, and traffic if anything was counted.
        The results of `kl.tune` also have "configs" and "knobs", and draw those two by default.
        """
        context = plots.Context(self.subject, self.sweep, self._timed_on(), self._counted_by())
        return plots.plot(self.rows, kind, ax, context)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write JSON. A file that is there already is replaced whole, or left as it was."""
        write_text(path, storage.as_text(self))

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Results:
        """Read what `save` wrote. Its tables and plots say that it was recorded, and when."""
        return replace(storage.read(Results, path), recorded=True)

    def _timed_on(self) -> str:
        device = self.machine.device
        if not any(row.median for row in self.rows):
            if any(row.status == "ok" for row in self.rows):
                return "No device for the target: nothing was timed."
            return "No contender gave the right answer, so none was timed."
        verb = f"Recorded on {self.machine.date}, on" if self.recorded else "Timed on"
        if device is None:
            return f"{verb} {self.machine.host}."
        caveat = ": a software adapter, not a GPU" if device.software else ""
        return f"{verb} {device.name}{caveat}."

    def _counted_by(self) -> str:
        said = "Bytes counted by the simulator, not timed."
        said += "" if self.machine.device else " No device was used."
        return f"{said} Recorded on {self.machine.date}." if self.recorded else said

    def _tables(self) -> list[tables.Table]:
        made: list[tables.Table] = []
        if any(row.role == "strategy" for row in self.rows):
            title = f"{self._timed_on()} Each 'vs' is that contender's time over ours."
            made += tables.headlines(self.rows, title)
        elif self.rows:
            is_timed = any(row.median for row in self.rows)
            title = self._timed_on() + (" ± is half the interquartile range." if is_timed else "")
            made.append(tables.every_row(self.rows, title))
        for target in dict.fromkeys(c.target for c in self.counts):
            counts = [c for c in self.counts if c.target == target]
            tools = "the simulator" + (" and NVRTC" if any(c.registers for c in counts) else "")
            made.append(tables.counted(counts, f"Counted for {target} by {tools}, not timed."))
        if self.costs:
            made.append(tables.spent(self.costs, f"Time on the host: {self.machine.host}."))
        if self.failures or self.pending:
            made.append(tables.missing(self.failures, self.pending))
        return made

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self._tables())) or "No results."

    def _repr_html_(self) -> str:
        made = self._tables()
        shown = (
            table.as_html(is_folded=n > 0 and len(table.rows) > 4) for n, table in enumerate(made)
        )
        return "".join(shown) or repr(self)


def recorded_runs() -> dict[str, Results]:
    """Each run of the standard suite that comes with kernel_lab, by the name of its file."""
    return {path.stem: Results.load(path) for path in sorted((DATA / "runs").glob("*.json"))}
