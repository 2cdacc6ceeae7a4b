"""The Python side of the stepper. tests/browser has the other side."""

import json
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from helpers import counts, floats, needs_nvrtc
from views.samples import (
    after_last,
    compiled,
    drop_barriers,
    f32,
    gather,
    give_up,
    relay,
    rope,
    running_total,
    scatter,
)

import kernel_lab as kl
from kernel_lab import views
from kernel_lab.driver import examples
from kernel_lab.views.graphs import diagram
from kernel_lab.views.stepper.assets import script
from kernel_lab.views.stepper.parts import Parts
from kernel_lab.views.stepper.records import describe


@pytest.fixture(scope="module")
def prog():
    return compiled(running_total, (4, 32, 64))


def test_the_record_holds_every_stage_and_links_it_to_python(prog):
    record = json.loads(json.dumps(describe(prog)))
    rows = None
    for stage, sent in zip(prog.stages, record["stages"], strict=True):
        rows = sent["lines"] or rows
        assert [record["texts"][row[0]] for row in rows] == stage.text.splitlines()
    linked = {
        record["origins"][r[1]]["text"] for r in record["source"]["lines"] if r[1] is not None
    }
    assert {"doubled = x * 2", "return np.cumsum(doubled, axis=1)"} <= linked


def test_showing_a_program_lays_out_and_assembles_nothing(prog, monkeypatch):
    monkeypatch.setattr(diagram, "lay_out", pytest.fail)
    monkeypatch.setattr(type(prog), "resources", pytest.fail)
    bundle = prog._repr_mimebundle_()
    bundle = bundle[0] if isinstance(bundle, tuple) else bundle
    assert "application/vnd.jupyter.widget-view+json" in bundle
    assert re.search(r"lower_to_loops +\+\d+ -\d+", bundle["text/plain"])


@needs_nvrtc
@pytest.mark.parametrize("scan", ["lookback", "rows", "transpose"])
@pytest.mark.sample(1)
def test_every_part_of_a_scan_can_be_made(scan):
    parts = Parts(compiled(running_total, (3, "n", 1 if scan == "rows" else 8), scan=scan))
    missing = {part["missing"] for key in parts.exported() if "missing" in (part := parts[key])}
    assert not [text for text in missing if not re.search("no shared memory|another block", text)]
    assert "missing" not in parts["threads/0/0"]
    assert scan != "lookback" or "missing" not in parts["shared"]


def test_missing_nvrtc_is_said_in_its_tab(prog, monkeypatch):
    def refuse(_):
        raise kl.Error("Install the nvrtc extra.")

    monkeypatch.setattr(type(prog), "resources", refuse)
    assert Parts(prog)["ptx"] == {"missing": "Install the nvrtc extra."}


def test_a_failed_compilation_can_be_shown_and_saved(tmp_path):
    with pytest.raises(kl.PassError) as caught:
        compiled(rope, (4, 8), (4, 8), (4, 8), pipeline=after_last(give_up))
    record = views.show(caught.value).record
    assert "give_up" in record["failure"] and record["tabs"] == ["diff", "graph"]
    assert record["start"]["stage"] == len(record["stages"]) - 1
    views.save_html(caught.value, tmp_path / "page.html")
    assert "<b>no</b>" not in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_stage_that_cannot_be_printed_says_so(tmp_path):
    def wreck(ir, ctx):
        return replace(ir, tensors=(*ir.tensors, 4))

    pipeline = kl.Pipeline.default().insert_after("segment", wreck)
    with pytest.raises(kl.PassError) as caught:
        compiled(running_total, (2, 8), pipeline=pipeline)
    views.save_html(caught.value, tmp_path / "page.html")
    assert "cannot be printed" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_refusals(prog, tmp_path):
    for call, message in [
        (lambda: views.show(prog, stage="vectorise"), "Did you mean 'vectorize'"),
        (lambda: views.show(prog, stage=99), "no stage 99"),
        (lambda: views.show(compiled(relay, (512,), (512,)), tab="graph"), "Unknown tab"),
        (lambda: views.show(running_total), "kl.compile"),
        (lambda: prog.save_html(tmp_path), "Cannot write"),
        (lambda: prog.save_html(3), "path"),
    ]:
        with pytest.raises(kl.Error, match=message):
            call()


def test_a_page_and_a_summary_need_no_jupyter(tmp_path):
    code = (
        "import sys, kernel_lab as kl; from kernel_lab import views\n"
        "prog = kl.compile(lambda x: x + 1, kl.spec(8, 'float32'), target='cuda:sm_90')\n"
        "views.summary(prog); prog.save_html('page.html')\n"
        "assert not {'anywidget', 'ipywidgets', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_a_check_in_another_cell_reaches_the_stepper():
    prog = kl.compile(lambda x: x.cumsum(), kl.spec(9, "float32"), target="cuda")
    stepper = views.show(prog)
    assert stepper.report is None
    prog.check()
    assert stepper.report["ok"] and stepper.report["verdicts"][0] == "ok"


def test_a_stepper_that_is_given_arguments_shows_the_program_for_them():
    prog, x = compiled(running_total, (1, "n")), counts(1, 40_000)
    general, special = views.show(prog), views.show(prog, x)
    record = special.record
    source = [record["texts"][row[0]] for row in record["source"]["lines"]]
    assert source == prog.specialize(x).source.splitlines() != prog.source.splitlines()
    assert "n % 16 == 0" in record["specializedFor"] and not general.record["specializedFor"]
    assert "n = 40000" in Parts(prog.specialize(x))["threads/0/0"]["caption"]
    prog.check(x)
    assert general.report["ok"] and special.report["ok"]


def asked(stepper, key):
    """The answer to a question from the browser."""
    answers = []
    stepper.send = answers.append
    stepper._answer(None, {"ticket": 1, "key": key}, None)
    return answers[-1]["part"]


def test_check_uses_the_arrays_that_the_program_was_compiled_with():
    x, idx = floats(64), np.random.default_rng(0).permutation(64).astype("int32")
    programs = [
        kl.compile(scatter, x, idx, x.copy(), target="cuda"),
        kl.jit(scatter, target="cuda").program(x, idx, x.copy()),
        kl.compile(scatter, f32(64), idx, f32(64), target="cuda"),
        kl.compile(scatter, f32(64), kl.spec(64, "int32"), f32(64), target="cuda"),
    ]
    idx[:] = 0
    assert [asked(views.show(it), "check")["summary"] for it in programs] == [
        "no finding on your arrays, against the input stage",
        "no finding on your arrays, against the input stage",
        "no finding on your idx and made-up x, out, against the input stage",
        "1 finding on made-up data",
    ]


def test_traffic_is_counted_on_the_users_indices_for_as_long_as_they_exist(monkeypatch):
    monkeypatch.setattr(examples, "MAX_COPIED_BYTES", 0)
    x, idx, out = floats(256), np.arange(0, 256, 8, dtype="int32"), floats(32)
    prog = kl.compile(gather, x, idx, out, target="cuda")
    part = Parts(prog)["traffic/-1"]
    # The gather moves 32 sectors for 128 bytes, and idx and out 4 sectors each.
    assert ("coalescing", "30%") in [it[:2] for it in part["totals"]]
    assert "on your arrays" in part["caption"]
    del idx
    assert "your x, out and made-up idx" in Parts(prog)["traffic/-1"]["caption"]


def test_an_interrupt_is_answered_and_not_remembered(prog, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    stepper = views.show(prog)
    monkeypatch.setattr(diagram, "lay_out", interrupt)
    assert "interrupted" in asked(stepper, "graph/0/tensors")["missing"]
    monkeypatch.undo()
    assert "svg" in asked(stepper, "graph/0/tensors")


def test_a_failed_check_decides_where_a_stepper_opens_unless_the_user_does():
    racy = compiled(relay, (512,), (512,), pipeline=after_last(drop_barriers))
    racy.check()
    assert views.show(racy).record["start"]["stage"] == len(racy.stages) - 1
    assert views.show(racy, stage=2, tab="traffic").record["start"] == {
        "stage": 2,
        "tab": "traffic",
    }


def test_the_passes_are_grouped_by_level(prog):
    levels = {stage["name"]: stage["level"] for stage in describe(prog)["stages"]}
    names = "schedule", "lower_to_loops", "lower_block_scans", "vectorize"
    assert [levels[name] for name in names] == [
        "graph",
        "block level",
        "warp level",
        "thread level",
    ]


def test_a_viewer_without_widgets_sees_the_passes_and_the_ir_as_text():
    with pytest.raises(kl.PassError) as caught:
        compiled(running_total, (2, 8), pipeline=after_last(give_up))
    page = caught.value._repr_mimebundle_()[0]["text/html"]
    assert "IR after lower_to_loops" in page and "T.grid" in page
    assert "&lt;b&gt;no" in page and "<script" not in page


def test_the_arrays_of_the_users_latest_check_are_used_from_then_on():
    x, idx = floats(64), np.random.default_rng(0).permutation(64).astype("int32")
    prog = kl.compile(scatter, f32(64), kl.spec(64, "int32"), f32(64), target="cuda")
    stepper = views.show(prog)
    for _ in range(2):
        assert asked(stepper, "check")["summary"] == "1 finding on made-up data"
    assert "made-up" in asked(stepper, "traffic/-1")["caption"]
    assert prog.check(x, idx, x.copy()).ok
    assert (
        asked(stepper, "check")["summary"] == "no finding on your arrays, against the input stage"
    )
    assert "your arrays" in asked(stepper, "traffic/-1")["caption"]


def test_the_modules_that_are_joined_into_one_script_share_no_name():
    names = re.findall(r"(?m)^(?:export )?(?:async )?(?:const|function|class) (\w+)", script())
    assert len(names) == len(set(names)) > 50
