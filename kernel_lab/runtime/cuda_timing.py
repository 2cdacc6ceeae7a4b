"""Times work on an NVIDIA GPU by events, with its data in DRAM and not in the L2 cache."""

from __future__ import annotations

import time
from collections.abc import Callable
from itertools import cycle, pairwise
from typing import Any

import numpy as np

from kernel_lab.runtime import nvrtc
from kernel_lab.runtime.device import Device
from kernel_lab.runtime.timing import Timing, measure
from kernel_lab.support.integers import ceil_div

MAX_BUFFER_SETS = 64
"""If this many copies of the buffers fit the cache, launch overhead dominates the time anyway."""
HEAD_START, MAX_HEAD_START_SECONDS = 3, 0.5
"""The GPU is kept busy for so many times as long as the host should need to queue the repeats."""

_BUSY = """
extern "C" __global__ void busy(unsigned long long nanoseconds) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < nanoseconds);
}
"""


def time_on_gpu(
    cupy: Any, bind: Callable[[], Callable[[], object]], size: int, device: Device
) -> Timing:
    """`bind()` gives a function that queues the work on buffers of its own, of `size` bytes.

    Repeats take turns among enough such sets to fill the cache twice over. They are all queued
    behind a busy kernel, or the time of a short one would be that between two calls in Python.
    """
    cuda, stream = cupy.cuda, cupy.cuda.get_current_stream()
    busy = nvrtc.loaded(cupy, _BUSY, device.target.arch).get_function("busy")
    wanted = ceil_div(2 * cuda.Device().attributes["L2CacheSize"], max(size, 1))
    calls = [bind() for _ in range(min(wanted, MAX_BUFFER_SETS))]
    turns = cycle(enumerate(calls))
    # A result that was dropped at once would give its memory, still cached, to the next call.
    results: dict[int, object] = {}
    seconds_to_queue = 0.0

    def repeat(count: int) -> list[float]:
        nonlocal seconds_to_queue
        events = [cuda.Event() for _ in range(count + 1)]
        if count > 1:
            head_start = min(HEAD_START * count * seconds_to_queue, MAX_HEAD_START_SECONDS)
            busy((1,), (1,), (np.uint64(head_start * 1e9),))
        start = time.perf_counter()
        events[0].record(stream)
        for event in events[1:]:
            turn, call = next(turns)
            results.pop(turn, None)
            results[turn] = call()
            event.record(stream)
        seconds_to_queue = (time.perf_counter() - start) / count
        events[-1].synchronize()
        return [cuda.get_elapsed_time(*pair) / 1e3 for pair in pairwise(events)]

    return measure(repeat, device.name)
