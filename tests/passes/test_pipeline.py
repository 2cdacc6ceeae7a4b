import re
from dataclasses import replace

import numpy as np
import pytest
from helpers import assert_clean, assert_runs, assert_same, counts, everywhere, reference

import kernel_lab as kl
from kernel_lab import ir
from kernel_lab import tile as T

DEFAULT = kl.Pipeline.default()


def fused(x):
    y = np.sin(x)
    return np.pad(y.T[1:] + y.T[:-1], 1), (x * 1234).cumsum(1)


@T.kernel
def tiled(x, out):
    for _ in T.grid(1, threads=64):
        f, s = T.fragment((128,), "float32"), T.shared((128,), "float32")
        T.copy(x, f)
        T.scan(f, 0)
        T.copy(f, s)
        for i in T.forall(128):
            out[i] = s[127 - i]


WORKS, REFUSED, RACES = "works", "refused", "races"
# What skipping a pass does to `fused` on CUDA, and to `tiled` on WebGPU.
SKIPPED = {
    "canonicalize": (WORKS, WORKS),
    "pin_roundings": (WORKS, WORKS),
    "pin_products": (WORKS, WORKS),
    "carry_exponents": (WORKS, WORKS),
    "push_gathers": (WORKS, WORKS),
    "segment": (REFUSED, WORKS),
    "recompute": (REFUSED, WORKS),
    "cancel_reshapes": (WORKS, WORKS),
    "propagate_resizes": (REFUSED, WORKS),
    "expand_powers": (WORKS, WORKS),
    "online_softmax": (WORKS, WORKS),
    "fold_columns": (WORKS, WORKS),
    "share_kernels": (WORKS, WORKS),
    "online_attention": (WORKS, WORKS),
    "index_masks": (WORKS, WORKS),
    "use_tensor_cores": (WORKS, WORKS),
    "stage_results": (WORKS, WORKS),
    "swizzle_tiles": (WORKS, WORKS),
    "load_matrices": (WORKS, WORKS),
    "pipeline_copies": (WORKS, WORKS),
    "use_fast_math": (WORKS, WORKS),
    "hoist_reciprocals": (WORKS, WORKS),
    "configure": (REFUSED, WORKS),
    "schedule": (REFUSED, WORKS),
    "lower_to_loops": (REFUSED, WORKS),
    "reuse_temporaries": (WORKS, WORKS),
    "roll_launches": (WORKS, WORKS),
    "eliminate_pad_predicates": (WORKS, WORKS),
    "lower_look_back": (WORKS, WORKS),
    "take_tickets": (WORKS, WORKS),
    "assign_layouts": (WORKS, REFUSED),
    "lower_dots": (WORKS, WORKS),
    "stage_scans": (WORKS, WORKS),
    "lower_tile_ops": (REFUSED, REFUSED),
    "lower_block_scans": (WORKS, REFUSED),
    "lower_warp_scans": (REFUSED, WORKS),
    "flatten_indices": (WORKS, WORKS),
    "simplify": (WORKS, WORKS),
    "vectorize": (WORKS, WORKS),
    "distribute_forall": (REFUSED, REFUSED),
    "lower_shuffles": (WORKS, WORKS),
    "coalesce_registers": (WORKS, WORKS),
    "hoist_scalars": (WORKS, WORKS),
    "merge_shared": (WORKS, WORKS),
    "insert_barriers": (RACES, RACES),
}


def outcome(name, fn, *args, target):
    try:
        prog = kl.compile(fn, *args, target=target, pipeline=DEFAULT.without(name))
    except kl.Error as error:
        assert name in str(error) and not isinstance(error, kl.PassError)
        return REFUSED
    if fn is fused:
        assert_same(prog.run(*args, on="sim"), reference(fn, args))
    kinds = {finding.kind for finding in prog.check(*args).findings}
    assert kinds <= {"race"}
    return RACES if kinds else WORKS


@pytest.mark.parametrize("name", dict.fromkeys(DEFAULT.names))
def test_what_skipping_a_pass_does(name):
    traced = outcome(name, fused, counts(40, 300), target="cuda")
    written = outcome(name, tiled, counts(128), counts(128), target="webgpu")
    assert (traced, written) == SKIPPED[name]


@T.kernel
def in_shared_memory(x, out):
    for _ in T.grid(1, threads=64):
        s = T.shared((128,), "float32")
        T.copy(x, s)
        T.cumsum(s)
        T.copy(s, out)


@pytest.mark.parametrize(
    "name, fn, shapes",
    [
        ("lower_look_back", np.cumsum, [40_000]),
        ("take_tickets", np.cumsum, [40_000]),
        ("lower_block_scans", np.cumsum, [40_000]),
        ("stage_scans", in_shared_memory, [128, 128]),
    ],
)
def test_an_expansion_that_is_needed_cannot_be_skipped(name, fn, shapes):
    assert outcome(name, fn, *map(counts, shapes), target="cuda") == REFUSED


def softmax(x):
    e = np.exp(x - x.max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


@pytest.mark.parametrize("target", ["cuda", "webgpu"])
@pytest.mark.parametrize(
    "fn, shapes, options",
    [
        (fused, [(40, 300)], {}),
        (fused, [("m", "n")], {"fuse": False}),
        (softmax, [(16, 100)], {}),
        (np.cumsum, [(1 << 20,)], {}),
        (lambda x: np.cumsum(x * 2, 1), [(4, 256, 64)], {}),
        (lambda x: x.cumsum(0), [(64, 48)], {"scan": "transpose"}),
        (lambda x: (x + np.roll(x + 1, 4, 1) + 1).T.reshape(-1), [(16, 100)], {}),
        (lambda x: np.pad(x, 4)[:2] + 1, [(8,)], {}),
        (lambda x: (-x, x + 1), [()], {"fuse": False}),
        (tiled, [(128,), (128,)], {}),
    ],
)
def test_each_pass_that_changes_something_says_so_in_sentences(fn, shapes, options, target):
    specs = [kl.spec(shape, "float32") for shape in shapes]
    stages = kl.compile(fn, *specs, target=target, **options).stages
    assert not [s.name for s in stages if s.changed and not s.notes]
    notes = [note for stage in stages for note in stage.notes]
    assert not [n for n in notes if n[-1] != "." or re.search(r"(?<!IR )(?<!Python )line \d", n)]


def test_a_user_pass_on_each_ir():
    def commute(graph, ctx):
        def rule(node):
            if isinstance(node, ir.Pointwise) and node.op == "add":
                ctx.note(f"swapped {node.name}")
                return replace(node, args=node.args[::-1])

        return ir.rewrite(graph, rule)

    def double_by_adding(module, ctx):
        """Replace a doubling with an addition."""

        def rule(node):
            match node:
                case ir.Op("multiply", (value, ir.Const(2.0, "float32"))):
                    return value + value

        return ir.rewrite(module, rule)

    x = counts(50)
    pipeline = DEFAULT.insert_before("segment", commute).insert_after(
        "lower_to_loops", double_by_adding
    )
    prog = assert_runs(lambda x: (x + 1) * 2, x, pipeline=pipeline)
    assert_clean(prog, x)
    assert prog.stages["commute"].notes == ["swapped t3"] and prog.stages["commute"].changed
    assert prog.stages["double_by_adding"].doc == "Replace a doubling with an addition."
    assert "* 2.0" not in prog.stages["double_by_adding"].text


@everywhere
def test_a_pass_may_change_the_values_of_a_captured_array(target, on):
    def double_weights(graph, ctx):
        def rule(node):
            if isinstance(node, ir.Captured):
                return replace(node, values=node.values * 2)

        return ir.rewrite(graph, rule)

    x, weights = counts(50) + 1, np.arange(50, dtype="float32")
    pipeline = DEFAULT.insert_after("canonicalize", double_weights)
    prog = kl.compile(lambda x: x * weights, x, target=target, pipeline=pipeline)
    assert prog.stages["double_weights"].changed and prog.check(x).first_bad == "double_weights"
    assert_same(prog.stages["canonicalize"].run(x), x * weights)
    assert_same(prog.stages["simplify"].run(x), x * weights * 2)
    assert_same(prog.run(x, on=on), x * weights * 2)


def unbind(module, ctx):
    return ir.rewrite(module, lambda node: [] if isinstance(node, ir.Let) else None)


def forget(module, ctx):
    pass


def explode(module, ctx):
    raise KeyError("oops")


@pytest.mark.parametrize(
    "broken, words, last",
    [
        (unbind, "used before it is bound", "unbind"),
        (forget, "NoneType", "vectorize"),
        (explode, "oops", "vectorize"),
    ],
)
def test_a_broken_pass_keeps_the_stages_so_far(broken, words, last):
    x = counts(9)
    with pytest.raises(kl.PassError, match=words) as caught:
        kl.compile(
            lambda x: x + 1, x, target="cuda", pipeline=DEFAULT.insert_after("vectorize", broken)
        )
    assert caught.value.pass_name == broken.__name__ and caught.value.stages[-1].name == last
    np.testing.assert_array_equal(caught.value.stages["vectorize"].run(x), x + 1)


def test_origins_survive_a_pass_through_text():
    def through_text(module, ctx):
        return kl.parse(str(module).replace("1234", "1235"))

    pipeline = DEFAULT.insert_after("vectorize", through_text)
    lines = kl.compile(fused, counts(4, 8), target="cuda", pipeline=pipeline).stages[-1].lines
    assert "1234" in next(line for line in lines if "1235" in line.text).origin.text
    assert {line.origin.file for line in lines if line.origin} == {__file__}


def test_a_pipeline_is_immutable_and_knows_its_names():
    assert "simplify" not in DEFAULT.without("simplify").names and "simplify" in DEFAULT.names
    assert DEFAULT.replace("vectorize", forget).names.count("forget") == 1
    with pytest.raises(kl.Error, match="Did you mean 'vectorize'"):
        DEFAULT.without("vectorise")
