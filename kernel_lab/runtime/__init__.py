"""Runs emitted kernels: CUDA through CuPy, and WGSL through wgpu. Both load on first use."""

from __future__ import annotations

from collections.abc import Iterable

from kernel_lab.errors import Error, unknown
from kernel_lab.runtime import cuda, webgpu
from kernel_lab.runtime.cuda import array_module, synchronize
from kernel_lab.runtime.cuda_resources import Resources, assembly_of, occupancy_of, resources
from kernel_lab.runtime.device import Device, Executable
from kernel_lab.runtime.timing import HostTiming, Timing
from kernel_lab.target import Target, named

_BACK_ENDS = {"cuda": cuda, "webgpu": webgpu}


def devices() -> list[Device]:
    """The devices that kernels can run on: CuPy's current GPU, and wgpu's best adapter."""
    return [device for kind in _BACK_ENDS if (device := _find(kind))]


def choose_target(name: str | None, dtypes: Iterable[str] = ()) -> Target:
    """The description to compile for. A plain "cuda" or "webgpu" describes the device at hand."""
    if name is None:
        if gpu := cuda.find():
            return gpu.target
        adapter = webgpu.find()
        is_fit = adapter and not adapter.software and adapter.has_dtypes(dtypes)
        return adapter.target if adapter and is_fit else named("cuda")
    described = named(name)
    device = _find(name) if name in _BACK_ENDS else None
    return device.target if device else described


def best_device() -> Device | None:
    """An NVIDIA GPU, else another GPU, else a software adapter, else `None`."""
    return min(devices(), key=lambda d: (d.software, d.kind != "cuda"), default=None)


def default_device(target: Target) -> Device | None:
    return _find(target.kind)


def require_device(kind: str, way_out: str = "") -> Device:
    if kind not in _BACK_ENDS:
        raise unknown("device", kind, [*_BACK_ENDS, "sim"])
    if device := _find(kind):
        return device
    raise Error(f"{_BACK_ENDS[kind].why_missing()} {way_out}".strip())


def _find(kind: str) -> Device | None:
    return cuda.find() if kind == "cuda" else webgpu.find()
