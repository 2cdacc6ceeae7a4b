"""From `T.dot` and `@` of 16-bit floats to mma.sync, ldmatrix and cp.async."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import (
    assert_clean,
    assert_runs,
    assert_same,
    bfloat16,
    counts,
    everywhere,
    floats,
    needs_nvrtc,
    reference,
)
from host import needs_gxx, run_on_host
from host.places import on_cuda

import kernel_lab as kl
from kernel_lab import tile as T

halves = pytest.mark.parametrize("dtype", ["float16", bfloat16], ids=["float16", "bfloat16"])


def product(a, b):
    return (a @ b).astype(a.dtype)


@T.kernel
def tiled(a, b, out, stages=3):
    for i, j in T.grid(T.ceildiv(len(a), 32), T.ceildiv(b.shape[1], 32), threads=64):
        total = T.fragment((32, 32), "float32", fill=0)
        left, right = T.shared((32, 16), a.dtype), T.shared((16, 32), b.dtype)
        for k in T.pipelined(T.ceildiv(a.shape[1], 16), stages=stages):
            T.copy(a[i * 32 : i * 32 + 32, k * 16 : k * 16 + 16], left)
            T.copy(b[k * 16 : k * 16 + 16, j * 32 : j * 32 + 32], right)
            T.dot(left, right, into=total)
        out[i * 32 : i * 32 + 32, j * 32 : j * 32 + 32] = total


def factors(m=32, k=80, n=32, dtype="float16"):
    return counts(m, k, dtype=dtype), counts(k, n, dtype=dtype), counts(m, n, dtype=dtype)


def exact(a, b):
    return (a.astype("float32") @ b.astype("float32")).astype(a.dtype)


@pytest.mark.parametrize(
    "name",
    ["use_tensor_cores", "stage_results", "swizzle_tiles", "load_matrices", "pipeline_copies"],
)
def test_step(golden, name):
    golden(name, tiled, *factors())


CASES = {
    "plain": (product, (64, 96), (96, 80)),
    "ragged": (product, (65, 33), (33, 70)),
    "pairs": (product, (18, 70), (70, 6)),
    "both transposed": (lambda a, b: product(a.T, b.T), (48, 72), (40, 48)),
    "batch": (lambda a, b: product(a, b.mT), (3, 20, 32), (3, 24, 32)),
    "fused": (lambda a, b: np.maximum(product(a - 1, abs(b - 2)), 1) * 2, (40, 40), (40, 24)),
    "sliced": (lambda a, b: product(a[1:, 1:33], b[:, ::2]), (33, 40), (32, 64)),
    "gated": (lambda a, b: product(a, b[0]) - product(a, b[1]), (32, 48), (2, 48, 32)),
    "row maxima": (lambda a, b: product(a, b).max(1), (40, 32), (32, 72)),
    "wide rows": (lambda a, b: (p := product(a, b)) - p.min(1)[:, None], (20, 16), (16, 300)),
    "chain": (lambda a, b: product(np.minimum(product(a, b), 2), b), (24, 32), (32, 32)),
}


@on_cuda
@pytest.mark.parametrize("name", CASES)
@pytest.mark.sample(6)
def test_values(name, run):
    fn, *shapes = CASES[name]
    dtype = bfloat16 if len(name) % 2 else "float16"
    args = [np.minimum(counts(*shape), 2).astype(dtype) for shape in shapes]
    prog = kl.compile(fn, *args, target="cuda")
    assert {knobs["strategy"] for knobs in prog.config.values()} == {"tensor_cores"}
    assert_same(run.program(prog, *args), fn(*args), exact=True)
    assert_clean(prog, *args)


@halves
def test_each_stage_parses_and_nothing_conflicts(dtype):
    args = floats(128, 96, dtype=dtype), floats(96, 128, dtype=dtype)
    prog = kl.compile(product, *args, target="cuda")
    assert_clean(prog, *args)
    profile = prog.profile(*args)
    assert (profile.bank_conflicts, profile.coalescing) == (0, 1)
    assert (profile.tensor_core_flops, profile.flops) == (2 * 128 * 96 * 128, 0)
    for stage in prog.stages:
        assert not isinstance(stage.ir, kl.ir.Module) or kl.parse(stage.text) == stage.ir


@needs_nvrtc
@pytest.mark.parametrize("target", ["cuda:sm_80", "cuda:sm_120"])
def test_the_machine_code(target):
    prog = kl.compile(product, *[kl.spec((4096, 4096), bfloat16)] * 2, target=target)
    (kernel,) = prog.resources()
    assert all(name in kernel.sass for name in ("HMMA", "LDSM", "LDGSTS"))
    assert kernel.spill_bytes == 0


@pytest.mark.parametrize(
    "target, a, b",
    [
        ("cuda:sm_75", "f2", "f2"),
        ("webgpu", "f2", "f2"),
        ("cuda", "f4", "f4"),
        ("cuda", "f2", bfloat16),
    ],
)
def test_other_products_keep_to_threads(target, a, b):
    fn, args = (
        lambda a, b: a.astype("f4") @ b.astype("f4"),
        (counts(32, 32, dtype=a), counts(32, 32, dtype=b)),
    )
    prog = assert_runs(fn, *args, target=target, exact=True)
    assert prog.config["kernel 0"]["strategy"] == "product" and "mma" not in prog.source
    with pytest.raises(kl.Error, match="no strategy 'tensor_cores'"):
        kl.compile(fn, *args, target=target, config={"strategy": "tensor_cores"})


def test_named_extents():
    prog = kl.compile(product, kl.spec(("m", "k"), "f2"), kl.spec(("k", 24), "f2"), target="cuda")
    for m, k in (5, 7), (70, 100), (3, 0):
        a, b, _ = factors(m, k, 24)
        assert_same(prog.run(a, b, on="sim"), exact(a, b), exact=True)


def test_every_neighbour_is_another_right_kernel():
    a, b, _ = factors(70, 136, 72)
    prog = kl.compile(product, a, b, target="cuda")
    assert {"warps", "stages", "tile_depth"} < prog.config["kernel 0"].keys()
    others = [assert_runs(product, a, b, config=config, exact=True) for config in prog.neighbours()]
    assert len({it.source for it in (prog, *others)}) == len(others) + 1 > 10


def test_a_product_between_products_goes_through_memory_in_16_bits():
    args = floats(32, 32, dtype="float16"), floats(32, 32, dtype="float16")
    assert (
        kl.compile(lambda a, b: a @ b @ b, *args, target="cuda").profile(*args).temp_bytes == 2048
    )


@T.kernel
def two_products(q, k, v, out):
    for _ in T.grid(1, threads=64):
        scores = T.dot(q[:, :], k[:, :].T)
        out[:, :] = T.dot(T.float16(T.minimum(scores, 3)), v[:, :])


@on_cuda
@pytest.mark.parametrize("m, d, n", [(32, 16, 32), (19, 21, 48), (8, 8, 10)])
def test_a_tile_kernel_of_any_shape(m, d, n, run):
    q, k, v, out = (counts(*s, dtype="float16") for s in ((m, d), (n, d), (n, d), (m, d)))
    prog = kl.compile(two_products, q, k, v, out, target="cuda")
    assert ("stays in registers" in str(prog.stages["use_tensor_cores"].notes)) == (n % 16 == 0)
    assert_clean(prog, q, k, v, out)
    run.program(prog, q, k, v, out)
    assert_same(out, exact(np.minimum(exact(q, k.T), 3), v), exact=True)
    assert "mma_float16" in prog.source


@everywhere
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("k, stages", [(16, 3), (88, 2), (88, 4)])
def test_a_pipelined_loop(k, stages, dtype, target, on):
    a, b, out = factors(40, k, 48, dtype)
    prog = kl.compile(tiled, a, b, out, stages, target=target)
    prog.run(a, b, out, stages, on=on)
    assert_same(out, exact(a, b), exact=True)
    assert ("copy_async" in prog.source) == (target == "cuda")
    if on == "sim":
        assert_clean(prog, a, b, out, stages)


@T.kernel
def keeps_the_last(x, out):
    for _ in T.grid(1, threads=32):
        tile = T.shared((64,), "float32")
        for k in T.pipelined(4):
            T.copy(x[k, :], tile)
            out[k, :] = tile
        out[4, :] = tile


def test_a_tile_that_outlives_its_trip_is_filled_in_turn():
    x, out = floats(4, 64), floats(5, 64)
    prog = kl.compile(keeps_the_last, x, out, target="cuda")
    prog.run(x, out, on="sim")
    assert_same(out, x[[0, 1, 2, 3, 3]], exact=True)
    assert "more than one trip's copy" in prog.stages["pipeline_copies"].notes[0]


def planted(rule):
    def plant(ir, ctx):
        return kl.ir.rewrite(ir, rule)

    args = factors(k=96)
    pipeline = kl.Pipeline.default().insert_after("insert_barriers", plant)
    return kl.compile(tiled, *args, target="cuda", pipeline=pipeline), args


def waits_too_little(node):
    return replace(node, pending=2) if isinstance(node, kl.ir.WaitCopies) else None


def has_no_barrier(node):
    return [] if isinstance(node, kl.ir.Barrier) else None


def refills_too_soon(node):
    """The barrier comes after the next copies have started."""
    if isinstance(node, kl.ir.For) and isinstance(node.body[0], kl.ir.WaitCopies):
        (wait, barrier, *rest), kinds = node.body, [*map(type, node.body[2:])]
        end = kinds.index(kl.ir.CommitCopies)
        return replace(node, body=(wait, *rest[:end], barrier, *rest[end:]))
    return None


@pytest.mark.parametrize(
    "rule, words",
    [
        (waits_too_little, ["may not have arrived", "T.ldmatrix"]),
        (has_no_barrier, ["No barrier separates them", "T.wait_copies"]),
        (refills_too_soon, ["No barrier separates them", "T.ldmatrix", "T.copy_async"]),
    ],
)
def test_check_finds_a_fault_in_a_pipeline(rule, words):
    prog, args = planted(rule)
    races = [it.message for it in prog.check(*args).findings if it.kind == "race"]
    assert any(all(word in message for word in words) for message in races), races


def forgets_to_transpose(node):
    return replace(node, transposed=False) if isinstance(node, kl.ir.LoadMatrices) else None


@needs_gxx
@pytest.mark.parametrize("rule", [forgets_to_transpose, waits_too_little, lambda node: None])
def test_a_planted_fault_fails_on_the_host(rule):
    prog, (a, b, out) = planted(rule)
    run_on_host(prog, a, b, out)
    assert np.array_equal(out, exact(a, b)) == (rule.__name__ == "<lambda>")


@needs_gxx
def test_a_wrong_order_of_registers_fails_on_the_host(monkeypatch):
    """The simulator never sees it, since it is only in the printed source."""
    import host

    right, wrong = (
        '"r"(pair_of(a_below)), "r"(pair_of(a + 2))',
        '"r"(pair_of(a + 2)), "r"(pair_of(a_below))',
    )
    emulated = host.emulated
    monkeypatch.setattr(host, "emulated", lambda text: emulated(text.replace(right, wrong)))
    a, b, _ = factors(16, 16, 16)
    prog = kl.compile(lambda a, b: a @ b + 0, a, b, target="cuda")
    assert_same(prog.run(a, b, on="sim"), reference(product, (a, b)), exact=True)
    assert not np.array_equal(run_on_host(prog, a, b), exact(a, b))


def test_the_instructions_are_refused_where_there_are_none():
    text = kl.compile(tiled, *factors(), target="cuda").stages[-1].text
    with pytest.raises(kl.Error, match="needs cuda:sm_80 or later"):
        kl.compile(kl.parse(text.replace("sm_90", "sm_75")), target="cuda:sm_75").source  # noqa: B018


@pytest.mark.parametrize("stage", ["lower_to_loops", "use_tensor_cores", "insert_barriers"])
def test_a_trace_follows_a_sum_through_the_lanes(stage):
    a, b, _ = factors(16, 48, 16)
    why = kl.compile(product, a, b, target="cuda").trace(a, b, stage=stage).why("out", (9, 3))
    assert why.sources == {it for k in range(48) for it in (("a", (9, k)), ("b", (k, 3)))}


@pytest.mark.parametrize("knobs", [{"stages": 9}, {"tile_columns": 8}])
def test_an_illegal_knob_is_refused_and_not_dropped(knobs):
    a = kl.spec((512, 512), "float16")
    with pytest.raises(kl.Error, match="Legal values"):
        kl.compile(np.matmul, a, a, target="cuda:sm_80", config=knobs)
