"""The Values tab and the heat bar, in an exported page and in a trace's own output."""

import re

import numpy as np
import pytest
from browser import lab
from browser.steps import expect, go, needs_browser, stepper
from helpers import floats, needs_nvrtc
from views import samples

import kernel_lab as kl
from kernel_lab import tile as T
from kernel_lab.views.stepper import values

pytestmark = needs_browser
X = np.random.default_rng(0).integers(1, 99, (2, 8)).astype("float32")


@pytest.fixture(scope="module")
def browser():
    with lab.chromium() as running:
        yield running


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a program's exported page, or what a trace shows in a cell."""
    page, path = lab.new_page(browser, offline=True), tmp_path / "page.html"

    def open_page(subject):
        if isinstance(subject, kl.Program):
            subject.save_html(path, data=True)
        else:
            html = subject._repr_mimebundle_()["text/html"]
            path.write_text(f'<!doctype html><meta charset="utf-8">{html}', encoding="utf-8")
        page.goto(path.as_uri())
        return stepper(page)

    yield open_page
    page.close()
    assert page.errors == []


def cells(root, name, kind=""):
    return root.get_by_role("group", name=name, exact=True).locator(f".kl-cell{kind}")


def texts(numbers):
    return [f"{number:g}" for number in numbers]


def test_stepping_shows_each_statements_threads_reads_and_writes(opened):
    root = opened(kl.compile(samples.kogge_stone, X, X.copy(), target="cuda"))
    go(root, "input", "Values")
    keyboard, row = root.page.keyboard, X[0]
    root.get_by_role("button", name="Next barrier").click()
    expect(cells(root, "s")).to_have_text(texts(row))
    for key in "Shift+ArrowRight", "ArrowRight", "ArrowRight":
        keyboard.press(key)
    expect(root.locator(".kl-pane .kl-lit")).to_contain_text("s[t] = s[t] + before")
    expect(root.locator(".kl-python .kl-lit")).to_contain_text("s[t] += before")
    expect(cells(root, "threads", ".kl-active")).to_have_text(texts(range(1, 8)))
    expect(cells(root, "s", ".kl-write")).to_have_text(texts(row[1:] + row[:-1]))
    for _ in range(3):
        keyboard.press("ArrowLeft")
    expect(cells(root, "s", ".kl-read")).to_have_text(texts(row[:-1]))
    root.locator(".kl-python .kl-line", has_text="out[b, t]").click()
    expect(cells(root, "out")).to_have_text(texts(row.cumsum()))


def test_a_result_lights_its_sources_and_draws_the_kogge_stone_tree(opened):
    trace = kl.compile(samples.kogge_stone, X, X.copy(), target="cuda").trace(X, X.copy(), block=1)
    root, row = opened(trace), X[1]
    cells(root, "out").nth(3).click()
    expect(cells(root, "x", ".kl-source")).to_have_text(texts(row[:4]))
    sums = root.locator(".kl-tree .kl-way text").all_text_contents()
    assert sorted(sums) == sorted(texts([row[:2].sum(), row[2:4].sum(), row[:4].sum()]))
    root.locator(".kl-tree .kl-way").first.click()
    expect(root.locator(".kl-position")).to_contain_text("2 barriers passed")
    root.page.keyboard.press("Escape")
    expect(root.locator(".kl-why")).to_have_count(0)


@pytest.mark.parametrize("stage", ["lower_to_loops", "lower_tile_ops", "insert_barriers"])
def test_the_browser_finds_the_same_sources_as_why(opened, stage):
    x = floats(1, 300)
    trace = kl.compile(samples.running_total, x, target="cuda").trace(x, stage=stage)
    root = opened(trace)
    root.get_by_label("Later part of out").click()
    cells(root, "out").nth(5).click()
    why = trace.why("out", (0, 37))
    heading = root.locator(".kl-why .kl-title")
    expect(heading).to_contain_text(f"in step {why.event.step}, from 38 elements of x")
    assert len(why.sources) == 38
    assert np.float32(re.search(r"out\[0, 37] = (\S+),", heading.inner_text())[1]) == why.value


def test_a_race_opens_at_its_step_and_its_two_threads(opened):
    prog = kl.compile(samples.mirror, X, X.copy(), target="cuda")
    writer, reader = prog.check(X, X.copy()).findings[0].parties
    root = opened(prog)
    root.locator(".kl-alert").first.click()
    both = sorted([writer.thread, reader.thread])
    expect(cells(root, "threads", ".kl-racing")).to_have_text(texts(both))
    expect(cells(root, "s", ".kl-racing.kl-read")).to_have_count(1)
    root.get_by_role("button", name=f"thread {writer.thread} writes s[{writer.element}]").click()
    expect(cells(root, "s", ".kl-racing.kl-write")).to_have_count(1)


def test_a_trace_opens_at_its_fault_and_a_long_one_is_cut_short(opened, monkeypatch):
    @T.kernel
    def overrun(x, out):
        for _ in T.grid(1, threads=8):
            for i in range(3):
                out[i, T.thread_id()] = x[0, 0]  # <img src=x onerror=alert(1)>

    trace = kl.compile(overrun, X, X.copy(), target="cuda").trace(X, X.copy())
    root = opened(trace)
    expect(root.locator(".kl-alert")).to_contain_text("out_of_bounds")
    expect(root.locator(".kl-python .kl-lit")).to_contain_text("<img src=x")
    monkeypatch.setattr(values, "MAX_VALUES", 100)
    expect(opened(trace).locator(".kl-caption")).to_contain_text(f"first 2 of {len(trace.steps)}")


def test_the_heat_bar_has_the_profiles_count_beside_each_line(opened):
    prog = kl.compile(samples.kogge_stone, X, X.copy(), target="cuda")
    root = opened(prog)
    go(root, "input", "IR")
    root.get_by_role("button", name="Heat").click()
    root.get_by_role("button", name="Flops").click()
    # In each of two blocks, 7, 6 and 4 threads add.
    hot = root.locator(".kl-pane .kl-line", has_text="s[t] + before")
    expect(hot.locator(".kl-heat")).to_have_text("34")
    assert "".join(root.locator(".kl-heat").all_text_contents()) == "34"


@T.kernel
def shifted(x, out, by):
    for b in T.grid(2, threads=8):
        t = T.thread_id()
        out[b, t] = x[b, t + by * b] * (1 + b)


def test_a_mismatch_and_a_stray_access_open_at_their_block_and_cell(opened):
    prog = kl.compile(shifted, X, X.copy(), 0, target="cuda")
    prog.check(X, X.copy(), 0, expected=X)
    root = opened(prog)
    root.locator(".kl-alert").first.click()
    expect(root.locator(".kl-race")).to_contain_text("Mismatchthread 0 writes out[1, 0]")
    expect(cells(root, "out", ".kl-racing")).to_have_text(texts(2 * X[1, :1]))
    labels = root.get_by_role("group", name="out", exact=True).locator(".kl-index")
    expect(labels).to_have_text([f"1,{n}" for n in range(8)])

    (prog := kl.compile(shifted, X, X.copy(), 1, target="cuda")).check(X, X.copy(), 1)
    root = opened(prog)
    root.locator(".kl-alert").first.click()
    expect(root.locator(".kl-transport")).to_contain_text("block 1")
    expect(cells(root, "threads", ".kl-racing")).to_have_text(["7"])


def test_a_tree_opens_at_its_result_with_whole_numbers_and_only_true_crossings(opened):
    @T.kernel
    def own_sums(x, out):
        for _ in T.grid(1, threads=2):
            total = 0.0
            for k in range(32):
                total += x[k]
            out[T.thread_id()] = total

    x, out = np.full(32, 12_500, "float32"), np.zeros(2, "float32")
    root = opened(kl.compile(own_sums, x, out, target="cuda").trace(x, out))
    cells(root, "out").nth(1).click()
    expect(cells(root, "out")).to_have_text(["400000"] * 2)
    expect(root.locator(".kl-tree .kl-chosen")).to_be_in_viewport(ratio=0.99)
    assert not root.locator("path.kl-across").get_attribute("d")


def test_a_buffer_loses_the_values_that_an_overlapping_one_overwrites(opened):
    x = floats(8)
    root = opened(kl.compile(samples.in_turn, x, x, target="cuda").trace(x, x.copy(), stage=-1))
    root.get_by_role("button", name="Last step").click()
    expect(cells(root, "a")).to_have_text([""] * 8)
    expect(cells(root, "b", ".kl-held")).to_have_count(8)


@needs_nvrtc
def test_a_statement_lights_its_own_source_and_machine_code(opened):
    root = opened(kl.compile(np.cumsum, kl.spec(1 << 22, "float32"), target="cuda"))
    go(root, "lower_to_loops", "CUDA")
    root.locator(".kl-pane .kl-line", has_text="T.look_back").click()
    for tab, own, other in ("CUDA", "nanosleep", "out["), ("SASS", "NANOSLEEP", "STG.E.128"):
        root.get_by_role("tab", name=tab, exact=True).click()
        code = root.locator(".kl-pane .kl-code").last
        while code.locator(".kl-fold").count():
            code.evaluate("box => box.querySelector('.kl-fold')?.click()")
        lit = " ".join(code.locator(".kl-lit, .kl-kin").all_text_contents())
        assert own in lit and other not in lit


def test_notes_are_not_cut_off_and_a_graph_takes_the_keyboard(opened):
    root = opened(kl.compile(samples.running_total, floats(4, 256, 64), target="cuda"))
    go(root, "schedule", "Graphs")
    assert root.locator(".kl-about").evaluate("it => it.scrollHeight <= it.clientHeight + 1")
    root.get_by_role("button", name="Save SVG").focus()
    for _ in range(2):  # The canvas may take one stop, since it scrolls.
        root.page.keyboard.press("Tab")
    root.page.keyboard.press("Enter")
    expect(root.locator(".kl-details")).to_be_visible()
