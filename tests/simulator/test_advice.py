"""A report raises no false alarm, gives advice that can help, and says what may surprise."""

import numpy as np
import pytest
from helpers import assert_clean
from simulator.kernels import check, findings_of, kernel

import kernel_lab as kl
from kernel_lab import tile as T


@T.kernel
def compact(x, count, out):
    for _ in T.grid(1, threads=8):
        slot = T.atomic_add(count[0], 1)
        out[slot, 0], out[slot, 1] = x[T.thread_id()], 7


def test_rows_that_an_atomic_hands_out():
    args = np.arange(8, dtype="int32"), np.int32([0]), np.zeros((8, 2), "int32")
    prog = kl.compile(compact, *args, target="cuda")
    rows = np.stack([args[0], np.full(8, 7)], 1)
    assert prog.check(*args, expected=(np.int32([8]), rows[::-1])).ok
    assert not prog.check(*args, expected=(np.int32([8]), rows + 1)).ok


@pytest.mark.parametrize("signs", [[1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]])
@pytest.mark.parametrize(
    "body",
    [
        "total = T.sum(x[t])\nout[t] = total",
        "total = T.sum(x)\nout[t] = 1.0 if total > 0 else 0.0",
        's = T.shared((64,), "float32")\nT.copy(x, s)\nT.cumsum(s, axis=0)\nT.copy(s, out)',
    ],
)
def test_a_sum_that_overflows_in_one_order(body, signs):
    x = np.float32(signs * 16) * 3e38
    assert_clean(kl.compile(kernel(body), x, x, target="cuda"), x, x.copy())


@pytest.mark.parametrize("line", ["out[0] += 1", "out[t] = out[63 - t]", "out[t // 2] = x[t]"])
def test_a_race_within_a_statement_needs_an_atomic_or_a_second_buffer(line):
    (finding,) = findings_of(kernel(line, sync="explicit"))
    assert "second buffer" in finding.message and "barrier" not in finding.message


def test_a_race_between_two_trips_through_a_statement_needs_a_barrier():
    body = "for i in range(2):\n    out[(t + i) % 64] += x[t]"
    assert "T.barrier()" in findings_of(kernel(body, sync="explicit"))[0].message


@pytest.mark.parametrize(
    "body, is_noted",
    [
        ("out[0] += 1", True),
        ("old = out[0]\nout[0] = old + 1", True),
        ("out[0] = x[0]", False),
        ("out[t] += 1", False),
        ("if t == 0:\n    out[0] += 1", False),
    ],
)
def test_an_update_that_is_made_once_has_a_note(body, is_noted):
    report = check(kernel(body), kernel(body.replace("out[0]", "out[t]")))
    assert any("once for the block" in note for note in report.notes) == is_noted


def test_a_product_that_regrouping_spoils_is_not_plainly_ok():
    x = np.float32([0] + [1e30] * 999)
    unscaled = kl.Pipeline.default().without("carry_exponents")
    report = kl.compile(np.cumprod, x, target="cuda", pipeline=unscaled).check(x)
    first_line = str(report).split("\n")[0]
    assert report.ok and first_line.startswith("Warning") and 'scan="serial"' in first_line
    serial = kl.compile(np.cumprod, x, target="cuda", scan="serial", pipeline=unscaled)
    assert str(serial.check(x)).startswith("ok") and not serial.run(x, on="sim").any()
