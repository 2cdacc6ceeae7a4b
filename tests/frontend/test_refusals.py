"""An exception says whose fault it is, and shows only public classes."""

import traceback

import numpy as np
import pytest
from helpers import floats
from simulator.kernels import kernel

import kernel_lab as kl
from kernel_lab import tile as T

X = floats(64)


def crash(*args, **named):
    raise KeyError("oops")


def unchanged(ir, ctx):
    return ir


def triple(ir, ctx):
    return kl.ir.substitute(ir, {kl.ir.Const(1, "float32"): kl.ir.Const(3, "float32")})


def message(**options):
    with pytest.raises(kl.PassError) as caught:
        kl.compile(lambda x: x + 1, X, target="cuda", **options)
    return str(caught.value)


def test_a_pass_that_crashes_is_ours_or_the_users(monkeypatch):
    before_segment = kl.Pipeline.default().insert_before
    assert "your own" in message(pipeline=before_segment("segment", crash))
    assert "schedule=" in message(schedule=crash)
    monkeypatch.setattr("kernel_lab.passes.graph.segment.find_cuts", crash)
    assert "bug in kernel_lab" in message()
    assert "bug in kernel_lab" in message(pipeline=before_segment("segment", unchanged))
    assert "your pass 'triple'" in message(pipeline=before_segment("segment", triple))


def test_a_crash_elsewhere_is_ours_unless_it_is_in_the_users_code(monkeypatch):
    with pytest.raises(KeyError) as caught:
        kl.compile(crash, X)
    assert not hasattr(caught.value, "__notes__")
    monkeypatch.setattr("kernel_lab.codegen.emit", divmod)
    with pytest.raises(TypeError, match="bug in kernel_lab"):
        kl.compile(np.negative, X, target="cuda")


@T.kernel
def divides_by_zero(x):
    for _ in T.grid(1, threads=1):
        x[0] = divmod(1, 0)[0]


def unbind(module, ctx):
    return kl.ir.rewrite(module, lambda node: [] if isinstance(node, kl.ir.Let) else None)


def stray():
    return kl.compile(kernel("out[t] = x[t + 1]"), X, X, target="cuda")


@pytest.mark.parametrize(
    "fails",
    [
        lambda: stray().run(X, X.copy(), on="sim"),
        lambda: stray().stages["input"].run(X, X.copy()),
        lambda: stray().stages[-1].profile(X, X.copy()),
        lambda: kl.compile(divides_by_zero, X),
        lambda: kl.compile(lambda x: T.thread_id(), X),
        lambda: kl.compile(np.sin, X, pipeline=kl.Pipeline.default().replace("simplify", unbind)),
        lambda: kl.compile(np.sin, X, pipeline=kl.Pipeline.default().replace("simplify", crash)),
    ],
)
def test_no_private_class_shows(fails):
    with pytest.raises(kl.Error) as caught:
        fails()
    error = caught.value
    shown = "".join(traceback.format_exception(error))
    assert not [name for name in ("Fault", "Failure", "PythonError", "Outside") if name in shown]
    while error:
        assert type(error) in (kl.Error, kl.PassError) or type(error).__module__ == "builtins"
        error = error.__cause__ or error.__context__


@pytest.mark.parametrize("fold", [np.sum, np.max, lambda y: y.cumsum(1)[:, -1], np.var])
@pytest.mark.parametrize("target", ["cuda", "webgpu"])
def test_a_fold_over_a_vast_broadcast_is_refused(fold, target):
    def fn(x):
        return fold(x[:, None] * x)

    x = np.ones(2_000_000, "float32")
    with pytest.raises(kl.Error, match="the limit is 1,099,511,627,776"):
        kl.compile(fn, x, target=target)
    prog = kl.compile(fn, kl.spec(("n",), "float32"), target=target)
    for call in prog.run, prog.check, prog.profile, prog.stages[-1].run:
        with pytest.raises(kl.Error, match="limit is"):
            call(x)
    with pytest.raises(kl.Error, match="simulator's limit"):
        prog.run(x[:100_000], on="sim")
