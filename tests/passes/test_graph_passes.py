import numpy as np
import pytest
from helpers import assert_clean, assert_runs, floats
from numpy import concatenate, pad

import kernel_lab as kl
from kernel_lab import ir


def stage(name, fn, *args, **options):
    prog = assert_runs(fn, *args, **options)
    assert_clean(prog, *args)
    return prog.stages[name]


def count(stage, kind, **attributes):
    found = (node for node in ir.walk(stage.ir) if isinstance(node, kind))
    return sum(attributes.items() <= vars(node).items() for node in found)


def rotate(x):
    return concatenate([-x[..., 8:], x[..., :8]], -1)


def with_waste(x):
    np.cos(x)
    return concatenate([np.sin(x), np.sin(x)]) * (np.ones(8, "float32") + 2)


def neighbours(x):
    s = np.sin(x)
    return s[1:] + s[:-1]


GOLDEN = {
    "push_gathers": (lambda x: np.exp(x - 1)[x[:3, 0].astype("int32"), np.arange(3)], (4, 6)),
    "lower_dots": (lambda x: x @ x, (16, 16)),
    "canonicalize": (with_waste, (4,)),
    "pin_roundings": (lambda x: (y := x * x + x * 3) - y.max(), (8,)),
    "carry_exponents": (np.cumprod, (8,)),
    "segment": (lambda x: x - x.max(0), (4, 6)),
    "recompute": (neighbours, (9,)),
    "cancel_reshapes": (lambda x: x.transpose(1, 0, 2).reshape(48, 64), (8, 6, 64)),
    "propagate_resizes": (lambda x: pad(np.sin(x), 1), (8,)),
    "schedule": (lambda x: np.cumsum(x * 2, 1), (4, 256, 64)),
}
LEVELS = ["lower_to_loops", "lower_tile_ops", "lower_block_scans", "lower_warp_scans"]
GOLDEN |= dict.fromkeys(LEVELS, GOLDEN["schedule"])
GOLDEN |= dict.fromkeys(["lower_look_back", "take_tickets"], (np.cumsum, (40_000,)))


@pytest.mark.parametrize("name", GOLDEN)
def test_graph_pass(golden, name):
    fn, shape = GOLDEN[name]
    golden(name, fn, floats(*shape))


def test_canonicalize_folds_shares_and_drops():
    def fn(x):
        np.cos(x)
        return np.sin(x) + np.sin(x) * (np.ones_like(x) + 2) + np.zeros(5, "float32")

    done = stage("canonicalize", fn, floats(5))
    assert [t.op for t in done.ir.tensors if isinstance(t, ir.Pointwise)] == [
        "sin",
        "multiply",
        "add",
        "add",
    ]
    assert count(done, ir.Captured) == 0


@pytest.mark.parametrize(
    "fn, reason",
    [
        (lambda x: x.cumsum(0).cumsum(1), "outside its own line"),
        (lambda x: x.cumsum(0)[[2, 0, 3]], "gathers from it"),
        (lambda x: x.cumsum(0) + x.cumsum(1), "outside its own line"),
        (lambda x: np.diff(np.tile(np.sin(x), 20), 80)[:, :4] * 0, "would be computed"),
        (
            lambda x: sum(np.roll(y, n) for y in [np.sin(np.tile(x, 20))] for n in range(70)),
            "index maps",
        ),
    ],
)
def test_segment_says_why_it_cuts(fn, reason):
    done = kl.compile(fn, floats(4, 6), target="cuda").stages["segment"]
    assert len(done.ir.kernels) > 1 and reason in done.notes[0]


def test_recompute_does_not_explode_on_a_chain():
    def fn(x):
        for _ in range(12):
            x = x + rotate(x) * 0.5
        return x

    done = stage("recompute", fn, floats(4, 16))
    assert len(done.ir.kernels) == 1 and count(done, ir.Pointwise, op="add") <= 5 * 12


def test_cancel_reshapes_follows_the_input():
    done = stage(
        "cancel_reshapes", lambda x: rotate(x.transpose(1, 0, 2)).reshape(-1, 16), floats(8, 6, 16)
    )
    assert [axis.extent.value for axis in done.ir.tensors[-1].domain.loops] == [8, 6, 16]


def test_propagate_resizes_gives_producers_the_results_loops():
    done = stage("propagate_resizes", lambda x: pad(np.sin(x), 1), floats(8))
    assert {t.domain.loops[0].extent.value for t in done.ir.segments[0]} == {10}


def test_resize_offsets_cut_the_vector_down():
    for offset, lanes in [(4, 4), (2, 2)]:
        done = stage("schedule", lambda x, n=offset: x[4:68] + x[n : 64 + n], floats(72))
        assert done.ir.kernels[0].config.width == lanes


@pytest.mark.parametrize(
    "fn, verdict",
    [
        (lambda x: pad(x * 2, 1), "needs no select"),
        (lambda x: pad(np.sin(x[:, 2:]).reshape(2, 2, 4), 1), "needs no select"),
        (lambda x: pad(x + 1, 1, constant_values=1), "needs no select"),
        (lambda x: pad(x + 1, 1), "does not preserve 0"),
        (lambda x: pad(-x, 1), "would hold -0.0"),
        (lambda x: pad(x * 2, 1, constant_values=3), "the pad value is 3.0"),
        (lambda x: pad(x / x, 1), "T.nan"),
    ],
)
def test_eliminate_pad_predicates_gives_its_reason(fn, verdict):
    done = stage("eliminate_pad_predicates", fn, floats(4, 6))
    assert verdict in done.notes[0] and done.changed == (verdict == "needs no select")
