"""How often to repeat a measurement, and what to report of it."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

SECONDS = 0.3
"""Roughly how long the repeats of one measurement take, unless there would be too few or many."""
MIN_REPEATS, MAX_REPEATS = 9, 200


class Timing(NamedTuple):
    median: float
    """In seconds."""
    spread: float
    """The distance between the quartiles, in seconds."""
    device: str

    def __str__(self) -> str:
        return f"{self.median * 1e3:.4g} ms (spread {self.spread * 1e3:.2g} ms) on {self.device}"


def measure(repeat: Callable[[int], list[float]], device: str) -> Timing:
    """`repeat(n)` runs the work n times, and gives the device's seconds for each."""
    repeat(1)  # Drivers compile, and pages are touched, on the first run.
    start = time.perf_counter()
    repeat(2)
    affordable = int(2 * SECONDS / max(time.perf_counter() - start, 1e-6))
    samples = repeat(min(max(affordable, MIN_REPEATS), MAX_REPEATS))
    low, median, high = np.percentile(samples, [25, 50, 75])
    return Timing(float(median), float(high - low), device)
