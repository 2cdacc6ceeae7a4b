"""The views as a user meets them: in JupyterLab, and in an exported page."""

import importlib.util
import re

import pytest
from browser import lab
from helpers import floats, needs, needs_nvrtc
from views import samples

import kernel_lab as kl
from kernel_lab.views import save_html

pytestmark = needs(
    lab.CHROMIUM and importlib.util.find_spec("playwright"), "needs chromium and playwright"
)

CELLS = [
    """\
import numpy as np
import kernel_lab as kl
from kernel_lab import tile as T

def running_total(x):
    doubled = x * 2  # <img src=x onerror=alert(1)>
    return np.cumsum(doubled, axis=1)

x = np.random.default_rng(0).random((2, 24, 16), dtype=np.float32)
kl.compile(running_total, x, target="cuda")""",
    """\
@T.kernel
def flip(x, out):
    for _ in T.grid(1, threads=64):
        s = T.shared((64,), "float32")
        t = T.thread_id()
        s[t] = x[t]
        out[t] = s[63 - t]

def drop_barriers(ir, ctx):
    return kl.ir.rewrite(ir, lambda node: [] if isinstance(node, kl.ir.Barrier) else None)

row = kl.spec(64, "float32")
broken = kl.Pipeline.default().insert_after("insert_barriers", drop_barriers)
kl.compile(flip, row, row, target="cuda", pipeline=broken)""",
    'kl.explore(running_total, x, target="cuda:sm_90")',
]


@pytest.fixture(scope="module")
def browser():
    with lab.chromium() as running:
        yield running


@pytest.fixture(scope="module")
def notebook(browser, tmp_path_factory):
    with lab.Lab(tmp_path_factory.mktemp("lab")) as server:
        server.write("views.ipynb", CELLS)
        page = lab.new_page(browser)
        server.run(page, "views.ipynb")
        page.locator(".kl-root .kl-pass").first.wait_for()
        page.wait_for_function("document.querySelectorAll('.kl-root .kl-passes').length === 3")
        yield page
        page.close()
    assert all(url.startswith((server.url, "blob:", "data:")) for url in page.fetched)


@pytest.fixture
def page(notebook):
    yield notebook
    assert notebook.errors == []


def expect(locator):
    from playwright.sync_api import expect

    expect.set_options(timeout=lab.PATIENCE * 1000)
    return expect(locator)


def stepper(page, number=0):
    return page.locator(".kl-root").nth(number)


def current(root):
    return root.locator(".kl-pass[aria-current=true] .kl-name")


def go(root, stage, tab):
    root.locator(".kl-pass", has_text=stage).last.click()
    root.get_by_role("tab", name=tab, exact=True).click()


def test_keys_step_one_widget_and_never_reach_the_notebook(page):
    first, second = stepper(page), stepper(page, 1)
    other = current(second).inner_text()
    go(first, "input", "IR")
    for key in "ArrowRight", "ArrowDown", "ArrowRight", "ArrowLeft":
        page.keyboard.press(key)
    expect(current(first)).to_have_text("segment")
    # In the notebook these would add a cell, make one Markdown, and delete one.
    for key in "b", "m", "d", "d", "End":
        page.keyboard.press(key)
    expect(current(first)).to_have_text("insert_barriers")
    expect(current(second)).to_have_text(other)
    assert page.locator(".jp-CodeCell").count() == page.locator(".jp-Cell").count() == len(CELLS)


def test_a_line_lights_up_its_relatives(page):
    root = stepper(page)
    go(root, "insert_barriers", "CUDA")
    root.locator(".kl-python .kl-line", has_text="doubled = x * 2").click()
    for column in root.locator(".kl-column").all():
        expect(column.locator(".kl-lit", has_text="2.0").first).to_be_visible()
    root.locator(".kl-column").last.locator(".kl-line", has_text="for (").last.click()
    expect(root.locator(".kl-python .kl-lit")).to_contain_text("np.cumsum")
    expect(root.locator(".kl-column").first.locator(".kl-lit")).to_contain_text("for ")
    assert root.locator("img").count() == 0
    expect(root.locator(".kl-python")).to_contain_text("<img src=x")


def test_a_graph_opens_and_an_axis_shows_its_index(page):
    root = stepper(page)
    go(root, "schedule", "Graphs")
    root.get_by_role("button", name="Loop", exact=True).click()
    root.locator("[data-node^=g]", has_text="{24}").first.click()
    expect(root.locator(".kl-details")).to_contain_text(re.compile("index.+predicate"))
    before = root.locator(".kl-canvas svg").bounding_box()["width"]
    root.get_by_role("button", name="+", exact=True).click()
    assert root.locator(".kl-canvas svg").bounding_box()["width"] > before
    for _ in range(4):
        root.get_by_role("button", name="+", exact=True).click()
    canvas = root.locator(".kl-canvas")
    canvas.hover()
    top, box = canvas.evaluate("it => it.scrollTop"), canvas.bounding_box()
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2 - 60, steps=4)
    page.mouse.up()
    assert canvas.evaluate("it => it.scrollTop") > top
    with page.expect_download() as saved:
        root.get_by_role("button", name="Save SVG").click()
    assert saved.value.path().read_text().startswith("<svg")


def test_check_marks_the_stages_and_jumps_to_a_race(page):
    root = stepper(page, 1)
    root.get_by_role("button", name="Check").click()
    expect(root.locator(".kl-pass", has=page.locator(".kl-bad"))).to_contain_text("drop_barriers")
    expect(root.locator(".kl-alert").first).to_contain_text("race")
    go(root, "input", "Threads")
    root.locator(".kl-alert").first.click()
    expect(current(root)).to_have_text("drop_barriers")
    expect(root.locator(".kl-python .kl-lit")).to_contain_text(["s[t] = x[t]", "s[63 - t]"])


def test_the_workbench_recompiles_and_checks(page):
    panel, root = page.locator(".kl-bench"), stepper(page, 2)
    go(root, "schedule", "IR")
    panel.get_by_label("strategy").select_option("two_pass")
    expect(panel).to_contain_text('scan="two_pass"')
    expect(root.locator(".kl-pane")).to_contain_text("two_pass")
    expect(current(root)).to_have_text("schedule")
    panel.get_by_role("button", name="Check").click()
    expect(root.locator(".kl-header")).to_contain_text("no finding")


def test_it_fits_the_window_and_follows_the_theme(page):
    def brightness():
        colour = stepper(page).evaluate("root => getComputedStyle(root).backgroundColor")
        return int(re.search(r"\d+", colour)[0])

    for root in page.locator(".kl-root").all():
        box = root.bounding_box()
        assert box["x"] + box["width"] <= 1280
        assert root.evaluate("root => root.scrollWidth <= root.clientWidth")
    assert brightness() > 200
    lab.set_theme(page, "Dark")
    assert brightness() < 50


@pytest.fixture
def exported(browser, tmp_path):
    page = lab.new_page(browser, offline=True)

    def open_page(subject):
        save_html(subject, tmp_path / "page.html")
        page.goto((tmp_path / "page.html").as_uri())
        return stepper(page)

    yield open_page
    page.close()
    assert page.errors == [] and len(page.fetched) == 1


@needs_nvrtc
def test_the_exported_page_has_every_tab_offline(exported):
    prog = kl.compile(samples.running_total, floats(2, 256, 32), target="cuda", scan="columns")
    prog.check()
    root = exported(prog)
    expect(root.locator(".kl-header")).to_contain_text("no finding")
    assert root.get_by_role("button", name="Check").count() == 0
    for tab, text in [
        ("Graphs", "add.accumulate"),
        ("Threads", "round 0"),
        ("Shared memory", "Before merge_shared"),
        ("Traffic", "coalesced"),
        ("CUDA", "__global__"),
        ("PTX", ".entry"),
        ("SASS", ".text."),
    ]:
        go(root, "insert_barriers", tab)
        expect(root.locator(".kl-pane")).to_contain_text(text)


def test_any_two_stages_compare_and_changed_tokens_are_marked(exported):
    def shift(ir, ctx):
        return kl.parse(str(ir).replace("+ 37", "+ 41"))

    pipeline = kl.Pipeline.default().insert_before("assign_layouts", shift)
    prog = samples.compiled(samples.relay, (512,), (512,), pipeline=pipeline)
    root = exported(prog)
    expect(root.locator(".kl-pass[aria-current=true]")).to_contain_text("shift+1−1")  # noqa: RUF001
    expect(root.locator("mark")).to_have_text(["37", "41"])
    expect(root.locator(".kl-fold")).to_contain_text("unchanged lines")

    go(root, "insert_barriers", "IR")
    root.get_by_label("Compare with").select_option("input")
    # Found and clicked in one go, because the last fold may open by itself in between.
    while root.locator(".kl-pane .kl-fold").evaluate_all("([it]) => (it?.click(), Boolean(it))"):
        pass
    for side, stage in ("first", prog.stages[0]), ("last", prog.stages[-1]):
        shown = root.locator(f".kl-row > .kl-line:{side}-child code").all_text_contents()
        assert shown == [line.strip() for line in stage.text.splitlines()]


def test_scrolling_brings_the_rest_of_a_long_listing(exported):
    prog = kl.compile(lambda x: x.cumsum(), kl.spec((1 << 22,), "float32"), target="cuda")
    root = exported(prog)
    go(root, "insert_barriers", "CUDA")
    listing = root.locator(".kl-pane .kl-code").last
    expect(listing.locator(".kl-fold")).to_contain_text("more lines")
    lines = [line.strip() for line in prog.source.splitlines()]
    for _ in lines:
        listing.hover()
        listing.page.mouse.wheel(0, 2000)
        if not listing.locator(".kl-fold").count():
            break
    expect(listing.locator("code")).to_have_text(lines)


def test_a_failure_opens_where_it_happened(exported):
    with pytest.raises(kl.PassError) as caught:
        samples.compiled(
            samples.relay, (512,), (512,), pipeline=samples.after_last(samples.give_up)
        )
    root = exported(caught.value)
    expect(root.locator(".kl-alert")).to_contain_text("<b>no</b>")
    expect(current(root)).to_have_text("insert_barriers")
