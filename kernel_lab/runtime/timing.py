"""How often to repeat a measurement, and what to report of it."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from kernel_lab.support.scopes import setting

SECONDS = 0.3
"""Roughly how long the repeats of one measurement take, unless there would be too few or many."""
MIN_REPEATS, MAX_REPEATS = 9, 200
MAX_SECONDS = 2.0
"""Slow work is repeated only as often as fits in this time, and at least once."""
_hopeless = ContextVar("hopeless", default=math.inf)


class Timing(NamedTuple):
    median: float
    """In seconds."""
    spread: float
    """The distance between the quartiles, in seconds."""
    device: str

    def __str__(self) -> str:
        return f"{self.median * 1e3:.4g} ms (spread {self.spread * 1e3:.2g} ms) on {self.device}"


class HostTiming(Timing):
    """Taken by the host's clock, because the device gave no timestamps."""

    caveat = "by the host's clock, which includes the cost of a submission"

    def __str__(self) -> str:
        return f"{super().__str__()}, {self.caveat}"


def giving_up_above(seconds: float) -> AbstractContextManager[None]:
    """Stop timing anything slower. A search needs no exact time of what is far behind its best."""
    return setting(_hopeless, seconds)


def measure(repeat: Callable[[int], list[float]], device: str) -> Timing:
    """`repeat(n)` runs the work n times, and gives the device's seconds for each."""
    repeat(1)  # Drivers compile, and pages are touched, on the first run.
    start = time.perf_counter()
    samples = repeat(1)
    each = max(time.perf_counter() - start, 1e-6)
    if samples[0] > _hopeless.get() and min(samples := samples + repeat(1)) > _hopeless.get():
        return Timing(min(samples), max(samples) - min(samples), device)
    count = min(max(int(SECONDS / each), MIN_REPEATS), MAX_REPEATS, int(MAX_SECONDS / each))
    low, median, high = np.percentile(repeat(count) if count > 1 else samples, [25, 50, 75])
    return Timing(float(median), float(high - low), device)
