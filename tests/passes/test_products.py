"""Matrix products and their kin, from NumPy and in the tile language."""

import numpy as np
import pytest
from helpers import (
    NAMES,
    assert_clean,
    assert_runs,
    assert_same,
    counts,
    everywhere,
    floats,
    needs_nvrtc,
)

import kernel_lab as kl
from kernel_lab import tile as T

SHAPES = {"a": (6, 5), "b": (5, 7), "v": (5,), "s": (5, 5), "p": (2, 1, 6, 5), "q": (3, 5, 4)}
FORMS = [
    "a @ b",
    "a @ v",
    "v @ b",
    "v @ v",
    "p @ q",
    "p @ v",
    "v @ q",
    "a @ np.eye(5, 3)",
    "np.ones((2, 6), 'int8') @ a",
    "a[:, :0] @ b[:0]",
    "a[:, :1] @ b[:1]",
    "(a > 1) @ (b > 2)",
    "a.astype('uint8') * 50 @ b.astype('uint8')",
    "a.astype('float16') @ b.astype('float16')",
    "a.astype(bfloat16) @ b.astype(bfloat16)",
    "a.dot(b)",
    "np.dot(p, q)",
    "np.dot(a, 2)",
    "np.inner(p, a)",
    "np.vdot(a, a.T)",
    "np.vecdot(p, v)",
    "np.linalg.multi_dot([a, s, b])",
    "np.tensordot(p, q, ([3], [1]))",
    "np.tensordot(a, a)",
    "np.tensordot(v, b, 0)",
    "np.einsum('ij,jk', a, b)",
    "np.einsum('ij, jk -> ki', a, b, optimize=True)",
    "np.einsum('ii', s) + np.einsum('ii->i', s)",
    "np.einsum('ij->j', a)",
    "np.einsum('ji', a)",
    "np.einsum('i,j', v, v)",
    "np.einsum('...ij,...jk->...ik', p, q)",
    "np.einsum('i...,i', b, v)",
    "np.einsum('ij,jk,kl->l', a, s, b)",
    "np.einsum(a, [0, 1], b, [1, 2], [2, 0])",
]


def function_of(text):
    return eval(f"lambda {', '.join(SHAPES)}: {text}", dict(NAMES))


@pytest.mark.parametrize("text", FORMS)
def test_numpys_rules(text):
    assert_runs(function_of(text), *(counts(*shape) for shape in SHAPES.values()), exact=True)


@pytest.mark.parametrize(
    "text, complaint",
    [
        ("a @ a", "sizes 5 and 6"),
        ("a[:, :1] @ b", "sizes 1 and 5"),
        ("a @ 2", "too few axes"),
        ("p[:, 0] @ q", "broadcast"),
        ("np.einsum('ii', a)", "sizes"),
        ("np.einsum('ij->k', a)", "never appeared"),
    ],
)
def test_refusals(text, complaint):
    with pytest.raises(kl.Error, match=complaint):
        kl.compile(function_of(text), *(counts(*shape) for shape in SHAPES.values()))


def layer(x, w, bias):
    return np.maximum(np.abs(x - 1) @ w + bias, 0)


TILED = {
    "ragged": (np.matmul, counts(67, 50), counts(50, 35)),
    "a layer": (layer, counts(40, 33), counts(33, 70), counts(70)),
    "transposed factors": (lambda a, b: a.T @ b.T, counts(20, 70), counts(36, 20)),
    "batched": (np.matmul, counts(2, 1, 9, 20), counts(3, 20, 5)),
    "written out": (lambda a, b: (a[:, None] * b).sum(-1), counts(9, 20), counts(12, 20)),
    "a gate": (lambda x, v, w: (x @ v > 30) * (x @ w), counts(9, 20), *counts(2, 20, 40)),
    "integers": (np.dot, counts(9, 20, dtype="int16"), counts(20, 7, dtype="int16")),
    "doubles": (np.dot, *counts(2, 64, 64, dtype="float64")),
    "halves": (np.dot, counts(9, 20, dtype="float16"), counts(20, 7, dtype="float16")),
}


@everywhere
@pytest.mark.parametrize("name", TILED)
def test_a_product_is_one_tiled_kernel(name, target, on):
    fn, *args = TILED[name]
    prog = assert_runs(fn, *args, target=target, on=on, exact=True)
    strategy = "tensor_cores" if (name, target) == ("halves", "cuda") else "product"
    assert [kernel.strategy for kernel in prog.stages["schedule"].ir.kernels] == [strategy]
    if on == "sim":
        assert_clean(prog, *args)


@pytest.mark.parametrize("shapes", [((90, 70), (70,)), ((4, 1 << 16), (1 << 16, 3))], ids=str)
def test_with_little_to_reuse_it_is_a_reduction(shapes):
    prog = assert_runs(np.matmul, *(counts(*shape) for shape in shapes), exact=True)
    assert [knobs["strategy"] for knobs in prog.config.values()] in (["rows"], ["two_pass"])


def test_named_extents():
    prog = kl.compile(np.matmul, kl.spec(("m", "k"), "float32"), kl.spec(("k", "n"), "float32"))
    for m, k, n in (1, 1, 1), (3, 5, 2), (70, 33, 130):
        a, b = counts(m, k), counts(k, n)
        assert_same(prog.run(a, b, on="sim"), a @ b, exact=True)


@needs_nvrtc
def test_it_is_tiled_in_shared_memory_and_in_registers():
    args = floats(256, 256), floats(256, 256), floats(256)
    prog = kl.compile(layer, *args, target="cuda")
    profile, (kernel,) = prog.profile(*args), prog.resources()
    assert profile.requested_bytes <= 3.5 * profile.floor_bytes and profile.bank_conflicts <= 0.1
    assert kernel.sass.count("FFMA") >= 4 * kernel.sass.count("LDS") and not kernel.spill_bytes


def test_large_products_get_larger_tiles_and_keep_narrow_indices():
    prog = kl.compile(np.matmul, *[kl.spec((4096, 4096), "float32")] * 2, target="cuda")
    assert "128 x 128" in prog.stages["configure"].notes[0] and prog.stages[-1].ir.index == "int32"


def test_the_checker_sees_one_term_left_out_of_a_long_sum():
    def planted(module, ctx):
        return kl.parse(str(module).replace("< 999", "< 998"))

    args = floats(8, 999), floats(999, 8)
    pipeline = kl.Pipeline.default().insert_after("lower_to_loops", planted)
    assert_clean(kl.compile(np.matmul, *args, target="cuda"), *args)
    report = kl.compile(np.matmul, *args, target="cuda", pipeline=pipeline).check(*args)
    assert report.first_bad == "planted"


@T.kernel
def square(x, out, is_shared):
    for i, j in T.grid(2, 2, threads=64):
        total = (T.shared if is_shared else T.fragment)((32, 32), "float32")
        total[:, :] = 0
        for k in range(2):
            total += T.dot(
                x[i * 32 : i * 32 + 32, k * 16 : k * 16 + 16],
                x[k * 16 : k * 16 + 16, j * 32 : j * 32 + 32],
            )
        T.dot(x[i * 32 : i * 32 + 32, 32:64] * 1, x[32:64, j * 32 : j * 32 + 32], into=total)
        T.copy(total, out[i * 32 : i * 32 + 32, j * 32 : j * 32 + 32])


@everywhere
@pytest.mark.parametrize("is_shared", [False, True])
def test_a_product_of_tiles(is_shared, target, on):
    x, out = counts(60, 60), counts(60, 60)
    prog = kl.compile(square, x, out, is_shared, target=target)
    prog.run(x, out, on=on)
    assert_same(out, x @ x, exact=True)
    if on == "sim":
        assert_clean(prog, x, out)


def test_tiles_that_do_not_match_are_refused():
    @T.kernel
    def wrong(x):
        for _ in T.grid(1, threads=32):
            T.dot(x[:4, :3], x[:4, :3])

    with pytest.raises(kl.Error, match=r"\(4, 3\) and \(4, 3\)"):
        kl.compile(wrong, counts(8, 8))
