"""Arithmetic on whole tiles means what it does in NumPy, whatever the layouts."""

import textwrap

import numpy as np
import pytest
from helpers import assert_clean, assert_same, counts, define, everywhere, floats

import kernel_lab as kl
from kernel_lab import tile as T

HEAD = """\
from kernel_lab import tile as T

def last_nonzero(a, b):
    return np.where(b != 0, b, a)

def best(a, b):
    return np.maximum(a[0], b[0]), np.where(b[0] > a[0], b[1], a[1])

@T.kernel
def f(x, out):
    m, n = x.shape
    for _ in T.grid(1, threads={threads}, sync="{sync}"):
"""


def kernel(body, threads=64, sync="steps"):
    return define(HEAD.format(threads=threads, sync=sync) + textwrap.indent(body, " " * 8), "f")


def assert_writes(fn, x, want, target="cuda", on="sim", spec=None):
    want = np.broadcast_to(want, x.shape).astype(x.dtype)
    out = np.full_like(want, 77)
    prog = kl.compile(fn, spec or x, spec or out, target=target)
    if on == "sim":
        assert_clean(prog, x, out)
    prog.run(x, out, on=on)
    assert_same(out, want)
    assert str(kl.parse(prog.stages[0].text)) == prog.stages[0].text
    return prog


def online(x):
    return x.max(1, keepdims=True) + x[:, :20].max(1, keepdims=True)


def last(x):
    return [[row[row != 0][-1]] for row in x]


ROWS, COLUMNS = np.indices((6, 40))
CASES = {
    "out[:] = x * 2 - x[0] + x[:, 3:4]": lambda x: x * 2 - x[0] + x[:, 3:4],
    "out[...] = x - T.max(x, axis=1)[:, None]": lambda x: x - x.max(1)[:, None],
    "s = T.sum(x * x, 0)\nT.copy(s[None] + x, out)": lambda x: (x * x).sum(0) + x,
    "out[:] = T.sum(x > 1, axis=(0, -1), keepdims=True) + T.min(-x)": lambda x: (
        (x > 1).sum() - x.max()
    ),
    "out[:] = np.where(T.arange(m)[:, None] >= T.arange(n), x, 9)": lambda x: np.where(
        ROWS >= COLUMNS, x, 9
    ),
    "out[:] = x[m - 1 - T.arange(m)[:, None], T.arange(n - 1, -1, -1)]": lambda x: x[::-1, ::-1],
    "out[T.arange(m)[:, None], (T.arange(n) + 1) % n] = x": lambda x: np.roll(x, 1, 1),
    "v = T.load(x)\nv[:, 1:] += v[:, :-1]\nout[:] = v": lambda x: (
        x + (COLUMNS > 0) * np.roll(x, 1, 1)
    ),
    "v = T.load(x)\nold = v + 0\nv *= 2\nout[:] = v + old": lambda x: 3 * x,
    "v = T.load(x)\nt = v.T * 2\nout[:] = t.T - T.sum(t, 0)[:, None]": lambda x: (
        2 * (x - x.sum(1)[:, None])
    ),
    "out[:] = T.reduce(x, 1, last_nonzero, identity=0, keepdims=True)": last,
    "out[:] = T.reduce((x, T.arange(n)), 1, best, identity=(-T.inf, 0))[1][:, None]": lambda x: (
        x.argmax(1)[:, None]
    ),
    "out[:] = T.reduce(x, op=np.fmax) + T.reduce(T.int32(x), 0, 'bitwise_or')": lambda x: (
        x.max() + np.bitwise_or.reduce(x.astype(int))
    ),
    "v = T.load(x[0])\nout[:] = x - T.reduce(v, 0, np.fmax, keepdims=True)": lambda x: (
        x - x[0].max()
    ),
    "out[:] = T.sum(x[:, :, None] * x[0], axis=1)": lambda x: x.sum(1)[:, None] * x[0],
}


@pytest.mark.parametrize("body", CASES, ids=range(len(CASES)))
@pytest.mark.parametrize("shape", [(6, 40), ("m", "n")], ids=["static", "named"])
def test_it_means_what_numpy_means(body, shape):
    x = counts(6, 40)
    assert_writes(kernel(body), x, CASES[body](x), spec=kl.spec(shape, x.dtype))


@T.kernel
def softmax(x, out):
    for row in T.grid(x.shape[0], threads=128):
        v = T.load(x[row, 0:1024], other=-T.inf)
        e = T.exp(v - T.max(v))
        T.copy(e / T.sum(e), out[row, 0:1024])


@T.kernel
def softmax_of_rows(x, out):
    for b in T.grid(T.ceildiv(x.shape[0], 2), threads=128):
        v = T.fragment((2, 1024), "float32")
        T.copy(x[b * 2 : b * 2 + 2, 0:1024], v, other=-T.inf)
        peak = T.max(v, axis=1)
        e = T.exp(v - peak[:, None])
        out[b * 2 : b * 2 + 2, 0:1024] = e / T.sum(e, axis=1, keepdims=True)


@everywhere
@pytest.mark.parametrize("fn", [softmax, softmax_of_rows])
def test_softmax_shares_only_the_warps_totals(fn, target, on):
    x = floats(3, 1000)
    prog = assert_writes(fn, x, np.exp(x) / np.exp(x).sum(1, keepdims=True), target, on)
    if target == "cuda":
        profile = prog.profile(x, x.copy())
        assert profile.shared_bytes <= 32 and profile.dram_bytes == profile.floor_bytes


@pytest.mark.parametrize("sync", ["steps", "explicit"])
@pytest.mark.parametrize("other", ['("T2 U3", "T8 U5")', '("U6", "T64")', '("T2*1 U4", "U5 T8*4")'])
def test_any_two_layouts_may_meet(other, sync):
    body = f"""\
a = T.fragment((6, 40), "float32", layout=("T2 U3", "T8 U5"), fill=x)
b = T.fragment((6, 40), "float32", layout={other}, fill=x + 1)
out[:] = a * b - T.sum(a, axis=0) + T.max(b, axis=1, keepdims=True)"""
    x = counts(6, 40)
    want = x * (x + 1) - x.sum(0) + x.max(1, keepdims=True) + 1
    prog = assert_writes(kernel(body, sync=sync), x, want)
    moves = any("moves to shared" in note for note in prog.stages["assign_layouts"].notes)
    assert moves == (other != '("T2 U3", "T8 U5")')


@everywhere
def test_a_loop_carries_tiles_by_value(target, on):
    body = """\
peak = T.fragment((6, 1), "float32", fill=-T.inf)
total = T.fragment((6, 1), "float32")
total[:, :] = 0
for k in range(2):
    before = peak
    peak = T.maximum(peak, T.max(x[:, k * 20 : k * 20 + 20], axis=1, keepdims=True))
    total += T.where(before > -T.inf, before, 0)
out[:] = peak + total"""
    x = floats(6, 40)
    assert_writes(kernel(body), x, online(x), target, on)


@everywhere
def test_local_arrays_are_each_threads_own_tiles(target, on):
    body = """\
t = T.thread_id()
acc, part = T.local((2, 4), "float32", fill=t), T.local(4, "float32")
part[:] = x[t, 0:4]
acc += part * T.arange(1, 3)[:, None]
part[:] = 1.0 if t > 0 else 0
out[t, 0:4] = acc[0] + acc[1] + part"""
    x, t = counts(8, 4), np.arange(8)[:, None]
    assert_writes(kernel(body, threads=8), x, 2 * t + 3 * x + (t > 0), target, on)


def test_a_slice_whose_length_comes_from_data_is_reduced():
    x = counts(6, 40)
    length = int(x[0, 0]) + 30
    body = "length = T.index(x[0, 0]) + 30\nout[:] = T.sum(x[1, 0:length] * x[2, 0:length])"
    assert_writes(kernel(body), x, x[1, :length] @ x[2, :length])


@pytest.mark.parametrize(
    "body, words",
    [
        ("out[:] = x + x[:, 0]", r"\(6, 40\) and \(6,\) do not broadcast"),
        ("out[0] = x + 1", r"\(6, 40\) to the shape \(40\)"),
        ("out[:] = T.sum(x, axis=2)", "axis 2 is out of bounds"),
        ("out[:] = T.sum(x, axis=(1, -1))", "twice"),
        ("if x > 0:\n    pass", "not a whole array"),
        ("out[:] = x.sum(1)", r"T.sum\(v\)"),
        ("out[:] = x[T.arange(6)]", "each axis needs a tile or a number"),
        ("T.cumsum(x + 1)", "a name first"),
        ("T.copy(x + 1, out, other=1)", "T.load"),
        ("v = T.int32(x)\nv += 0.5", "holds int32"),
        ("v = 0.0\nfor k in range(3):\n    v = v + x", "Start it as one"),
        ("v = x + 0\nfor k in range(3):\n    v = T.sum(v, 0)", "keep its shape"),
        ("out[:] = x + T.thread_id()", "belongs to one thread"),
        ("out[0] = T.sum(T.local(4, 'int8', fill=1))", "loop over T.unroll"),
        ("out[0] = T.arange(0, 40, 0)", "cannot be 0"),
    ],
)
def test_refusals(body, words):
    with pytest.raises(kl.Error, match=words):
        kl.compile(kernel(body), counts(6, 40), counts(6, 40), target="cuda")
