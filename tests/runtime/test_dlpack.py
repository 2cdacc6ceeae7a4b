import numpy as np
import pytest
from helpers import assert_same, bfloat16, counts, floats
from host import needs_gxx
from host.gpu import Foreign

import kernel_lab as kl
import kernel_lab.tile as T
from kernel_lab.runtime import dlpack


@pytest.mark.parametrize("dtype", ["float32", "float16", bfloat16])
def test_a_librarys_result_is_judged_by_its_values(dtype):
    x = floats(6, 4, dtype=dtype)
    contenders = {"right": lambda x: Foreign((-x).T), "wrong": lambda x: Foreign(x.T)}
    results = kl.compare(contenders, x, expected=lambda x: -x.T)
    assert [row.status for row in results.rows] == ["ok", "wrong"]
    np.testing.assert_array_equal(dlpack.to_host(Foreign(x)), x, strict=True)


@T.kernel
def double(x):
    for b in T.grid(x.shape[0], threads=32):
        for i in T.forall(x.shape[1]):
            x[b, i] *= 2


def running_total(x):
    return x.cumsum(1)


class Old(Foreign):
    """A library of before DLPack 1.0, which cannot say whether an array may be written."""

    def __dlpack__(self, stream=None):
        return super().__dlpack__(stream=stream)


@pytest.mark.parametrize("kind", [Foreign, Old])
@pytest.mark.parametrize("dtype", ["int16", "float32", bfloat16])
def test_an_array_on_the_host_is_taken_wherever_numpys_is(kind, dtype):
    x = counts(9, 5, dtype=dtype).T
    prog = kl.compile(running_total, kind(x), target="cuda")
    for run in prog, prog.stages[0].run, kl.jit(running_total, target="cuda"):
        assert_same(run(kind(x)), running_total(x), exact=True)
    assert prog.check(kind(x)).ok and prog.launches(kind(x)) and prog.profile(kind(x)).launches


def test_writes_reach_only_an_array_that_is_exported_as_writable():
    x = counts(4, 6, dtype=bfloat16)
    want, jitted = x * np.tile([2, 1], 3).astype(bfloat16), kl.jit(double, target="cuda")
    jitted(Foreign(x[:, ::2]))
    frozen = x[:, ::2]
    frozen.flags.writeable = False
    for refused in Old(x[:, ::2]), Foreign(frozen):
        with pytest.raises(kl.Error, match="writable"):
            jitted(refused)
    assert_same(x, want, exact=True)


def test_a_refusal_to_export_is_passed_on_unless_numpy_can_convert():
    class Unwilling(Foreign):
        def __dlpack__(self, **_):
            raise BufferError("It is sparse.")

    class Convertible(Unwilling):
        def __array__(self, *_, **__):
            return self.array

    x, jitted = counts(3, 4), kl.jit(running_total, target="cuda")
    with pytest.raises(kl.Error, match="DLPack: It is sparse"):
        jitted(Unwilling(x))
    assert_same(jitted(Convertible(x)), x.cumsum(1))


def test_an_array_on_a_gpu_says_that_it_needs_cupy(monkeypatch):
    monkeypatch.setattr(dlpack.cuda, "_cupy", lambda: "CuPy is not here.")
    with pytest.raises(kl.Error, match="needs CuPy"):
        kl.compile(running_total, Foreign(counts(3, 4), on_gpu=True))


@needs_gxx
def test_an_array_on_the_gpu_is_not_copied_and_is_ordered_before_our_stream(gpu):
    x = counts(4, 40, dtype=bfloat16)
    foreign, jitted = Foreign(x, on_gpu=True), kl.jit(running_total)
    with gpu.cuda.Stream(77):
        out = jitted(foreign)
    assert set(foreign.streams) == {77} and gpu.launches == [(0, 77, x.ctypes.data)]
    assert isinstance(out, gpu.ndarray) and not gpu.transfers
    assert_same(out.get(), x.astype("float32").cumsum(1).astype(bfloat16), exact=True)

    class LikeJax(Foreign):
        def __array__(self, *_, **__):
            return self.array.copy()

    out = jitted(LikeJax(x, on_gpu=True))
    assert isinstance(out, gpu.ndarray) and gpu.launches[-1] == (0, 0, x.ctypes.data)
    want = x * 2
    kl.jit(double)(foreign)
    assert_same(x, want, exact=True)
