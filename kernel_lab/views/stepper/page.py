"""The stepper as one file that needs nothing else."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Mapping
from html import escape

from kernel_lab.driver.stage import translation_of
from kernel_lab.errors import Error
from kernel_lab.frontend.source import definition
from kernel_lab.ir.graph import Argument, Graph
from kernel_lab.simulator.findings import shortened
from kernel_lab.support.files import write_text
from kernel_lab.views.difference import Difference
from kernel_lab.views.stepper.assets import script, style
from kernel_lab.views.stepper.lines import Record
from kernel_lab.views.stepper.parts import Parts
from kernel_lab.views.stepper.records import Shown, describe
from kernel_lab.views.stepper.verdicts import describe_check

_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:"


def save_html(
    subject: Shown, path: str | os.PathLike[str], *, run: bool = False, data: bool = False
) -> None:
    """Write the stepper, with its graphs and pictures, as a page that works offline.

    With `run` it has the Run tab, which times a program on the reader's GPU. A page is made to be
    sent, so only with `data` does it hold the values of your arrays. Otherwise they are made up.
    """
    record = describe(subject)
    if run and "run" not in record["tabs"]:
        raise Error("run=True needs one program that has compiled. Export this without it.")
    record["tabs"] = [tab for tab in record["tabs"] if run or tab != "run"]
    parts = Parts(subject, for_page=True, hides_data=not data)
    record["report"] = describe_check(parts.checked)
    made = {key: parts[key] for key in parts.exported(run)}
    if run and (obstacle := _against_running(made)):
        warnings.warn(f"The page's Run tab cannot run this program. {obstacle}", stacklevel=3)
    contents = json.dumps([record, made], separators=(",", ":"))
    for line, rest in () if data else _calls(subject).items():
        for quoted in line, shortened(line):
            contents = contents.replace(json.dumps(quoted)[1:-1], json.dumps(rest)[1:-1])
    # With no "<" in it, the contents cannot end their script, whatever the user's source says.
    contents = contents.replace("<", "\\u003c")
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
<script type="application/json" id="data">{contents}</script>
<script type="module">
{script()}
mountPage(document.body, ...JSON.parse(document.getElementById("data").textContent));
</script>
</body>
</html>
"""
    write_text(path, page)


def _against_running(parts: Mapping[str, Record]) -> str:
    """Why the Run tab cannot run the program at any size. Empty if it can at some size."""
    cases = [part for key, part in parts.items() if key.startswith("run/")] or [parts["run"]]
    reasons = [it.get("missing") or it["groups"][0]["contenders"][0].get("refusal") for it in cases]
    return str(reasons[0]) if all(reasons) else ""


def _calls(subject: Shown) -> dict[str, str]:
    """A line that called the compiler may spell out arrays. Each gets a text without them."""
    found: dict[str, str] = {}
    for compiled in (subject.a, subject.b) if isinstance(subject, Difference) else [subject]:
        translation = translation_of(compiled.stages)
        ir, function = translation.ir, translation.callee.function
        for tensor in ir.tensors if isinstance(ir, Graph) else ():
            if isinstance(tensor, Argument) and tensor.origin and "(" in tensor.origin.text:
                found[tensor.origin.text.strip()] = f"{ir.name}(...)"
        if translation.python and getattr(function, "__name__", "") == "<lambda>":
            node, lines = (defined := definition(function)).node, defined.listing.lines
            own = [line.encode() for line in lines]  # Python counts columns in bytes.
            own[-1] = own[-1][: node.end_col_offset]
            own[0] = own[0][node.col_offset :]
            found |= {lines[n].strip(): own[n].decode().strip() for n in (0, -1)}
    return {line: rest for line, rest in found.items() if line and line != rest}
