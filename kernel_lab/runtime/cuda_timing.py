"""Times work on an NVIDIA GPU by events, with its data in DRAM and not in the L2 cache."""

from __future__ import annotations

from collections.abc import Callable
from itertools import cycle, pairwise
from typing import Any

from kernel_lab.runtime.timing import Timing, measure
from kernel_lab.support.integers import ceil_div

MAX_BUFFER_SETS = 64
"""If this many copies of the buffers fit the cache, launch overhead dominates the time anyway."""


def time_on_gpu(
    cupy: Any, bind: Callable[[], Callable[[], object]], size: int, device: str
) -> Timing:
    """`bind()` gives a function that queues the work on buffers of its own, of `size` bytes.

    Repeats take turns among enough such sets to fill the cache twice over.
    """
    cuda, stream = cupy.cuda, cupy.cuda.get_current_stream()
    wanted = ceil_div(2 * cuda.Device().attributes["L2CacheSize"], max(size, 1))
    calls = [bind() for _ in range(min(wanted, MAX_BUFFER_SETS))]
    turns = cycle(enumerate(calls))
    # A result that was dropped at once would give its memory, still cached, to the next call.
    results: dict[int, object] = {}

    def enqueue() -> None:
        turn, call = next(turns)
        results.pop(turn, None)
        results[turn] = call()

    def repeat(count: int) -> list[float]:
        events = [cuda.Event() for _ in range(count + 1)]
        if count > 1:
            enqueue()  # This keeps the GPU busy while Python queues the first timed call.
        events[0].record(stream)
        for event in events[1:]:
            enqueue()
            event.record(stream)
        events[-1].synchronize()
        return [cuda.get_elapsed_time(*pair) / 1e3 for pair in pairwise(events)]

    return measure(repeat, device)
