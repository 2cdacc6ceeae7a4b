"""What WGSL leaves to the driver, and what it limits."""

import re

import numpy as np
import pytest
from codegen.test_operations import evaluate
from helpers import assert_same, bfloat16, counts, floats, needs_lavapipe, needs_webgpu
from host.places import Runner, on_every_adapter

import kernel_lab as kl
from kernel_lab import runtime
from kernel_lab import tile as T
from kernel_lab.codegen.library import Library
from kernel_lab.ir.expr import Op


def check_angles(run, dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    exponents = np.arange(-30, info.maxexp)
    x = np.ldexp(rng.uniform(0.5, 1, len(exponents)), exponents) * rng.choice(
        [-1, 1], len(exponents)
    )
    x = np.concatenate([x, np.arange(1, 200) * np.pi / 2, [0, 131_071, info.max]]).astype(dtype)
    results = evaluate(run, [x], lambda a: {f: Op(f, (a,)) for f in ("sin", "cos", "tan")})
    for name, got in results.items():
        np.testing.assert_allclose(got, getattr(np, name)(x.astype("float64")), 6 * info.eps)


@on_every_adapter
def test_every_angle_is_reduced_exactly(run):
    check_angles(run, "float32")


@needs_lavapipe
def test_every_float64_angle_too():
    check_angles(Runner("webgpu"), "float64")


@pytest.fixture
def without_infinities(monkeypatch):
    """A driver that makes 7 of each infinity that is written or cast to a float, as it may."""
    needed_by = Library.needed_by

    def poisoned(self, names):
        texts = [
            it.replace("bits = 0x7f800000u", "bits = 0x40e00000u") for it in needed_by(self, names)
        ]
        return [*texts, "fn poisoned(a: f32) -> f32 { return select(a, 7.0, abs(a) > 3e38); }"]

    def from_bits(bits, register):
        code = original(bits, register)
        return code._replace(text=f"poisoned({code})")

    from kernel_lab.codegen.wgsl import expressions

    original = expressions.from_bits
    monkeypatch.setattr(Library, "needed_by", poisoned)
    monkeypatch.setattr(expressions, "from_bits", from_bits)


PADDED = {
    "max": lambda x: x.max(-1),
    "min": lambda x: (-x).min(0),
    "argmax": lambda x: x.argmax(-1),
    "cummax": lambda x: np.maximum.accumulate(x, -1),
    "cummin down": lambda x: np.minimum.accumulate(-x, 0),
    "logcumsumexp": lambda x: np.logaddexp.accumulate(x, -1),
    "nanmax": lambda x: np.fmax.reduce(x, -1),
    "where": lambda x: np.max(x, -1, where=x < -12, initial=-100),
    "pool": lambda x: np.maximum((p := np.pad(x, 1, constant_values=-np.inf))[1:], p[:-1])[:, 1:-1],
}


@needs_webgpu
@pytest.mark.usefixtures("without_infinities")
@pytest.mark.parametrize(
    "target, shape", [("webgpu:gpu", (3, 9001)), ("webgpu", (70, 37))], ids=str
)
@pytest.mark.parametrize("name", PADDED)
def test_finite_data_needs_no_infinity(name, target, shape):
    x = floats(*shape) * 3 - 11
    assert_same(kl.compile(PADDED[name], x, target=target).run(x, on="webgpu"), PADDED[name](x))


@needs_webgpu
@pytest.mark.usefixtures("without_infinities")
@pytest.mark.parametrize("dtype", ["float16", bfloat16], ids=str)
@pytest.mark.parametrize("name", ["max", "cummax", "cummin down"])
def test_nor_does_finite_data_of_16_bits(name, dtype):
    x = (floats(5, 9001) - 11).astype(dtype)
    prog = kl.compile(PADDED[name], x, target="webgpu:gpu")
    assert_same(prog.run(x, on="webgpu"), PADDED[name](x))


@needs_webgpu
@pytest.mark.usefixtures("without_infinities")
def test_the_stand_in_for_such_a_driver_does_harm():
    prog = kl.compile(lambda x: x - np.inf, x := floats(4), target="webgpu")
    assert np.isfinite(prog.run(x, on="webgpu")).all()


@on_every_adapter
def test_infinite_data_and_nans_pass_through_a_maximum(run):
    x = np.float32([[-np.inf] * 3, [1, np.nan, 2], [-1, np.inf, 0], [-np.nan, 1, 2], [-3, -2, -4]])
    prog = kl.compile(lambda x: (x.max(1), x.min(1)), x, target="webgpu:gpu")
    assert_same(run.program(prog, x), (x.max(1), x.min(1)), exact=True)


def bindings(prog):
    return max(map(int, re.findall(r"@binding\((\d+)\) var<storage", prog.source))) + 1


@on_every_adapter
@pytest.mark.parametrize("length", [30_011, "n"])
@pytest.mark.parametrize("kinds", [("int32", "float32"), ("float32", "float32")], ids="-".join)
def test_a_scan_of_many_arrays_fits_the_bindings(run, length, kinds):
    def sums(p, q):
        return tuple(a + b for a, b in zip(p, q, strict=True))

    def fn(*xs):
        return kl.scan(xs, 0, op=sums, identity=(0,) * 4)

    args = [counts(30_011, dtype=dtype) for dtype in kinds * 2]
    prog = kl.compile(fn, *(kl.spec(length, x.dtype) for x in args), target="webgpu:gpu")
    assert bindings(prog.specialize(*args)) == 8
    assert_same(run.program(prog, *args), [x.cumsum(dtype=x.dtype) for x in args], exact=True)


@T.kernel
def many(a, b, c, d, e, f, g, h, keep, low, total, high):
    seen = T.temporary((1,), "uint32", zeroed=True)
    for _ in T.grid(1, threads=32):
        for i in T.forall(len(a)):
            assert a[i] >= 0
            low[i] = T.float32(a[i]) + T.float32(b[i]) + T.float32(c[i]) + d[i] + e[i]
            high[i] = f[i] + g[i] * h[i] if keep[i] else 0
            T.atomic_add(seen[0], 1)
    for _ in T.grid(1, threads=1):
        total[0] = seen[0]


@on_every_adapter
@pytest.mark.parametrize("n", [1, 131])
def test_arrays_of_every_kind_share_bindings(run, n):
    kinds = "float16", bfloat16, "uint32", "float16", "float32", "int8", "int32", "uint16"
    args = [*(counts(n, dtype=kind) for kind in kinds), counts(n) > 0]
    got, want = (
        [np.zeros(n, "float16"), np.zeros(1, "uint32"), np.zeros(n, "int32")] for _ in "ab"
    )
    prog = kl.compile(many, *args, *got, target="webgpu:gpu")
    run.program(prog, *args, *got)
    prog.run(*args, *want, on="sim")
    assert bindings(prog) == 8 and got[1] == n
    assert_same(got, want, exact=True)


@needs_lavapipe
def test_the_adapters_own_limits_are_used():
    described = runtime.webgpu.find().target
    assert described.max_buffers > 8 and described.max_threads == 1024


def test_each_workgroup_variable_counts_as_whole_vectors():
    @T.kernel
    def fn(x):
        for _ in T.grid(1, threads=1):
            a, b = T.shared((4093,), "float32"), T.shared((1,), "int32")
            a[0], b[0] = x[0], 1
            x[0] = a[0] + b[0]

    with pytest.raises(kl.Error, match="16,400 bytes"):
        _ = kl.compile(fn, floats(1), target="webgpu:gpu").source
