"""Lowered kernels, written by hand, on every back end (a GPU under needs_cuda)."""

import numpy as np
import pytest
from helpers import counts, floats
from host import HostFault, needs_gxx
from host.places import Runner, on_cuda, on_every_back_end

from kernel_lab.ir.dtypes import NUMPY, STORABLE, computed_as


@on_every_back_end
@pytest.mark.parametrize("index", ["int32", "int64"])
def test_loops_branches_and_host_variables(run, index):
    text = f"""
@T.kernel(index="{index}")
def f(x: T.In["float32", ("m", "n")], y: T.InOut["float32", ("m", "n")], gain: T.float32,
      flip: T.bool, big: T.int64):
    for sweep in range(2):
        for a, b in T.grid(m, T.ceildiv(n, 5), threads=5, sync="explicit"):
            j = b * 5 + T.thread_id()
            if j < n:
                stop = T.var(3, "index")
                acc = T.var(0.0, "float32")
                for r in range(stop):
                    stop = stop + 1
                    acc = acc + x[(a - r) % m, j]
                for r in T.unroll(6, 0, -2):
                    twice = r * 2
                    acc = acc + (T.float32(twice) if r > 2 else x[a, 0])
                while stop > 4 and (x[a, j] if stop > 0 else 9.0) < 5.0:
                    stop = stop - 1
                if flip:
                    acc = -acc
                else:
                    acc = 0.0
                y[a, j] = y[a, j] + acc * gain + T.float32(stop + sweep) + T.float32(big >> 40)
"""
    x, y = counts(4, 13), counts(4, 13)
    acc = x + np.roll(x, 1, 0) + np.roll(x, 2, 0) + 20 + x[:, :1]
    want = y + 2 * (-acc * 0.5 + 4 + 3) + 1
    run(text, x=x, y=y, m=4, n=13, gain=0.5, flip=True, big=3 << 40)
    np.testing.assert_array_equal(y, want)


def vector_kernel(dtype, lanes):
    return f"""
@T.kernel
def f(x: T.In["{dtype}", ({lanes * 7},)], y: T.Out["{dtype}", ({lanes * 8},)]):
    for b in T.grid(1, threads=8, sync="explicit"):
        t = T.thread_id()
        s = T.shared(({lanes * 8},), "{dtype}")
        v = T.local((2, {lanes}), "{dtype}")
        v[0, 0:{lanes}] = x[t * {lanes}:t * {lanes} + {lanes}] if t < 7 else 0
        for k in T.unroll({lanes}):
            v[1, k] = v[0, {lanes - 1} - k]
        s[t * {lanes}:t * {lanes} + {lanes}] = v[1, 0:{lanes}]
        T.barrier()
        u = (7 - t) * {lanes}
        v[0, 0:{lanes}] = s[u:u + {lanes}]
        y[t * {lanes}:t * {lanes} + {lanes}] = v[0, 0:{lanes}]
"""


@on_every_back_end
@pytest.mark.parametrize(
    "dtype, lanes",
    [("float32", 4), ("float64", 2), ("float16", 8), ("bfloat16", 4), ("int8", 16), ("bool", 2)],
)
def test_vectors(run, dtype, lanes):
    x, y = counts(7 * lanes, dtype=NUMPY[dtype]), np.ones(8 * lanes, NUMPY[dtype])
    run(vector_kernel(dtype, lanes), x=x, y=y)
    np.testing.assert_array_equal(y, np.concatenate([np.zeros(lanes, x.dtype), x[::-1]]))


@on_every_back_end
@pytest.mark.parametrize("merged", [False, True])
def test_shared_memory_sized_by_the_call(run, merged):
    places = [", at=arena[0]", ", at=arena[n]"] if merged else ["", ""]
    text = f"""
@T.kernel
def f(x: T.In["int32", ("n",)], y: T.Out["int32", ("n",)]):
    for b in T.grid(1, threads=64, sync="explicit"):
        t = T.thread_id()
        both = 2 * n
        arena = T.shared((both,), "int32")
        first = T.shared((n,), "int32"{places[0]})
        second = T.shared((n,), "int32"{places[1]})
        for i in range(t, n, 64):
            first[i] = x[i]
            second[i] = x[i] * 3
        T.barrier()
        for i in range(t, n, 64):
            y[i] = first[n - 1 - i] + second[(i + 1) % n]
"""
    executable = run.load(text)
    for n in (1, 301):
        x, y = counts(n, dtype="int32"), np.zeros(n, "int32")
        executable.run({"x": x, "y": y}, {"n": n})
        np.testing.assert_array_equal(y, x[::-1] + np.roll(x, -1) * 3)


@on_every_back_end
@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64", "float32", "float64"])
def test_atomics(run, dtype):
    text = f"""
@T.kernel
def f(x: T.In["{dtype}", (6, 40)], y: T.InOut["{dtype}", (4,)], old: T.Out["{dtype}", (6, 40)]):
    total = T.temporary((1,), "{dtype}", zeroed=True)
    for b in T.grid(6, threads=40, sync="explicit"):
        t = T.thread_id()
        s = T.shared((1,), "{dtype}")
        if t == 0:
            s[0] = 0
        T.barrier()
        unused = T.atomic_add(s[0], x[b, t])
        T.atomic_max(y[1], x[b, t])
        T.atomic_min(y[2], x[b, t])
        before = T.atomic_exchange(y[3], x[b, t])
        old[b, t] = before
        T.barrier()
        if t == 0:
            T.atomic_add(total[0], s[0])
    for b in T.grid(1, threads=1, sync="explicit"):
        found = T.atomic_load(total[0])
        T.atomic_store(y[0], found)
"""
    x = (floats(6, 40) * 100 + 100 * dtype.startswith("u")).round().astype(dtype)
    executable = run.load(text)
    for _ in range(2):
        y, old = np.full(4, 50, dtype), np.zeros_like(x)
        executable.run({"x": x, "y": y, "old": old}, {})
        np.testing.assert_array_equal(y[:3], [x.sum(), x.max(), x.min()])
        np.testing.assert_array_equal(np.sort([*old.flat, y[3]]), np.sort([*x.flat, 50]))


@on_cuda
def test_shuffles_of_every_dtype(run):
    held = sorted({computed_as(dtype) for dtype in STORABLE})
    params = ", ".join(f'x_{d}: T.InOut["{d}", (5, 64)]' for d in held)
    body = "".join(
        f"""
        x_{d}[0, t] = T.shuffle(x_{d}[0, t], 3, width=16)
        x_{d}[1, t] = T.shuffle_up(x_{d}[1, t], 2)
        x_{d}[2, t] = T.shuffle_down(x_{d}[2, t], 1, width=8)
        x_{d}[3, t] = T.shuffle_xor(x_{d}[3, t], 5)
        if t < 8:
            x_{d}[4, t] = T.shuffle_xor(x_{d}[4, t], 1, width=8)
        T.barrier()"""
        for d in held
    )
    text = f"""
@T.kernel
def f({params}, vote: T.Out["bool", (64,)]):
    for b in T.grid(1, threads=64, sync="explicit"):
        t = T.thread_id()
        vote[t] = T.warp_any(t == 40){body}
"""
    arrays = {f"x_{d}": (floats(5, 64) * 2**40).astype("int64").astype(d) for d in held}
    arrays["x_bool"] = floats(5, 64) > 0
    t, vote = np.arange(64), np.zeros(64, bool)
    sources = [t // 16 * 16 + 3, t - 2 * (t % 32 >= 2), t + (t % 8 < 7), t ^ 5, t ^ (t < 8)]
    want = {name: np.take_along_axis(x, np.array(sources), 1) for name, x in arrays.items()}
    run(text, vote=vote, **arrays)
    np.testing.assert_array_equal(vote, t >= 32)
    for name, x in arrays.items():
        np.testing.assert_array_equal(x, want[name])


@on_every_back_end
def test_names_that_a_device_compiler_would_refuse(run):
    names = "int storage θ theta 数 _x a__b select thread block abs maximum_f32 NULL uint4 let é e"
    lets = "".join(f"        {name} = main[t] + {n}.0\n" for n, name in enumerate(names.split()))
    text = f"""
@T.kernel
def norm(main: T.In["float32", ("new",)], max: T.Out["float32", ("new",)], loop: T.float32):
    for group in T.grid(1, threads=8, sync="explicit"):
        t = T.thread_id()
{lets}
        with T.independent():
            i = T.maximum({" + ".join(names.split())}, T.absolute(loop))
            max[t] = i
        with T.independent():
            i = t < new
            max[t] = max[t] + T.float32(i)
"""
    x, y = counts(8), np.zeros(8, "float32")
    run(text, main=x, max=y, new=8, loop=-1.0)
    np.testing.assert_array_equal(y, sum(x + n for n in range(len(names.split()))) + 1)


@on_every_back_end
def test_a_block_exchanges_through_global_memory(run):
    text = """
@T.kernel
def f(x: T.InOut["float32", (64,)], y: T.Out["float32", (64,)]):
    for b in T.grid(1, threads=64, sync="explicit"):
        t = T.thread_id()
        x[t] = x[t] + 1.0
        T.barrier()
        y[t] = x[63 - t]
"""
    x, y = floats(64), np.zeros(64, "float32")
    want = x[::-1] + 1
    run(text, x=x, y=y)
    np.testing.assert_array_equal(y, want)


@needs_gxx
@pytest.mark.parametrize(
    "line, complaint",
    [
        ("x[t + 1] = 1.0", "heap-buffer-overflow"),
        ("x[1:5] = v[0:4]", "misaligned"),
        # It depends on data, or the launch would be refused before the harness saw it.
        ("if x[t] == x[0]:\n            T.barrier()", "never arrive"),
    ],
)
def test_the_host_harness_notices_faults(line, complaint):
    text = f"""
@T.kernel
def f(x: T.InOut["float32", (8,)]):
    for b in T.grid(1, threads=8, sync="explicit"):
        t = T.thread_id()
        v = T.local((4,), "float32")
        {line}
"""
    with pytest.raises(HostFault, match=complaint):
        Runner("host")(text, x=floats(8))


@on_every_back_end
def test_a_guarded_constant_index_may_be_out_of_bounds(run):
    text = """
@T.kernel
def f(x: T.In["float32", (2,)], y: T.Out["float32", (4,)], first: T.index):
    for b in T.grid(1, threads=1, sync="explicit"):
        with T.independent():
            s = x[1]
            y[0] = s
        s = T.shared((2,), "float32")
        v = T.local((2,), "float32")
        for k in T.unroll(2):
            s[k] = x[k]
            v[k] = x[k]
        for k in T.unroll(4):
            y[k] = s[k - 1] + v[k - 1] + x[k - 1] if first <= k < first + 2 else 0.0
"""
    x, y = counts(2) + 1, np.ones(4, "float32")
    run(text, x=x, y=y, first=1)
    np.testing.assert_array_equal(y, np.pad(x * 3, 1))
