"""Whether arrays share memory, decided on the host from their addresses, shapes and strides.

CuPy's own tests will not do: one misses arrays that came through DLPack, and the other sorts an
address for each element, and waits for the GPU.
"""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np

MAX_WORK = 100_000
"""The exact problem is NP-complete. Strides that take more steps than this count as overlap."""


def exists(a: Any, b: Any) -> bool:
    """Whether two NumPy or CuPy arrays overlap. Host and devices have one address space."""
    if not (hasattr(b, "strides") and isinstance(a, np.ndarray) == isinstance(b, np.ndarray)):
        return False
    if not isinstance(a, np.ndarray):
        if a.flags.c_contiguous and b.flags.c_contiguous:
            first, second = a.data.ptr, b.data.ptr
            return bool(max(first, second) < min(first + a.nbytes, second + b.nbytes))
        a, b = _at_its_address(a), _at_its_address(b)
    try:
        return np.shares_memory(a, b, max_work=MAX_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _at_its_address(array: Any) -> Any:
    """A NumPy array that points into the GPU's memory, and so must never be read."""
    layout = {"shape": array.shape, "strides": array.strides, "typestr": f"|V{array.itemsize}"}
    interface = {"version": 3, "data": (array.data.ptr, True), **layout}
    return np.asarray(SimpleNamespace(__array_interface__=interface)) if array.size else np.empty(0)


def repeats_elements(array: Any) -> bool:
    """Whether it is a broadcast, such as PyTorch's `expand` gives."""
    axes = zip(array.shape, array.strides, strict=True)
    return bool(array.size) and any(extent > 1 and not stride for extent, stride in axes)
