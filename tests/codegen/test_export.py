"""Exported files: run on the CPU against NumPy, and linked by nvcc where that is installed."""
# ruff: noqa: F821

import os
import shutil
import subprocess

import numpy as np
import pytest
from helpers import assert_same, bfloat16, counts, define, floats, needs_cuda, reference
from host import needs_gxx
from host.exports import ASSERT, INVALID_VALUE, Exported

import kernel_lab as kl
import kernel_lab.tile as T

pytestmark = needs_gxx
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")


@pytest.fixture
def export(tmp_path):
    def compile_and_export(fn, *args, **options):
        return Exported(kl.compile(fn, *args, target="cuda", **options), tmp_path)

    return compile_and_export


def running_total(x):
    return x.cumsum(0)


TABLES = [
    np.float32([np.inf, -np.inf, np.nan, 1e-45, -0.0, 0.1, 3.4028235e38]),
    np.float64([1e300, 5e-324, 0.1, -2, 1e16, 0, np.nan]),
    np.int64([-(2**63), 2**63 - 1, 0, 1, -1, 5, 6]),
    np.uint64([2**64 - 1, 0, 1, 2, 3, 4, 5]),
    np.int8([-128, 127, 0, 1, 2, 3, 4]),
    np.arange(14)[::2] % 3 == 0,
    floats(7, dtype="float16"),
    floats(7, dtype=bfloat16),
]


def look_up(i):
    return [np.take_along_axis(table, i, 0) for table in TABLES]


@T.kernel
def passes(total: T.Out["float32", ("n",)], x: T.InOut["float32", ("n",)], rate: T.float32):
    """Kogge-Stone with a launch for each step, and host code of every kind around it."""
    assert rate > 0.0, 'rate "must" be */ positive ??/\n#error \\'
    step, steps = 1, 0
    spare = T.temporary((n,), "float32")
    while step < n:
        for b in T.grid(T.ceildiv(n, 64), threads=64):
            for i in T.forall(min(64, n - b * 64)):
                j = b * 64 + i
                spare[j] = x[j] + x[j - step] if j >= step else x[j]
        for b in T.grid(T.ceildiv(n, 64), threads=64):
            T.copy(spare[b * 64 : b * 64 + 64], x[b * 64 : b * 64 + 64])
        step, steps = step * 2, steps + 1
    made = steps
    zeros = T.temporary((max(made, 1) + (n - 9) // (n % 2),), "float32", zeroed=True)
    for turn in range(2):
        if turn == 1:
            for b in T.grid(n, threads=1):
                total[b] = x[b] * T.sqrt(rate) + T.float32(steps) + zeros[0]


@T.kernel
def reverse(x: T.In["float32", ("n",)], out: T.Out["float32", ("n",)]):
    for _ in T.grid(1, threads=64):
        odd = T.shared((3,), "int8")
        held = T.shared((n,), "float32")
        for i in T.forall(3):
            odd[i] = T.int8(1)
        for i in T.forall(n):
            held[i] = x[i]
        for i in T.forall(n):
            out[i] = held[n - 1 - i] * T.float32(odd[i % 3])


AWKWARD = define(
    "def _größe(stream, workspace, INT_MAX, stdin, int64_t, TRY, enqueue, λ):\n"
    "    return (stream + workspace + INT_MAX + stdin + int64_t + TRY + enqueue).cumsum(0) * λ",
    "_größe",
)
AWKWARD_ARGS = *[kl.spec(("template", "new"), "float32")] * 7, 0.5


@pytest.mark.parametrize("scan, memsets", [("lookback", 1), ("two_pass", 0)])
def test_one_file_serves_every_length(export, scan, memsets):
    launch = export(running_total, kl.spec(("n", 4), "float32"), scan=scan)
    for n in 1, 2500:
        x, out = counts(n, 4), floats(n, 4)
        done = launch(x, out, n, is_capturing=n == 1)
        assert (done.status, done.allocations, done.memsets, done.waits) == (0, 1, memsets, 0)
        assert not done.released, "the pool must keep the workspace over a synchronize"
        assert_same(out, x.cumsum(0), exact=True)
    assert (done := launch(None, None, 0)).status == done.launches == 0


def test_bad_arguments_are_refused_before_any_launch(export):
    launch = export(lambda x: x[2:].sum(0), kl.spec(("rows", "columns"), "float32"))
    x, out = counts(5, 4), np.zeros(4, "float32")
    for args in [(x, out, -5, 4), (x, out, 1, 4), (x, out, 2**16, 2**16), (x, out, 2**32, 2**32)]:
        assert (done := launch(*args)).status == INVALID_VALUE and not done.steps
    assert launch(x, None, 5, 4).status == launch(x, x, 5, 4).status == INVALID_VALUE
    assert launch(x, out, 5, 4, misalign=4).status == INVALID_VALUE and not out.any()
    assert launch(x, out, 5, 4).status == 0
    assert_same(out, x[2:].sum(0), exact=True)
    comment = launch.text[: launch.text.index("#include")]
    assert "float32[rows, columns]" in comment and "rows >= 2" in comment


def test_an_error_of_cudas_is_returned_and_nothing_leaks(export):
    launch = export(running_total, kl.spec(("n", 4), "float32"), scan="lookback")
    calls = [launch(counts(9, 4), floats(9, 4), 9, failing_step=step) for step in (1, 2, 3)]
    assert [(done.status, done.steps) for done in calls] == [(2, 1), (719, 2), (719, 3)]


def test_a_specialization_checks_its_facts(tmp_path):
    general = kl.compile(np.negative, kl.spec("n", "int64"), target="cuda")
    launch = Exported(general.specialize(kl.spec(1 << 20, "int64")), tmp_path)
    x, out = counts(32, dtype="int64"), np.zeros(32, "int64")
    assert [launch(x, out, n).status for n in (31, 32)] == [INVALID_VALUE, 0]
    assert_same(out, -x)


@pytest.mark.parametrize("dtype", ["float16", bfloat16])
def test_floats_are_rounded_on_the_host_as_numpy_rounds_them(export, dtype):
    def fn(gain, x, y):
        return x * (gain // 0.001 * 0.001), y + gain

    x, y = floats(40, dtype=dtype), floats(3, dtype="float64")
    prog = kl.compile(fn, 0.5, x, y, target="cuda")
    launch = export(fn, 0.5, x, y)
    for gain in 0.7003, 1e5:
        want = prog.run(gain, x, y, on="sim")
        got = tuple(map(np.zeros_like, want))
        assert launch(x, y, *got, gain).status == 0
        assert_same(got, want, exact=True)


def test_captured_arrays_are_in_the_file_and_a_failed_assertion_can_be_asked_for(export):
    i = np.arange(7, dtype="int32")[::-1].copy()
    launch, got = export(look_up, i), [np.zeros_like(table) for table in TABLES]
    assert launch(i, *got).status == 0
    assert [part.tobytes() for part in got] == [part.tobytes() for part in look_up(i)]
    done = launch(i + 1, *got)
    assert done.status == ASSERT and "out of range" in done.message


def test_an_argument_that_the_function_changes_is_updated_in_place(export):
    def shift(x, step):
        x[1:] = x[:-1] + step
        return x, x.sum()

    launch = export(shift, kl.spec(300, "float32"), 1.0)
    x, total = counts(300), floats()
    want = shift(x.copy(), 2.0)
    assert launch(x, total, 2.0).status == 0
    assert_same((x, total), want, exact=True)


def test_host_code_runs_as_it_does_in_python(export):
    launch = export(passes)
    for n in 0, 1, 100:
        x, total = counts(n), floats(n)
        want, steps = x.cumsum(), max(n - 1, 0).bit_length()
        done = launch(x, total, np.float32(4), n)
        if n == 1:  # The last temporary would have the shape (-7,).
            assert done.status == INVALID_VALUE
        else:
            assert (done.status, done.launches) == (0, 2 * steps + bool(n))
            assert_same((x, total), (want, want * 2 + steps), exact=True)
    done = launch(x, total, np.float32(-1), n)
    assert (done.status, done.launches) == (INVALID_VALUE, 0)


def test_large_shared_memory_is_opted_in_to(export):
    launch = export(reverse)
    for n, status in (5, 0), (20_000, 0), (60_000, INVALID_VALUE):
        x, out = floats(n), np.zeros(n, "float32")
        assert launch(x, out, n).status == status
        assert_same(out, x[::-1] * (status == 0), exact=True)


def test_sizes_at_which_a_tile_kernels_indices_would_wrap_are_refused(export):
    @T.kernel
    def scramble(out: T.Out["int32", ("n",)]):
        for b in T.grid(out.shape[0], threads=1):
            out[b] = T.int32(b * 40_000_003 % 1001)

    launch, out = export(scramble), np.zeros(100, "int32")
    assert [launch(out, n).status for n in (100, 32)] == [INVALID_VALUE, 0]
    assert out[:32].tolist() == [b * 40_000_003 % 1001 for b in range(32)]


def test_names_that_c_does_not_allow(export):
    launch, x, out = export(AWKWARD, *AWKWARD_ARGS), counts(5, 3), floats(5, 3)
    assert launch(*[x] * 7, out, 0.5, 5, 3).status == 0
    assert_same(out, reference(AWKWARD, [*[x] * 7, 0.5]))


def test_launches_are_listed_for_arrays_and_for_specs():
    prog = kl.compile(np.cumsum, kl.spec("n", "float32"), target="cuda", scan="two_pass")
    x = counts(5000)
    launches, profile = prog.launches(x), prog.profile(x)
    assert len(launches) == profile.launches and all(one.name in prog.source for one in launches)
    assert max(one.blocks * one.threads for one in launches) == profile.threads
    assert prog.launches(kl.spec(1 << 33, "float32"))[0].blocks > launches[0].blocks
    (launch,) = kl.compile(reverse, target="webgpu").launches(kl.spec(100, "float32"))
    assert launch[1:] == (1, 64, 416)
    assert len(kl.compile(np.negative, kl.spec(1 << 30, "float32")).launches()) == 1


def test_a_refused_export_leaves_the_old_file(tmp_path, monkeypatch):
    @T.kernel
    def hangs(out: T.Out["float32", (64,)]):
        for _ in T.grid(1, threads=64, sync="explicit"):
            out[T.thread_id()] = 0.0
            if T.thread_id() < 7:
                T.barrier()

    path, prog = tmp_path / "k.cu", kl.compile(np.negative, floats(4), target="cuda")
    path.write_text("old")
    with pytest.raises(kl.Error, match="target='cuda'"):
        kl.compile(np.negative, floats(4), target="webgpu").export(path)
    with pytest.raises(kl.Error, match="could hang"):
        kl.compile(hangs, target="cuda").export(path)
    for bad in tmp_path, tmp_path / "missing" / "k.cu", "", "a\0b", None:
        with pytest.raises(kl.Error, match="path"):
            prog.export(bad)

    def disk_is_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", disk_is_full)
    with pytest.raises(kl.Error, match="No space left"):
        prog.export(path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


MAIN = """
#include <cuda_fp16.h>
#include <stdint.h>
extern "C" cudaError_t launch_halves(const __half*, __half*, double, int64_t, cudaStream_t);

int main(int argc, char**) {
    if (launch_halves(nullptr, nullptr, 1, 5, 0) != cudaErrorInvalidValue) return 1;
    if (argc == 1) return launch_halves(nullptr, nullptr, 1, 0, 0);
    __half *x, *out;
    cudaMallocManaged(&x, 2000), cudaMallocManaged(&out, 2000);
    for (int i = 0; i < 1000; i++) x[i] = i % 3;
    if (launch_halves(x, out, 2, 1000, 0) || cudaDeviceSynchronize()) return 2;
    return (float)out[999] != 1998;
}
"""


def halves(x, gain):
    return (x * gain).cumsum()


def link(folder, target, programs):
    (folder / "main.cu").write_text(MAIN)
    main = kl.compile(halves, kl.spec("n", "float16"), 0.5, target=target, scan="lookback")
    for number, prog in enumerate([main, *programs]):
        prog.export(folder / f"k{number}.cu")
    flags = [f"-arch={main.target.partition(':')[2]}", "-Werror", "all-warnings", "-o", "main"]
    subprocess.run(["nvcc", *flags, *folder.glob("*.cu")], cwd=folder, check=True)
    return folder / "main"


@needs_nvcc
def test_several_exports_link_into_one_program_without_a_warning(tmp_path):
    cases = [(look_up, kl.spec(7, "int32")), (passes,), (reverse,), (AWKWARD, *AWKWARD_ARGS)]
    programs = [kl.compile(*case, target="cuda:sm_90") for case in cases]
    assert subprocess.run([link(tmp_path, "cuda:sm_90", programs)]).returncode == 0


@needs_cuda
@needs_nvcc
def test_an_export_runs_on_the_gpu(tmp_path):
    assert subprocess.run([link(tmp_path, "cuda", []), "run"]).returncode == 0
