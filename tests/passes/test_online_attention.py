"""Attention from plain NumPy is one kernel, which never stores its scores."""

import numpy as np
import pytest
from helpers import (
    assert_clean,
    assert_runs,
    assert_same,
    bfloat16,
    everywhere,
    floats,
    needs_nvrtc,
    reference,
)
from host.places import on_every_back_end

import kernel_lab as kl


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def attention(q, k, v, mask=None):
    scores = (q @ k.mT).astype("float32") * 0.125
    scores = scores if mask is None else np.where(mask, scores, -np.inf)
    return (softmax(scores).astype(v.dtype) @ v).astype(v.dtype)


def causal(q, k, v):
    return attention(q, k, v, np.arange(q.shape[-2])[:, None] >= np.arange(k.shape[-2]))


def heads(queries=40, keys=70, head=16, dtype="float32", batch=(2,)):
    shapes = (queries, head), (keys, head), (keys, head)
    return [(3 * floats(*batch, *shape)).astype(dtype) for shape in shapes]


@pytest.mark.parametrize("name", ["online_attention", "index_masks"])
def test_step(golden, name):
    golden(name, causal, *heads(8, 8, 4, batch=()))


def divides_last(q, k, v):
    e = np.exp((s := q @ k.mT) - s.max(-1)[..., None])
    return (e @ v) / e.sum(-1)[..., None]


def by_a_reciprocal(q, k, v):
    e = np.exp((s := q @ k.mT) - np.max(s, axis=2, keepdims=True))
    return (1 / np.sum(e, axis=2, keepdims=True) * e) @ v


def by_logsumexp(q, k, v):
    peak = (s := q @ k.mT).max(-1, keepdims=True)
    return np.exp(s - (peak + np.log(np.exp(s - peak).sum(-1, keepdims=True)))) @ v


def by_log_softmax(q, k, v):
    s = (s := q @ k.mT) - s.max(-1, keepdims=True)
    return np.exp(s - np.log(np.exp(s).sum(-1, keepdims=True))) @ v


def in_place(q, k, v):
    s = q @ k.mT
    s -= s.max(-1, keepdims=True)
    np.exp(s, out=s)
    s /= s.sum(-1, keepdims=True)
    return s @ v


def rotated(x):
    return x * 0.5 + np.concatenate([-x[..., 8:], x[..., :8]], -1) * 0.25


UPPER, DISTANCE = (
    np.triu(np.full((40, 70), -np.inf, "f4"), 1),
    np.arange(40)[:, None] - np.arange(70),
)
PAGES = np.int32([5, 69, 0, 33, 7, 8, 21])
SPELLINGS = {
    "plain": lambda q, k, v: softmax(q @ k.mT * 0.25) @ v,
    "float64 scale": lambda q, k, v: (softmax(q @ k.swapaxes(1, 2) / np.sqrt(16)) @ v).astype(
        q.dtype
    ),
    "einsum": lambda q, k, v: np.einsum(
        "bqk,bkd->qbd", softmax(np.einsum("bqd,bkd->bqk", q, k)), v
    ),
    "keys first": lambda q, k, v: v.mT @ softmax(k @ q.mT, axis=1),
    "broadcasts": lambda q, k, v: (
        softmax((q[:, :, None] * k[:, None]).sum(-1))[..., None] * v[:, None]
    ).sum(2),
    "added mask": lambda q, k, v: softmax(q @ k.mT + UPPER.astype(q.dtype)) @ v,
    "finite mask": lambda q, k, v: softmax(q @ k.mT + (1 - np.tri(40, 70, dtype="f4")) * -1e10) @ v,
    "window": lambda q, k, v: attention(q, k, v, abs(DISTANCE) < 5),
    "bias and cap": lambda q, k, v: (
        softmax(5 * np.tanh(q @ k.mT / 5) + DISTANCE.astype("f4") / 8) @ v
    ),
    "fused": lambda q, k, v: softmax(rotated(q) @ rotated(k).mT) @ (v + 1) * 2 + q,
    "one query": lambda q, k, v: attention(q[:, :1], k, v),
    "one matrix": lambda q, k, v: attention(q[0], k[0], v[0, :, :5]),
    "paged": lambda q, k, v: attention(q, k[:, PAGES], v[:, PAGES]),
    "an initial maximum": lambda q, k, v: (
        (e := np.exp((s := q @ k.mT) - s.max(-1, keepdims=True, initial=-np.inf)))
        / e.sum(-1, keepdims=True)
        @ v
    ),
    "shared keys": lambda q, k, v: attention(q, k[:1], v[:1]),
    "repeated keys": lambda q, k, v: causal(q.reshape(4, 20, 16), k.repeat(2, 0), v.repeat(2, 0)),
    "grouped": lambda q, k, v: causal(q.reshape(2, 4, 10, 16), k[:, None], v[:, None]),
    **{
        fn.__name__: fn
        for fn in (divides_last, by_a_reciprocal, by_logsumexp, by_log_softmax, in_place)
    },
}


@everywhere
@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings(name, target, on):
    args = heads()
    prog = assert_runs(SPELLINGS[name], *args, target=target, on=on)
    assert len(prog.launches(*args)) == 1


@pytest.mark.parametrize("name", SPELLINGS)
@pytest.mark.sample(5)
def test_check_allows_the_regrouping_in_16_bits(name):
    args = [(x / 3).astype("float16") for x in heads()]
    prog = kl.compile(SPELLINGS[name], *args, target="cuda")
    assert_clean(prog, *args)
    assert len(prog.launches(*args)) == 1 or name == "broadcasts"


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_check_still_finds_a_sum_that_is_not_scaled(dtype):
    def forget(ir, ctx):
        def rule(node):
            is_scale = isinstance(node, kl.ir.Store) and node.buffer.name == "scale"
            one = kl.ir.Const(1, "float32")
            return kl.ir.Store(node.buffer, node.indices, one) if is_scale else None

        return kl.ir.rewrite(ir, rule)

    args, pipeline = (
        heads(dtype=dtype),
        kl.Pipeline.default().insert_after("lower_to_loops", forget),
    )
    (finding,) = (
        kl.compile(attention, *args, target="cuda", pipeline=pipeline).check(*args).findings
    )
    assert (finding.kind, finding.stage) == ("mismatch", "forget")


@on_every_back_end
@pytest.mark.parametrize("dtype", ["float32", "float16", bfloat16], ids=["f32", "f16", "bf16"])
@pytest.mark.parametrize("length, head", [(150, 64), (67, 128), (33, 40)])
def test_values(length, head, dtype, run):
    args = [(x / 2).astype(dtype) for x in heads(length, length, head, batch=())]
    prog = kl.compile(causal, *args, target=run.kind)
    assert_same(run.program(prog, *args), reference(causal, args))
    assert len(prog.launches(*args)) == 1


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("is_captured", [False, True])
def test_a_row_that_is_wholly_masked_is_nan(is_captured, dtype):
    args = heads(130, 130, dtype=dtype)
    mask = np.tri(130, k=-70, dtype=bool) if is_captured else floats(130, 130) > 0.97
    fn, more = (
        (lambda q, k, v: attention(q, k, v, mask), []) if is_captured else (attention, [mask])
    )
    prog = assert_runs(fn, *args, *more)
    assert np.isnan(prog.run(*args, *more, on="sim")).any()
    assert_clean(prog, *args, *more)


@pytest.mark.parametrize(
    "mask, share",
    [
        (np.tri(512, dtype=bool), 0.6),
        (~np.tri(512, k=-1, dtype=bool), 0.6),
        (abs(np.arange(512)[:, None] - np.arange(512)) < 30, 0.3),
    ],
)
@pytest.mark.sample(2)
def test_tiles_that_a_mask_rules_out_are_skipped(mask, share):
    args = heads(512, 512, 4, batch=())
    full = kl.compile(attention, *args, target="cuda").profile(*args)
    prog = assert_runs(lambda q, k, v: attention(q, k, v, mask), *args)
    assert prog.profile(*args).flops < share * full.flops
    assert "captured()" not in prog.stages["index_masks"].text


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_named_lengths(dtype):
    specs = [kl.spec((2, n, 16), dtype) for n in "mnn"]
    prog = kl.compile(causal, *specs, target="cuda")
    assert "rules out" in str(prog.stages["lower_to_loops"].notes)
    for lengths in (1, 1), (70, 130), (200, 65):
        args = heads(*lengths, dtype=dtype)
        assert_same(prog.run(*args, on="sim"), reference(causal, args))


def test_check_knows_that_a_masked_key_may_be_skipped():
    q, k, v = heads(130, 130)
    v[:, -1] = np.inf
    assert_clean(kl.compile(causal, q, k, v, target="cuda"), q, k, v)


@pytest.mark.parametrize(
    "fn, reason",
    [
        (lambda q, k, v: ((w := softmax(q @ k.mT)) @ v, w), "needed elsewhere"),
        (
            lambda q, k, v: softmax(q[..., :1] + k[:, None, :, 0]) @ v,
            "not made from a matrix product",
        ),
        (lambda q, k, v: attention(np.tile(q, 20) / 20, np.tile(k, 20), v), "256 or less"),
        (lambda q, k, v: softmax(q @ k.mT, axis=1) @ v, "no product has the factor"),
        (lambda q, k, v: softmax((s := q @ k[:, :40].mT) + s.mT) @ v[:, :40], "several elements"),
    ],
)
def test_what_is_no_attention_stays_right(fn, reason):
    assert reason in assert_runs(fn, *heads()).stages["online_attention"].notes[0]


def test_a_layer_around_it():
    def layer(x, w):
        q, k, v = ((x @ w[n]).reshape(24, 2, 16).transpose(1, 0, 2) for n in range(3))
        mixed = causal(q, k, v).transpose(1, 0, 2).reshape(24, 32)
        return x + mixed @ w[3], mixed.sum(1)

    args = floats(24, 32, dtype="float16"), floats(4, 32, 32, dtype="float16") / 4
    prog = kl.compile(layer, *args, target="cuda")
    assert "attention(" in prog.stages["schedule"].text
    assert_clean(prog, *args)


@pytest.mark.parametrize(
    "target, dtype", [("cuda", "float16"), ("cuda", "f4"), ("webgpu:gpu", "f4")]
)
@pytest.mark.sample(1)
def test_every_neighbour_is_right(target, dtype):
    args = heads(70, 150, 32, dtype, batch=())
    neighbours = kl.compile(causal, *args, target=target).neighbours()
    assert len(neighbours) >= 5
    for config in neighbours:
        assert_runs(causal, *args, target=target, config=config)


@needs_nvrtc
@pytest.mark.parametrize("head", [64, 128])
def test_the_weights_stay_in_registers(head):
    prog = kl.compile(causal, *[kl.spec((32, 4096, head), "float16")] * 3, target="cuda:sm_80")
    (kernel,) = prog.resources()
    assert "HMMA" in kernel.sass and kernel.spill_bytes == 0
    assert "weights stays in registers" in str(prog.stages["use_tensor_cores"].notes)
