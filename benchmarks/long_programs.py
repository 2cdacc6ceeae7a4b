"""How the time and the memory of compiling grow with a program's length."""

import time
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
    start = time.process_time()
    compile_chain(step, operations)
    seconds = time.process_time() - start
    tracemalloc.start()
    compile_chain(step, operations)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return f"{seconds:.2f} s, {peak / 1e6:.1f} MB"


if __name__ == "__main__":
    compile_chain(STEPS["pointwise"], 2)  # Loads what every program needs.
    print("| A chain of | 200 operations | 2,000 operations |\n|---|---|---|")
    for name, step in STEPS.items():
        print(f"| {name} | {cost(step, 200)} | {cost(step, 2000)} |")
