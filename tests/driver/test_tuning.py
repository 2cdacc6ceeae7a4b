"""What bytes do not show: look-back's polls, coalescing, and what a multiprocessor holds."""

import re

import numpy as np
import pytest
from helpers import (
    assert_clean,
    assert_runs,
    assert_same,
    bfloat16,
    counts,
    floats,
    needs_nvrtc,
    needs_webgpu,
)

import kernel_lab as kl
from kernel_lab import ir
from kernel_lab import tile as T
from kernel_lab.bench import workloads


@needs_nvrtc
@pytest.mark.parametrize("scan", [*workloads.scans(16)], ids=lambda scan: scan.name)
@pytest.mark.parametrize("is_named", [False, True])
def test_a_multiprocessor_holds_enough_of_each_scan(scan, is_named):
    arg = kl.spec(*scan.shapes, scan.dtype)
    general = kl.spec(tuple("abc"[: len(*scan.shapes)]), scan.dtype) if is_named else arg
    (kernel,) = kl.compile(scan.fn, general, target="cuda:sm_90").specialize(arg).resources()
    assert kernel.blocks_per_sm >= max(3, 768 / kernel.threads) and not kernel.spill_bytes


@pytest.mark.parametrize("columns", [1, 4, 83, 2047])
@pytest.mark.parametrize("target", ["cuda", "webgpu:gpu"])
def test_a_poll_reads_at_least_16_tiles(columns, target):
    x = kl.spec((1 << 16, columns), "float32")
    prog = kl.compile(lambda x: x.cumsum(0), x, target=target, scan="lookback")
    assert int(re.search(r"(\d+) earlier tiles", prog.stages["lower_look_back"].notes[0])[1]) >= 16


def stalling(every):
    """Some blocks never publish anything, as if they had been put to sleep for good."""

    def silence(module, ctx):
        text = re.sub(
            r"(?m)^( +)(T\.atomic_store.*)", rf"\1if tile % {every}:\n\1    \2", str(module)
        )
        assert text != str(module)
        return kl.parse(text)

    return kl.Pipeline.default().insert_after("lower_look_back", silence)


@pytest.mark.parametrize("on", ["sim", pytest.param("webgpu", marks=needs_webgpu)])
@pytest.mark.parametrize("every", [1, 3])
@pytest.mark.parametrize("shape, reverse", [((20_001,), False), ((1100, 40), True)])
def test_on_webgpu_a_stalled_tile_is_reduced_by_those_that_need_it(shape, reverse, every, on):
    def fn(x):
        return kl.scan(x * 2 + 1, 0, reverse=reverse)

    options = {"target": "webgpu:gpu", "scan": "lookback", "pipeline": stalling(every)}
    prog = assert_runs(fn, x := counts(*shape), on=on, exact=True, **options)
    if on == "sim":
        assert_clean(prog, x)


def test_on_cuda_the_same_stall_is_a_deadlock():
    x = counts(20_001)
    prog = kl.compile(np.cumsum, x, target="cuda", scan="lookback", pipeline=stalling(1))
    assert [finding.kind for finding in prog.check(x).findings] == ["no_progress"]


def test_work_that_cannot_be_repeated_is_refused_on_webgpu():
    @T.kernel
    def in_place(x):
        for b in T.grid(4, threads=32):
            items, carry = T.fragment((32,), "float32"), T.fragment((1,), "float32", fill=0.0)
            T.copy(x[b], items)
            T.cumsum(items, carry=carry)
            T.look_back(carry)
            T.copy(items + carry, x[b])

    with pytest.raises(kl.Error, match="repeat another's work"):
        kl.compile(in_place, counts(4, 32), target="webgpu:gpu")


AWKWARD = {
    "flattened transpose": (lambda x: x.T.cumsum(), counts(256, 256)),
    "flattened odd transpose": (lambda x: x.T.cumsum(), counts(75, 512)),
    "reshaped transpose": (lambda x: x.T.reshape(x.shape), floats(1024, 96)),
    "a short last axis and a distant one": (lambda x: x.sum((0, 2)), counts(256, 128, 3)),
    "the same in halves": (lambda x: x.max((0, 2)), counts(256, 128, 2, dtype=bfloat16)),
    "pairs": (lambda x: np.stack([-x[:, 1::2], x[:, ::2]], -1).reshape(x.shape), floats(64, 128)),
    "pairs of halves": (
        lambda x: x.reshape(64, -1, 2)[..., ::-1],
        floats(64, 128, dtype="float16"),
    ),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_accesses_are_coalesced(name):
    fn, x = AWKWARD[name]
    prog = assert_runs(fn, x)
    assert prog.profile(x).coalescing >= 0.88
    assert_clean(prog, x)


@needs_nvrtc
def test_a_thread_scans_a_run_of_narrow_rows():
    prog = kl.compile(lambda x: x.cumsum(0), kl.spec((1 << 24, 4), "float32"), target="cuda")
    assert prog.resources()[0].sass.count("SHFL") <= 48


def test_pointwise_work_has_two_vectors_in_flight():
    prog = kl.compile(np.exp, kl.spec((1 << 20,), "float32"), target="cuda")
    loads, _, stores = (
        s for s in ir.walk(prog.stages[-1].ir) if getattr(s, "stop", 0) is ir.Const(2)
    )
    assert loads.body[0].source.name == "x" and stores.body[0].buffer.name == "out"


def test_a_transpose_of_halves_moves_whole_cache_lines():
    prog = kl.compile(np.transpose, x := floats(256, 256, dtype=bfloat16), target="cuda")
    assert "tile_rows=64, tile_columns=64" in prog.stages["configure"].text
    assert_same(prog.run(x, on="sim"), x.T)


@pytest.mark.parametrize("shape, axis, most", [((64, 2048), 1, 6), ((1 << 16, 4), 0, 12)])
def test_a_webgpu_scan_is_one_launch_with_few_barriers(shape, axis, most):
    x = counts(*shape)
    profile = kl.compile(lambda x: x.cumsum(axis), x, target="webgpu:gpu").profile(x)
    assert profile.launches == 1 and profile.dram_bytes <= 1.08 * profile.floor_bytes
    assert profile.barriers <= most and profile.coalescing >= 0.9
