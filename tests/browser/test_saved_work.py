"""A notebook through an interrupt, a restart and a reload, and in a viewer without widgets."""

import nbformat
import pytest
from browser import lab
from browser.steps import current, expect, go, needs_browser
from nbconvert import HTMLExporter

pytestmark = needs_browser

CELLS = [
    """\
import time
import numpy as np
import kernel_lab as kl
from kernel_lab.simulator import progress

def running_total(x):
    return np.cumsum(x * 2, axis=1)  # </script><img src=x onerror=alert(1)>

x = np.random.default_rng(0).random((2, 24, 16), dtype=np.float32)
prog = kl.compile(running_total, x, target="cuda")
prog""",
    "prog.domains()",
    'kl.explore(running_total, x, target="cuda:sm_90")',
    """\
def endless(x):
    while not hasattr(x, "recorder"):  # Only as the reference of a check.
        time.sleep(0.05)
    return x + 1

progress.PATIENCE_SECONDS = 0
kl.compile(endless, x, target="cuda")""",
]
NAME = "saved.ipynb"


def outputs(page):
    return page.locator(".jp-OutputArea").all()


def assert_it_steps_and_draws(output):
    root = output.locator(".kl-root")
    go(root, "schedule", "IR")
    root.page.keyboard.press("ArrowRight")
    expect(current(root)).to_have_text("lower_to_loops")
    expect(root.locator(".kl-pane")).to_contain_text("T.grid")
    go(root, "input", "Graphs")
    expect(root.locator(".kl-canvas svg")).to_contain_text("accumulate")


@pytest.fixture(scope="module")
def browser():
    with lab.chromium() as running:
        yield running


def test_saved_work_outlives_the_kernel(browser, tmp_path):
    with lab.Lab(tmp_path) as server:
        server.write(NAME, CELLS)
        page = lab.new_page(browser)
        server.run(page, NAME)
        page.wait_for_function("document.querySelectorAll('[data-kl-widget]').length === 3")
        prog, _, bench, endless = outputs(page)
        go(prog, "vectorize", "Traffic")
        expect(prog).to_contain_text("on your arrays")
        bench.get_by_role("button", name="Pin", exact=True).click()
        expect(bench.locator(".kl-plot")).to_be_visible()

        check = endless.get_by_role("button", name="Check")
        check.click()
        expect(endless.locator(".kl-progress")).to_contain_text("%")
        lab.interrupt(page)
        expect(endless.locator(".kl-alert")).to_contain_text("interrupted")
        assert page.locator(".kl-saved").count() == 0 and page.errors == []
        lab.save(page)

        check.click()
        go(prog, "vectorize", "Threads")
        bench.get_by_role("button", name="Run", exact=True).click()
        expect(prog).to_contain_text("Waiting for Python")
        lab.restart(page)
        expect(prog.locator(".kl-pane")).to_contain_text("restarted")
        expect(endless.locator(".kl-alert")).to_contain_text("restarted")
        expect(endless.locator(".kl-progress")).to_have_count(0)
        expect(bench.locator(".kl-banner")).to_contain_text("Run the cell again")
        assert_it_steps_and_draws(prog)
        lab.save(page)

        server.open(page, NAME)
        expect(page.locator(".kl-saved")).to_have_count(3)
        page.get_by_text("model not found").first.wait_for(state="attached")
        assert "model not found" not in page.locator(".jp-Notebook").inner_text()
        prog, domains, bench, _ = outputs(page)
        for output in prog, bench:
            expect(output.locator(".kl-banner")).to_contain_text("Run the cell again")
            assert_it_steps_and_draws(output)
        go(prog, "vectorize", "Traffic")
        expect(prog.locator(".kl-pane")).to_contain_text("coalescing")
        go(prog, "vectorize", "Threads")
        expect(prog.locator(".kl-pane")).to_contain_text("Run the cell again")
        expect(bench.locator("pre", has_text="kl.compile(running_total")).to_be_visible()
        expect(bench.locator(".kl-plot")).to_be_visible()
        domains.locator("[data-node^=g]").first.click()
        expect(domains.locator(".kl-details")).to_contain_text("index")
        assert page.locator("img[src=x]").count() == 0

    exported, _ = HTMLExporter().from_notebook_node(nbformat.read(tmp_path / NAME, 4))
    (tmp_path / "saved.html").write_text(exported, encoding="utf-8")
    for has_scripts in True, False:
        page = lab.new_page(browser, offline=True, java_script_enabled=has_scripts)
        page.goto((tmp_path / "saved.html").as_uri())
        prog, domains, *_ = outputs(page)
        expect(domains.locator("svg")).to_be_visible()
        if has_scripts:
            assert_it_steps_and_draws(prog)
        else:
            prog.get_by_text("IR after lower_to_loops").click()
            assert "T.grid" in prog.inner_text()
