"""Powers, shared reciprocals and fast math: fewer instructions, and the same numbers."""

import re

import numpy as np
import pytest
from helpers import assert_clean, assert_runs, bfloat16, everywhere, floats, needs_nvrtc
from host import needs_gxx, run_on_host

import kernel_lab as kl
from kernel_lab import tile as T


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def test_expand_powers(golden):
    golden("expand_powers", lambda x: x**3, floats(8))


@everywhere
@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
def test_small_powers_are_products(dtype, target, on):
    x = (floats(500) * 4).astype(dtype)
    prog = assert_runs(lambda x: (x**3, x**4, np.power(x, 6)), x, target=target, on=on)
    assert "pow" not in prog.source
    assert_clean(prog, x)


def test_hoist_reciprocals(golden):
    @T.kernel
    def scale(x, out):
        for _ in T.grid(1, threads=32):
            v, t = T.local(8, "float32"), T.thread_id()
            for n in T.unroll(8):
                v[n] = x[t, n]
            total = x[t, 0] + 3
            for n in T.unroll(8):
                out[t, n] = v[n] / total

    golden("hoist_reciprocals", scale, floats(32, 8), floats(32, 8))


@needs_gxx
@pytest.mark.parametrize("shape, axis", [((4096, 256), 1), ((512, 1001), 1), ((4, 2048, 16), 1)])
def test_a_shared_reciprocal_gives_numpys_bits_for_any_operands(shape, axis):
    rng = np.random.default_rng(0)
    row = tuple(1 if n == axis else size for n, size in enumerate(shape))

    def anything(shape, spread):
        """Each row has one order of magnitude, so that whole groups take the quick way."""
        exponents = rng.integers(-152, 130, row) + rng.integers(-spread, spread + 1, shape)
        values = np.ldexp(rng.uniform(1, 2, shape) * rng.choice([-1, 1], shape), exponents)
        odd = rng.choice([0, -0.0, np.inf, np.nan, 3, 2 - 2.0**-23], shape)
        return np.where(rng.random(shape) < 0.01, odd, values).astype("float32")

    def fn(x, d):
        return x / np.broadcast_to(d, x.shape).max(axis, keepdims=True)

    with np.errstate(all="ignore"):
        x, d = anything(shape, 2), anything(row, 0)
        d[d == 0] = 0  # Which of two zeros is the greater is left open.
        want = fn(x, d)
    prog = kl.compile(fn, x, d, target="cuda")
    got = run_on_host(prog, x, d)
    assert "divide_row<" in prog.source
    np.testing.assert_array_equal(got, want)
    assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all()


def test_a_divisor_that_the_loop_changes_is_left_alone():
    @T.kernel
    def running(x, out):
        for _ in T.grid(1, threads=32):
            v, t = T.local(8, "float32"), T.thread_id()
            for n in T.unroll(8):
                v[n] = x[t, n]
            for n in T.unroll(8):
                v[n] = v[n] / v[0]
                out[t, n] = v[n]

    prog = kl.compile(running, x := floats(32, 8), x.copy(), target="cuda")
    assert not prog.stages["hoist_reciprocals"].changed


def test_use_fast_math(golden):
    golden("use_fast_math", lambda x: np.exp(x) / np.tanh(x), floats(4), fast_math=True)


@everywhere
def test_fast_math_is_close(target, on):
    def fn(x):
        return np.tanh(x * 20) + np.log(softmax(x)) + np.sqrt(np.exp2(x)) / np.log2(x + 3)

    prog = kl.compile(fn, x := floats(8, 300), target=target, fast_math=True)
    np.testing.assert_allclose(prog.run(x, on=on), fn(x), atol=2e-3)
    assert "approximate_tanh" in prog.source
    assert_clean(prog, x)


@needs_gxx
def test_fast_math_runs_in_the_host_harness():
    prog = kl.compile(softmax, x := floats(4, 300), target="cuda", fast_math=True)
    np.testing.assert_allclose(run_on_host(prog, x), softmax(x), 1e-5)


@needs_nvrtc
@pytest.mark.parametrize("options, most", [({}, 24), ({"fast_math": True}, 15)])
def test_instructions_for_each_element_of_a_softmax(options, most):
    fn = lambda x: softmax(x.astype("float32")).astype(x.dtype)  # noqa: E731
    prog = kl.compile(fn, kl.spec((4096, 4096), bfloat16), target="cuda:sm_90", **options)
    (kernel,) = prog.resources()
    instructions = re.findall(r"/\*[0-9a-f]{4}\*/", kernel.sass.rpartition("EXIT")[0])
    assert len(instructions) * kernel.threads / 4096 <= most
