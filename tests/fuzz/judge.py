"""The places where a generated program runs. NumPy says what it must give in all of them."""

from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest
from fuzz.programs import data
from helpers import assert_same, define, needs_webgpu, reference
from host import needs_gxx, run_on_host
from hypothesis import reject

import kernel_lab as kl

places = pytest.mark.parametrize(
    "target, on",
    [
        ("cuda", "sim"),
        ("webgpu:gpu", "sim"),
        pytest.param("cuda", "host", marks=needs_gxx),
        pytest.param("webgpu", "webgpu", marks=needs_webgpu),
        pytest.param("webgpu:gpu", "webgpu", marks=needs_webgpu),
    ],
)


_outcomes = Counter()


@contextmanager
def few_refusals():
    """Hypothesis replaces a refused case in silence, so it would hide a compiler that shirks."""
    _outcomes.clear()
    yield
    assert _outcomes["refused"] <= _outcomes["tried"] / 2 + 1


def compiled(case, target):
    """A refusal is right only where the documentation announces one."""
    _outcomes["tried"] += 1
    try:
        return case.compile(target)
    except kl.PassError:
        raise
    except kl.Error as error:
        options = case.options
        expected = [
            case.symbolic and "static" in str(error),
            "may share memory" in str(error),
            "scan" in options and ("scan=" in str(error) or "tile=" in str(error)),
            options.keys() & {"tile", "overhang"} and "Use smaller tiles" in str(error),
        ]
        if any(expected):
            _outcomes["refused"] += 1
            reject()
        raise


def assert_sound(prog, *args):
    """Every stage is clean, and every kernel stage parses back."""
    report = prog.check(*args)
    assert report.ok, str(report)
    for stage in prog.stages:
        if stage.changed and isinstance(stage.ir, kl.ir.Module):
            assert str(kl.parse(stage.text)) == stage.text


def judge_program(case, target, on):
    prog = compiled(case, target)
    if on == "sim":
        assert_sound(prog, *case.args)
    if case.whole:
        got = run_on_host(prog, *case.args) if on == "host" else prog.run(*case.args, on=on)
        assert_same(got, reference(define(case.source, "f"), case.args), exact=True)


def judge_updates(case, target, on):
    """The arguments afterwards count as results."""
    prog, ours, theirs = compiled(case, target), case.args, case.args
    if on == "sim":
        assert_sound(prog, *ours)
    with np.errstate(all="ignore"):
        want = define(case.source, "f")(*theirs)
    assert_same(prog.run(*ours, on=on), want, exact=True)
    assert_same(ours, theirs, exact=True)


def judge_tiles(case, target, on):
    prog, out = compiled(case, target), np.full_like(case.want, 77)
    if on == "sim":
        # For floats, the check makes its own second run on whole numbers.
        assert_sound(prog, data(case.x.shape, case.x.dtype.name, 0, whole=False), out)
    if on == "host":
        run_on_host(prog, case.x, out)
    else:
        prog.run(case.x, out, on=on)
    assert_same(out, case.want, exact=True)
