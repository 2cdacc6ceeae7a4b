"""A tile kernel gives what CPython gives for the same source, or says why it cannot."""

import textwrap
import time

import numpy as np
import pytest
from fuzz import plain_tiles
from fuzz.python_kernels import HEAD
from helpers import assert_clean, define, everywhere

import kernel_lab as kl

X = np.int32([5, -2, 3, 0, 7, 1, -4, 2])


def source_of(body):
    head = "i = 6\n@T.kernel\ndef kernel(x, out):\n    for b in T.grid(1, threads=1):\n"
    return f"{HEAD}\n{head}{textwrap.indent(body, ' ' * 8)}\n"


def build(body, x=X, dtype="int32", target="cuda"):
    kernel = define(f"from kernel_lab import tile as T\n{source_of(body)}", "kernel")
    args = x.copy(), np.zeros(8, dtype)
    return kl.compile(kernel, *args, target=target), args


def assert_as_in_python(body, x=X, dtype="int32", target="cuda", on="sim"):
    prog, args = build(body, x, dtype, target)
    want = plain_tiles.run(source_of(body), args)
    if on == "sim":
        assert_clean(prog, *args)
        assert str(kl.parse(prog.stages[0].text)) == prog.stages[0].text
    prog.run(*args, on=on)
    for got, wanted in zip(args, want, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-5 if got.dtype.kind == "f" else 0)


def each(cases):
    return pytest.mark.parametrize("body", cases.values(), ids=cases)


ORDER = {
    "named slice": "n = b\nrow = x[n : n + 2]\nn += 2\nT.copy(row, out[n : n + 2])",
    "slice by data": "row = x[x[5] :]\nx[5] = 3\nout[0] = row[0]",
    "slices of one length": "m, n = b, b + 2\nm += 1\nn += 1\nrow = x[m:n]\nT.copy(row, out[m:n])",
    "chained": "a, c = x[0], x[1]\na = c = a + c\nout[0], out[1] = a, c",
    "chained elements": "x[0] = out[0] = x[0] + 1",
    "operands": "out[0] = x[0] + T.atomic_add(x[0], 1) + x[0]",
    "augmented": "x[0] += overwrite(x, 9)",
    "augmented place": "out[x[0]] += overwrite(x, 2)",
    "value before place": "out[bump(x, 0, 1)] = x[0]",
    "place made once": "out[T.atomic_add(x[3], 1)] = x[0] if x[2] else 0",
    "atomic's place": "T.atomic_add(out[x[0]], overwrite(x, 2))",
    "tuple": "out[0], (out[1], out[2]) = x[0], (bump(x, 0, 1), x[0])",
    "nested swap": "x[0], (x[1], x[2]) = x[2], (x[0], x[1])",
    "arguments": "out[0] = pick(b, a=x[0], b=bump(x, 0, 1))",
    "tuple argument": "out[0] = later(x, (x[0], x[1]))",
    "tuple in a for": "for v in (x[0], x[0]):\n    x[0] += v",
    "comparisons": "out[0] = x[0] < x[1] < bump(x, 2, 1)\nout[1] = 0 < x[0] > bump(x, 0, 9)",
    "conditional": "out[0] = x[0] - (bump(x, 0, 1) if x[2] else bump(x, 0, 2))",
    "slice of a slice": "out[0] = T.sum(x[0:3][1:9]) + x[np.int64(-1)]",
}
LOOPS = {
    "step from data": "for k in range(20, -1, x[1]):\n    out[0] += k",
    "no trips": "for k in range(5, x[0] + 9, x[1]):\n    out[0] += 1",
    "both signs": "for n in range(3):\n    for k in range(0, x[n] * 3, x[n]):\n        out[n] += k",
    "reversed": "for k in reversed(range(x[2])):\n    out[0] = out[0] * 10 + k",
    "reversed steps": "for k in reversed(range(9, x[6], x[1])):\n    out[0] = out[0] * 3 + k",
    "enumerate": "for n, (u, v) in enumerate(zip((x[0], x[1]), range(3, 9))):\n    out[n] = u * v",
}


@each(ORDER)
def test_values_are_taken_in_pythons_order(body):
    assert_as_in_python(body)


@everywhere
@each(LOOPS)
def test_a_loop_makes_pythons_trips(body, target, on):
    assert_as_in_python(body, target=target, on=on)


@pytest.mark.parametrize(
    "value",
    [
        "x[0] * 2 ** -(b + 2)",
        "math.pow(b + 2, -1) + pow(b + 4, -1)",
        "math.log(x[0], 2) + math.fmod(b - 7, 4) + math.fabs(b - 1)",
        "math.floor(b + 2**24 + 1) - 2**24",
        "max(x[0], x[1]) + min(1.0, x[1], x[2])",
        "np.isnan(max(x[1], x[0]))",
        "max((x[0], x[2]))",
    ],
)
def test_a_function_is_the_one_that_python_means(value):
    assert_as_in_python(f"out[0] = {value}", np.float32([5, np.nan, -3]), "float32")


@pytest.mark.parametrize(
    "body",
    [
        "out[0] = max(b + 300, x[0])",
        "out[0] = b + 300 if x[0] else x[1]",
        "v = b + 300\nif b:\n    v = x[0]\nout[0] = v",
        "v = 0\nfor k in range(2):\n    v += x[k]\n    v += 1\nout[0] = v",
    ],
)
def test_only_arithmetic_wraps_an_index_to_a_byte(body):
    assert_as_in_python(body, np.uint8([200, 100]))


@pytest.mark.parametrize(
    "body",
    [
        "total = 0\nfor k in range(100):\n    total += k * 1_000_000\nout[0] = total",
        "v = 0\nfor k in range(9):\n    for _ in range(9):\n        v -= 10**8\nout[0] = v",
        "for k in range(4):\n    out[k] = (k << 31) + (k + 2000) ** 3",
        "for k in range(0, 2**31 - 1, 2**30):\n    out[0] += 1",
    ],
)
def test_an_index_is_widened_where_ranges_show_the_need(body):
    assert_as_in_python(body, dtype="int64")


@pytest.mark.parametrize(
    "body",
    [
        "n = 0\nfor i in range(int(x[1])):\n    n += i * i * i * i * i\nout[0] = n",
        "n = 1\nwhile n < x[0]:\n    n *= 2\nout[0] = n",
    ],
)
def test_a_count_that_data_drives_does_not_wrap(body):
    assert_as_in_python(body, np.int64([5_000_000_000, 100]), "int64")


@pytest.mark.parametrize(
    "kind, body",
    [
        ("overflow", "v = 1\nfor k in range(70):\n    v *= 2\nout[0] = v"),
        ("overflow", "out[0] = x[x[0]]"),
        ("overflow", "for k in range(x[0]):\n    out[0] += 1"),
        ("overflow", "out[0] = int(x[1]) * 10**9 // 10**9"),
        ("overflow", "out[0] = int(x[1] * 1e9)"),
        ("overflow", "out[0] = (b + 1) >> int(x[1] * 5)"),
        ("overflow", "out[0] = 2 ** (b - 1)"),
        ("overflow", "out[0] = b + 2**32 > T.int32(x[1])"),
        ("out_of_bounds", "row = x[0:1]\nout[0] = row[b + 1]"),
        ("out_of_bounds", "out[2:4][2] = 1"),
        ("out_of_bounds", "out[2:][b - 1] = 1"),
        ("out_of_bounds", "out[2:4][-3] = 1"),
        ("out_of_bounds", "out[0] = T.sum(out[0:4][b + 3 : b + 5])"),
        ("no_progress", "for k in range(0, 4, b):\n    out[0] += 1"),
    ],
)
def test_the_checker_blames_the_input_stage(kind, body):
    prog, args = build(body, np.int64([2**32 + 1, 7]), "int64")
    assert [(found.kind, found.stage) for found in prog.check(*args).findings] == [(kind, "input")]


def test_a_guarded_index_into_a_slice_is_no_finding_and_costs_nothing():
    body = "for k in range(4):\n    out[k] = x[2:4][k] if k < 2 else 0"
    assert_as_in_python(body)
    assert "bounded" not in build(body)[0].stages[-1].text


@pytest.mark.parametrize(
    "body, words",
    [
        ("out[0] = math.remainder(x[0], 2)", "math.fmod"),
        ("out[0] = np.max(x[0], 0)", "cannot be called"),
        ("out[0] = max(x[0], x[1], key=abs)", "takes no key="),
        ("out[0] = pow(x[0], 2, 5)", "these 3 arguments"),
        ("out[0] = x[0] ** -1", "no negative powers"),
        ("for n, v in enumerate(x):\n    pass", "Loop over range"),
        ("for n, v in enumerate(range(x[0])):\n    pass", "Loop over range"),
        ("for n, v in enumerate(range(10**9)):\n    pass", "Loop over range"),
        ("for k in reversed(T.forall(3)):\n    pass", "Loop over range"),
        ("for k in range(0, 3, 0):\n    pass", "must not be zero"),
        ("for i in range(3):\n    pass\nout[0] = i", "before it is bound"),
        ("k = 0\nwhile x[k]:\n    for k in range(4):\n        pass", "Use a new name"),
        ("out[0] = 1 // 0", "ZeroDivisionError"),
        ("out[0] = len(x[0])", "len cannot take"),
    ],
)
def test_the_rest_is_refused(body, words):
    with pytest.raises(kl.Error, match=words) as caught:
        build(body)
    assert type(caught.value) is kl.Error


@pytest.mark.parametrize("head", ["for i{} in range(x[40]):", "while x[{}] < 0:"])
def test_loops_nested_to_the_limit_compile_quickly(head):
    lines = ["@T.kernel", 'def f(x: T.InOut["int32", (64,)]):', " for b in T.grid(1, threads=32):"]
    lines += [" " * (2 + n) + head.format(n) for n in range(59)]
    start = time.process_time()
    kl.compile(kl.parse("\n".join([*lines, " " * 70 + "x[T.thread_id()] += 1"])), target="cuda")
    assert time.process_time() - start < 5
