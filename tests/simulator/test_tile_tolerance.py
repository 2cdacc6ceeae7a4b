"""A tile kernel's later stages may round differently, and in no other way."""

import numpy as np
import pytest
from helpers import assert_clean
from simulator.kernels import check, kernel, kinds

import kernel_lab as kl
from kernel_lab.errors import Error

N = 3000
X = np.random.default_rng(0).uniform(0, 1, N).astype("float32")
TOTAL = "total = T.sum(x)\nif t == 0:\n    out[0] = total"
BACKWARD = """
if t == 0:
    acc = T.var(0.0, "float32")
    for i in range(2999, -1, -1):
        acc = acc + {}
    out[0] = acc
"""


def test_a_sum_may_be_reordered():
    assert check(kernel(TOTAL, n=N), kernel(BACKWARD.format("x[i]"), n=N), x=X).ok


def test_the_errors_of_two_sums_need_not_cancel():
    module = kernel(
        """
        s = T.shared((3000,), "float32")
        T.copy(x, s)
        total = T.sum(s)
        T.cumsum(s, axis=0)
        for i in T.forall(2999):
            out[i] = (total - s[i]) if i % 2 == 0 else s[i + 1] - s[i]
        """,
        n=N,
    )
    assert_clean(kl.compile(module, X, X, target="cuda"), X, X.copy())


def test_one_wrong_element_in_a_long_sum_shows_on_whole_numbers():
    wrong = kernel(BACKWARD.format("x[i] * (0.99 if i == 7 else 1.0)"), n=N)
    (finding,) = check(kernel(TOTAL, n=N), wrong, x=X).findings
    assert finding.kind == "mismatch" and "whole numbers" in finding.message


def test_without_sums_nothing_may_change():
    stages = [kernel(f"out[t] = x[t] * {factor}") for factor in ("1.0000001", "1.0000002")]
    assert kinds(check(*stages, x=X[:64])) == {"mismatch"}


def test_a_mismatch_says_where_what_and_how_many():
    stages = kernel("out[t] = x[t]"), kernel("out[t] = x[t] if t < 61 else 0.5")
    report = check(*stages, x=np.arange(64, dtype="float32"))
    assert "out[61] is 0.5, and the input stage gives 61.0" in str(report)
    assert "3 of 64 elements" in str(report) and report.first_bad == "pass 1"


def test_a_later_stage_must_write_what_the_input_wrote():
    report = check(kernel("out[t] = 0.0"), kernel("if t > 0:\n    out[t] = 0.0"))
    assert kinds(report) == {"uninitialized"} and "out[0]" in str(report)


def test_expected_may_come_from_float64():
    module, want = kernel(BACKWARD.format("T.exp(x[i])").replace("2999", "63")), np.zeros(64)
    want[0] = np.exp(X[:64].astype("float64")).sum()
    assert check(module, x=X[:64], expected=want).ok
    assert check(module, x=X[:64], expected={"out": want * 1.01}).first_bad == "input"
    with pytest.raises(Error, match="shape"):
        check(module, x=X[:64], expected=want[1:])


def test_slots_from_an_atomic_may_be_filled_in_any_order():
    def compaction(value):
        body = f"slot = T.atomic_add(count[0], 1)\nout[T.index(slot)] = {value}"
        return kernel(body, host='\n    count = T.temporary((1,), "int32", zeroed=True)')

    assert check(compaction("x[t]"), compaction("x[63 - t]")).ok
    assert kinds(check(compaction("x[t]"), compaction("x[t // 2]"))) == {"mismatch"}
