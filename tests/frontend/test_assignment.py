"""Assignment, views and updates in place mean what they do in NumPy."""

import copy
import textwrap

import numpy as np
import pytest
from helpers import assert_clean, assert_same, counts, define, everywhere, floats

import kernel_lab as kl


def function(body, parameters="x"):
    lines = textwrap.indent(body.replace(" ; ", "\n"), "    ")
    return define(f"def f({parameters}):\n{lines}\n", "f")


def assert_like_numpy(fn, *args, target="cuda", on="sim", specs=None):
    """The results and the arguments."""
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    prog = kl.compile(fn, *(specs or ours), target=target)
    got, want = prog.run(*ours, on=on), fn(*theirs)
    assert (got is None) == (want is None)
    if want is not None:
        assert_same(got, want)
    assert_same(*([x for x in each if isinstance(x, np.ndarray)] for each in (ours, theirs)))
    return prog


SLICES = """
x[1:-1, 2:] = 7
x[::2, ::-3] = x[1::2, :3] * 2
x[1:] += x[:-1]
x[::-1] = x
x[2] = x[3] ; x[:, 0] = x[:, 1] ; x[-1, -1] = 5
x[...] = 1 ; return x + 1
x[None, 1, ..., None] = np.arange(8)[:, None]
x[0] = x[None, None, 1]
x[4:2] = 3 ; return -x
x += 1 ; return x
x[:, :6] @= x[:, 2:] ; x[0, 0] **= 2
y = x + 1 ; inner, turned = y[1:-1], y.T ; inner *= 2 ; return turned
y = x * 2 ; y.reshape(-1)[::5] = 0 ; y.reshape(3, 2, 8)[1, :, 3] = 9 ; return y
y = x * 2 ; flat = y[:, :3].reshape(-1) ; flat[:] = 0 ; return y, flat
y = x * 2 ; y[:, ::2].reshape(-1)[1] = 8 ; y[:, ::2].ravel()[2] = 9 ; y.ravel()[1] = 7 ; return y
y = x.T.copy() ; y.reshape(-1)[:3] = 0 ; z = x.T.reshape(-1) ; z += 1 ; return y, z
y = x.flatten() ; y[0] = 9 ; z = x.astype(x.dtype) ; z[1] = 9 ; return y, z
wide = np.broadcast_to(x[0], (3, 8)) ; first = x[0, 0] ; x[0] = 5 ; return wide, first
a, b = np.split(x, 2, 1) ; a[:], b[:] = b.copy(), a.copy() ; np.flip(x, 0)[0] = 1
for row in x:\n    row -= row.max()
for t in range(1, 6):\n    x[t] += x[t - 1] / 2
y = x.astype("int32") ; y[1:] = x[1:] * 1.5 ; y[0] = 2.7 ; return y
import copy ; y = copy.copy(x) ; y[0] = 9 ; return y
"""
MASKS = """
x[x < 2] = -1
x[x < 2] *= 2 ; x[x > 2] = x.mean()
y = np.zeros_like(x) ; y[x > 1] = np.exp(x[x > 1]) * x.max() + y[x > 1] ; return y
x[x[:, 0] > 1] = x[0]
x[1:, x[0] > 1] += 3
x[2, x[0] > 1] = 9
m = x[:, 0] > 1 ; x[m] = np.where(x[m] > 1, x[m] * x[0], 0).astype("int32")
"""
CALLS = """
np.add(x, 1, out=x) ; np.multiply(x[0], x[1], x[2]) ; np.negative(1, out=x[3])
return np.divide(1, x, out=np.zeros_like(x), where=x > 0)
np.clip(x, 1, 2, out=x) ; np.sum(x, 0, out=x[0]) ; np.cumsum(x[1], out=x[2])
np.divmod(x[0], 2, out=(x[1], x[2]))
np.dot(x[:, :6], x, out=(y := np.empty_like(x))) ; return y
x[1].fill(3) ; np.copyto(x[2], x[3]) ; np.copyto(x, -1, where=x > 2)
np.putmask(x, x > 1, -x) ; np.fill_diagonal(x, 9)
"""
SCATTERS = """
i = x[0].astype(int) - 1 ; x[i] = np.arange(8)[:, None] + x[1]
i = x.astype("int8") ; x[i[0], i[1]] = x[2] ; x[:, i[3]] += 1
x[[0, 2, 0]] = x[3:] ; x[np.arange(6), x[:, 0].astype(int)] -= 1
y = x.reshape(2, 3, 8) ; y[[[0], [1]], :, [1, 5, 1]] = x[:, :3].reshape(2, 3, 3)
x[np.arange(6) % 2 == 0, 1:] = 7 ; x[[]] = 1
i = x.astype(int) ; np.add.at(x[0], i, x) ; np.subtract.at(x, (slice(1, 3), i[0]), 2)
i = x.astype(int) ; np.maximum.at(x, (i[0], i[1]), x[2] * 2) ; np.minimum.at(x, i[3], -x[0])
y = np.zeros(4, "uint8") ; np.add.at(y, x.astype(int), 100) ; return y
y = np.zeros(4, "float16") ; np.add.at(y, x.astype(int), 1) ; return y
y = np.zeros(4, "float32") ; np.add.at(y, x.argmax(0) % 4, x.cumsum(1).sum(0)) ; return y
i = x.astype("int32").ravel() ; return np.bincount(i, minlength=5), np.bincount(i, x.ravel(), 4)
np.put_along_axis(x, x.argmax(1, keepdims=True), -1, 1) ; np.put(x, [3, 40], [8, 9])
"""
MADE_INSIDE = """
y = np.zeros(x.shape) ; y[1:-1] = np.asarray(x)[2:] - x[:-2] ; return y
y = np.ones((6, 8), "float32") ; top = y[:2] ; y += x ; top[0] = 4 ; return y, top
y = np.eye(8) ; y[0, 1] = 3 ; assert y[0, 1] == 3 ; y[1:].T[0] = x[0, 1:] ; return y
y = np.empty(8) ; np.exp(x[0], out=y) ; y.fill(y.sum()) ; return y
y = np.arange(48.0).reshape(6, 8) * 2 ; y[x > 1] = 0 ; return y
return np.cos(np.arange(4.0))[x.astype(int)], np.asarray([5, 6, 7, 8])[x.astype(int)]
return np.array([x[0], x[1]]), np.array([[x[0, 0], 1], [2, x.sum()]], "float32")
y = np.asarray(x) ; y[0] = 1 ; z = np.array(x) ; z[1] = 2 ; return z
assert isinstance(x, np.ndarray) and isinstance(np.zeros(1), np.ndarray) ; return x + 1
return x[:2, :2] @ np.linalg.inv(np.array([[2, 1], [1, 1]])) * float(np.sort(np.arange(3))[2])
for i, by in zip(np.arange(3), np.array([1, -1, 0])):\n    x[i] = np.roll(x[i], by)
return x * np.random.default_rng(0).integers(1, np.full(8, 9))
y = np.ndarray((2, 8), dtype=np.float32) ; y[0] = x[0] ; y[1] = 2 ; return y
y = np.zeros(8, "float32") ; y[:] = x[0] ; return kl.scan(y, 0), kl.materialize(y)
"""


def cases(*tables):
    bodies = "".join(tables).replace("\n    ", "\0").split("\n")
    return pytest.mark.parametrize("body", [b.replace("\0", "\n    ") for b in bodies if b])


@cases(SLICES, MASKS, CALLS, MADE_INSIDE)
def test_results_and_arguments_agree_with_numpy(body):
    assert_like_numpy(function(body), counts(6, 8))


@everywhere
@cases(SCATTERS)
def test_scatters(body, target, on):
    prog = assert_like_numpy(function(body), x := counts(6, 8), target=target, on=on)
    if on == "sim":
        assert_clean(prog, x)


def test_scatters_check_their_indices_and_their_rounding():
    fn = function("y = np.zeros(4, x.dtype) ; np.add.at(y, i, x) ; return y", "x, i")
    x, i = floats(3000), counts(3000, dtype="int32")
    assert_clean(prog := kl.compile(fn, x, i, target="cuda"), x, i)
    with pytest.raises(kl.Error, match="out of range"):
        prog.run(x, i + 1, on="sim")
    with pytest.raises(kl.Error, match="out of range"):
        kl.compile(lambda i: np.bincount(i, minlength=4), i).run(i - 1, on="sim")
    with pytest.raises(kl.Error, match="deterministic"):
        kl.compile(fn, x, i, deterministic=True)


def smooth(steps, u, v):
    for _ in range(steps):
        v[1:-1, 1:-1] = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 4
        u[1:-1, 1:-1] = (v[2:, 1:-1] + v[:-2, 1:-1] + v[1:-1, 2:] + v[1:-1, :-2]) / 4


@everywhere
def test_a_stencil_updates_its_arguments(target, on):
    args = 6, floats(20, 30), floats(20, 30)
    prog = assert_like_numpy(smooth, *args, target=target, on=on)
    before = copy.deepcopy(args)
    if on == "sim":
        assert_clean(prog, *args)
    else:
        prog.time(*args)
    assert_same(args[1:], before[1:], exact=True)


def test_named_extents():
    fn = function("y = np.zeros(x.shape, x.dtype) ; y[1:-1, ::2] = x[2:, ::2] ; x[-1] += y[1]")
    for shape in (7, 9), (2, 4):
        assert_like_numpy(fn, floats(*shape), specs=[kl.spec(("m", "n"), "float32")])


def test_a_changed_argument_is_returned_itself():
    x = floats(8, 6).T
    want = x + 1
    assert kl.compile(function("x += 1 ; return x"), x).run(x, on="sim") is x
    assert_same(x, want)


def test_a_scalar_argument_is_rebound():
    assert_like_numpy(function("s += 1 ; return x * s", "x, s"), floats(4), np.float32(2))
    assert_like_numpy(function("s += 1 ; return x * s", "x, s"), floats(4), np.array(2.0))


def test_a_failed_call_changes_nothing():
    fn, x, i = function("x += 1 ; return x[i]", "x, i"), counts(4), np.array([1, 9])
    before = x.copy()
    with pytest.raises(kl.Error, match="out of range"):
        kl.compile(fn, x, i).run(x, i, on="sim")
    assert_same(x, before, exact=True)


def test_arguments_that_cannot_be_changed_are_refused():
    x = floats(4)
    prog = kl.compile(function("a += b", "a, b"), x, x)
    with pytest.raises(kl.Error, match="shares memory"):
        prog.run(x, x[::-1], on="sim")
    with pytest.raises(kl.Error, match="read-only"):
        prog.run(np.broadcast_to(x, 4), x.copy(), on="sim")


def test_assignments_to_one_region_do_not_pile_up():
    fn = function("for _ in range(50):\n    x[1:-1] *= 2")
    graph = kl.compile(fn, floats(9)).stages["canonicalize"].ir
    assert sum(getattr(tensor, "op", "") == "where" for tensor in graph.tensors) == 1


@pytest.mark.parametrize(
    "body, words",
    [
        ("return x[x > 0]", "np.where"),
        ("return x[x > 0].max()", "where=mask"),
        ("return x[x[:, 0] > 0].sum(1)", "depends on the data"),
        ("x[x > 0] = x[x < 0]", "same mask"),
        ("x[x > 0] = np.arange(3)", "same mask"),
        ("x[x[:, 0] > 0, [1]] = 0", "one mask"),
        ("np.broadcast_to(x, (2, 6, 8))[0] = 1", "read-only"),
        ("np.diagonal(x)[0] = 1", "read-only"),
        ("return np.bincount(x[0].astype(int))", "minlength"),
        ("np.multiply.at(x, [0, 0], 2)", "no atomic"),
        ("x[0] = x", "Cannot broadcast"),
        ("y = x.astype(int) ; y += x ; return y", "Cannot cast"),
        ("y = x.astype('int8') ; y[0] = 300 ; return y", "out of bounds"),
        ("from numpy import fromiter ; y = fromiter(range(8), float) ; y[:] = x[0]", "like=x"),
        ("y = np.fromiter(range(8), float) ; y[0] = x[0, 0]", "like=x"),
        ("y = np.fromiter(range(8), float) ; y += x[0]", "like=x"),
        ("y = np.asarray(np.fromiter(range(8), float)) ; y[:] = x[0]", "like=x"),
        ("y = np.zeros(8) ; y[:] = x[0] ; return x * float(y[0])", "run time"),
    ],
)
def test_refusals(body, words):
    with pytest.raises(kl.Error, match=words):
        kl.compile(function(body), floats(6, 8))


def test_numpy_stays_as_it_was_for_other_threads():
    from concurrent.futures import ThreadPoolExecutor

    zeros = np.zeros

    def fn(x):
        c = np.zeros(4, "float32")
        c[0] = x[0]
        with ThreadPoolExecutor() as pool:
            assert pool.submit(lambda: np.zeros).result() is zeros
        return np.sort(c)

    with pytest.raises(kl.Error, match=r"np\.sort"):
        kl.compile(fn, floats(4))
    assert np.zeros is zeros and type(np) is type(copy)
