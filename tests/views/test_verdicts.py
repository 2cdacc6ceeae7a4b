"""A verdict states only what was compared, and a page holds only the data that it was asked to."""

import ipywidgets
import numpy as np
import pytest
from helpers import floats
from views import samples

import kernel_lab as kl
from kernel_lab import tile as T
from kernel_lab import views
from kernel_lab.driver.program import compilation_of
from kernel_lab.views.inputs import Inputs
from kernel_lab.views.stepper.parts import Parts

SECRET = 1234.5625


@T.kernel
def all_but_the_first(x, out):
    for b in T.grid(len(x), threads=128):
        out[b] = T.sum(x[b, 1:])


@T.kernel
def half_wrong(x, out):
    for b in T.grid(4, threads=8):
        t = T.thread_id()
        out[b, t] = x[b, t] * (2 if b < 2 else 3)


def pressing_check(stepper):
    return stepper._check()


def test_an_expected_function_is_asked_about_whole_numbers_too():
    x, out = abs(floats(4, 4096)), np.zeros(4, "float32")
    prog = kl.compile(all_but_the_first, x, out, target="cuda")
    assert "whole numbers" in str(prog.check(x, out, expected=lambda x, out: x.sum(1)).findings[0])
    right = prog.check(x, out, expected=lambda x, out: x[:, 1:].sum(1))
    assert "expected= within rounding, and again on small whole numbers" in str(right)
    for blind in x[:, 1:].sum(1), lambda *_: x[:, 1:].sum(1):
        report = prog.check(x, out, expected=blind)
        assert report.ok and "again with the input stage alone" in str(report)


@pytest.mark.parametrize("is_a_function", [False, True])
def test_the_steppers_check_remembers_what_was_expected(is_a_function):
    x, out = floats(4, 8), np.zeros((4, 8), "float32")
    prog = kl.compile(half_wrong, x, out, target="cuda")
    stepper = views.show(prog)
    assert pressing_check(stepper)["summary"].endswith("against the input stage")
    prog.check(x, out, expected=(lambda x, out: 2 * x) if is_a_function else 2 * x)
    for _ in range(2):
        assert not pressing_check(stepper)["ok"]
    prog.check(x, out, expected=x * np.float32([[2], [2], [3], [3]]))
    assert pressing_check(stepper)["summary"] == "no finding on your arrays, against expected="


def test_a_check_says_what_the_kernel_never_wrote():
    @T.kernel
    def most(x, out):
        for b in T.grid(7, threads=1):
            out[b] = x[b]

    x = floats(8)
    report = kl.compile(most, x, x, target="cuda").check(x, x.copy(), expected=x)
    assert "did not write 1 element of out" in str(report)


def test_a_mismatch_names_the_store_of_its_element():
    x, out = floats(4, 8), np.zeros((4, 8), "float32")
    found = kl.compile(half_wrong, x, out, target="cuda").check(x, out, expected=2 * x).findings[0]
    assert (found.culprit.block, found.culprit.thread, found.culprit.element) == (2, 0, 16)


def test_only_a_kernel_that_leaves_barriers_to_the_compiler_is_told_of_that_pass():
    x = floats(2, 8)
    own = kl.compile(samples.mirror, x, x, target="cuda").check(x, x.copy())
    bare = kl.Pipeline.default().without("insert_barriers")
    left = kl.compile(np.cumsum, floats(2048), target="cuda", pipeline=bare).check()
    assert "T.barrier()" in str(own) and "insert_barriers" not in str(own)
    assert "keep insert_barriers last" in str(left)


@pytest.mark.parametrize("run", [False, True])
@pytest.mark.parametrize("where", ["argument", "captured", "scalar", "finding"])
def test_a_page_has_the_users_values_only_if_asked(tmp_path, monkeypatch, where, run):
    monkeypatch.setattr("kernel_lab.views.run.sizes.ELEMENTS", (64,))
    x, table = np.ones((2, 32), "float32"), np.float32([SECRET] * 31 + [0])
    fn, args = {
        "argument": (lambda x: x + 1, [x * SECRET]),
        "captured": (lambda x: x * table, [x]),
        "scalar": (lambda x, s: x * s, [x, SECRET]),
        "finding": (lambda x: x + 0, [x]),
    }[where]
    prog = kl.compile(fn, *args, target="cuda")
    prog.check(*args, expected=x * SECRET if where == "finding" else None)
    for data in False, True:
        prog.save_html(tmp_path / "page.html", run=run, data=data)
        text = (tmp_path / "page.html").read_text("utf-8")
        assert ("1234.56" in text, "simulator on made-up data" in text) == (data, not data)


def test_a_page_that_cannot_run_is_exported_with_a_warning(tmp_path):
    prog = kl.compile(lambda x: x + 1, np.ones(8), target="cuda")
    with pytest.warns(UserWarning, match="cannot run this program.*64"):
        prog.save_html(tmp_path / "page.html", run=True)


def test_a_stepper_has_its_record_before_any_view_is_drawn(monkeypatch):
    first, open_comm = [], ipywidgets.Widget.open

    def spy(widget):
        first.append(getattr(widget, "record", None))
        open_comm(widget)

    monkeypatch.setattr(ipywidgets.Widget, "open", spy)
    views.show(kl.compile(np.cumsum, floats(8)))
    assert [record["name"] for record in first if record is not None] == ["cumsum"]


def test_each_pass_that_changes_nothing_says_why():
    prog = kl.compile(lambda x: x + 1, floats(8), target="cuda")
    assert all(stage.notes for stage in prog.stages[1:] if not stage.changed)
    assert prog.stages["lower_dots"].notes == ["Nothing changed, since there is no `T.dot`."]
    notes = kl.compile(np.max, floats(4096), target="cuda").stages["lower_block_scans"].notes
    assert "with `maximum`" in notes[0]


def test_a_layout_is_explained_where_it_first_appears():
    stages = views.show(kl.compile(np.cumsum, floats(512), target="cuda")).record["stages"]
    explained = [it["name"] for it in stages if any("`layout=`" in note for note in it["notes"])]
    assert explained == ["lower_to_loops"]


def test_a_diff_names_the_constants_that_differ():
    def made(factor):
        return lambda x, shift=1, same=3: x * factor + shift + same

    x = floats(8)
    text = kl.diff(kl.compile(made(2), x), kl.compile(made(4), x, shift=5)).outline()
    a, b = text.splitlines()[:2]
    assert (
        a.endswith("factor=2, shift=1") and "factor=4" in b and "shift=5" in b and "same" not in b
    )


def test_an_axis_has_only_its_own_predicate():
    graph = kl.compile(np.cumsum, floats(50, 1000), axis=1, target="cuda").stages["schedule"].ir
    details = views.tensor_domains(graph, graph.results[0]).details.values()
    predicates = {it.title.partition("{")[2]: dict(it.rows)["predicate"] for it in details}
    assert "1000" not in predicates["50}"] and predicates["1000}"] != "none needed"
    assert predicates["50}"] != predicates["1000}"]


def test_the_run_tab_names_what_it_times_and_what_the_page_shows():
    parts = Parts(kl.compile(np.cumsum, floats(4, 256, 64), axis=1, target="cuda", scan="serial"))
    assert parts["run"]["shown"] == {"target": "cuda:sm_90", "strategy": "serial"}
    assert parts["run/0"]["groups"][0]["contenders"][0]["strategy"] == "serial"


def test_a_trace_says_what_its_lanes_are_and_forgets_what_an_overlap_destroys():
    x = floats(8)
    prog = kl.compile(samples.in_turn, x, x, target="cuda")
    assert prog.trace(x, x.copy()).at("a").tolist() == x.tolist()
    merged = prog.trace(x, x.copy(), stage=-1)
    assert merged.at("a").mask.all() and merged.history("a")[-1].tolist() == x.tolist()
    assert "by iteration" in str(kl.compile(lambda x: x + 1, floats(7)).trace(x[:7]).why("out", 3))


def test_made_up_data_is_not_called_the_users_in_a_specialization():
    prog = kl.compile(lambda x: x / x.sum(1, keepdims=True), kl.spec(("m", "n"), "float32"))
    inputs = Inputs.of(prog)
    inputs.check(prog)
    special = prog.specialize(*inputs.make())
    assert special is not prog and compilation_of(special).checked.source == "made-up data"
