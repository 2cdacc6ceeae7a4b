"""The views as a user meets them: in JupyterLab, and in an exported page."""

import re

import pytest
from browser import lab
from browser.steps import current, expect, go, needs_browser, stepper
from helpers import floats, needs_nvrtc
from views import samples

import kernel_lab as kl
from kernel_lab.views import save_html
from kernel_lab.views.stepper import parts

pytestmark = needs_browser

CELLS = [
    """\
import numpy as np
import kernel_lab as kl
from kernel_lab import tile as T, views

def running_total(x):
    doubled = x * 2  # <img src=x onerror=alert(1)>
    return np.cumsum(doubled, axis=1)

x = np.random.default_rng(0).random((8, 24, 16), dtype=np.float32)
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
racy = kl.compile(flip, row, row, target="cuda", pipeline=broken)
racy""",
    'kl.explore(running_total, x, target="cuda:sm_90")',
    'views.show(racy, stage="simplify", tab="threads")',
    "print('the last cell')",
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
        page.wait_for_function("document.querySelectorAll('.kl-root .kl-passes').length === 4")
        yield page
        page.close()
    assert all(url.startswith((server.url, "blob:", "data:")) for url in page.fetched)


@pytest.fixture
def page(notebook):
    yield notebook
    assert notebook.errors == []


def test_keys_step_one_widget_and_never_reach_the_notebook(page):
    first, second = stepper(page), stepper(page, 1)
    other = current(second).inner_text()
    go(first, "input", "IR")
    for key in "ArrowRight", "ArrowDown", "ArrowRight", "ArrowDown", "ArrowLeft":
        page.keyboard.press(key)
    expect(current(first)).to_have_text("carry_exponents")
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


def test_a_graph_keeps_its_zoom_and_a_menu_keeps_the_keys(page):
    root = stepper(page)
    go(root, "schedule", "Graphs")
    root.get_by_role("button", name="One tensor").click()
    expect(root.get_by_role("button", name="One tensor")).to_be_focused()
    menu = root.get_by_label("Tensor", exact=True)
    menu.focus()
    for name in menu.locator("option").all_text_contents()[-2:-4:-1]:
        page.keyboard.press("ArrowUp")
        expect(root.locator(".kl-caption")).to_contain_text(f"The axes of {name}:")
    expect(current(root)).to_have_text("schedule")
    root.get_by_role("button", name="+", exact=True).click()
    zoomed = root.locator(".kl-canvas svg").bounding_box()["width"]
    root.locator(".kl-python .kl-line").last.click()
    assert root.locator(".kl-canvas svg").bounding_box()["width"] == zoomed


def test_check_marks_the_stages_and_jumps_to_a_race(page):
    root = stepper(page, 1)
    root.get_by_role("button", name="Check").click()
    expect(root.locator(".kl-pass", has=page.locator(".kl-bad"))).to_contain_text("drop_barriers")
    expect(root.locator(".kl-alert").first).to_contain_text("race")
    go(root, "input", "Threads")
    root.locator(".kl-alert").first.click()
    expect(current(root)).to_have_text("drop_barriers")
    expect(root.locator(".kl-python .kl-lit")).to_contain_text(["s[t] = x[t]", "s[63 - t]"])
    expect(root.get_by_role("group", name="threads").locator(".kl-racing")).to_have_count(2)
    other = stepper(page, 3)
    expect(other.locator(".kl-header")).to_contain_text("finding on made-up data")
    expect(current(other)).to_have_text("simplify")
    expect(other.get_by_role("tab", selected=True)).to_have_text("Threads")


def test_a_live_stepper_traces_any_block_and_times_on_the_browsers_adapter(page):
    root = stepper(page)
    go(root, "lower_to_loops", "Values")
    block = root.get_by_role("spinbutton", name="block")
    block.fill("1")
    block.press("Enter")
    root.get_by_role("group", name="x", exact=True).get_by_title("x[4, 0, 0] = ").wait_for()
    go(root, "lower_to_loops", "Run")
    root.get_by_role("button", name="Time on this GPU").click()
    expect(root.locator("[data-status=ok]")).to_have_count(4)


def test_the_workbench_recompiles_and_checks(page):
    panel, root = page.locator(".kl-bench"), stepper(page, 2)
    go(root, "configure", "IR")
    panel.get_by_label("strategy").select_option("two_pass")
    expect(panel).to_contain_text(re.compile("config=.*strategy.*two_pass"))
    expect(root.locator(".kl-pane")).to_contain_text("two_pass")
    expect(current(root)).to_have_text("configure")
    panel.get_by_role("button", name="Check").click()
    expect(root.locator(".kl-header")).to_contain_text("no finding")


def test_it_fits_the_window_and_follows_the_theme(page):
    def brightness():
        colour = stepper(page).evaluate("root => getComputedStyle(root).backgroundColor")
        return int(re.search(r"\d+", colour)[0])

    pane = page.locator(".jp-NotebookPanel-notebook").bounding_box()
    for root in page.locator(".kl-root").all():
        box = root.bounding_box()
        assert box["x"] + box["width"] <= 1366 and box["height"] <= pane["height"]
        assert root.evaluate("root => root.scrollWidth <= root.clientWidth")
    assert brightness() > 200
    lab.set_theme(page, "Dark")
    assert brightness() < 50


def test_shift_enter_runs_the_cell(page):
    cell = page.locator(".jp-CodeCell").nth(3)
    prompt = cell.locator(".jp-InputPrompt")
    before = prompt.inner_text()
    go(stepper(page, 3), "input", "IR")
    page.keyboard.press("Shift+Enter")
    expect(prompt).not_to_have_text(before)
    expect(page.locator(".jp-CodeCell").last).to_have_class(re.compile("jp-mod-active"))


@pytest.fixture
def exported(browser, tmp_path):
    page = lab.new_page(browser, offline=True, permissions=["clipboard-read", "clipboard-write"])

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


def test_code_is_copied_from_one_side_with_its_indentation(exported):
    prog = samples.compiled(samples.running_total, (2, 64, 32))
    root = exported(prog)
    page, text = root.page, prog.stages["flatten_indices"].text
    go(root, "flatten_indices", "IR")
    root.get_by_label("Copy after flatten_indices").click()
    expect(root.get_by_label("Copy after flatten_indices")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == text
    lines = root.locator(".kl-row > .kl-line:last-child")
    first, last = (int(lines.nth(n).locator(".kl-gutter").inner_text()) for n in (1, 4))
    lines.nth(1).locator("code").drag_to(
        lines.nth(4).locator("code"), source_position={"x": 40, "y": 8}
    )
    page.keyboard.press("Control+C")
    wanted = "".join(text.splitlines(keepends=True)[first - 1 : last])
    assert page.evaluate("navigator.clipboard.readText()") == wanted


def test_a_comparison_never_runs_backward(exported):
    root = exported(samples.compiled(samples.running_total, (2, 64, 32)))
    go(root, "flatten_indices", "IR")
    root.locator(".kl-pass", has_text="hoist_scalars").click(modifiers=["Shift"])
    expect(current(root)).to_have_text("hoist_scalars")
    expect(root.get_by_label("Compare with")).to_have_value("flatten_indices")
    go(root, "lower_tile_ops", "IR")
    expect(root.get_by_label("Compare with")).to_have_value(re.compile("the stage before"))
    expect(root.get_by_label("Compare with")).not_to_contain_text("flatten_indices")


def test_every_control_of_the_exported_graphs_leads_to_a_graph(exported, monkeypatch):
    monkeypatch.setattr(parts, "EXPORTED_TENSORS", 1)
    prog = samples.compiled(samples.running_total, (2, 64, 32))
    assert not prog.stages["recompute"].changed
    root = exported(prog)
    go(root, "recompute", "Graphs")
    root.locator("[data-node]", has_text="argument").click()
    expect(root.locator(".kl-details")).to_be_visible()
    assert root.get_by_role("button", name="Show its axes").count() == 0
    for name in "Exact", "Broadcast", "Loop", "One tensor":
        root.get_by_role("button", name=name, exact=True).click()
        expect(root.locator(".kl-canvas svg")).to_be_visible()
    assert root.get_by_label("Tensor", exact=True).locator("option").count() == 1


def test_a_line_of_python_lights_its_work_and_not_the_loops_around_it(exported):
    root = exported(samples.compiled(samples.running_total, (2, 64, 32)))
    go(root, "lower_to_loops", "IR")
    root.locator(".kl-python .kl-line", has_text="return").click()
    lit = " ".join(root.locator(".kl-column").last.locator(".kl-lit").all_text_contents())
    assert "T.cumsum" in lit and "T.grid" not in lit and "T.forall" not in lit


def test_two_programs_are_shown_side_by_side(exported):
    scalar = kl.Pipeline.default().without("vectorize")
    a, b = (
        samples.compiled(samples.running_total, (2, 64, 32), pipeline=it) for it in (None, scalar)
    )
    root = exported(kl.diff(a, b))
    expect(current(root)).to_have_text("vectorize")
    expect(root.locator(".kl-heading")).to_contain_text(
        ["a, after vectorize", "b, without this pass"]
    )
    root.get_by_label("Copy a, after vectorize").click()
    expect(root.get_by_label("Copy a, after vectorize")).to_have_text("Copied")
    assert root.page.evaluate("navigator.clipboard.readText()") == a.stages["vectorize"].text
    go(root, "insert_barriers", "Profiles")
    shares = [f"{it.profile().coalescing:.0%}" for it in (a, b)]
    expect(root.locator(".kl-differs", has_text="coalescing").locator("td")).to_have_text(shares)


@pytest.mark.parametrize(
    "fn, count, call, line",
    [
        (samples.by_helper, 2, "twice(y)", "multiply(y,"),
        (samples.fills, 3, "fill(x, y)", "y[i] * 2"),
    ],
)
def test_a_call_lights_what_the_helper_did_in_that_call(exported, fn, count, call, line):
    root = exported(samples.compiled(fn, *[(8,)] * count))
    go(root, "input", "IR")
    root.locator(".kl-python .kl-line", has_text=call).click()
    expect(root.locator(".kl-pane .kl-lit", has_text=re.compile(r"multiply|\* 2"))).to_contain_text(
        line
    )
