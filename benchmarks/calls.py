"""The host's time for a repeated call on device arrays, with a CuPy that does nothing.

python benchmarks/calls.py
"""

import statistics
import time
import timeit

import idle_cupy
import numpy as np
from idle_cupy import array

import kernel_lab as kl
import kernel_lab.tile as T


def repeated_call(fn, *args, calls=2000):
    """The processor time of one call after the first."""
    fn(*args)
    samples = timeit.repeat(lambda: fn(*args), timer=time.process_time, repeat=5, number=calls)
    return statistics.median(samples) / calls


def layer_norm(x, weight, bias, eps):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + eps) * weight + bias


@T.kernel
def axpy(a, x, y):
    for b in T.grid(x.shape[0] // 256, threads=256):
        for i in T.forall(256):
            y[b * 256 + i] += a * x[b * 256 + i]


rows, row, line = array((4096, 1024)), array((1024,)), array((1 << 24,))
CASES = {
    "a scan of rows": (lambda x: x.cumsum(1), rows),
    "look-back, with its temporaries": (np.cumsum, line),
    "three arrays and a float": (layer_norm, rows, row, row, 1e-5),
    "arithmetic on floats": (lambda x, rate, decay: x * (1 - rate * decay), rows, 0.1, 0.01),
    "a captured array": (lambda x: x * np.linspace(0, 1, 1024, dtype="float32"), rows),
    "a gather": (lambda x, i: x[i], rows, array((512,), "int32")),
    "an argument updated in place": (lambda x, step: np.subtract(x, step, out=x), rows, row),
    "a tile kernel, in place": (axpy, 2.0, line, array((1 << 24,))),
}

if __name__ == "__main__":
    print("| Call | `prog(...)`, µs | `kl.jit`, µs |\n|---|---|---|")
    with idle_cupy.installed():
        for name, (fn, *args) in CASES.items():
            both = kl.compile(fn, *args, target="cuda"), kl.jit(fn, target="cuda")
            direct, jitted = (repeated_call(call, *args) * 1e6 for call in both)
            print(f"| {name} | {direct:.1f} | {jitted:.1f} |")
