"""A run of the suite survives its cases. Steps are library calls, so that they can be pickled."""

import os
import time
from dataclasses import replace
from functools import partial

import pytest

import kernel_lab as kl
from kernel_lab.bench import recording, suite
from kernel_lab.bench.suite import Step, Suite
from kernel_lab.records import Cost, Machine

HERE = Machine.here(None)


def finding(name, health_check=None):
    return Step(name, partial(kl.Results, HERE, costs=(Cost(name, 1.0),)), health_check)


def record(steps, path, **options):
    return recording.record(Suite(HERE, "settings", steps), path, progress=False, **options)


def found(results):
    return [cost.what for cost in results.costs]


def test_a_failure_is_recorded_and_the_run_goes_on(tmp_path, monkeypatch):
    steps = [
        Step("raises", partial(int, "x")),
        Step("crashes", partial(os._exit, 9)),
        finding("spoils the device", health_check=partial(divmod, 1, 0)),
        finding("works"),
    ]
    results = record(steps, tmp_path / "run.json")
    assert results == kl.Results.load(tmp_path / "run.json") and not results.pending
    assert found(results) == ["spoils the device", "works"]
    causes = {failure.step: failure.cause for failure in results.failures}
    assert "ValueError" in causes["raises"] and "exit code 9" in causes["crashes"]
    assert "ZeroDivisionError" in causes["spoils the device"] and "FAILED" in str(results)

    monkeypatch.setattr(recording, "MAX_STEP_SECONDS", 0.01)
    (hung,) = record([Step("hangs", partial(time.sleep, 600))], tmp_path / "run.json").failures
    assert "still running" in hung.cause


def test_a_run_that_is_stopped_goes_on_and_spares_the_last_one(tmp_path, monkeypatch):
    path = tmp_path / "run.json"
    kl.Results(HERE, costs=(Cost("earlier", 1.0),)).save(path)
    steps, attempt = (
        [finding("first"), Step("second", partial(time.sleep, 600))],
        recording._attempt,
    )

    def short_of_time(step, suite, worker, deadline):
        return attempt(
            step, suite, worker, time.monotonic() + 0.1 if step is steps[1] else deadline
        )

    with monkeypatch.context() as patch:
        patch.setattr(recording, "_attempt", short_of_time)
        record(steps, path)
    stopped = kl.Results.load(path)
    assert (found(stopped), stopped.pending, stopped.failures) == (["first"], ("second",), ())
    assert found(kl.Results.load(tmp_path / "run.json.old")) == ["earlier"]

    results = record([Step("first", partial(int, "x")), finding("second")], path)
    assert (found(results), results.failures) == (["first", "second"], ())
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "change", [{"settings": "other"}, {"machine": replace(HERE, host="other")}]
)
def test_halves_of_different_runs_are_not_joined(tmp_path, change):
    path, planned = tmp_path / "run.json", Suite(HERE, "settings", [finding("a"), finding("b")])
    replace(recording.record(planned, path, deadline=0), pending=("b",)).save(path)
    assert recording.record(planned, path, deadline=0).pending == ("b",)
    assert recording.record(replace(planned, **change), path, deadline=0).pending == ("a", "b")


def test_the_most_telling_cases_come_first(monkeypatch):
    gpu = kl.runtime.cuda.CudaDevice("A GPU", "CUDA 13.0", kl.target.cuda())
    monkeypatch.setattr(kl.runtime.cuda, "find", lambda: gpu)
    names = [step.name for step in suite.plan().steps]
    assert names[: len(suite.MOST_TELLING)] == [f"time {name}" for name in suite.MOST_TELLING]
    assert len(set(names)) == len(names)
