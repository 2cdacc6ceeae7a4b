"""The browser's side of the views, and the stepper as one file that needs nothing else."""

from __future__ import annotations

import json
import os
import re
from functools import cache
from html import escape
from pathlib import Path

from kernel_lab.views.drawing import write_text
from kernel_lab.views.stepper.parts import Parts
from kernel_lab.views.stepper.records import describe, describe_report
from kernel_lab.views.subject import Subject

_WEB = Path(__file__).with_name("web")
_MODULES = (
    "dom",
    "syntax",
    "diff",
    "links",
    "code",
    "figure",
    "program",
    "panes",
    "stepper",
    "hosts",
)
_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:"


@cache
def script() -> str:
    """The modules joined into one, since neither a widget nor a lone file can import."""
    texts = ((_WEB / f"{name}.js").read_text(encoding="utf-8") for name in _MODULES)
    return re.sub(r'^import .* from "\./\w+\.js";\n', "", "\n".join(texts), flags=re.MULTILINE)


@cache
def style() -> str:
    return (_WEB / "style.css").read_text(encoding="utf-8")


def save_html(subject: Subject, path: str | os.PathLike[str]) -> None:
    """Write the stepper, with its graphs and pictures, as a page that works offline."""
    record = describe(subject)
    record["report"] = describe_report(subject)
    parts = Parts(subject)
    # With no "<" in it, the data cannot end its script, whatever the user's source says.
    data = json.dumps(
        [record, {key: parts[key] for key in parts.exported()}], separators=(",", ":")
    )
    data = data.replace("<", "\\u003c")
    page = f"""\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<link rel="icon" href="data:,">
<title>{escape(record["name"])} - kernel_lab</title>
<style>{style()}</style>
<body class="kl-page">
<noscript>This page needs JavaScript.</noscript>
<script type="application/json" id="data">{data}</script>
<script type="module">
{script()}
mountPage(document.body, ...JSON.parse(document.getElementById("data").textContent));
</script>
</body>
</html>
"""
    write_text(path, page)
