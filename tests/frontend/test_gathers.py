"""Indexing with arrays of integers."""

import numpy as np
import pytest
from helpers import NAMES, assert_clean, assert_runs, assert_same, counts, everywhere, floats

import kernel_lab as kl

KEYS = [
    "x[i]",
    "x[i, j]",
    "x[:, i]",
    "x[i, :, j]",
    "x[i, None, j]",
    "x[i, ..., j]",
    "x[:, i, ..., j]",
    "x[1, :, i]",
    "x[None, 1:, i, -1]",
    "x[i[:, :1], j[0], ::-2]",
    "x[i[0, 0]]",
    "x[i[0, 0], j[0, 0], 2]",
    "x[[0, -1, 2]]",
    "x[[[0], [1]], [2, 1, 0]]",
    "x[[]]",
    "x[np.arange(4), np.arange(1, 5)]",
    "x[:, np.array([True, False, True, True, False])]",
    "x[np.eye(4, 5, dtype=bool)]",
    "x[True]",
    "x[(i + 2).astype('uint8')] + x[j.astype('int8')]",
    "x[(i + 4).astype('uint32') % 4]",
    "x[i][j[0] % 2]",
    "x.T[i]",
    "x.reshape(10, -1)[i + 2]",
    "np.sin(x + 1)[i, j]",
    "np.pad(x, 1)[i]",
    "x.cumsum(1)[:, i]",
    "x[i].cumsum(0)",
    "x[:, i].sum(1)",
    "x[x.argmax() % 4]",
    "np.pad(x[i + 1 - 1], 2)",
    "np.take(x, i)",
    "np.take(x, i, axis=2)",
    "np.take(x, i * 9, axis=1, mode='wrap')",
    "np.take(x, i * 9, axis=1, mode='clip')",
    "np.take_along_axis(x, x.argmax(1, keepdims=True), 1)",
    "np.take_along_axis(x, i[None, :1], 2)",
    "np.take_along_axis(x, j[0], None)",
]


def arguments():
    return floats(4, 5, 6), counts(2, 3, dtype="int32") - 2, counts(2, 3, dtype="int32") - 1


@everywhere
@pytest.mark.parametrize("text", KEYS)
def test_numpys_rules(text, target, on):
    fn, args = eval(f"lambda x, i, j: {text}", dict(NAMES)), arguments()
    prog = assert_runs(fn, *args, target=target, on=on)
    if on == "sim":
        assert_clean(prog, *args)


def rope_at(x, cos, positions):
    return x * cos[positions][:, None] + np.roll(x, 32, -1)


@pytest.mark.parametrize(
    "fn, args",
    [
        (rope_at, (floats(2, 8, 64, 64), floats(4, 64), counts(2, 64, dtype="int64"))),
        (lambda table, i: np.exp(table)[i] * 8, (floats(4, 256), counts(4, 100, dtype="int32"))),
    ],
)
def test_a_gather_fuses_and_moves_whole_vectors(fn, args):
    prog = assert_runs(fn, *args)
    profile = prog.profile(*args)
    assert profile.launches == 1 and profile.coalescing > 0.9
    moves = (node for node in kl.ir.walk(prog.stages[-1].ir) if isinstance(node, kl.ir.Move))
    assert {"cos", "table"} & {move.source.name for move in moves}


@everywhere
@pytest.mark.parametrize("index", [3, -4, 2**31 - 1, -(2**31)])
def test_an_index_out_of_range_is_an_error(index, target, on):
    args = floats(3), np.int32([0, index])
    prog = kl.compile(lambda x, i: x[i], *args, target=target)
    with pytest.raises(kl.Error, match="out of range for an axis of size 3"):
        prog.run(*args, on=on)
    assert_same(prog.run(args[0], np.int32([-3, 2]), on=on), args[0][[0, 2]])


def test_every_stage_refuses_it_and_check_finds_it():
    args = floats(3), np.int64([0, 2**32])
    prog = kl.compile(lambda x, i: x[i], *args, target="cuda")
    for stage in prog.stages:
        with pytest.raises(kl.Error, match="out of range"):
            stage.run(*args)
    assert [finding.kind for finding in prog.check(*args).findings] == ["assertion"]


def test_without_its_check_an_index_is_clamped():
    def unchecked(module, ctx):
        return kl.ir.rewrite(module, lambda node: [] if isinstance(node, kl.ir.Assert) else None)

    x, i = floats(3), np.int64([-9, 7, 2**40, -(2**63)])
    pipeline = kl.Pipeline.default().insert_after("lower_to_loops", unchecked)
    prog = kl.compile(lambda x, i: x[i], x, i, target="cuda", pipeline=pipeline)
    assert_same(prog.run(x, i, on="sim"), x[[0, 2, 2, 0]])


def test_named_extents():
    def picked(x, i):
        return x[np.arange(x.shape[0], like=x), i] + x[[0, -2]].sum()

    prog = kl.compile(picked, kl.spec(("n", "m"), "float32"), kl.spec(("n",), "int32"))
    for shape in (2, 4), (300, 70):
        args = floats(*shape), counts(shape[0], dtype="int32")
        assert_same(prog.run(*args, on="sim"), picked(*args))


@pytest.mark.parametrize(
    "text, complaint",
    [
        ("x[[0, 4]]", "Index 4 is out of bounds"),
        ("x[x > 0]", "depends on the data"),
        ("x[x[0, 0]]", "must be an integer"),
        ("x[i, j[:, :2]]", "broadcast"),
        ("x[i, j, i, j]", "Too many"),
        ("x[np.ones(3, bool)]", "does not match"),
        ("x[:0][i]", "size 0"),
        ("np.fromiter(range(9), int)[i]", r"np.asarray\(table\)"),
    ],
)
def test_refusals(text, complaint):
    with pytest.raises(kl.Error, match=complaint):
        kl.compile(eval(f"lambda x, i, j: {text}", dict(NAMES)), *arguments())
