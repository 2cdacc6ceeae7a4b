"""How the memory that compiling takes grows with a program's length."""

import tracemalloc

import numpy as np

import kernel_lab as kl

# Each step is two operations.
STEPS = {
    "pointwise": lambda x, k: x * 0.999 + k % 3,
    "pad and slice": lambda x, k: np.pad(x, ((0, 0), (0, 1)))[:, 1:],
    "transpose and reshape": lambda x, k: x.T.reshape(6, 10),
}


def compile_chain(step, operations):
    def chain(x):
        for k in range(operations // 2):
            x = step(x, k)
        return x

    return kl.compile(chain, kl.spec((6, 10), "float32"), target="cuda")


def cost(step, operations):
    compile_chain(step, operations)  # Fills the caches that every program shares.
    tracemalloc.start()
    compile_chain(step, operations)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return f"{peak / 1e6:.1f} MB"


if __name__ == "__main__":
    print("| A chain of | 200 operations | 2,000 operations |\n|---|---|---|")
    for name, step in STEPS.items():
        print(f"| {name} | {cost(step, 200)} | {cost(step, 2000)} |")
