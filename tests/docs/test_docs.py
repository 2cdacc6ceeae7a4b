import re
import runpy
from pathlib import Path

import matplotlib
import pytest

from kernel_lab import ir

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NODES = [name for name in vars(ir) if name[0].isupper() and name not in ("Expr", "Stmt")]
EXAMPLES = {
    page: blocks
    for page in PAGES
    if (blocks := re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text(encoding="utf-8")))
}


@pytest.mark.parametrize("page", EXAMPLES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "example.py"
    script.write_text("\n".join(EXAMPLES[page]), encoding="utf-8")
    assert "kl" in runpy.run_path(str(script))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [
                re.sub(r"[^\w-]", "", it.lower().replace(" ", "-")) for it in headings
            ]


@pytest.mark.parametrize("name", NODES)
def test_the_ir_reference_lists_each_nodes_fields(name):
    text, fields = (ROOT / "docs/ir.md").read_text("utf-8"), getattr(ir, name).__match_args__
    assert re.search(rf"`{name}\({', '.join(fields)}(, )?[*)]", text)
