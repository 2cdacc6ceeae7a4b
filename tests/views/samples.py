"""Programs for the views to show, in tests and in screenshots."""

import numpy as np

import kernel_lab as kl
from kernel_lab import tile as T


def running_total(x):
    doubled = x * 2
    return np.cumsum(doubled, axis=1)


def rope(x, cos, sin):
    half = x.shape[-1] // 2
    rotated = np.concatenate([-x[..., half:], x[..., :half]], -1)
    return x * cos + rotated * sin


@T.kernel
def increment(x, out):
    m, n = x.shape
    for _ in T.grid(1, threads=64):
        for i, j in T.forall(m, n):
            out[i, j] = x[i, j] + 1


@T.kernel
def relay(x, out):
    for _ in T.grid(1, threads=128):
        a = T.shared((512,), "float32")
        b = T.shared((512,), "float32")
        c = T.shared((512,), "float32")
        T.copy(x, a)
        for i in T.forall(512):
            b[i] = a[511 - i]
        for i in T.forall(512):
            c[i] = b[(i + 37) % 512]
        for i in T.forall(512):
            out[i] = c[511 - i]


@T.kernel
def strided(x, out):
    for _ in T.grid(1, threads=32):
        s = T.shared((128,), "float32")
        t = T.thread_id()
        s[t * 4] = x[t * 4]
        out[t] = s[t * 4]


def twice(value):
    return value * 2


def by_helper(x, y):
    first = twice(x)
    second = twice(y)
    return first - second


def fill(target, source):
    for i in T.forall(8):
        target[i] = source[i] * 2


@T.kernel
def fills(x, y, out):
    for _ in T.grid(1, threads=8):
        fill(out, x)
        fill(x, y)


def drop_barriers(ir, ctx):
    """Delete every barrier, which is wrong."""
    return kl.ir.rewrite(ir, lambda node: [] if isinstance(node, kl.ir.Barrier) else None)


def give_up(ir, ctx):
    raise ValueError("<b>no</b>")


def f32(*shape):
    return kl.spec(shape, "float32")


def compiled(fn, *shapes, **options):
    return kl.compile(fn, *(f32(*shape) for shape in shapes), **{"target": "cuda", **options})


def after_last(fn):
    return kl.Pipeline.default().insert_after("insert_barriers", fn)


@T.kernel
def scatter(x, idx, out):
    for _ in T.grid(1, threads=64):
        for i in T.forall(64):
            out[idx[i]] = x[i]


@T.kernel
def gather(x, idx, out):
    for _ in T.grid(1, threads=32):
        for i in T.forall(32):
            out[i] = x[idx[i]]


@T.kernel
def symmetrize(x, out):
    for _ in T.grid(1, threads=32):
        t = T.thread_id()
        for i in range(32):
            out[i, t] = x[i, t] + x[t, i]


@T.kernel
def blocked(x, out, block, gain=2):
    for b in T.grid(T.ceildiv(x.shape[0], block), threads=32):
        for i in T.forall(block):
            if b * block + i < x.shape[0]:
                out[b * block + i] = x[b * block + i] * gain


@T.kernel
def kogge_stone(x, out):
    for b in T.grid(2, threads=8, sync="explicit"):
        s, t = T.shared((8,), "float32"), T.thread_id()
        s[t] = x[b, t]
        for level in range(3):
            T.barrier()
            before = s[t - (1 << level)] if t >= 1 << level else 0.0
            T.barrier()
            if t >= 1 << level:
                s[t] += before
        out[b, t] = s[t]


@T.kernel
def mirror(x, out):
    for b in T.grid(2, threads=8, sync="explicit"):
        s, t = T.shared((8,), "float32"), T.thread_id()
        s[t] = x[b, t]
        out[b, t] = s[7 - t]


@T.kernel
def in_turn(x, out):
    for _ in T.grid(1, threads=8):
        a, t = T.shared((8,), "float32"), T.thread_id()
        a[t] = x[t]
        first = a[7 - t]
        b = T.shared((8,), "float32")
        b[t] = first * 2
        out[t] = b[7 - t]
