"""The failed assertions of calls that nobody waited for.

Their kernels report into pinned host memory, which a GPU can write at the host's own addresses. So
a look costs no wait and no copy, and also finds the failures of a CUDA graph's replays.
"""

from __future__ import annotations

import ctypes
import threading
from typing import Any

import numpy as np

from kernel_lab.codegen.assertions import Assertion, Report
from kernel_lab.errors import Error
from kernel_lab.ir.dtypes import Array

MAX_ASSERTIONS = 1 << 18
"""For all programs together. Programs with the same assertions share their words."""


class _Board:
    """The words that kernels flag. They are never freed, since a graph may still write to them."""

    def __init__(self) -> None:
        self.starts: dict[tuple[Assertion, ...], int] = {}
        self.memory: Array = np.zeros(0, np.uint32)
        self.words = self.memory
        """The words that are in use."""
        self.gpus: set[int] = set()
        self.lock = threading.Lock()


_board = _Board()


def _pinned(runtime: Any) -> Array:
    flags = runtime.hostAllocPortable | runtime.hostAllocMapped
    address = runtime.hostAlloc(4 * MAX_ASSERTIONS, flags)
    words = np.ctypeslib.as_array((ctypes.c_uint32 * MAX_ASSERTIONS).from_address(address))
    words.fill(0)
    return words


def reserve(cupy: Any, report: Report) -> np.uint64:
    """The address of a report's words, for a kernel on the current GPU."""
    runtime = cupy.cuda.runtime
    with _board.lock:
        memory = _board.memory = _board.memory if _board.starts else _pinned(runtime)
        if report.assertions not in _board.starts:
            start = len(_board.words)
            if (end := start + len(report.assertions)) > MAX_ASSERTIONS:
                raise Error(f"One process may load at most {MAX_ASSERTIONS:,} assertions.")
            _board.starts[report.assertions], _board.words = start, memory[:end]
        _board.gpus.add(runtime.getDevice())
        return np.uint64(memory[_board.starts[report.assertions] :].ctypes.data)


def wait(cupy: Any) -> None:
    """Wait for the current GPU, and for every GPU that may have something to report."""
    for number in {cupy.cuda.runtime.getDevice(), *_board.gpus}:
        cupy.cuda.Device(number).synchronize()


def raise_any(cupy: Any) -> None:
    """Raise the failure of one program, and forget it."""
    if not (_board.starts and np.count_nonzero(_board.words)):
        return
    wait(cupy)  # A kernel that is still running would report the same failure again.
    with _board.lock:
        for assertions, start in _board.starts.items():
            words = _board.words[start : start + len(assertions)]
            if words.any():
                failure = assertions[words.argmax()].failure()
                words.fill(0)
                failure.cause = f"An earlier call on the GPU failed. {failure.cause}"
                raise failure
