"""A config is data: it can be read, set in whole or in part, and is never ignored."""

import json

import numpy as np
import pytest
from helpers import assert_clean, assert_runs, counts, everywhere, floats

import kernel_lab as kl


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


KINDS = {
    "pointwise": (lambda x: x * 2 + 1, [(50, 301)]),
    "transpose": (lambda x: x.T + 1, [(70, 130)]),
    "scan": (lambda x: x.cumsum(1), [(3, 300, 12)]),
    "sum": (lambda x: x.sum(0), [(700, 20)]),
    "softmax": (lambda x: softmax(x) * 100, [(9, 600)]),
    "product": (lambda a, b: a @ b, [(70, 33), (33, 90)]),
    "softmax of a product": (lambda a, b: softmax(a @ b / 64) * 20, [(70, 33), (33, 90)]),
}
kinds = pytest.mark.parametrize("fn, shapes", KINDS.values(), ids=KINDS)


def compiled(fn, shapes, **options):
    specs = (kl.spec(shape, "float32") for shape in shapes)
    return kl.compile(fn, *specs, **{"target": "cuda", **options})


def test_configure(golden):
    golden("configure", softmax, floats(4, 256))


@kinds
@pytest.mark.parametrize("target", ["cuda", "webgpu:gpu", "webgpu:software"])
def test_a_config_from_json_gives_the_same_source(fn, shapes, target):
    prog = compiled(fn, shapes, target=target)
    config = json.loads(json.dumps(prog.config))
    assert compiled(fn, shapes, target=target, config=config).source == prog.source


@kinds
def test_the_other_knobs_suit_one_that_is_set(fn, shapes):
    args = [counts(*shape) for shape in shapes]
    prog = assert_runs(fn, *args, config={"threads": 64})
    assert [launch.threads for launch in prog.launches()] == [64]
    assert "threads=64" in prog.stages["configure"].text


@kinds
@pytest.mark.sample(3)
def test_neighbours_are_other_kernels_with_the_same_answer(fn, shapes):
    args, prog = [counts(*shape) for shape in shapes], compiled(fn, shapes)
    sources = [assert_runs(fn, *args, config=it).source for it in prog.neighbours()]
    assert len({prog.source, *sources}) == len(sources) + 1 > 3


@kinds
def test_tile_changes_every_kind_of_kernel(fn, shapes):
    small, large = (compiled(fn, shapes, tile=tile) for tile in (8, 32))
    assert small.source != large.source and len(small.config) == len(large.config) == 1


@pytest.mark.parametrize(
    "options, words",
    [
        ({"config": {"thraeds": 64}}, "threads"),
        ({"config": {"threads": 2048}}, "at most 1,024 threads.*Legal values of threads"),
        ({"config": {"threads": 0}}, "threads"),
        ({"config": {"threads": True}}, "threads"),
        ({"config": {"kernel 3": {"threads": 64}}}, "kernel 0"),
        ({"config": {"tile_depth": 8}}, "No kernel of this program has the knob tile_depth"),
        ({"config": {"strategy": "lookback"}}, "Legal values of strategy"),
        ({"config": [64]}, "dict"),
        ({"scan": "lookback"}, "does not suit"),
    ],
)
def test_what_is_illegal_or_would_be_ignored_is_refused(options, words):
    with pytest.raises(kl.Error, match=words):
        compiled(*KINDS["softmax"], **options)


def test_scan_is_refused_where_nothing_is_scanned_or_reduced():
    with pytest.raises(kl.Error, match="would be ignored"):
        compiled(*KINDS["pointwise"], scan="serial")


@everywhere
@pytest.mark.parametrize(
    "after",
    [lambda c: c.sum(1), lambda c: softmax(c / 64) * 20, lambda c: c - c.max(1, keepdims=True)],
    ids=["sum", "softmax", "centred"],
)
def test_a_product_and_the_reductions_of_its_rows_are_one_kernel(after, target, on):
    args = counts(37, 45), counts(45, 70)
    prog = assert_runs(lambda a, b: after(a @ b), *args, target=target, on=on)
    assert len(prog.launches()) == 1 and "T.dot" in prog.stages["lower_to_loops"].text
    if on == "sim":
        assert_clean(prog, *args)


def test_rows_that_no_block_can_hold_are_cut_from_their_product_with_the_reason():
    prog = compiled(lambda a, b: softmax(a @ b), [(256, 64), (64, 20_000)])
    assert "20,000 columns are too many" in " ".join(prog.stages["segment"].notes)


def test_a_softmax_scheduled_by_hand_is_one_kernel():
    def by_rows(t):
        t = t.split(1, 2).split(1, 32)
        return t.parallelize(0, "block").parallelize(2, "thread").parallelize(3, "vector")

    x = floats(9, 600)
    prog = assert_runs(KINDS["softmax"][0], x, schedule=by_rows)
    assert [(launch.blocks, launch.threads) for launch in prog.launches()] == [(9, 32)]
    assert_clean(prog, x)


def test_a_product_scheduled_by_hand_keeps_its_shared_tiles():
    def in_tiles(t):
        t = t.split(2, 8).split(1, 16).split(0, 16).reorder(0, 2, 4, 1, 5, 3)
        t = t.parallelize(0, "block").parallelize(1, "block")
        return t.parallelize(3, "thread").parallelize(4, "unroll").parallelize(5, "thread")

    args = counts(40, 33), counts(33, 50)
    prog = assert_runs(lambda a, b: a @ b, *args, schedule=in_tiles)
    assert "T.dot" in prog.stages["lower_to_loops"].text
    assert_clean(prog, *args)


@pytest.mark.parametrize(
    "fn, tile, config",
    [
        (lambda x: x @ x.T, 64, {"strategy": "product", "tile_depth": 8}),
        (lambda x: x + 1, 8192, {"threads": 32, "rounds": 1, "width": 1}),
        (lambda x: x.cumsum(1), 256, {"warps": 1, "lanes": 8, "rounds": 1, "run": 1}),
        (lambda x: x.T + 1, 4096, {"strategy": "tiled", "tile_rows": 16, "tile_columns": 16}),
        (lambda x: x.cumsum(1), 64, {"strategy": "sweep"}),
    ],
)
def test_a_tile_that_the_knobs_contradict_is_refused(fn, tile, config):
    with pytest.raises(kl.Error, match=r"make a tile of|has no tiles"):
        kl.compile(fn, kl.spec((64, 300), "float32"), target="cuda", tile=tile, config=config)
