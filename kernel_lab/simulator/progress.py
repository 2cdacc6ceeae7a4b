"""A progress bar that appears only once a run has turned out to be long."""

from __future__ import annotations

import time
from contextlib import ExitStack
from typing import Any

from kernel_lab.support.progress import bar

PATIENCE_SECONDS = 3.0


class Progress(ExitStack):
    """Follows a job of `parts` runs. Use it in a `with`, so that an interrupt removes the bar."""

    def __init__(self, label: str, parts: int = 1) -> None:
        super().__init__()
        self._label, self._parts, self._done = label, parts, 0
        self._start = time.monotonic()
        self._bar: Any = None

    def at(self, fraction: float) -> None:
        """The current run has come this far."""
        done = min((self._done + fraction) / self._parts, 1.0)
        if self._bar is not None:
            self._bar.update(max(done - self._bar.n, 0.0))
        elif time.monotonic() - self._start > PATIENCE_SECONDS:
            layout = "{desc}: {percentage:3.0f}%|{bar}| about {remaining} left"
            made = bar(
                desc=self._label, total=1.0, initial=done, bar_format=layout, mininterval=0.5
            )
            self._bar = self.enter_context(made)

    def next_part(self) -> None:
        self._done += 1
        self.at(0.0)
