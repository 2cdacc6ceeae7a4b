import math
import re

import numpy as np
import pytest
from helpers import assert_same, floats

import kernel_lab as kl

SAMPLES = {
    "bool": np.array([True, False, True, False]),
    "int8": np.array([-128, -3, 0, 127], "int8"),
    "uint64": np.array([0, 1, 7, 2**63], "uint64"),
    "int64": np.array([-9, 2, 0, 5]),
    "float32": np.array([-2.5, 0.0, np.nan, 3.0], "float32"),
}
ELEMENTWISE = {u for u in vars(np).values() if isinstance(u, np.ufunc) and not u.signature}
UFUNCS = sorted(ELEMENTWISE, key=lambda u: u.__name__)
UNSUPPORTED = "bitwise_count frexp gcd isnat lcm ldexp modf nextafter spacing"


def traced(fn, *args):
    """What the traced graph computes."""
    pipeline = kl.Pipeline.default().insert_before("canonicalize", lambda graph, ctx: None)
    with pytest.raises(kl.PassError) as stopped:
        kl.compile(fn, *args, target="cuda", pipeline=pipeline)
    return stopped.value.stages["input"].run(*args)


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
@np.errstate(all="ignore")
def test_every_ufunc_agrees_with_numpy_or_is_refused(ufunc):
    x = SAMPLES["float32"]
    if ufunc.__name__ in UNSUPPORTED.split():
        with pytest.raises(kl.Error, match="not supported"):
            kl.compile(ufunc, *[x] * ufunc.nin)
        return
    others = [[]] if ufunc.nin == 1 else [[y[::-1]] for y in SAMPLES.values()] + [[3], [300], [0.5]]
    for x in SAMPLES.values():
        for rest in others:
            if ufunc is np.power and x.dtype.kind in "bi" and np.any(np.asarray(rest) < 0):
                continue  # NumPy raises because of the data, which a kernel cannot.
            try:
                want = ufunc(x, *rest)
            except (TypeError, OverflowError):
                with pytest.raises(kl.Error):
                    kl.compile(ufunc, x, *rest)
            else:
                assert_same(traced(ufunc, x, *rest), want)


@pytest.mark.parametrize("step", [None, 1, 2, -1, -3])
def test_slices_clamp_as_in_numpy(step):
    x, ends = floats(5), [None, -9, -5, -2, 0, 1, 4, 5, 9]
    keys = [slice(start, stop, step) for start in ends for stop in ends]
    assert_same(traced(lambda x: [x[key] for key in keys], x), [x[key] for key in keys], exact=True)


SPELLINGS = """
    np.concat([x, x], axis=1) ; np.permute_dims(x, (1, 0)) ; np.linalg.matrix_transpose(x)
    np.var(x, axis=0, correction=1) ; np.std(x, 0, np.float64) ; np.var(x, 0, None, None, 1)
    np.sum(x, 0, None, None, True) ; np.max(x, 0, None, True) ; np.cumsum(a=x, axis=0)
    np.sum(x, where=x > 0) ; x.min(0, where=x[0] > 0, initial=0.5) ; np.flip(m=x)
    np.zeros_like(x, device=x.device) ; np.ones_like(x, np.int8, "C") ; x.astype(int, order="C")
    x[np.array(1)] ; x.real.conj() ; np.take(x, -2, axis=1) ; np.take(x, 7) ; np.outer(x, x[0])
    np.vstack([x, x[0]]) ; np.hstack([x, x]) ; np.dstack([x, -x]) ; np.column_stack([x, x[:, 0]])
    np.append(x, x[0]) ; np.vsplit(x, 2) ; np.hsplit(x, [1]) ; np.dsplit(x[None], 3)
    np.flipud(x) ; np.fliplr(x) ; np.rot90(x) ; np.rot90(x[None], -1, (2, 0)) ; np.atleast_3d(x[0])
    np.tril(x) ; np.triu(x[None], 1) ; np.tril(x[0], -1) ; np.ptp(x, 0) ; np.count_nonzero(x > 0, 1)
    np.nancumsum(np.sqrt(x), 1) ; np.nancumprod(np.sqrt(x)) ; np.nansum(np.sqrt(x), axis=0)
    np.nanprod(np.sqrt(x)) ; np.nan_to_num(np.sqrt(x) / (x > 0.5)) ; np.nan_to_num(x / 0, neginf=3)
    np.pad(x, ((1, 9), (0, 2)), "edge") ; np.pad(x, (2, 13), "wrap") ; np.pad(x, 9, "reflect")
    np.pad(x[:1], 2, "reflect") ; np.pad(x, (13, 1), "symmetric") ; np.add.outer(x, x[0])
    np.lib.stride_tricks.sliding_window_view(x, (2, 3)) ; np.subtract.outer(x[0], [1, 2])
    np.lib.stride_tricks.sliding_window_view(x, (2, 3), (1, 1)) ; [row * 2 for row in x]
    np.linalg.norm(x) ; np.linalg.norm(x, axis=1, keepdims=True) ; np.linalg.norm(x, 1)
    np.linalg.norm(x, -np.inf) ; np.linalg.norm(x, 3, 0) ; np.linalg.norm(x[0] > 0, 0)
    np.linalg.norm(x[0], np.inf) ; np.linalg.vector_norm(x, ord=1) ; np.linspace(0, x[0], 5)
    np.linspace(x[0], x[1], 3, False, axis=1) ; np.linspace(x[0, 0], 2, 1) ; np.cov(x[0])
    np.cov(x) ; np.cov(x, x, False, ddof=0) ; np.corrcoef(x) ; x.trace() ; np.trace(x, -1)
    np.diagonal(x, 3) ; np.diagonal(x[None], 0, 2, 1) ; np.diag(x) ; np.diag(x[0], -2)
    np.average(x) ; np.average(x, 1, x[0] + 2) ; np.average(x, weights=x + 2, returned=True)
    np.array([np.array_equal(x, x), np.array_equal(x, -x), np.allclose(x, x)]) ; np.isclose(x, x[0])
    np.nanmean(np.sqrt(x)) ; np.gradient(x) ; np.gradient(x, 0.5, axis=1)
    np.meshgrid(x[0], x[:, 0]) ; np.nanvar(np.sqrt(x)) ; np.nanstd(np.sqrt(x), ddof=1)
    x.mean(1, where=x < 2) ; x[x > 0].sum() ; np.mean(x[x > 0] ** 2) ; x[x > 0].std(ddof=1)
    x[x[:, 0] > x[:, 0].min()].mean(0) ; x[:, x[0] >= x[0, 0]].sum(-1) ; (x[x > 0] < 0.5).any()
    np.block([[x, x[:, :1]], [x[0], 7]]) ; np.block([x[0], 1]) ; np.insert(x, 0, 1, axis=1)
    np.insert(x, -1, x[:2], 0) ; np.insert(x, 3, [5, 6]) ; np.insert(x, 6, x[:, 0], 1)
    np.delete(x, 1, 0) ; np.delete(x, [0, -1]) ; np.delete(x, slice(0, 4, 2), 1)
    np.trapezoid(x, dx=0.1, axis=0) ; np.trapezoid(x, x[0]) ; np.trapezoid(x, x * x, axis=0)
    [np.convolve(x[0], x[:n, 0], m) for n in (3, 4) for m in ("full", "same", "valid")]
    [np.correlate(x[0], x[:n, 0], m) for n in (3, 4) for m in ("full", "same", "valid")]
    [f(x[:, 0], x[0], "same") for f in (np.convolve, np.correlate)] ; np.convolve(x[0], [1, 2])
    np.polyval([1, 2, 3], x) ; np.polyval(x[0], 2) ; np.cross(x[:, :3], x[0, 3:])
    np.cross(x[:3], x[1:], axis=0) ; np.kron(x, x[0]) ; x[:, :4][np.diag_indices_from(x[:, :4])]
    [np.linalg.matrix_power(x[:, :4], n) for n in range(6)] ; np.float64(x.sum()) ; np.int32(x * 9)
    np.float16(x).astype(np.float32) + np.float32(0.5) * isinstance(x, np.ndarray)
    np.select([x > 0.5, x > 0], [x, -x], 2) ; np.ascontiguousarray(x.T) ; np.array(x, ndmin=3)
"""


@pytest.mark.parametrize("code", re.split(r" ; |\n +", SPELLINGS.strip()))
@np.errstate(all="ignore")
def test_other_spellings_agree_with_numpy(code):
    x, fn = floats(4, 6), eval(f"lambda x: {code}")
    assert_same(traced(fn, x), fn(x))


def test_a_range_over_a_named_extent():
    def fn(x):
        return x * np.arange(1, len(x.T) + 1, like=x) + np.arange(x.shape[0], like=x)[:, None]

    x = floats(7, 5)
    assert_same(kl.compile(fn, kl.spec(("n", 5), "float32")).run(x, on="sim"), fn(x))


def test_an_intermediate_can_be_changed_in_place():
    def fn(x):
        y = x * 2
        same = y
        y += 1
        return same

    x = floats(4)
    assert_same(traced(fn, x), fn(x))


def branches(x):
    if x[0, 0] > 0:
        return x


@pytest.mark.parametrize(
    "fn, words, line",
    [
        (lambda x: np.sort(x), "np.sort is not supported", "np.sort"),
        (lambda x: x.cumsum(5), "axis 5", "cumsum"),
        (lambda x: x.reshape(7, -1), "Cannot reshape", "reshape"),
        (lambda x: x + x[:, :3], r"\(4, 6\) and \(4, 3\)", "x + x"),
        (lambda x: x[x > 0], "np.where", "x > 0"),
        (lambda x: x[4], "out of bounds", "x[4]"),
        (lambda x: x[:0].max(0), "empty axis", "max"),
        (lambda x: np.pad(x, 1, "median"), "'median'", "pad"),
        (lambda x: x.var(mean=x), "np.var with mean=", "var"),
        (lambda x: x.max(where=x > 0), "initial=", "max"),
        (lambda x: x.astype("int8", casting="safe"), "Cannot cast", "astype"),
        (lambda x: x.astype(complex), "Unsupported dtype", "astype"),
        (lambda x: math.exp(x), "run time", "math.exp"),
        (branches, "np.where", "if x[0, 0]"),
    ],
)
def test_a_refusal_names_its_cause_and_its_line(fn, words, line):
    with pytest.raises(kl.Error) as caught:
        kl.compile(fn, floats(4, 6))
    assert re.search(words, caught.value.cause)
    assert line in caught.value.origin.text


def test_tensors_keep_the_names_of_their_variables():
    def softmax(x):
        e = np.exp(x - x.max())
        total = e.sum()
        x = e / total
        return x

    for _ in range(20):  # Python specializes its bytecode once that is warm.
        graph = kl.compile(softmax, kl.spec(8, "float32"), target="cuda").stages[0].ir
        assert (graph["e"].op, graph["total"].op, graph.results) == ("exp", "add", ("x_1",))
