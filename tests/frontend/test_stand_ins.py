"""A trace takes the branches that NumPy takes, and leaves nothing of its own behind."""

import collections
import dataclasses
import functools
import numbers
import operator
import random
import types
from collections.abc import Iterable, Sized

import numpy as np
import pytest
from helpers import assert_like_numpy, assert_same, counts

import kernel_lab as kl

X = np.arange(1, 7, dtype="float32")


def writing(fn):
    """The same, in a function that needs stand-ins for the arrays that it makes."""

    def writer(x):
        np.zeros(6)[0] = x[0]
        return fn(x)

    return writer


def filled_by_a_library(x):
    w = np.zeros(6)
    np.asarray(w, like=np.empty(0))[1] = 2
    np.lib.stride_tricks.as_strided(w)[0] = 5
    np.require(w)[2] = 3
    return x + w


def set_flat(x):
    c = np.zeros(6)
    c.flat = 3
    c.flat[1] = x[0]
    return c


@pytest.mark.parametrize("how", [lambda fn: fn, writing], ids=["plain", "beside a write"])
@pytest.mark.parametrize(
    "fn",
    [
        filled_by_a_library,
        set_flat,
        lambda x: x + np.frombuffer(np.ones(6)),
        lambda x: x + (type(np.zeros(3)) is np.ndarray) + (type(x) is np.ndarray),
        lambda x: x + (type(x.sum()) is np.float32) + isinstance(float, type),
        lambda x: x + np.isscalar(x.sum()) + np.isscalar(x) + np.isscalar(np.asarray(x[0])),
        lambda x: x + isinstance(x[0], np.floating) + isinstance(x[0], numbers.Real),
        lambda x: x + hasattr(x[0], "__len__") + hasattr(x, "__len__") + np.iterable(x[0]),
    ],
)
def test_python_sees_what_it_would_see(fn, how):
    assert_like_numpy(how(fn), X)
    assert "type" not in globals()


def stale_plain_view(x):
    c = np.zeros(6)
    view = np.lib.stride_tricks.as_strided(c)[1:]
    c[1] = x[0]
    return x[1:] + view


def stale_traced_view(x):
    c = np.zeros(6)
    _, view = np.broadcast_arrays(x[None], c)
    c[0] = 1
    return x + view


@pytest.mark.parametrize("fn", [stale_plain_view, stale_traced_view, writing(stale_traced_view)])
def test_a_view_that_would_go_stale_is_refused(fn):
    with pytest.raises(kl.Error, match="cannot follow"):
        kl.compile(fn, X)


@pytest.mark.parametrize(
    "attempt",
    [
        lambda x: float(x.sum()),
        lambda x: round(x[0]),
        lambda x: np.sort(x),
        lambda x: x.strides,
        lambda x: x[x > 0].shape,
        lambda x: {x[0]: 1},
        lambda x: np.lib.stride_tricks.as_strided(x),
    ],
)
def test_a_refusal_that_was_caught_still_fails_the_trace(attempt):
    def fn(x):
        try:
            attempt(x)
        except Exception:
            return x
        return -x

    with pytest.raises(kl.Error, match="test_stand_ins"):
        kl.compile(fn, X)


@pytest.mark.filterwarnings("ignore:the matrix subclass")
@pytest.mark.parametrize("make", [lambda: np.ma.array(X, mask=X > 5), lambda: np.matrix(X)])
def test_arrays_with_another_meaning_are_refused(make):
    other = make()
    for fn, arg in (lambda x: (x + other).sum(), X), (lambda a: a * 2, other):
        with pytest.raises(kl.Error, match=r"mask|matrix"):
            kl.compile(fn, arg)


@pytest.mark.parametrize("how", [lambda fn: fn, writing], ids=["plain", "beside a write"])
def test_caches_keep_plain_arrays(how):
    own = {}
    table = functools.cache(lambda n: np.arange(n))
    pair = functools.lru_cache(4)(lambda n: (np.ones(n), np.zeros(n) + 1))

    class Layer:
        @functools.cached_property
        def mask(self):
            return np.tri(6)[3]

    layer = Layer()

    def fn(x):
        if not own:
            own["tables"] = [(np.ones(6) * 2,)]
        return x + table(6) + pair(6)[1] + own["tables"][0][0] + layer.mask

    got = kl.compile(how(fn), X).run(X, on="sim")
    assert {type(a) for a in (table(6), *pair(6), own["tables"][0][0], layer.mask)} == {np.ndarray}
    assert_same(got, fn(X))


@dataclasses.dataclass(slots=True)
class Slotted:
    mean: object = None


class Optimizer:
    shared = None

    def __init__(self):
        self.mean, self.steps, self.slotted = np.ones(6, "float32"), 0, Slotted()
        self.history, self.state = collections.deque(), {"w": {"m": 0}}

    def attribute(self, x):
        self.mean = 0.5 * self.mean + x

    def nested(self, x):
        self.state["w"]["m"] = x * 2

    def appended(self, x):
        self.history.append(types.SimpleNamespace(loss=(x.sum(),)))

    def slot(self, x):
        self.slotted.mean = x

    def on_the_class(self, x):
        Optimizer.shared = x

    def in_a_global(self, x):
        global LAST
        LAST = x

    def written_first(self, x):
        self.mean = np.zeros(6)
        self.mean[0] = x[0]

    def step(self, x, how):
        self.steps += 1
        getattr(self, how)(x)
        return x + 1


@pytest.mark.parametrize("jitted", [False, True])
@pytest.mark.parametrize(
    "how, place",
    [
        ("attribute", "self.mean"),
        ("nested", "self.state['w']['m']"),
        ("appended", "self.history[0]"),
        ("slot", "self.slotted.mean"),
        ("on_the_class", "Optimizer.shared"),
        ("in_a_global", "LAST"),
        ("written_first", "self.mean"),
    ],
)
def test_a_stored_tracer_is_refused_and_nothing_is_changed(how, place, jitted):
    class Jitted(Optimizer):
        step = kl.jit(Optimizer.step)

    own = Jitted() if jitted else Optimizer()
    mean = own.mean
    with pytest.raises(kl.Error) as caught:
        own.step(X, how) if jitted else kl.compile(own.step, X, how)
    assert f"in {place}," in str(caught.value)
    assert own.mean is mean and own.steps == 0 and own.state == {"w": {"m": 0}}
    assert not own.history and own.slotted.mean is Optimizer.shared is None
    assert "LAST" not in globals()


def test_a_function_that_is_called_twice_has_its_effects_once():
    def build():
        state = types.SimpleNamespace(steps=0, sums=np.zeros(6), rng=np.random.default_rng(1))
        own = random.Random(2)

        def fn(x):
            state.steps += 1
            state.sums += 1
            out = np.zeros(6) + state.rng.random(6) + own.random() + state.steps + state.sums
            out[0] = x[1]
            return out

        return fn, state

    (ours, state), (theirs, _) = build(), build()
    assert_same(kl.compile(ours, X).run(X, on="sim"), theirs(X))
    assert state.steps == 1 and (state.sums == 1).all()


def test_an_iterator_is_advanced_once():
    scales = iter([2, 3])

    def fn(x):
        out = np.zeros(6) + next(scales)
        out[0] = x[0]
        return out

    assert kl.compile(fn, X).run(X, on="sim")[1] == 2


@pytest.mark.parametrize(
    "read",
    [
        lambda config: operator.attrgetter("k")(config),
        lambda config: config.__dict__["k"],
        lambda config: int("{0.k}".format(config)),  # noqa: UP030, UP032
        lambda config: np.frompyfunc(lambda _: vars(config)["k"], 1, 1)(0),
    ],
)
def test_jit_traces_again_where_it_cannot_prove(read):
    config = types.ModuleType("config")
    jitted = kl.jit(lambda x: x * read(config), target="cuda")
    for config.k in 1, 2:
        assert_same(jitted(X), X * config.k)


@pytest.mark.parametrize("kind", [tuple, list])
@pytest.mark.parametrize(
    "fn",
    [
        lambda x, betas: x * betas[0],
        lambda x, betas: x * (1 - betas[1] ** 2) / -betas[0],
        lambda x, betas: x * np.sqrt(betas[0]),
        lambda x, betas: x[:2] * betas,
        lambda x, betas: x * np.sum(betas),
        lambda x, betas: [x * beta for beta in betas],
    ],
)
def test_pythons_numbers_in_a_sequence_take_an_arrays_dtype(fn, kind):
    prog = assert_like_numpy(fn, X, kind([0.9, 0.5]))
    assert_same(prog.run(X, kind([0.25, 0.75]), on="sim"), fn(X, (0.25, 0.75)))
    assert prog.check(X, kind([0.9, 0.5])).ok


@pytest.mark.parametrize(
    "fn, good, bad",
    [
        (lambda x, n: 2**n, np.int32([1, 3]), np.int32([1, -1])),
        (lambda x, t: x * (1 / t), 2.0, 0.0),
        (lambda x, t: x * (3 % t), 2.0, -0.0),
        (lambda x, t: x * t**0.5, 4.0, -4.0),
        (lambda x, t: x * t**-1, 4.0, 0.0),
        (lambda x, t: x * (1 / t[0]), [2.0], [0.0]),
        (lambda x, t: x.astype("uint8") + t[0], [200], [300]),
    ],
)
def test_what_python_or_numpy_raises_is_an_error(fn, good, bad):
    prog = assert_like_numpy(fn, X, good)
    with pytest.raises(kl.Error):
        prog.run(X, bad, on="sim")


@pytest.mark.filterwarnings("ignore:Degrees of freedom")
@pytest.mark.parametrize("fn", [np.nanvar, np.nanstd, np.var])
def test_no_degrees_of_freedom(fn):
    assert_like_numpy(lambda x: fn(x, 1, ddof=2), np.float32([[1, 2, np.nan], [1, 2, 4]]))


def test_an_assignment_to_nothing_is_no_error():
    def delay(x):
        x[1:] = x[:-1].copy()

    assert_like_numpy(delay, counts(1))


def test_a_scalar_is_not_iterable():
    def fn(x):
        tests = isinstance(x[0], Iterable), isinstance(x.sum(), Sized), hasattr(x[0], "__iter__")
        return x + sum(tests) + 10 * isinstance(x, Iterable)

    assert_like_numpy(fn, np.arange(6, dtype="float32"))


def test_a_refusal_undoes_what_came_before_it():
    state = np.ones(3, "float32")

    def step(x):
        np.multiply(state, 0.9, out=state)
        state[...] += x

    with pytest.raises(kl.Error):
        kl.compile(step, state.copy())
    assert state.tolist() == [1, 1, 1]


def test_what_numpy_would_raise_is_not_lost():
    def trapping(x):
        with np.errstate(divide="raise"):
            return 1 / x

    x = np.float32([1, 0])
    with pytest.raises(kl.Error, match="errstate"):
        kl.compile(trapping, x)
    with pytest.raises(kl.Error, match="sum to zero"):
        kl.compile(lambda x: np.average(x, weights=x * 0), x, target="cuda").run(x, on="sim")
