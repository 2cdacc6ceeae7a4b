"""The tuner. Where a test needs to know the winner, the clock is a function of the config."""

import numpy as np
import pytest
from helpers import assert_same, counts, needs_webgpu

import kernel_lab as kl
from kernel_lab.driver import outcomes
from kernel_lab.driver.program import Program
from kernel_lab.runtime import Timing

pytestmark = needs_webgpu


def double(x):
    return x * 2


def threads_of(prog):
    return prog.config["kernel 0"]["threads"]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNEL_LAB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def timed(monkeypatch):
    """The programs that were timed. Those with 32 threads are fastest, and then other knobs."""
    programs = []

    def time(prog, *args):
        programs.append(prog)
        knobs = prog.config["kernel 0"]
        distance = abs(np.log2(knobs["threads"] / 32)) / 8 + 3 * (knobs["rounds"] != 1)
        return Timing(1 + distance + 3 * (knobs["width"] != 4), 0.0, outcomes.device_of(prog).name)

    monkeypatch.setattr(Program, "time", time)
    return programs


def tune(*args, **options):
    return kl.tune(*args, **{"target": "webgpu:gpu", "progress": False, **options})


def test_it_walks_from_the_default_to_the_best(timed):
    results = tune(double, x := counts(4096))
    assert results.rows[0].program.source == kl.compile(double, x, target="webgpu:gpu").source
    assert threads_of(results.best.program) == 32
    again = kl.compile(double, x, target="webgpu:gpu", **results.best.settings)
    assert again.source == results.best.program.source


def test_a_knob_that_was_set_stays(timed):
    results = tune(double, counts(4096), config={"threads": 64})
    assert {threads_of(row.program) for row in results.rows} == {64} and len(results.rows) > 2


def test_a_wrong_answer_cannot_win(timed, monkeypatch):
    def answer_of(prog, args, right=outcomes.answer_of):
        return tuple(x + (threads_of(prog) == 32) for x in right(prog, args))

    monkeypatch.setattr(outcomes, "answer_of", answer_of)
    results = tune(double, counts(4096))
    assert threads_of(results.best.program) == 64
    assert {threads_of(row.program) for row in results.rows if row.status == "wrong"} == {32}


def test_an_interrupt_keeps_the_best_so_far(timed, monkeypatch):
    def time(prog, *args, usual=Program.time):
        if len(timed) == 3:
            raise KeyboardInterrupt
        return usual(prog, *args)

    monkeypatch.setattr(Program, "time", time)
    results = tune(double, x := counts(4096))
    assert [threads_of(row.program) for row in results.rows] == [128, 64, 32] and results.pending
    assert threads_of(kl.compile(double, x, target="webgpu:gpu", tune=True)) == 32


def test_it_stops_at_its_time_limit(timed):
    assert len(tune(double, counts(4096), seconds=1e-6).rows) == 1


def test_only_tune_reads_the_cache_and_a_damaged_one_is_tuned_again(timed, cache):
    x = counts(4096)
    assert threads_of(kl.compile(double, x, target="webgpu:gpu", tune=True)) == 32
    timed.clear()
    assert threads_of(kl.compile(double, x, target="webgpu:gpu", tune=True)) == 32 and not timed
    assert threads_of(kl.compile(double, x, target="webgpu:gpu")) == 128
    for path in filter(lambda path: path.is_file(), cache.rglob("*")):
        path.write_bytes(path.read_bytes()[:30])
    assert threads_of(kl.compile(double, x, target="webgpu:gpu", tune=True)) == 32 and timed


def test_jit_tunes_nested_arguments_and_leaves_them_alone(timed):
    def step(state):
        state["w"] += state["g"]

    state = {"w": counts(4096), "g": counts(4096)}
    want = state["w"] + state["g"]
    kl.jit(step, target="webgpu:gpu", tune=True)(state)
    assert timed
    assert_same(state["w"], want)


def test_real_timings_are_saved_and_plotted(tmp_path):
    results = tune(lambda x: x.cumsum(0), counts(300, 50), target="webgpu", seconds=2)
    assert {row.status for row in results.rows} == {"ok"} and len(results.rows) > 1
    results.save(tmp_path / "tuned.json")
    loaded = kl.Results.load(tmp_path / "tuned.json")
    assert loaded.best.settings == results.best.settings
    times, knobs = loaded.plot().axes
    assert "default" in [label.get_text() for label in times.get_yticklabels()]
    assert {label.get_text() for label in knobs.get_yticklabels()} == {
        row.knob for row in results.rows[1:]
    }


@pytest.mark.parametrize(
    "args, options, words",
    [
        ([kl.spec("n", "float32")], {}, "depends on the sizes"),
        ([counts(8)], {"seconds": 0}, "time limit"),
    ],
)
def test_what_cannot_be_tuned_is_refused(args, options, words):
    with pytest.raises(kl.Error, match=words):
        tune(double, *args, **options)


def test_the_simulator_never_stands_in(monkeypatch):
    monkeypatch.setattr(outcomes, "device_of", lambda prog: None)
    with pytest.raises(kl.Error, match="no device"):
        tune(double, counts(8))


@needs_webgpu
def test_the_settings_keep_the_options_of_the_search():
    fn, x = lambda x: x.cumsum(0), np.ones((64, 300), "float32")
    best = kl.tune(fn, x, scan="transpose", target="webgpu", seconds=0.5, progress=False).best
    assert kl.compile(fn, x, target=best.target, **best.settings).source == best.program.source


def test_an_argument_may_be_a_dtype(timed):
    results = tune(lambda x, dtype: x.astype(dtype), counts(4096), np.dtype("int32"), seconds=0.2)
    assert results.best.status == "ok"
