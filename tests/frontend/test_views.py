"""NumPy is the oracle for what shares memory, and for whether `out=` widens the work."""
# ruff: noqa: E501

import numpy as np
import pytest
from helpers import assert_like_numpy, counts
from numpy.lib.stride_tricks import sliding_window_view

import kernel_lab as kl
from kernel_lab.driver.compile import translate_call
from kernel_lab.driver.stage import simulate
from kernel_lab.target import cuda

LAYOUTS = {
    "row-major": lambda a: a[:4, :4].copy(),
    "column-major": lambda a: a[:4, :4].copy("F"),
    "every other column": lambda a: a[:4, ::2],
    "part of each row": lambda a: a[:4, :4],
    "reversed": lambda a: a[:4, :4].copy()[::-1, ::-1],
    "transposed part": lambda a: a[:4, :4].T,
}
CALLS = """
    a[1:]; a[..., None]; a[0]; a[[0, 1]]; a[i]; a[:, i]; a[i, 1:]; a[i][::2]; a[i, ...]; a[None][0, i]
    a[np.asarray(i)]; a[i[None]]; a.T[i]; a.T; a.mT; a.real; a.conj(); np.conj(a); +a; a.copy(); a * 1
    a.copy('F'); a.copy('K'); a.copy('A'); np.copy(a); a.flatten(); a.flatten('F'); a.flat[:4]
    a.ravel(); a.ravel('F'); a.T.ravel(); a.reshape(-1); a.reshape(2, 8); a.reshape(2, 2, 4)
    a.reshape(-1, order='F'); a.T.reshape(-1); a[:, :1].reshape(-1); a[:, :1].ravel()
    a.astype(a.dtype); a.astype(a.dtype, copy=False); a.astype(a.dtype, 'C', copy=False)
    a.astype('f8'); a.astype(a.dtype, 'F', copy=False); np.asarray(a); np.asarray(a, order='F')
    np.asarray(a, 'f8'); np.array(a); np.array(a, copy=None, ndmin=3); np.ascontiguousarray(a)
    np.asfortranarray(a); np.ascontiguousarray(a.T); np.zeros_like(a); np.full_like(a, 2, order='A')
    np.squeeze(a[None]); np.expand_dims(a, 1); np.atleast_1d(a); np.atleast_3d(a); np.flip(a)
    np.fliplr(a); np.rot90(a); np.rot90(a, 0); np.swapaxes(a, 0, 1); np.moveaxis(a, 0, 1); np.real(a)
    np.split(a, 2)[1]; np.array_split(a, 3, 1)[0]; np.hsplit(a, 2)[0]; np.tile(a, 1); np.roll(a, 0)
    np.repeat(a, 1, 0); np.pad(a, 0); np.pad(a, 1); np.diff(a, 0); np.diff(a); np.concatenate([a])
    np.stack([a]); np.block(a); np.block([a]); np.vstack([a]); np.append(a, a[:0], 0); np.take(a, i, 0)
    np.delete(a, [], 0); np.insert(a, 0, 1, 1); np.broadcast_arrays(a, a[0])[0]; np.round(a)
    np.meshgrid(a[0], copy=False)[0]; np.meshgrid(a[0])[0]; np.clip(a, 0, 9); np.nan_to_num(a)
    np.einsum('ij', a); np.einsum('ij->ji', a); np.einsum('ii->i', a); np.einsum('ij->i', a)
    np.einsum('ij,ij->ij', a, a); np.einsum('ii->i', a, optimize=True); np.einsum('ij,jk->ki', a, a)
    np.linalg.matrix_power(a, 1); a @ a; a.dot(a); a.dot(1); a.sum(()); a.cumsum(0); np.tril(a)
    np.where(a > 1, a, 0); a + a.T; a + a[0]; a + captured; np.outer(a[0], a[1]); np.diag(a[0])
    np.diagonal(a); np.diag(a); sliding_window_view(a, 2, 0); np.broadcast_to(a, (2, 4, 4))
"""
CALLS = [call.strip() for line in CALLS.strip().splitlines() for call in line.split(";")]
NAMES = {"np": np, "sliding_window_view": sliding_window_view}
NAMES["captured"] = np.asfortranarray(np.ones((4, 4), "float32"))
TRANSPOSE_INSIDE = ("np.einsum", "a[[", "a[i[", "a[np.as", "np.insert")
READ_ONLY = ("np.diagonal", "np.diag(a)", "sliding", "np.broadcast_to")


def graph_result(fn, a, i):
    """Only the trace is on trial here, so this runs the first stage and compiles no further."""
    translation = translate_call(fn, (a, i), {})
    call = translation.signature.bind((a, i))
    return simulate(translation.ir, call, translation, cuda())


def compare(fn, layout, dtype):
    whole = np.arange(64, dtype=dtype).reshape(8, 8)
    ours, theirs = layout(whole.copy()), layout(whole.copy())
    got, want = graph_result(fn, ours, np.int32(2)), fn(theirs, np.int32(2))
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("call", CALLS)
def test_a_result_shares_memory_where_numpys_does(call):
    def fn(a, i):
        result = eval(f"lambda a, i: {call}", NAMES)(a, i)
        if not call.startswith(READ_ONLY):
            result[...] = result * 2 + 1
        a += 100
        return result

    for layout in LAYOUTS.values():
        for dtype in "float32", "int32":
            compare(fn, layout, dtype)


@pytest.mark.parametrize("call", [call for call in CALLS if not call.startswith(READ_ONLY)])
def test_a_result_has_numpys_layout_or_one_that_is_known_to_be_unknown(call):
    def fn(a, i):
        result = eval(f"lambda a, i: {call}", NAMES)(a, i)
        result.reshape(-1)[0] = -1
        return result

    for name, layout in LAYOUTS.items():
        try:
            compare(fn, layout, "float32")
        except kl.Error as error:
            assert "layout" in str(error)
            assert name != "row-major" or call.startswith(TRANSPOSE_INSIDE)


def doubled(a):
    b = np.ascontiguousarray(a)
    b *= 2
    return b + 0


@pytest.mark.parametrize("shape", [(4, 4), ("m", "n")], ids=str)
def test_one_program_serves_every_layout(shape):
    prog = kl.compile(doubled, kl.spec(shape, "float32"), target="cuda")
    for layout in [*LAYOUTS.values()] * 2:
        ours, theirs = (layout(np.arange(64, dtype="float32").reshape(8, 8)) for _ in "ab")
        assert prog.check(ours).ok
        np.testing.assert_array_equal(prog.run(ours, on="sim"), doubled(theirs))
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("shape", [(1, 6), (3, 4), (3, 6)], ids=str)
def test_a_named_extent_can_turn_a_copy_into_a_view(shape):
    def fn(x):
        x[:, :4].reshape(-1)[0] = 9
        return x + 0

    x = counts(*shape)
    prog = kl.compile(fn, kl.spec(("m", "n"), "float32"), target="cuda")
    np.testing.assert_array_equal(prog.run(x.copy(), on="sim"), fn(x))


def tally(truth, guess):
    table = np.zeros((2, 3), "int32")
    for i, j in zip(truth, guess, strict=True):
        table[i][j] += 1
    return table


def stale_row(x, i):
    row = x[i]
    x[...] = x + 1
    row[0] = row[1] * 10
    return row, x[i - 1]


def with_flat(x):
    y = x * 2
    y.flat = 3
    y.flat[::4] += x[0]
    return y, y.flat[2]


def long_chain(x):
    view = whole = np.zeros(4)
    for _ in range(1500):
        view = view[::-1]
    view[0] = x[1]
    return whole


@pytest.mark.parametrize(
    "fn, args",
    [
        (tally, (np.int32([0, 1, 1, -1]), np.int32([0, 2, 0, 0]))),
        (stale_row, (counts(3, 4), np.int32(-1))),
        (with_flat, (counts(3, 3),)),
        (long_chain, (counts(2),)),
    ],
)
def test_writes_through_views(fn, args):
    assert assert_like_numpy(fn, *args).check(*args).ok


WITH_OUT = """
    np.cumsum(x, out=o); np.cumprod(x, out=o); np.add.accumulate(x, out=o); np.nancumsum(x, out=o)
    x.sum(out=s); x.prod(out=s); np.add.reduce(x, out=s); np.nansum(x, out=s); x.mean(out=s)
    x.max(out=s); np.var(np.tile(np.sign(x), 9000) * np.int8([2, -2, 2] * 9000), out=s)
    np.ptp(x * np.int8([1, -1, 1]), out=s); np.einsum('i,i->i', x, x, out=o); np.einsum('i,i', x, x, out=s)
    np.trace(np.diag(x), out=s); np.add(x, x, out=o); np.multiply(x, x, o); np.clip(x, 0, 9, out=o)
    np.matmul(x[None], x, out=s[None]); np.round(x, 1, out=o); np.concatenate([x[:1], x[1:]], out=o)
"""


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize(
    "x", [np.float16([4e4, 4e4, 3e4]), np.int8([100, 90, 80])], ids=["half", "byte"]
)
@pytest.mark.parametrize(
    "call", [c.strip() for line in WITH_OUT.strip().splitlines() for c in line.split(";")]
)
def test_out_widens_the_work_where_numpys_does(call, x):
    def fn(x, o, s):
        return eval(call, {"np": np}, {"x": x, "o": o, "s": s}) + 0

    assert_like_numpy(fn, x, np.zeros(3, "float32"), np.zeros((), "float32"))
