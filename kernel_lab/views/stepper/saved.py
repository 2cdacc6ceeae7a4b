"""What is left of a stepper when its kernel is gone.

A widget's state lives in the kernel, and JupyterLab shows a widget that has lost it as an error,
whatever else its output holds. So a stepper is two outputs. The first is a saved copy, which stays
out of sight for as long as the second, the widget, is alive. Where no script may run, the second
falls back to a plain listing.
"""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator
from html import escape

from kernel_lab.support.display import is_in_a_notebook
from kernel_lab.support.html import fragment
from kernel_lab.views.difference import Difference
from kernel_lab.views.stepper.assets import embedded
from kernel_lab.views.stepper.lines import Record
from kernel_lab.views.stepper.records import Shown
from kernel_lab.views.subject import lines_of, summary

MAX_LISTED_LINES = 200

# JupyterLab and nbconvert give each output a row. Only one of the two rows may take up room.
_ONE_ROW = """<style>
.jp-OutputArea-child:has([data-kl-output]:empty),
.jp-OutputArea-child:has(.kl-saved) + .jp-OutputArea-child { display: none; }
</style>"""


class SavedCopy:
    def __init__(self, contents: Callable[[], Record]) -> None:
        self._contents, self._is_shown = contents, False
        self.name = uuid.uuid4().hex

    def show(self) -> None:
        """Add the copy to the running cell's outputs. Outside a notebook there is none to save."""
        if is_in_a_notebook():
            self._publish(update=False)
            self._is_shown = True

    def update(self) -> None:
        if self._is_shown:
            self._publish(update=True)

    def _publish(self, update: bool) -> None:
        from IPython.display import publish_display_data

        html = _ONE_ROW + embedded("mountSaved", {"name": self.name, **self._contents()})
        bundle, where = {"text/html": html, "text/plain": ""}, {"display_id": self.name}
        publish_display_data(bundle, transient=where, update=update)  # type: ignore[no-untyped-call]


def as_text(subject: Shown) -> str:
    return subject.outline() if isinstance(subject, Difference) else summary(subject)


def as_html(subject: Shown, text: str, opened: int) -> str:
    """The `text` about the passes and the IR after each change, in HTML that a sanitizer keeps."""
    sections = "".join(
        f"<details{' open' if position == opened else ''}><summary>{escape(title)}</summary>"
        f"<pre>{escape(_shortened(lines))}</pre></details>"
        for position, title, lines in _listings(subject)
    )
    return fragment([f"<pre>{escape(text)}</pre>", sections])


def _listings(subject: Shown) -> Iterator[tuple[int, str, list[str]]]:
    sides = (
        {"a, ": subject.a, "b, ": subject.b} if isinstance(subject, Difference) else {"": subject}
    )
    for side, compiled in sides.items():
        for position, stage in enumerate(compiled.stages):
            if stage.changed or not position:
                title = f"IR after {stage.name}" if position else "IR of the input"
                yield position, side + title, [line.text for line in lines_of(stage)]


def _shortened(lines: list[str]) -> str:
    rest = len(lines) - MAX_LISTED_LINES
    return "\n".join(
        lines[:MAX_LISTED_LINES] + ([f"# and {rest:,} more lines"] if rest > 0 else [])
    )
