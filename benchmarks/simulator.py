"""How long the simulator takes, and how that grows: `python benchmarks/simulator.py`."""

import time
import tracemalloc

import numpy as np

import kernel_lab as kl

JOBS = {
    "run": lambda prog, x: prog.run(x, on="sim"),
    "profile": lambda prog, x: prog.profile(x),
    "check": lambda prog, x: prog.check(x),
}
CASES = [
    ("run", (1024, 1024), 1),
    ("run", (1 << 20,), 0),
    ("profile", (1024, 1024), 1),
    ("check", (64, 1024), 1),
    ("check", (1 << 16,), 0),
]


def measure(job, shape, axis):
    """The least process time of three runs, and the peak of the memory allocated in a fourth."""
    x = np.random.default_rng(0).random(shape, dtype=np.float32)
    prog = kl.compile(lambda x: x.cumsum(axis), x, target="cuda")
    seconds = []
    for _ in range(3):
        start = time.process_time()
        result = JOBS[job](prog, x)
        seconds.append(time.process_time() - start)
    assert job != "check" or result.ok, result
    tracemalloc.start()
    JOBS[job](prog, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{min(seconds):.2f} s, {peak / 1e6:.0f} MB"


def main():
    print("| Job | Shape | Axis | At that size | At ten times that size |\n|---|---|---|---|---|")
    for job, shape, axis in CASES:
        figures = (measure(job, (shape[0] * scale, *shape[1:]), axis) for scale in (1, 10))
        print(f"| `{job}` | {shape} | {axis} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main()
