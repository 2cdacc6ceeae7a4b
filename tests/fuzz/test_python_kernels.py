"""The tile parser agrees with CPython, which runs the same source under a plain model of `T`."""

import numpy as np
from fuzz import plain_tiles
from fuzz.judge import places
from fuzz.python_kernels import python_kernel
from helpers import define
from host import run_on_host
from hypothesis import given, note, settings
from hypothesis import strategies as st

import kernel_lab as kl

IMPORT = "from kernel_lab import tile as T\n"


def judge(case, target, on):
    *exact, rough = plain_tiles.run(case.source, case.arrays)
    arrays = [array.copy() for array in case.arrays]
    prog = kl.compile(define(IMPORT + case.source, "kernel"), *arrays, target=target)
    assert str(kl.parse(prog.stages[0].text)) == prog.stages[0].text
    if on == "host":
        run_on_host(prog, *arrays)
    else:
        prog.run(*arrays, on=on)
    for got, want in zip(arrays, exact, strict=False):
        np.testing.assert_array_equal(got, want)
    np.testing.assert_allclose(arrays[-1], rough, rtol=1e-3, atol=1e-3)


@places
def test_a_kernel_means_what_cpython_says(target, on):
    share = {"sim": 2, "webgpu": 1 / 3, "host": 1 / 6}[on]

    @settings(max_examples=int(settings.default.max_examples * share))
    @given(st.integers(0, 2**32))
    def holds(seed):
        case = python_kernel(seed)
        note(case.source)
        judge(case, target, on)

    holds()
