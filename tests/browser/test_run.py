"""The Run tab, on Chromium's software adapter."""

import warnings

import ml_dtypes
import numpy as np
import pytest
from browser import lab
from browser.steps import expect, needs_browser, stepper
from helpers import floats
from views import samples

import kernel_lab as kl
from kernel_lab import tile as T
from kernel_lab.views.run import sizes
from kernel_lab.views.stepper.parts import Parts

pytestmark = needs_browser
WEIGHTS = floats(7)
INDICES = np.random.default_rng(0).integers(0, 50, 5000, dtype="int32")


@T.kernel
def count_into(x, bins, gain):
    totals = T.temporary((1,), "int32", zeroed=True)
    for _ in T.grid(1, threads=64):
        T.atomic_add(totals[0], x[T.thread_id()])
    for _ in T.grid(1, threads=4):
        assert totals[0] < 1000, "too <b>many</b>"
        bins[T.thread_id()] += T.float32(totals[0]) * gain


@T.kernel
def wide(x, out):
    for _ in T.grid(1, threads=1024):
        out[T.thread_id()] = x[T.thread_id()]


@pytest.fixture(scope="module")
def browser():
    with lab.chromium() as running:
        yield running


@pytest.fixture
def started(browser, tmp_path, monkeypatch):
    """Exports a function with no other tab's parts, and presses the button at one size."""
    exported = Parts.exported
    monkeypatch.setattr(sizes, "ELEMENTS", (1 << 15,))
    monkeypatch.setattr(Parts, "graphs", lambda _: ())
    monkeypatch.setattr(Parts, "exported", lambda *it: (k for k in exported(*it) if "run" in k))
    page = lab.new_page(browser, offline=True)

    def start(fn, *args, size=0, before="", data=True, **options):
        with warnings.catch_warnings(action="ignore"):
            prog = kl.compile(fn, *args, target="cuda", **options)
            prog.save_html(tmp_path / "a.html", run=True, data=data)
        page.goto((tmp_path / "a.html").as_uri())
        page.evaluate(f"() => {{ {before} }}")
        page.get_by_role("tab", name="Run").click()
        page.locator(".kl-pane .kl-switches button").nth(size).click()
        page.get_by_role("button", name="Time on this GPU").click()
        return stepper(page)

    yield start
    page.close()
    assert page.errors == []


def outcome(root):
    root.get_by_role("button", name="Time on this GPU").wait_for()
    pairs = "all => all.map(it => [it.dataset.contender, it.dataset.status])"
    return dict(root.locator("[data-contender]").evaluate_all(pairs))


def test_a_scan_is_timed_against_its_baselines_and_the_results_load(started):
    root = started(samples.running_total, floats(2, 40, 8), size=1)
    names = ["kernel_lab", "transpose", "naive_transpose", "copy"]
    assert outcome(root) == dict.fromkeys(names, "ok")
    expect(root).to_contain_text("a software adapter")
    with root.page.expect_download() as saved:
        root.get_by_role("button", name="Save results").click()
    results = kl.Results.load(saved.value.path())
    assert [row.contender for row in results.rows] == names and results.machine.device.software
    assert {(row.arguments, row.floor_bytes) for row in results.rows} == {
        ("float32[102, 40, 8]", 102 * 40 * 8 * 8)
    }
    assert results.best.median > 0 and "a software adapter" in repr(results) and results.plot()


@pytest.mark.parametrize(
    ("fn", "args"),
    [
        (lambda x, gain: (x * WEIGHTS * gain, x > 0.5), [kl.spec(("n", 7), "float16"), 0.5]),
        (lambda table, at: table[at] * 2, [kl.spec((50, 3), ml_dtypes.bfloat16), INDICES]),
        (count_into, [np.arange(64, dtype="int32") % 5, floats(4), np.float32(0.5)]),
    ],
    ids=["halves, a scalar and a captured array", "a gather", "zeroed and in place"],
)
@pytest.mark.sample(2)
def test_each_kind_of_argument_is_made_alike_in_numpy_and_in_the_page(started, fn, args):
    root = started(fn, *args)
    assert set(outcome(root).values()) == {"ok"}, root.locator(".kl-results").inner_text()


def test_a_wrong_answer_is_not_timed(started):
    def spoil(ir, ctx):
        return kl.parse(str(ir).replace("2.0", "3.0"))

    root = started(lambda x: x * 2, floats(99), pipeline=samples.after_last(spoil))
    assert outcome(root) == {"kernel_lab": "wrong", "unfused": "ok", "copy": "ok"}
    expect(root.locator("[data-status=wrong]")).to_contain_text("99 of 99 sampled values differ")


def test_a_failed_assert_is_a_wrong_answer(started):
    def tighten(ir, ctx):
        return kl.parse(str(ir).replace("1000", "10"))

    args = np.ones(64, "int32"), floats(4), np.float32(1)
    root = started(count_into, *args, pipeline=samples.after_last(tighten))
    expect(root.locator("[data-status=wrong]")).to_contain_text("failed. too <b>many</b>")


@pytest.mark.parametrize(
    ("fn", "args", "sentence"),
    [
        (lambda x: x + 1, [np.ones(8)], "float64, which no browser has"),
        (wide, [floats(1024), floats(1024)], "1,024 threads in a block, and the adapter allows"),
    ],
)
def test_what_cannot_run_gets_a_sentence(started, fn, args, sentence):
    root = started(fn, *args)
    assert outcome(root)["kernel_lab"] == "refused"
    expect(root.locator("[data-contender=kernel_lab]")).to_contain_text(sentence)


@pytest.mark.parametrize(
    ("before", "sentence"),
    [
        ("delete Navigator.prototype.gpu", "This browser has no WebGPU"),
        ("navigator.gpu.requestAdapter = async () => null", "finds no WebGPU adapter"),
        ("GPUDevice.prototype.createShaderModule = function () { this.destroy() }", "lost the"),
    ],
)
def test_a_missing_or_lost_device_gets_a_sentence(started, before, sentence):
    root = started(lambda x: x + 1, floats(8), before=before)
    expect(root.get_by_role("status")).to_contain_text(sentence)
    assert set(outcome(root).values()) == {None}


def test_stop_does_not_wait_for_the_adapter(started):
    never = "GPUQueue.prototype.onSubmittedWorkDone = () => new Promise(() => {})"
    root = started(lambda x: x + 1, floats(8), before=never)
    expect(root).to_contain_text("making the inputs")
    root.get_by_role("button", name="Stop").click()
    expect(root.get_by_role("status")).to_have_text("Stopped.")
    assert set(outcome(root).values()) == {None}


def test_without_timestamps_the_pages_clock_is_used_and_named(started):
    root = started(
        lambda x: x + 1, floats(8), before="GPUSupportedFeatures.prototype.has = () => false"
    )
    assert set(outcome(root).values()) == {"ok"}
    expect(root.locator("[data-contender=copy]")).to_contain_text("by the page's clock")


def test_a_row_says_what_was_compared(started):
    root = started(lambda x: x * WEIGHTS, floats(4, 7), data=False)
    assert outcome(root)["kernel_lab"] == "ok"
    expect(root.locator("[data-contender]").first).to_contain_text("28 sampled values agree")
    root = started(lambda x: np.log(-x), floats(4, 7))
    outcome(root)
    expect(root.locator("[data-contender]").first).to_contain_text("NOT CHECKED")
