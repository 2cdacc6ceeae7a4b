"""A fault is planted after each pass in turn, and the checker must name it and no other."""

import re
from dataclasses import replace

import numpy as np
import pytest
from helpers import floats

import kernel_lab as kl
from kernel_lab import ir
from kernel_lab.ir.domain import Domain, Resize, Stride

X = floats(24, 40)


def rotated(x):
    y = x * 1234
    return np.pad(y + np.concatenate([-y[:, 20:], y[:, :20]], 1), 1).reshape(-1)


def running(x):
    return np.cumsum(x[:, 1:] * 1234, 0)


def normalized(x):
    e = np.exp(x - x.max(1, keepdims=True)) * 1234 + 1
    return e / e.sum(1, keepdims=True) * 1234


def picked(x):
    return x[x.argmax(0) - 24] * 1234


def recurrence(x):
    def then(first, second):
        return first[0] * second[0], first[1] * second[0] + second[1]

    return kl.scan((x, x * 1234), 0, then, identity=(1, 0))[1]


def pass_names():
    return list(dict.fromkeys(stage.name for stage in kl.compile(running, X).stages))[1:]


def checked(fn, after, planted, x=X, **options):
    pipeline = kl.Pipeline.default().insert_after(after, planted)
    report = kl.compile(fn, x, target="cuda", pipeline=pipeline, **options).check(x)
    assert report.first_bad == "planted", str(report)
    return {finding.kind for finding in report.findings}


@pytest.mark.parametrize("fn", [rotated, running, normalized, picked, recurrence])
@pytest.mark.parametrize("after", pass_names())
def test_a_wrong_constant(after, fn):
    def planted(program, ctx):
        return ir.substitute(program, {ir.Const(1234, "float32"): ir.Const(1235, "float32")})

    assert checked(fn, after, planted) == {"mismatch"}


@pytest.mark.parametrize("after", ["propagate_resizes", "schedule"])
@pytest.mark.parametrize(
    "node, detour, kind",
    [
        (ir.Read, Stride(0, -1), "mismatch"),
        (ir.Read, Resize(0, ir.Const(-1), ir.Const(1), grows=False), "out_of_bounds"),
        (ir.Write, Resize(0, ir.Const(-1), ir.Const(1), grows=True), "uninitialized"),
    ],
)
def test_a_wrong_loop_domain(after, node, detour, kind):
    def planted(graph, ctx):
        def misroute(tensor):
            if isinstance(tensor, node):
                return replace(
                    tensor, domain=Domain.of(tensor.domain.axes, [detour], tensor.domain)
                )

        return ir.rewrite(graph, misroute)

    assert checked(rotated, after, planted) == {kind}


@pytest.mark.parametrize("scan", ["columns", "lookback", "two_pass", "transpose"])
def test_dropped_barriers(scan):
    def planted(module, ctx):
        return kl.parse(re.sub(r"T\.barrier\(\)", "pass", str(module)))

    assert "race" in checked(running, "insert_barriers", planted, floats(3000, 9), scan=scan)


def test_dropped_barriers_between_phases():
    def planted(module, ctx):
        return kl.parse(re.sub(r"T\.barrier\(\)", "pass", str(module)))

    assert "race" in checked(normalized, "insert_barriers", planted, floats(4, 2000))


def test_a_fetch_from_another_line():
    def planted(module, ctx):
        return kl.parse(re.sub(r"line_sum\[i, 0\]", "line_sum[0, 0]", str(module)))

    assert checked(normalized, "lower_to_loops", planted) == {"mismatch"}


def test_swapped_operands():
    def planted(module, ctx):
        return kl.parse(str(module).replace("a1 * b0 + b1", "b1 * a0 + a1"))

    assert checked(recurrence, "lower_to_loops", planted) == {"mismatch"}


def test_an_index_that_is_not_wrapped():
    def planted(graph, ctx):
        def drop(tensor):
            if isinstance(tensor, ir.InBounds):
                return ir.Pointwise("astype", args=tensor.args, **tensor.header)

        return ir.rewrite(graph, drop)

    assert checked(picked, "canonicalize", planted) == {"mismatch"}


def test_a_dropped_guard():
    def planted(module, ctx):
        return ir.rewrite(module, lambda node: list(node.body) if isinstance(node, ir.If) else None)

    assert checked(rotated, "insert_barriers", planted) == {"out_of_bounds"}


def test_a_status_array_that_is_not_cleared():
    def planted(module, ctx):
        return kl.parse(str(module).replace(", zeroed=True", ""))

    assert "uninitialized" in checked(
        running, "take_tickets", planted, floats(9000, 3), scan="lookback"
    )


def test_a_lost_sign_of_zero():
    def planted(graph, ctx):
        return ir.substitute(graph, {ir.Const(0.0, "float32"): ir.Const(-0.0, "float32")})

    assert checked(lambda x: np.pad(x, 1), "canonicalize", planted) == {"mismatch"}


def test_one_wrong_element_in_a_long_sum():
    """The tolerance for so many random terms is far larger than any one of them."""

    def planted(graph, ctx):
        return ir.substitute(graph, {ir.Const(5.0, "float32"): ir.Const(6.0, "float32")})

    def total(x):
        return np.pad(x, (1, 0), constant_values=5).sum()

    assert checked(total, "canonicalize", planted, floats(200_000)) == {"mismatch"}
