"""The parts of NVIDIA's toolkit that come as wheels."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import shutil
from pathlib import Path
from typing import Any

from kernel_lab.support.installation import installed_version


def program(name: str) -> str | None:
    """The path of a tool such as nvdisasm, from a wheel or else from PATH."""
    folders = [*map(str, _in_wheels("*/bin")), None]
    return next(filter(None, (shutil.which(name, path=folder) for folder in folders)), None)


@functools.cache
def prefer_cupys_nvrtc() -> None:
    """Preload NVRTC 12, or CuPy 12x may pick NVRTC 13, whose code a CUDA 12 driver cannot load.

    `uv run` leaves the packages of another extra in place. A library that is loaded already wins.
    """
    if installed_version("cupy-cuda12x"):
        for pattern in ("cuda_nvrtc/lib/libnvrtc.so.12", "cuda_nvrtc/bin/nvrtc64_120_0.dll"):
            for library in _in_wheels(pattern):
                ctypes.CDLL(str(library))


def _in_wheels(pattern: str) -> list[Path]:
    wheels: Any = importlib.util.find_spec("nvidia")
    roots = wheels.submodule_search_locations if wheels else ()
    return [path for root in roots for path in Path(root).glob(pattern)]
