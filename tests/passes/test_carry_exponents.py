import numpy as np
import pytest
from helpers import assert_like_numpy, bfloat16, everywhere
from host import needs_gxx, run_on_host

import kernel_lab as kl

LINES = {
    "after a zero": [0] + [2] * 4095,
    "a dip": [2.0**-120] + [1] * 999 + [2.0**60] * 4,
    "a peak": [2.0**120] + [1] * 999 + [-(2.0**-60)] * 4,
    "after an underflow": [0.5] * 200 + [2] * 4000,
    "an overflow": [3] * 200,
    "a subnormal factor": [2.0**-140, 2.0**100] + [1.5] * 70,
    "an infinity": [1] * 300 + [np.inf] + [-1e-30] * 300,
    "a NaN": [2] * 50 + [np.nan] + [0] * 300,
}


@everywhere
@pytest.mark.parametrize("name", LINES)
def test_a_product_is_finite_wherever_numpys_is(name, target, on):
    x = np.float32(LINES[name])
    if on == "webgpu" and "subnormal" in name:
        x[0] = 2.0**-126  # An adapter may flush a subnormal.
    prog = kl.compile(lambda x: (x.cumprod(), x.prod()), x, target=target)
    with np.errstate(all="ignore"):
        want = x.cumprod()
    scanned, total = prog.run(x, on=on)
    np.testing.assert_allclose(scanned, want, 1e-5, 1e-37)
    np.testing.assert_allclose(total, want[-1], 1e-5, 1e-37)


@needs_gxx
@pytest.mark.parametrize("dtype, spread", [("float32", 1), ("float64", 8)])
def test_random_walks_of_the_exponent(dtype, spread):
    x = np.exp(np.random.default_rng(0).normal(0, spread, (8, 20_000))).astype(dtype)
    with np.errstate(all="ignore"):
        want = x.cumprod(1)
    got = run_on_host(kl.compile(lambda x: x.cumprod(1), x, target="cuda", scan="lookback"), x)
    assert not np.isfinite(want).all() and np.isfinite(got[np.isfinite(want)]).mean() > 0.999
    is_precise = np.minimum.accumulate(want, 1) > np.finfo(dtype).smallest_normal
    is_precise &= np.isfinite(want)
    np.testing.assert_allclose(got[is_precise], want[is_precise], 1e4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", ["float16", bfloat16, "float32", "float64"], ids=str)
def test_every_stage_is_checked_and_it_is_one_launch(dtype):
    x = np.random.default_rng(0).choice([-1, 1, 1, 0.5, 2], (3, 40)).astype(dtype)
    prog = assert_like_numpy(lambda x: x.cumprod(1), x)
    assert prog.check(x).ok and len(prog.launches(x)) == 1
    assert kl.compile(kl.parse(prog.stages["lower_to_loops"].text)).check(x).ok


def test_without_the_pass_a_tile_overflows():
    x, pipeline = (
        np.float32(LINES["after a zero"]),
        kl.Pipeline.default().without("carry_exponents"),
    )
    assert np.isnan(
        kl.compile(np.cumprod, x, target="cuda", pipeline=pipeline).run(x, on="sim")
    ).any()


@pytest.mark.parametrize("initial, axis", [(1e-30, None), (0, None), (1e-30, 1)])
def test_an_initial_value_is_the_first_factor(initial, axis):
    x = np.full((2, 100 if axis is None else 200), 2, "float32")
    assert_like_numpy(lambda x: np.prod(x, axis, initial=initial), x)
