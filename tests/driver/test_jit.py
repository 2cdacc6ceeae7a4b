import collections
import dataclasses
import functools
import gc
import math
import types
import weakref

import numpy as np
import pytest
from helpers import assert_runs, assert_same, counts

import kernel_lab as kl
from kernel_lab import tile as T
from kernel_lab.driver import compile as compiling


def test_jit_compiles_once_for_each_kind_of_call():
    @kl.jit(target="cuda")
    def scaled(x, gain, *, axis=0):
        return (x * gain).cumsum(axis)

    x = counts(5, 3)
    assert_same(scaled(x, 0.5), (x * 0.5).cumsum(0))
    assert_same(scaled(x, gain=2.0, axis=1), (x * 2).cumsum(1))
    assert_same(scaled([[1, 2]], 3), np.array([[3, 6]]))
    assert scaled.program(x, 0.5) is scaled.program(x + 1, 4.0)
    assert scaled.program(x, 1) is not scaled.program(x, True)
    assert_runs(lambda x: scaled(x, 2.0) + 1, x)
    assert_runs(functools.partial(np.cumsum, axis=1), x)


def test_jit_serves_no_stale_kernel():
    cell = {"np": np}
    exec("GAIN = 2\ndef helper(x): return x * GAIN\ndef fn(x): return helper(x).cumsum()", cell)
    fn, x = kl.jit(cell["fn"], target="cuda"), counts(5)
    for edit, gain in [("", 2), ("GAIN = 3", 3), ("def helper(x): return -x", -1)]:
        exec(edit, cell)
        assert_same(fn(x), (x * gain).cumsum())
        assert fn.program(x) is fn.program(x)


def test_jit_sees_what_is_changed_in_place():
    class Layer:
        gain = 2

        @kl.jit(target="cuda")
        def forward(self, x):
            return x * weights * self.gain + settings["shift"][0]

    weights, settings, layer, x = counts(5), {"shift": [1]}, Layer(), counts(5) + 1
    edits = [
        lambda: None,
        lambda: weights.fill(7),
        lambda: settings["shift"].insert(0, 4),
        lambda: setattr(Layer, "gain", 3),
        lambda: setattr(layer, "gain", 5),
    ]
    for edit in edits:
        edit()
        assert_same(layer.forward(x), x * weights * layer.gain + settings["shift"][0])
        assert layer.forward.program(x) is layer.forward.program(x)


# Each is a cell that defines `f`, and a second cell that changes what `f` gives.
EDITS = {
    "slots": ("class C: __slots__ = 'k'\nc = C(); c.k = 2\nf = lambda x: x * c.k", "c.k = 3"),
    "property": ("class C: k = property(lambda _: K)\nK = 2\nf = lambda x: x * C().k", "K = 3"),
    "static method": (
        "class C: k = staticmethod(lambda: K)\nK = 2\nf = lambda x: x * C.k()",
        "K = 3",
    ),
    "getattr": ("m = types.ModuleType('m'); m.k = 2\nf = lambda x: x * getattr(m, 'k')", "m.k = 3"),
    "module": (
        "m = types.ModuleType('m'); m.k = 2\ng = lambda m: m.k\nf = lambda x: x * g(m)",
        "m.k = 3",
    ),
    "long list": ("k = [2] * 5000\nf = lambda x: x * k[4999]", "k[4999] = 3"),
    "set": ("k = {2}\nf = lambda x: x * max(k)", "k.add(3)"),
    "deque": ("k = collections.deque([2])\nf = lambda x: x * k[0]", "k.appendleft(3)"),
    "function attribute": ("f = lambda x: x * f.k\nf.k = 2", "f.k = 3"),
    "default": ("def f(x, k=[2]): return x * k[0]", "f.__defaults__[0][0] = 3"),
    "reloaded code": ("f = lambda x: x * 2", "f.__code__ = (lambda x: x * 3).__code__"),
    "shadowed built-in": ("f = lambda x: x * abs(2)", "abs = lambda _: 3"),
    "globals()": ("K = 2\nf = lambda x: x * globals()['K']", "K = 3"),
    "bound built-in": ("d = {0: 2}; get = d.get\nf = lambda x: x * get(0)", "d[0] = 3"),
    "array's method": ("w = np.float32([2]); top = w.max\nf = lambda x: x * top()", "w[0] = 3"),
    "reshaped array": ("w = np.zeros((2, 3))\nf = lambda x: x * len(w)", "w.shape = 3, 2"),
    "iterator": ("k = iter([2, 3])\nf = lambda x: x * next(k)", ""),
    "counter": ("k = [1]\ndef f(x):\n k[0] += 1\n return x * k[0]", ""),
    "global counter": ("k = 1\ndef f(x):\n global k\n k += 1\n return x * k", ""),
    "vectorized": ("K = 2; g = np.vectorize(lambda _: K)\nf = lambda x: x * int(g(0))", "K = 3"),
    "random": (
        "np.random.seed(0)\nf = lambda x: x * (2 + np.random.randint(2))",
        "np.random.seed(1)",
    ),
    "jit helper": ("K = 2\ng = kl.jit(lambda x: x * K)\nf = lambda x: g(x)", "K = 3"),
}


@pytest.mark.parametrize("case", EDITS)
def test_whatever_changes_is_seen(case):
    cell = {"np": np, "kl": kl, "types": types, "collections": collections}
    exec(EDITS[case][0], cell)
    fn, x = kl.jit(cell["f"], target="cuda"), np.float32([1])
    assert fn(x) == 2
    exec(EDITS[case][1], cell)
    assert fn(x) == 3


def test_each_function_that_is_passed_is_watched():
    gains = [2]
    apply, x = kl.jit(lambda x, f: f(x), target="cuda"), np.float32([1])
    first, second = lambda v: v * gains[0], lambda v: -v
    assert (apply(x, first), apply(x, second)) == (2, -1)
    gains[0] = 3
    assert (apply(x, second), apply(x, first)) == (-1, 3)


def test_a_plain_function_is_traced_once(monkeypatch):
    weights, table = counts(4), {"gain": (2, np.float32(3))}

    def helper(x):
        return np.cumsum(x * weights, dtype=np.float32) * math.sqrt(len(x)) + table["gain"][0]

    @T.kernel
    def fill(x):
        for _ in T.grid(1, threads=4):
            x[T.thread_id()] = table["gain"][0]

    for fn in (kl.jit(lambda x: kl.scan(helper(x), 0), target="cuda"), kl.jit(fill, target="cuda")):
        fn(weights.copy())
        with monkeypatch.context() as patch:
            patch.setattr(compiling, "translate", None)
            fn(weights.copy())


@pytest.mark.parametrize("slots", [False, True])
def test_any_callable_is_taken_and_an_owner_is_freed(slots):
    @dataclasses.dataclass(slots=slots)
    class Scale:
        k: np.ndarray

        def __call__(self, v):
            return v * self.k

        @kl.jit(target="cuda")
        def apply(self, v, other):
            return other(v) + self.k

    x, owner = np.float32([1]), Scale(np.float32([1]))
    assert owner.apply(x, Scale(2 * x)) == 3 and Scale(5 * x).apply(x, np.negative) == 4
    assert kl.jit(Scale(4 * x), target="cuda")(x) == 4
    assert kl.compile(owner.apply, x, np.negative).check(x, np.negative).ok
    alive = weakref.ref(owner.k)
    del owner
    gc.collect()
    assert alive() is None
