"""Scans and reductions with an operator of the user's own, and the functions built on them."""

import numpy as np
import pytest
from helpers import (
    assert_clean,
    assert_like_numpy,
    assert_runs,
    assert_same,
    bfloat16,
    counts,
    everywhere,
    floats,
)

import kernel_lab as kl
from kernel_lab import tile as T


def then(first, second):
    """h -> a * h + b, twice. On integers it wraps, so it is exact, and any wrong order shows."""
    return first[0] * second[0], first[1] * second[0] + second[1]


def restart(left, right):
    return left[0] | right[0], np.where(right[0], right[1], left[1] + right[1])


def affine_maps(*shape):
    return counts(*shape, dtype="int32") * 2 + 1, counts(*shape, dtype="int32")


def one_by_one(op, arrays, axis, identity, exclusive=False, reverse=False):
    lines = [np.moveaxis(array, axis, 0)[:: -1 if reverse else 1] for array in arrays]
    pairs = zip(lines, identity, strict=True)
    states = [tuple(np.full(line.shape[1:], value, line.dtype) for line, value in pairs)]
    with np.errstate(over="ignore"):
        for item in zip(*lines, strict=True):
            states.append(op(states[-1], item))
    parts = zip(*(states[:-1] if exclusive else states[1:]), strict=True)
    return tuple(np.moveaxis(np.stack(part)[:: -1 if reverse else 1], 0, axis) for part in parts)


STRATEGIES = {
    None: ((37, 5), 1),
    "serial": ((3, 50, 40), 1),
    "rows": ((5, 1301), 1),
    "columns": ((2, 300, 45), 1),
    "lookback": ((1500, 6), 0),
    "two_pass": ((2, 9000), 1),
    "transpose": ((100, 40), 0),
    "naive_transpose": ((100, 40), 0),
}


@everywhere
@pytest.mark.parametrize("scan", STRATEGIES)
def test_every_strategy_keeps_the_operands_in_order(scan, target, on):
    (shape, axis), backward = STRATEGIES[scan], target != "webgpu"
    how = {"identity": (1, 0), "exclusive": backward, "reverse": backward}
    args = affine_maps(*shape)

    def recurrence(a, b):
        return kl.scan((a, b), axis, op=then, **how)

    prog = kl.compile(recurrence, *args, target=target, scan=scan)
    assert_same(prog.run(*args, on=on), one_by_one(then, args, axis, **how))


@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
def test_on_plain_arrays_it_computes_with_numpy(exclusive, reverse):
    args, how = affine_maps(3, 37), {"exclusive": exclusive, "reverse": reverse}
    got = kl.scan(args, 1, op=then, identity=(1, 0), **how)
    assert_same(got, one_by_one(then, args, 1, (1, 0), **how))


@everywhere
def test_components_may_differ_in_dtype(target, on):
    args = floats(3, 3000) > 0.95, counts(3, 3000)

    def segmented_sum(starts, x):
        return kl.scan((starts, x), 1, op=restart, identity=(False, 0))

    prog = kl.compile(segmented_sum, *args, target=target)
    assert_same(prog.run(*args, on=on), one_by_one(restart, args, 1, (False, 0)), exact=True)


@everywhere
@pytest.mark.parametrize("shape, axis", [((2, 20_000), 1), ((700, 9), 0)], ids=str)
def test_a_reduction_keeps_the_order(shape, axis, target, on):
    def compose(a, b):
        return kl.reduce((a, b), axis, op=then, identity=(1, 0))

    args = affine_maps(*shape)
    want = tuple(np.take(part, -1, axis) for part in one_by_one(then, args, axis, (1, 0)))
    assert_same(kl.compile(compose, *args, target=target).run(*args, on=on), want)


def test_a_selective_scan_is_one_trip_and_checks_clean():
    def states(dt, u, decay):
        return kl.scan((np.exp(dt * decay), dt * u), 1, op=then, identity=(1, 0))[1]

    args = floats(2, 1024, 64) + 1, floats(2, 1024, 64), -floats(64) - 1
    prog = assert_runs(states, *args)
    assert_clean(prog, *args)
    profile = prog.profile(*args)
    assert profile.launches == 1 and profile.dram_bytes <= 1.05 * profile.floor_bytes


def test_every_stage_with_an_operator_prints_and_parses():
    args = affine_maps(5000)
    prog = kl.compile(
        lambda a, b: kl.scan((a, b), 0, op=then, identity=(1, 0)),
        *args,
        target="cuda",
        scan="lookback",
    )
    assert "@T.operator(identity=(1, 0))" in prog.stages["lower_to_loops"].text
    for stage in prog.stages:
        if isinstance(stage.ir, kl.ir.Module):
            assert kl.parse(stage.text) == stage.ir


@pytest.mark.parametrize(
    "op, identity, complaint",
    [
        (lambda p, q: p + q + p * q * q, 0, "not associative"),
        (lambda p, q: p - q, 0, "not associative"),
        (lambda p, q: p + q + p * q, 1, "not its identity"),
    ],
)
def test_check_gives_a_counterexample_to_a_broken_law(op, identity, complaint):
    x = counts(4, 100, dtype="int32") + 1
    prog = kl.compile(lambda x: kl.scan(x, 1, op=op, identity=identity), x, target="cuda")
    report = prog.check(x)
    assert not report.ok and complaint in str(report) and " but " in str(report)


@pytest.mark.parametrize(
    "fn, complaint",
    [
        (lambda x: kl.scan(x, 0, op=lambda p, q: p * q + p), "identity"),
        (lambda x: kl.scan((x, x), 0, op=then, identity=1), "identity"),
        (lambda x: kl.scan((x, x), 0, op=lambda p, q: p[0] + q[0], identity=(0, 0)), "2"),
        (lambda x: kl.scan(x, 0, op=lambda p, q: (p + q).cumsum(), identity=0), "operator"),
    ],
)
def test_a_malformed_operator_is_refused(fn, complaint):
    with pytest.raises(kl.Error, match=complaint):
        kl.compile(fn, floats(8), target="cuda")


def with_nans(*shape):
    return np.where(floats(*shape) > 0.9, np.float32("nan"), counts(*shape))


BUILT_ON_IT = {
    "first of ties": (lambda x: (x.argmax(0), x.argmin(1), x.argmax()), counts(200, 70)),
    "first NaN": (lambda x: (x.argmax(1), x.argmin(0, keepdims=True)), with_nans(9, 30)),
    "argmax of bools": (lambda x: (x > 2).argmax(-1), counts(9, 300)),
    "argmax of halves": (np.argmax, floats(3000, dtype=bfloat16)),
    "log-sum-exp": (
        lambda x: (np.logaddexp.accumulate(x, 1), np.logaddexp.reduce(x)),
        floats(9, 500) * 200,
    ),
    "fmax and fmin": (lambda x: (np.fmax.accumulate(x), np.fmin.reduce(x, 1)), with_nans(30, 9)),
    "bitwise": (
        lambda x: (np.bitwise_xor.accumulate(x), np.bitwise_and.reduce(x), np.bitwise_or.reduce(x)),
        counts(900, dtype="int32") * 77 + 4,
    ),
}


@everywhere
@pytest.mark.parametrize("name", BUILT_ON_IT)
def test_functions_built_on_operators(name, target, on):
    assert_runs(*BUILT_ON_IT[name], target=target, on=on)


@everywhere
def test_an_operator_in_the_tile_language(target, on):
    @T.kernel
    def recur(a, b, out):
        for row in T.grid(3, threads=64):
            scale, shift = T.fragment((200,), "int32"), T.fragment((200,), "int32")
            T.copy(a[row], scale)
            T.copy(b[row], shift)
            T.scan((scale, shift), op=then, identity=(1, 0))
            T.copy(shift, out[row])

    args = affine_maps(3, 200)
    out = np.zeros_like(args[0])
    kl.compile(recur, *args, out, target=target).run(*args, out, on=on)
    assert_same(out, one_by_one(then, args, 1, (1, 0))[1])


@pytest.mark.parametrize(
    "op, identity, complaint",
    [
        (np.subtract, 0, "not associative"),
        (lambda h, v: 0.9 * h + v, 0, "not associative"),
        (lambda h, v: 0.9999 * h + v, 0, "not associative"),
        (np.add, 1, "not its identity"),
    ],
)
def test_a_lawless_operator_compiles_but_does_not_run(op, identity, complaint, tmp_path):
    def fn(x):
        return kl.scan(x, 0, op=op, identity=identity)

    prog = kl.compile(fn, x := floats(300), target="cuda")
    assert not prog.check(x).ok
    for use in prog, fn, lambda _: prog.export(tmp_path / "k.cu"):
        with pytest.raises(kl.Error, match=rf"for a = .* but .*{complaint}"):
            use(x)


@pytest.mark.parametrize(
    "op, x",
    [(lambda p, q: abs(p - q), counts(300) % 2), (lambda p, q: abs(p) + q, counts(300))],
    ids=["flags", "positive numbers"],
)
def test_an_operator_that_is_lawful_on_some_values_runs(op, x):
    assert_like_numpy(lambda x: kl.scan(x, 0, op=op, identity=0), x)


@pytest.mark.parametrize("identity", [0, -1e30])
@pytest.mark.parametrize("how", [{}, {"exclusive": True}, {"reverse": True}], ids=str)
def test_an_identity_of_some_values_pads_nothing(identity, how):
    def fn(x):
        monoid = {"op": np.maximum, "identity": identity}
        return kl.scan(x, 1, **monoid, **how), kl.reduce(x, 1, **monoid)

    x = (floats(3, 300) - 2) * np.float32([[1], [1e35], [-1]])
    assert assert_like_numpy(fn, x).check(x).ok


@pytest.mark.parametrize(
    "op",
    [
        lambda p, q: np.where(q.sum(-1, keepdims=True) > p.sum(-1, keepdims=True), q, p),
        lambda p, q: p + q[..., ::-1],
        lambda p, q: p + q / q.shape[-1],
        lambda p, q: p + q / len(q),
        lambda p, q: p @ q,
    ],
)
def test_an_operator_that_looks_across_axes_is_refused(op):
    for run in kl.compile, lambda fn, x: fn(x):
        with pytest.raises(kl.Error, match="across"):
            run(lambda m: kl.scan(m, 0, op=op, identity=0), counts(3, 2, 2))
