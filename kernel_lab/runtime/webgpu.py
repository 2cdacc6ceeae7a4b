"""Finds a WebGPU adapter through wgpu, and says what it can do."""

from __future__ import annotations

import functools
import importlib.util
import logging
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from kernel_lab.ir.kernel import Module
from kernel_lab.runtime.device import Device, Executable
from kernel_lab.runtime.webgpu_executable import FEATURES, WebGpuExecutable
from kernel_lab.runtime.webgpu_memory import Resident
from kernel_lab.target import SOFTWARE_WEBGPU, WEBGPU, Target

_FEATURE_OF = {"int64": "shader-int64", "uint64": "shader-int64", "float64": "shader-f64"}


@dataclass(frozen=True, eq=False)
class WebGpuDevice(Device):
    adapter: Any = field(repr=False)

    @functools.cached_property
    def handle(self) -> Any:
        """wgpu's device. It gets the adapter's own limits, and features only if it asks."""
        wanted = [name for name in (*FEATURES, "timestamp-query") if name in self.adapter.features]
        with _quietly():
            return self.adapter.request_device_sync(required_features=wanted)

    def has_dtypes(self, dtypes: Iterable[str]) -> bool:
        return {_FEATURE_OF[d] for d in dtypes if d in _FEATURE_OF} <= set(self.adapter.features)

    def resident(self, array: Any) -> Resident:
        return Resident(array)

    def _load(self, module: Module, target: Target, defers_checks: bool) -> Executable:
        return WebGpuExecutable(self, self.handle, module, target)


@functools.cache
def find() -> WebGpuDevice | None:
    # Importing Triton is a segfault once Mesa has loaded its LLVM, and PyTorch may import it later.
    with suppress(Exception):
        importlib.import_module("triton")
    try:
        import wgpu

        with _quietly():
            adapter = wgpu.gpu.request_adapter_sync(power_preference="high-performance")
    except (ImportError, OSError, RuntimeError):
        return None
    if adapter is None:
        return None
    info, limits = adapter.info, adapter.limits
    target = replace(
        SOFTWARE_WEBGPU if info["adapter_type"] == "CPU" else WEBGPU,
        max_threads=limits["max-compute-invocations-per-workgroup"],
        max_shared_bytes=limits["max-compute-workgroup-storage-size"],
        max_buffers=limits["max-storage-buffers-per-shader-stage"] - 1,  # Reports take one.
    )
    driver = f"{info['backend_type']} {info['description']}".strip()
    return WebGpuDevice(info["device"], driver, target, adapter)


def why_missing() -> str:
    if importlib.util.find_spec("wgpu") is None:
        return "There is no WebGPU device, because wgpu is missing: pip install wgpu."
    if sys.platform == "linux":
        return (
            "There is no WebGPU device. Install your GPU's Vulkan driver, or a software adapter: "
            "sudo apt install mesa-vulkan-drivers."
        )
    return "There is no WebGPU device. Update your graphics driver."


@contextmanager
def _quietly() -> Iterator[None]:
    """Without a desktop, Mesa and wgpu print errors about windows that nobody asked for."""
    logger = logging.getLogger("wgpu")
    level, is_unset = logger.level, "XDG_RUNTIME_DIR" not in os.environ
    logger.setLevel(logging.CRITICAL)
    os.environ.setdefault("XDG_RUNTIME_DIR", tempfile.gettempdir())
    try:
        yield
    finally:
        logger.setLevel(level)
        if is_unset:
            del os.environ["XDG_RUNTIME_DIR"]
