"""Inputs, references and skips that all tests share."""

import importlib.util
import linecache
import os

import ml_dtypes
import numpy as np
import pytest

import kernel_lab as kl
from kernel_lab import runtime

bfloat16 = np.dtype(ml_dtypes.bfloat16)
_TOLERANCE = {"float64": 1e-9, "float32": 2e-4, "float16": 4e-3, "bfloat16": 2e-2}
NAMES = {"np": np, "kl": kl, "bfloat16": ml_dtypes.bfloat16}
_rng = np.random.default_rng(0)


def reseed(name):
    """Start a generator for one test, fixture or file, so that no other can change its data."""
    global _rng
    _rng = np.random.default_rng(list(name.encode()))


def floats(*shape, dtype="float32"):
    return _rng.uniform(-1, 1, shape).astype(dtype)


def counts(*shape, dtype="float32"):
    """Small whole numbers, whose sums are exact in any order."""
    return _rng.integers(0, 4, shape).astype(dtype)


def define(source, name):
    """The function that the text defines. Its lines can be looked up, like a notebook cell's."""
    file = f"<generated {abs(hash(source)):x}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    names = dict(NAMES)
    exec(compile(source, file, "exec"), names)
    return names[name]


def needs(condition, reason):
    """Skips for users. CI installs everything, so there the test runs, and fails."""
    return pytest.mark.skipif(not condition and os.environ.get("CI") != "true", reason=reason)


def _has_nvrtc():
    return all(importlib.util.find_spec(name) for name in ("cuda", "nvidia"))


_kinds = {device.kind for device in runtime.devices()}
needs_cuda = pytest.mark.skipif("cuda" not in _kinds, reason="needs an NVIDIA GPU and CuPy")
needs_webgpu = needs("webgpu" in _kinds, "needs a WebGPU adapter, such as mesa-vulkan-drivers")
_adapter = runtime.webgpu.find()
is_lavapipe = bool(_adapter) and "llvmpipe" in _adapter.name
needs_lavapipe = needs(is_lavapipe, "needs Mesa's software adapter")
needs_nvrtc = needs(_has_nvrtc(), "needs the nvrtc extra")

everywhere = pytest.mark.parametrize(
    "target, on",
    [
        ("cuda", "sim"),
        pytest.param("cuda", "cuda", marks=needs_cuda),
        pytest.param("webgpu", "webgpu", marks=needs_webgpu),
        pytest.param("webgpu:gpu", "webgpu", marks=needs_webgpu),
    ],
)


def _as_tuple(result):
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def reference(fn, args):
    """NumPy's answer, computed in float64 and rounded to NumPy's own result dtypes."""
    wide = [a.astype("float64") if str(getattr(a, "dtype", "")) in _TOLERANCE else a for a in args]
    with np.errstate(all="ignore"):
        pairs = zip(_as_tuple(fn(*wide)), _as_tuple(fn(*args)), strict=True)
        return tuple(np.asarray(w).astype(np.asarray(plain).dtype) for w, plain in pairs)


def assert_same(got, want, exact=False):
    for g, w in zip(_as_tuple(got), _as_tuple(want), strict=True):
        assert (g.shape, g.dtype) == (w.shape, w.dtype)
        if w.dtype.name in _TOLERANCE:
            slack = 0 if exact else _TOLERANCE[w.dtype.name]
            np.testing.assert_allclose(g.astype("float64"), w.astype("float64"), slack, slack)
        else:
            np.testing.assert_array_equal(g, w)


def assert_runs(fn, *args, target="cuda", on="sim", exact=False, **options):
    prog = kl.compile(fn, *args, target=target, **options)
    assert_same(prog.run(*args, on=on), reference(fn, args), exact)
    return prog


def assert_clean(prog, *args):
    report = prog.check(*args)
    assert report.ok, str(report)


def is_plain(x):
    """For a function that is to be traced otherwise than it runs."""
    return isinstance(x.astype, type(len))


def assert_like_numpy(fn, *args, target="cuda", on="sim", **options):
    """The results, and the arguments afterwards, are those of the function as NumPy runs it."""
    ours, theirs = ([a.copy("K") if isinstance(a, np.ndarray) else a for a in args] for _ in "ab")
    with np.errstate(all="ignore"):
        want = fn(*theirs)
    prog = kl.compile(fn, *ours, target=target, **options)
    if (got := prog.run(*ours, on=on)) is not None or want is not None:
        assert_same(got, want)
    assert_same(*([a for a in side if isinstance(a, np.ndarray)] for side in (ours, theirs)))
    return prog
