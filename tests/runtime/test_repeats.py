"""A call that is like an earlier one takes a short cut, and must still skip no check."""

import numpy as np
import pytest
from helpers import assert_same, counts
from host import needs_gxx

import kernel_lab as kl
import kernel_lab.tile as T
from kernel_lab.driver.arguments import Signature
from kernel_lab.frontend.text import parse
from kernel_lab.ir.evaluate import evaluate
from kernel_lab.runtime.late_scalars import LateScalars

pytestmark = needs_gxx


@pytest.fixture(params=["directly", "through jit"])
def compiled(request, gpu):
    if request.param == "directly":
        return lambda fn, *args: kl.compile(fn, *args)
    return lambda fn, *args: kl.jit(fn)


@T.kernel
def reverse(x, out, gain):
    assert gain > 0.0, "The gain must be positive."
    for b in T.grid(2, threads=32):
        for i in T.forall(32):
            out[b * 32 + i] = x[63 - b * 32 - i] * gain


def test_a_repeat_binds_nothing_and_uploads_nothing_but_gets_its_own_values(
    gpu, compiled, monkeypatch
):
    weights = counts(64)

    def scale(x, gain, dtype, axes):
        return (x * weights * (gain + 1)).cumsum(axes[0], dtype)

    x = gpu.asarray(counts(64))
    fn = compiled(scale, x, 1.0, np.float32, (0,))
    first = fn(x, 1.0, np.float32, (0,))
    monkeypatch.setattr(Signature, "bind", None)
    for gain in 2.0, -0.0, 1.0:
        other = gpu.asarray(counts(64))
        gpu.transfers.clear()
        out = fn(other, gain, np.float32, (0,))
        assert not gpu.transfers
        assert_same(out.get(), scale(other.get(), gain, np.float32, (0,)), exact=True)
    assert_same(first.get(), scale(x.get(), 1.0, np.float32, (0,)), exact=True)


def test_a_repeat_sees_overlap_alignment_strides_and_floats(gpu, compiled):
    wide, out = gpu.asarray(counts(128)), gpu.asarray(counts(64))
    fn = compiled(reverse, wide[:64], out, 1.0)
    for x in wide[:64], wide[64:], wide[1:65], wide[::2], out, wide[:64]:
        want = x.get()[::-1] * 2
        fn(x, out, 2.0)
        assert_same(out.get(), want, exact=True)
    for gain, words in (-1.0, "must be positive"), (1e300, "does not fit"):
        with pytest.raises(kl.Error, match=words):
            fn(wide[:64], out, gain)
    assert_same(out.get(), want, exact=True)


def test_a_repeat_sees_another_device(gpu, compiled):
    weights, here = counts(64), gpu.asarray(counts(64))
    with gpu.cuda.Device(1):
        there = here.copy()
    fn = compiled(lambda x: x + weights, here)
    fn(here)
    with pytest.raises(kl.Error, match="GPU 1"):
        fn(there)
    with gpu.cuda.Device(1):
        assert_same(fn(there).get(), there.get() + weights)
        with pytest.raises(kl.Error, match="GPU 0"):
            fn(here)
    assert [device for device, *_ in gpu.launches] == [0, 1]


def test_a_repeat_that_ends_on_the_host_reports_a_bad_index(gpu, compiled):
    x, i = counts(50), np.int32([3, -1, 49])
    fn = compiled(lambda x, i: x[i], x, i)
    for _ in range(2):
        assert_same(fn(x, i), x[i])
        with pytest.raises(kl.Error, match="out of range"):
            fn(x, i + 1)


def test_a_repeat_updates_its_own_argument_and_refuses_an_alias(gpu, compiled):
    def step(x, gradient):
        x -= gradient
        return x

    gradient = gpu.asarray(counts(64))
    fn = compiled(step, gradient.copy(), gradient)
    for _ in range(2):
        x = gpu.asarray(before := counts(64))
        assert fn(x, gradient) is x
        assert_same(x.get(), before - gradient.get())
    with pytest.raises(kl.Error, match="shares memory"):
        fn(x, x)
    fn(before, counts(64))
    before.flags.writeable = False
    with pytest.raises(kl.Error, match="read-only"):
        fn(before, counts(64))


def test_a_repeat_of_a_program_refuses_another_constant(gpu):
    x = gpu.asarray(counts(8, 8))
    prog = kl.compile(lambda x, axes: x.sum(axes), x, (0,))
    prog(x, (0,))
    with pytest.raises(kl.Error, match="is fixed"):
        prog(x, (1,))


@pytest.mark.parametrize("given", [0.1, -0.0, 65520.0, 1 + 2**-8 + 2**-30, 1e300, np.inf, np.nan])
def test_late_scalars_are_what_the_simulator_computes(given):
    module = parse("""
@T.kernel
def f(g: T.float64, h: T.float32):
    a = T.float16(g)
    b = T.bfloat16(g)
    c = T.float32(1.0 / g - g * g) + -h
    d = T.sqrt(g) // 0.25 if g > 0.0 else T.maximum(g, 2.0)
    e = T.int32(a > b)
""")
    values = {"g": given, "h": 0.3}
    late = LateScalars(module).values(values)
    for binding in module.body:
        want = values[binding.var.name] = evaluate(binding.value, values)
        np.testing.assert_array_equal(late[binding.var.name], want, strict=True)
