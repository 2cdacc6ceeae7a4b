"""Times a WebGPU compute pass: by the adapter's timestamps, or else by the host's clock."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from kernel_lab.runtime.timing import HostTiming, Timing, measure
from kernel_lab.runtime.webgpu_memory import Memory


def time_pass(gpu: Any, memory: Memory, submit: Callable[[Any], None], device: str) -> Timing:
    """`submit(timestamp_writes)` queues the pass. One measurement never mixes the two clocks."""
    if "timestamp-query" in gpu.features:
        stamps = gpu.create_query_set(type="timestamp", count=2)
        ticks = memory.create(16, "QUERY_RESOLVE|COPY_SRC")
        writes = {"beginning_of_pass_write_index": 0, "end_of_pass_write_index": 1}
        spans: list[tuple[int, int]] = []

        def stamped() -> float:
            # Timestamps go on the pass that does the work, since Metal stamps an empty pass with 0.
            submit({"query_set": stamps, **writes})
            gpu.queue.on_submitted_work_done_sync()
            encoder = gpu.create_command_encoder()
            encoder.resolve_query_set(stamps, 0, 2, ticks, 0)
            gpu.queue.submit([encoder.finish()])
            first, last = gpu.queue.read_buffer(ticks).cast("Q")
            spans.append((first, last))
            return float(last - first) * _tick_seconds(gpu.queue)

        timing = measure(lambda count: [stamped() for _ in range(count)], device)
        if all(0 < first < last for first, last in spans):
            return timing

    def waited() -> float:
        start = time.perf_counter()
        submit(None)
        gpu.queue.on_submitted_work_done_sync()
        return time.perf_counter() - start

    return HostTiming(*measure(lambda count: [waited() for _ in range(count)], device))


def _tick_seconds(queue: Any) -> float:
    # wgpu 0.33 has no wrapper for this call, and a tick is not a nanosecond on every GPU.
    from wgpu.backends.wgpu_native._ffi import lib

    return float(lib.wgpuQueueGetTimestampPeriod(queue._internal)) * 1e-9
