"""`kl.loop`, against the same function as NumPy runs it."""

import numpy as np
import pytest
from helpers import assert_clean, assert_same, counts, everywhere, floats, needs_nvrtc
from host import run_on_host

import kernel_lab as kl
from kernel_lab import views
from kernel_lab.support.trees import leaves_of


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def leaky(h, x):
    return np.tanh(0.9 * h + x), h


def over(step, **how):
    return lambda *given: kl.loop(step, *given, **how)


def lstm(h, xs, w):
    def step(s, x):
        i, f, o = np.split(np.tanh(np.concatenate([s["h"], x], -1) @ w), 3, -1)
        c = f * s["c"] + i
        return {"c": c, "h": o * np.tanh(c)}, c.sum()

    return kl.loop(step, {"h": h, "c": h * 0}, xs)


def heat(u, _):
    u[1:-1] += 0.25 * (u[2:] - 2 * u[1:-1] + u[:-2])
    return u, None


def viterbi(start, moves, emissions):
    def step(best, emission):
        paths = best[:, None] + moves
        return paths.max(0) + emission, paths.argmax(0).astype("int32")

    best, pointers = kl.loop(step, start, emissions)
    return kl.loop(
        lambda i, row: (row[i], i), best.argmax().astype("int32"), pointers, reverse=True
    )


def by_number(x):
    def step(x, t):
        x[t : t + 2] += np.where(t < 3, x[t - 1], 1)
        return x, None

    return kl.loop(step, x, steps=len(x) - 1)[0]


def nested(h, xs):
    return kl.loop(lambda h, x: (kl.loop(leaky, h, x)[0] * 2, h), h, xs)


def made_within(h, x):
    out = np.empty(3, "float32")
    out[:2], out[2] = h[:2], 1
    return out * np.arange(3, dtype="float32") + x, None


def rows(*shape):
    return floats(*shape), floats(4, *shape)


ONE_LAUNCH = {
    "elements": (over(leaky), *rows(300)),
    "backwards": (over(leaky, reverse=True), *rows(5, 7)),
    "a swap": (lambda a, b: kl.loop(lambda s, _: (s[::-1], s[0]), (a, b), steps=3), *counts(2, 9)),
    "a plain state": (lambda x: kl.loop(leaky, np.zeros(3, "float32"), x), floats(4, 3)),
    "sums of truths": (
        over(lambda h, t: (h + ((t > 0) + (t > 1)) * 2**t, None), steps=4),
        counts(3),
    ),
    "an array made within": (over(made_within), *rows(3)),
    "a Python number": (lambda x: kl.loop(lambda s, v: (s / 2 + v, s), 0.0, x), counts(9)),
    "a softmax of each line": (over(lambda h, x: (softmax(h + x), h.max(-1))), *rows(9, 100)),
    "a long line": (over(lambda h, x: (softmax(h + x), None)), *rows(2, 9001)),
    "a scan along": (over(lambda h, x: (np.tanh(np.cumsum(h + x, 1)), h)), *rows(3, 50)),
    "a scan down": (over(lambda h, x: (np.tanh(np.cumsum(h + x, 0)), h)), *rows(13, 50)),
    "a value for each line": (
        over(lambda h, x: (h / 2 + x.sum(1), h)),
        counts(9),
        counts(4, 9, 99),
    ),
}
ON_THE_HOST = {
    "a product": (lstm, *rows(4, 8), floats(16, 24) / 4),
    "a stencil": (over(heat, steps=5), floats(700)),
    "a transpose": (over(lambda h, t: (h.T / 2 + t, None), steps=3), counts(40, 40)),
    "there and back": (viterbi, counts(6), counts(6, 6), counts(5, 6)),
    "positions": (by_number, counts(6)),
    "nested": (nested, floats(20), floats(3, 4, 20)),
    "a scan that would look back": (
        over(lambda h, x: (np.cumsum(h + x) % 2, None)),
        counts(40_000),
        counts(2, 40_000),
    ),
    "a scatter": (
        over(lambda h, i: (h + np.bincount(i, minlength=8).astype(h.dtype), None)),
        counts(8),
        abs(counts(3, 20, dtype="int32")),
    ),
    "no trips": (over(leaky), floats(5), floats(0, 5)),
}
LOOPS = ONE_LAUNCH | ON_THE_HOST


def flat(nest):
    return tuple(np.asarray(leaf) for leaf in leaves_of(nest) if leaf is not None)


def test_on_plain_arrays_it_is_a_python_loop():
    state, ys = kl.loop(lambda s, x: (s * 2 + x, s), np.int32(1), np.int32([1, 2, 3]), reverse=True)
    assert (state, ys.tolist()) == (25, [12, 5, 1])


@everywhere
@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_gives_what_numpy_gives(name, target, on):
    fn, *args = LOOPS[name]
    prog = kl.compile(fn, *args, target=target)
    assert_same(flat(prog.run(*args, on=on)), flat(fn(*args)))
    if on == "sim" and target == "cuda":
        assert (len(prog.launches(*args)) == 1) == (name in ONE_LAUNCH) or name == "no trips"
        assert_clean(prog, *args)
        assert kl.parse(prog.stages["lower_to_loops"].text)


@pytest.mark.parametrize("name", ["elements", "a softmax of each line", "a long line", "a stencil"])
def test_the_cuda_of_a_loop_on_the_host(name):
    fn, *args = LOOPS[name]
    assert_same(flat(run_on_host(kl.compile(fn, *args, target="cuda"), *args)), flat(fn(*args)))


@needs_nvrtc
def test_the_trips_may_be_a_named_extent():
    prog = kl.compile(over(leaky), floats(8), kl.spec(("trips", 8), "float32"), target="cuda")
    assert len(prog.resources()) == 1
    for args in ((floats(8), floats(trips, 8)) for trips in (0, 1, 30)):
        assert_same(prog.run(*args, on="sim"), over(leaky)(*args))


def test_the_source_does_not_grow_with_the_trips():
    def lines(steps):
        return kl.compile(over(heat, steps=steps), floats(700), target="cuda").source.count("\n")

    assert lines(10_000) == lines(10)


def test_a_loop_is_drawn_and_traced():
    fn, *args = LOOPS["elements"]
    prog = kl.compile(fn, *args, target="cuda")
    assert "loop step in range(4)" in prog.stages["segment"].text
    assert "loop step in range(4)" in views.tensor_graph(prog.stages["segment"].ir).dot
    assert prog.trace(*args)


def leaks(x):
    kept = []
    kl.loop(lambda h, _: (kept.append(h + 1) or h, None), x, steps=2)
    return kept[0]


def writes_outside(x):
    def step(h, t):
        x[0] = h[0]
        return h, None

    return kl.loop(step, x * 2, steps=2)[0]


def keeps_a_state_outside(x):
    outside = {"m": x * 0}

    def step(h, _):
        outside["m"] = outside["m"] + h
        return outside["m"], None

    return kl.loop(step, x, steps=3)[0]


def changes_a_plain_array(x, by_data=False):
    plain = np.zeros(8, "float32")

    def step(h, _):
        plain[:] = plain + (h if by_data else 1)
        return h + plain, None

    return kl.loop(step, x, steps=3)[0]


def masks_by_two_states(x):
    def step(state, _):
        a, b = state
        y = x.copy()
        y[a > 0] = x[b > 0]
        return (a + x, b - x), y

    return kl.loop(step, (x, x), steps=2)[1]


def test_a_power_that_python_would_not_wrap_is_an_error():
    with pytest.raises(kl.Error, match="64 bits"):
        kl.jit(over(lambda h, t: (h + 2**t, None), steps=70))(floats(3))


@pytest.mark.parametrize(
    "fn, words",
    [
        (over(lambda h, _: (h[1:], None), steps=2), "changes the shape"),
        (over(lambda h, _: (h > 0, None), steps=2), "changes the dtype"),
        (over(lambda h, _: h, steps=2), r"must return \(state, y\)"),
        (over(lambda h, _: ((h, h), None), steps=2), "same tuples"),
        (over(leaky), "needs xs"),
        (over(leaky, steps=-1), "must agree"),
        (lambda x: kl.loop(leaky, x, (x, x[1:])), "must agree"),
        (lambda x: kl.loop(leaky, x, steps=x.argmax()), "cannot depend on data"),
        (keeps_a_state_outside, "in a later trip"),
        (changes_a_plain_array, "called again"),
        (lambda x: changes_a_plain_array(x, by_data=True), "in a later trip"),
        (leaks, "used after the loop"),
        (writes_outside, "array from outside"),
        (masks_by_two_states, "same mask"),
    ],
)
def test_refusals(fn, words):
    with pytest.raises(kl.Error, match=words):
        kl.compile(fn, floats(8))


def test_a_long_python_loop_is_pointed_out(capsys):
    def unrolled(x):
        for _ in range(1000):
            x = x * 3 + 1
        return x

    kl.compile(unrolled, counts(4, dtype="int32"), target="cuda")
    assert "kl.loop" in "".join(capsys.readouterr())
