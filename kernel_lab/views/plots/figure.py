"""Figures that show themselves in a notebook, in either theme."""

from __future__ import annotations

import base64
import functools
import html
import io
from typing import TYPE_CHECKING

from kernel_lab.errors import Error
from kernel_lab.views.plots.points import Point

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

LABEL_LETTERS = 40
MAX_INCHES = 10.5
# A plot is drawn on white. In a dark theme, this turns its lightness over and keeps its hues.
_THEMED = """<style>
:is([data-jp-theme-light="false"], .vscode-dark, [theme="dark"]) .kl-plot {
  filter: invert(0.933) hue-rotate(180deg);
}
</style>"""


def plain(text: str) -> str:
    """Escape text: Matplotlib reads `$` as mathematics, and hides a label that starts with `_`.

    An SVG file cannot hold control characters, so those are spelt as escapes.
    """
    text = "".join(c if c.isprintable() or c in "\n\u00a0" else ascii(c)[1:-1] for c in text)
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")


def new_axes(panels: list[list[Point]], sweep: str) -> list[Axes]:
    cases = len({point.row.case for point in panels[0]})
    if cases > 1:
        width, height = 8.0, 4.2 if sweep else max(3.2, 1.7 + 0.36 * cases)
        shape = (len(panels), 1)
    else:
        letters = max((len(point.series) for point in panels[0]), default=0)
        width = 4.0 + 0.08 * min(letters, LABEL_LETTERS)
        height = 2.0 + 0.32 * max(map(len, panels))
        # Two wide panels in a row would be shrunk to fit the notebook.
        shape = (1, len(panels)) if width * len(panels) <= MAX_INCHES else (len(panels), 1)
    figure = _figure_class()(figsize=(width * shape[1], height * shape[0]), layout="constrained")
    return list(figure.subplots(*shape, squeeze=False).flat)


def side_by_side(widths: list[int], height: float) -> list[Axes]:
    size = min(MAX_INCHES, 7.0 * len(widths)), height
    figure = _figure_class()(figsize=size, layout="constrained")
    return list(figure.subplots(1, len(widths), squeeze=False, width_ratios=widths).flat)


@functools.cache
def _figure_class() -> type[Figure]:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise Error("Plots need matplotlib. Run: pip install matplotlib") from None

    class Plot(Figure):
        """Shows itself in a notebook. Made by pyplot, it would show twice and never be freed."""

        def _repr_png_(self) -> bytes:
            picture = io.BytesIO()
            self.savefig(picture, format="png")
            return picture.getvalue()

        def _repr_html_(self) -> str:
            source = f"data:image/png;base64,{base64.b64encode(self._repr_png_()).decode()}"
            titles = html.escape("; ".join(ax.get_title("left") for ax in self.axes))
            return f'{_THEMED}<img class="kl-plot" alt="{titles}" src="{source}">'

    return Plot
