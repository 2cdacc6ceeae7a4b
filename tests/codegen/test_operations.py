"""Every operation and cast, on every dtype and back end (a GPU under needs_cuda), against NumPy."""

import ml_dtypes
import numpy as np
import pytest
from codegen.wgsl_accuracy import allowed_error
from helpers import is_lavapipe
from host.places import in_every_place, on_every_adapter, on_every_back_end, with_ieee_floats

from kernel_lab.ir import dtypes
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import BOOL, FLOATS, HALVES, NUMPY, STORABLE
from kernel_lab.ir.evaluate import evaluate as value_of
from kernel_lab.ir.expr import THREAD, Bitcast, Buffer, Cast, Const, Load, Op, Select, Var
from kernel_lab.ir.operations import OPERATIONS
from kernel_lab.ir.traversal import substitute

COMPUTED = [dtype for dtype in STORABLE if dtype not in HALVES]
WIDE = [dtype for dtype in STORABLE if dtype.endswith("64")]
NARROW = [dtype for dtype in STORABLE if dtype not in WIDE]
EXACT_ON_FLOATS = (
    *("maximum", "minimum", "negative", "absolute", "floor", "isnan", "isinf"),
    *("less", "less_equal", "greater", "greater_equal", "equal", "not_equal"),
)


def edges(dtype):
    rng = np.random.default_rng(0)
    if dtype == BOOL:
        return np.array([False, True])
    if dtype in FLOATS:
        sizes = [0, 1e-20, 1e-4, 0.1, 0.3, 0.5, 0.999, 1, 1.001, 1.5, 2, 2.5, 3, 7, 33, 89, np.inf]
        values = [*sizes, *np.negative(sizes), np.nan, 1e10, *rng.normal(0, 3, 8)]
        with np.errstate(over="ignore"):
            return np.array(values).astype(NUMPY[dtype])
    low, high = dtypes.limits(dtype)
    values = [low, low + 1, high - 1, high, *range(-3, 4), -7, 7, 8, 15, 16, 31, 32, 33, 63, 64]
    random = rng.integers(low, high, 4, dtype)
    return np.array([*(v for v in values if low <= v <= high), *random.tolist()], dtype)


def evaluate(run, inputs, expressions, stored_as=None):
    """One kernel that computes `expressions(*elements)`, a dict, for all elements of the inputs."""
    n = len(inputs[0])
    sources = [Buffer(f"x{i}", dtypes.name_of(x.dtype), (Const(n),)) for i, x in enumerate(inputs)]
    block, i = Var("block"), Var("i")
    values = expressions(*(Load(source, (i,)) for source in sources))
    types = {name: stored_as(name) if stored_as else value.dtype for name, value in values.items()}
    shape = (Const(len(values)), Const(n))
    targets = {dtype: Buffer(f"y_{dtype}", dtype, shape) for dtype in types.values()}
    stores = tuple(
        k.Store(targets[types[name]], (Const(row), i), value)
        for row, (name, value) in enumerate(values.items())
    )
    body = (k.Let(i, block * 32 + THREAD), k.If(i < n, stores))
    params = [
        *(k.Param(b, "In") for b in sources),
        *(k.Param(b, "InOut") for b in targets.values()),
    ]
    module = k.Module("each", tuple(params), (k.Grid((block,), (Const(-(-n // 32)),), 32, body),))
    outputs = {b.name: np.zeros((len(values), n), NUMPY[b.dtype]) for b in targets.values()}
    run(module, **{b.name: x for b, x in zip(sources, inputs, strict=True)}, **outputs)
    return {name: outputs[f"y_{types[name]}"][row] for row, name in enumerate(values)}


def mismatch(name, got, want, inputs, rtol=0.0, atol=0.0):
    if want.dtype.kind in "biu":
        wrong = got != want
    else:
        wrong = ~np.isclose(got.astype("float64"), want.astype("float64"), rtol, atol, True)
    at = np.flatnonzero(wrong)[:3]
    return [f"{name}{[x[i].item() for x in inputs]}: {got[i]}, not {want[i]}" for i in at]


def every_operation(run, dtype):
    """For each: its row, the operands, what the device gave, and what NumPy gives."""
    a, b = (side.ravel() for side in np.meshgrid(edges(dtype), edges(dtype)))
    rows = [row for row in OPERATIONS.values() if row.takes(dtype)]
    results = evaluate(run, [a, b], lambda *x: {r.name: Op(r.name, x[: r.ufunc.nin]) for r in rows})
    for row in rows:
        with np.errstate(all="ignore"):
            want = row.evaluate(*[a, b][: row.ufunc.nin])
        yield row, a, b, results[row.name], want


@on_every_back_end
@pytest.mark.parametrize("dtype", [dtype for dtype in COMPUTED if dtype not in FLOATS])
def test_every_operation_on_integers(run, dtype):
    faults = []
    for row, a, b, got, want in every_operation(run, dtype):
        faults += mismatch(row.name, got, want, [a, b])
    assert not faults, "\n".join(faults)


@on_every_adapter
def test_every_operation_is_as_accurate_as_wgsl_promises(run):
    faults = []
    for row, a, b, got, want in every_operation(run, "float32"):
        allowed = allowed_error(row.name, a, b)
        assert np.isfinite(allowed).mean() > 0.15, row.name
        with np.errstate(all="ignore"):
            is_right = (
                abs(got.astype("float64") - want) <= allowed + (allowed > 0) * abs(want) / 2**24
            )
        faults += mismatch(
            row.name, np.where(is_right | np.isinf(allowed), want, got), want, [a, b]
        )
    assert not faults, "\n".join(faults)


@with_ieee_floats
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_operation_on_floats(run, dtype):
    faults = []
    for row, a, b, got, want in every_operation(run, dtype):
        inputs, rtol, atol = [a, b][: row.ufunc.nin], 0.0, 0.0
        if not row.is_exact or row.name == "floor_divide":
            rtol, atol = (1e-13, 1e-300) if dtype == "float64" else (2e-5, 2e-38)
        if run.kind == "webgpu" and not row.is_test:
            is_flushed = (got == 0) & (abs(want) < np.finfo(dtype).smallest_normal)
            got = np.where(is_flushed, want, got)
        if run.kind == "webgpu" and row.name in ("sin", "cos", "tan", "log", "log2", "log10"):
            atol = 1e-14 if dtype == "float64" else 1e-6  # WGSL bounds their absolute error.
        faults += mismatch(row.name, got, want, inputs, rtol, atol)
    assert not faults, "\n".join(faults)


@with_ieee_floats
def test_subnormals_are_kept_on_cuda(run):
    (got,) = evaluate(run, [np.float32([1e-20])], lambda a: {"square": a * a})["square"]
    if run.kind == "cuda":
        assert got == np.float32(1e-20) ** 2
    assert 0 <= got < 2e-40


@in_every_place
def test_division_by_zero_and_the_largest_float(run):
    x, largest = np.float32([1, -2, 0]), float(np.finfo("float32").max)
    zeros = [Const(0.0, "float32"), Const(-0.0, "float32")]
    cases = {(name, zero) for name in ("divide", "floor_divide") for zero in zeros}

    def expressions(a):
        found = {(name, zero): Op(name, (a, zero)) for name, zero in cases}
        return found | {"largest": Op("maximum", (a, Const(largest, "float32")))}

    results = evaluate(run, [x], expressions)
    assert (results.pop("largest") == largest).all()
    for (name, zero), got in results.items():
        with np.errstate(all="ignore"):
            want = getattr(np, name)(x, np.float32(zero.value))
        # WGSL may lose the sign of a zero.
        is_open = run.kind == "webgpu" and np.signbit(zero.value)
        np.testing.assert_array_equal(*(abs(y) if is_open else y for y in (got, want)))


@on_every_back_end
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_constant_divisors_and_shifts(run, dtype):
    x, (low, high) = edges(dtype), dtypes.limits(dtype)
    names = ("floor_divide", "remainder", "left_shift", "right_shift", "subtract")
    constants = [c for c in (low, -4, -1, 0, 1, 3, 4, 31, 64, high) if low <= c <= high]
    cases = [(name, c) for name in names for c in constants]
    results = evaluate(run, [x], lambda a: {(f, c): Op(f, (a, Const(c, dtype))) for f, c in cases})
    for (name, c), got in results.items():
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(got, getattr(np, name)(x, x.dtype.type(c)), f"{name} {c}")


@on_every_back_end
def test_indices_floor_like_python(run):
    x = np.arange(-20, 21, dtype="int32")
    cases = [(name, c) for name in ("floor_divide", "remainder") for c in (-3, 3, 8)]
    results = evaluate(
        run,
        [x],
        lambda a: {(f, c): Cast(Op(f, (Cast(a, "index"), Const(c))), "int32") for f, c in cases},
    )
    for (name, c), got in results.items():
        np.testing.assert_array_equal(got, getattr(np, name)(x, c))


@on_every_back_end
@pytest.mark.parametrize("source", STORABLE)
def test_every_cast(run, source):
    x, faults, results = edges(source), [], {}
    if run.kind == "webgpu" and source in FLOATS and not is_lavapipe:
        x = x[np.isfinite(x.astype("float64"))]
    # A browser's compiler gets the shader that has no 64-bit type.
    for kinds in (NARROW, WIDE) if run.kind == "webgpu" else (STORABLE,):
        results |= evaluate(run, [x], lambda a, kinds=kinds: {to: Cast(a, to) for to in kinds}, str)
    for to, got in results.items():
        with np.errstate(all="ignore"):
            want = x.astype(NUMPY[to])
        if run.kind == "webgpu" and to in FLOATS and source not in (BOOL, *HALVES, "float32"):
            # WGSL lets a conversion that is not exact take either neighbour.
            with np.errstate(all="ignore"):
                near = np.isclose(got.astype("float64"), x, ml_dtypes.finfo(NUMPY[to]).eps, 0)
            got = got if is_lavapipe else np.where(near, want, got)
        if source in FLOATS and dtypes.is_integer(to):
            # Out of range, NumPy's own answer depends on the CPU.
            low, high = dtypes.limits(to)
            got = np.where((low <= x.astype("float64")) & (x.astype("float64") <= high), got, want)
        faults += mismatch(f"{source} to {to}", got, want, [x])
    assert not faults, "\n".join(faults)


@with_ieee_floats
def test_halves_round_to_nearest_even(run):
    exact = np.concatenate([np.arange(0, 0x7C00, 37), [0x7BFF]]).astype("uint16").view("float16")
    with np.errstate(over="ignore"):
        ties = exact.astype("float64") + np.minimum(np.spacing(exact), 32).astype("float64") / 2
    wide = np.concatenate([ties, -ties * (1 + 1e-12), ties * (1 - 1e-12), ties * 1.00390625])
    narrow = wide.astype("float32")
    results = evaluate(
        run,
        [wide, narrow],
        lambda w, n: {"wide": Cast(w, "float16"), "float16": n, "bfloat16": n},
        lambda name: name if name in HALVES else "float32",
    )
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(results["wide"], wide.astype("float16"))
        for half in HALVES:
            np.testing.assert_array_equal(results[half], narrow.astype(NUMPY[half]))


@with_ieee_floats
def test_literals_and_bitcasts(run):
    values = {dtype: edges(dtype) for dtype in ("int32", "int64", "uint64", "float32", "float64")}
    values["float32"] = np.append(values["float32"], np.finfo("float32").max)
    cases = {(d, n): Const(v.item(), d) for d, row in values.items() for n, v in enumerate(row)}
    x, y = np.array([-1.5], "float32"), np.array([3], "uint64") << np.uint64(61)
    casts = lambda a, b: {"a": Bitcast(a, "int32"), "b": Bitcast(b, "float64")}  # noqa: E731
    results = evaluate(run, [x, y], lambda a, b: cases | casts(a, b))
    assert (results["a"], results["b"]) == (x.view("int32"), y.view("float64"))
    for dtype, row in values.items():
        np.testing.assert_array_equal([results[dtype, n][0] for n in range(len(row))], row)


def random_expression(rng, leaves, dtype, depth):
    """Of operations that never round, so that the result is exact."""

    def pick(choices):
        return choices[rng.integers(len(choices))]

    def operand(kind):
        return random_expression(rng, leaves, kind, depth - 1)

    if depth == 0 or rng.random() < 0.1:
        return leaves[dtype] if rng.random() < 0.7 else Const(pick(edges(dtype)).item(), dtype)
    if (roll := rng.random()) < 0.15:
        return Select(operand(BOOL), operand(dtype), operand(dtype))
    if roll < 0.3:
        may_overflow = FLOATS if dtypes.is_integer(dtype) else ()
        return Cast(operand(pick([kind for kind in leaves if kind not in may_overflow])), dtype)
    kind = pick([BOOL, pick(list(leaves))]) if dtype == BOOL else dtype
    rows = [r for r in OPERATIONS.values() if r.takes(kind) and r.name != "power"]
    rows = [r for r in rows if kind not in FLOATS or r.name in EXACT_ON_FLOATS]
    row = pick([r for r in rows if (BOOL if r.is_test else kind) == dtype])
    return Op(row.name, tuple(operand(kind) for _ in range(row.ufunc.nin)))


@with_ieee_floats
@pytest.mark.parametrize("seed, wide", [(0, WIDE), (1, WIDE), (2, ())])
def test_random_expressions_keep_their_meaning(run, seed, wide):
    rng = np.random.default_rng(seed)
    kinds = (BOOL, "int8", "uint16", "int32", "uint32", "float32", *wide)
    inputs = {kind: rng.choice(edges(kind), 64) for kind in kinds}
    leaves = {kind: Var(kind, kind) for kind in kinds}
    trees = [random_expression(rng, leaves, kind, 3) for kind in kinds * 10]

    def over(*loads):
        return {
            tree: substitute(tree, dict(zip(leaves.values(), loads, strict=True))) for tree in trees
        }

    for tree, got in evaluate(run, list(inputs.values()), over).items():
        np.testing.assert_array_equal(got, value_of(tree, inputs), str(tree))


@on_every_back_end
@pytest.mark.parametrize("source", ["bool", "uint8", "int32", "uint32"])
def test_a_widened_value_compares_rightly_with_a_constant(run, source):
    x, tests = edges(source), ("less", "greater_equal", "equal")
    cases = [(f, to, c) for f in tests for to in ("int64", "uint64") for c in (0, 1, 7, 2**32)]
    cases += [(f, "int64", -2) for f in tests]
    results = evaluate(
        run, [x], lambda a: {(f, to, c): Op(f, (Cast(a, to), Const(c, to))) for f, to, c in cases}
    )
    for (name, to, c), got in results.items():
        np.testing.assert_array_equal(got, getattr(np, name)(x.astype(to), c), f"{name} {to} {c}")
