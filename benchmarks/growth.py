"""How time and memory on the host grow with the job: each at one size, and at ten times that."""

from __future__ import annotations

import time
import tracemalloc
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from kernel_lab.driver.compile import compile
from kernel_lab.frontend.specs import spec
from kernel_lab.records import Cost
from kernel_lab.support.formatting import counted

SCALES = (1, 10)
REPEATS = 3
Link = Callable[[Any, int], Any]
# Each link of a chain is two operations.
LINKS: dict[str, Link] = {
    "arithmetic": lambda x, k: x * 0.999 + k % 3,
    "pads and slices": lambda x, _: np.pad(x, ((0, 0), (0, 1)))[:, 1:],
    "transposes and reshapes": lambda x, _: x.T.reshape(6, 10),
}
OPERATIONS, STEPS = 200, 10
SIMULATIONS = [
    ("run", {"on": "sim"}, (1024, 1024)),
    ("profile", {}, (1024, 1024)),
    ("check", {}, (64, 1024)),
    ("check", {}, (65536,)),
]


def processor_seconds(work: Callable[[], object]) -> float:
    """Other processes disturb this less than they do the clock."""
    start = time.process_time()
    work()
    return time.process_time() - start


def _cost(what: str, work: Callable[[], object], repeats: int) -> Cost:
    """Counting allocations slows the work, so memory has a run of its own."""
    seconds = min(processor_seconds(work) for _ in range(repeats))
    tracemalloc.start()
    try:
        work()
        return Cost(what, seconds, peak_bytes=tracemalloc.get_traced_memory()[1])
    finally:
        tracemalloc.stop()


def _compile_chain(link: Link, operations: int) -> None:
    def chain(x: Any) -> Any:
        for k in range(operations // 2):
            x = link(x, k)
        return x

    compile(chain, spec((6, 10), "float32"), target="cuda")


def long_programs() -> Iterator[Cost]:
    for name, link in LINKS.items():
        _compile_chain(link, 2)  # Loads what the program needs.
        for operations in (OPERATIONS * scale for scale in SCALES):
            what = f"compile a chain of {operations:,} operations: {name}"
            yield _cost(what, partial(_compile_chain, link, operations), repeats=1)


def _recurrence(a: Any, b: Any) -> Any:
    h, states = b[:, 0], []
    for t in range(a.shape[1]):
        states.append(h := a[:, t] * h + b[:, t])
    return np.stack(states, 1)


def _stencil(steps: int, u: Any, v: Any) -> None:
    for _ in range(steps):
        v[1:-1, 1:-1] = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 4
        u[1:-1, 1:-1] = (v[2:, 1:-1] + v[:-2, 1:-1] + v[1:-1, 2:] + v[1:-1, :-2]) / 4


def loops_over_time() -> Iterator[Cost]:
    grid = spec((1000, 1000), "float32")
    for steps in (STEPS * scale for scale in SCALES):
        rows = spec((64, steps), "float32")
        for name, fn, *args in (
            ("a recurrence, stacked", _recurrence, rows, rows),
            ("a stencil on 1,000 x 1,000", _stencil, steps, grid, grid),
        ):
            work = partial(compile, fn, *args, target="cuda")
            cost = _cost(f"compile {steps} steps of {name}", work, repeats=1)
            source = work().source
            kernels, lines = source.count("__global__"), len(source.splitlines())
            size = f"{counted(kernels, 'kernel')} in {counted(lines, 'line')}"
            yield replace(cost, what=f"{cost.what}: {size}")


def simulating() -> Iterator[Cost]:
    for method, options, (first, *rest) in SIMULATIONS:
        for scale in SCALES:
            x = np.random.default_rng(0).random((first * scale, *rest), dtype=np.float32)
            prog = compile(lambda x: x.cumsum(-1), x, target="cuda")
            what = f"{method} a scan of float32{list(x.shape)} in the simulator"
            yield _cost(what, partial(getattr(prog, method), x, **options), REPEATS)


MEASUREMENTS = (long_programs, loops_over_time, simulating)
