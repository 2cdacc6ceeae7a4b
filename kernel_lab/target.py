"""What the compiler knows about the machine that it compiles for."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Literal

from kernel_lab.errors import Error, unknown
from kernel_lab.support.integers import ceil_div, round_up

WARP_SIZE = 32
VECTOR_BYTES = 16
SECTOR_BYTES = 32
BANKS = 32
BANK_BYTES = 4


@dataclass(frozen=True)
class Multiprocessor:
    """What the blocks that are resident on one core of an NVIDIA GPU share out."""

    warps: int
    blocks: int
    shared_bytes: int
    reserved_bytes: int
    """The shared memory that the driver takes for each block."""
    shared_granule: int
    instructions_a_byte: float
    """The instructions that the device can issue while its memory moves one byte."""


@dataclass(frozen=True)
class Target:
    """A description of a device. Compiling needs only this, never the device itself."""

    name: str
    kind: Literal["cuda", "webgpu"]
    cores: int
    """Multiprocessors, or whatever else runs one block independently of the others."""
    max_threads: int
    max_shared_bytes: int
    max_buffers: int
    max_grid_side: int
    software: bool = False
    """A CPU that plays GPU: barriers are dear there, and caches hide strided accesses."""
    multiprocessor: Multiprocessor | None = None
    max_binding_bytes: int = 2**63

    def __str__(self) -> str:
        return self.name

    @property
    def arch(self) -> str:
        return self.name.partition(":")[2]

    @property
    def has_warps(self) -> bool:
        """Whether lanes form warps of 32, which have shuffles. WebGPU promises none."""
        return self.kind == "cuda"

    @property
    def blocks_may_wait(self) -> bool:
        """Whether a block that has started goes on while another waits for it."""
        return self.kind == "cuda"

    @property
    def widest_atomic(self) -> str:
        return "uint64" if self.kind == "cuda" else "uint32"

    @property
    def can_alias(self) -> bool:
        """Whether the same shared bytes may be used as different dtypes."""
        return self.kind == "cuda"

    @property
    def reassociates(self) -> bool:
        """Whether its compiler may regroup floats, and not only fuse a product into a sum."""
        return self.kind == "webgpu"

    @property
    def divides_exactly(self) -> bool:
        """Whether `/` rounds correctly, which takes many instructions. WGSL's need not."""
        return self.kind == "cuda"

    @property
    def capability(self) -> int:
        """Such as 90 for sm_90. Other kinds of device have 0."""
        return int(self.arch.removeprefix("sm_")) if self.kind == "cuda" else 0

    @property
    def has_tensor_cores(self) -> bool:
        """Whether it has `mma.sync` of the shape m16n8k16, with `ldmatrix` and `cp.async`."""
        return self.capability >= 80

    @property
    def max_cluster(self) -> int:
        """The blocks that can read each other's shared memory. Larger clusters are not portable."""
        return 8 if self.capability >= 90 else 1

    @property
    def packs(self) -> bool:
        """Whether arrays beyond `max_buffers` can share a binding."""
        return self.kind == "webgpu"

    def parts(self, length: int | None, itemsize: int) -> int:
        """The bindings that an array takes. A length that is not static counts for one."""
        size = (length or 1) * (itemsize if itemsize == 2 else self.stored_size(itemsize))
        return ceil_div(size, self.max_binding_bytes)

    def has_shuffles(self, threads: int) -> bool:
        """Whether such a block can shuffle. A partial warp has lanes that cannot be read."""
        return self.has_warps and threads % WARP_SIZE == 0

    def shared_size(self, length: int, itemsize: int) -> int:
        """The bytes that a shared buffer counts for. WebGPU rounds each up to a whole vector."""
        size = length * self.stored_size(itemsize)
        return round_up(size, VECTOR_BYTES) if self.kind == "webgpu" else size

    def stored_size(self, itemsize: int) -> int:
        """The bytes of an element that is not packed. WGSL has nothing narrower than a word."""
        return max(itemsize, 4) if self.kind == "webgpu" else itemsize


# Compute capability: a typical card's multiprocessors, each one's warps, blocks and shared KiB,
# and from the card's data sheet its GHz and its memory's GB/s.
_CUDA = {
    75: (40, 32, 16, 64, 1.59, 320),  # T4
    80: (108, 64, 32, 164, 1.41, 2039),  # A100
    86: (82, 48, 16, 100, 1.70, 936),  # RTX 3090
    87: (16, 48, 16, 164, 1.30, 205),  # Jetson AGX Orin
    89: (128, 48, 24, 100, 2.52, 1008),  # RTX 4090
    90: (132, 64, 32, 228, 1.75, 3350),  # H100
    100: (148, 64, 32, 228, 1.97, 8000),  # B200
    103: (148, 64, 32, 228, 1.97, 8000),  # B300
    110: (20, 48, 24, 228, 1.57, 273),  # Jetson Thor
    120: (170, 48, 24, 100, 2.41, 1792),  # RTX 5090
    121: (48, 48, 24, 100, 2.42, 273),  # DGX Spark
}
_ISSUED_A_CLOCK = 4 * WARP_SIZE
_COPY_SHARE = 0.9
"""What a copy reaches of a data sheet's bandwidth."""

WEBGPU = Target("webgpu", "webgpu", 32, 256, 16 * 1024, 8, 65_535, max_binding_bytes=2**27)
SOFTWARE_WEBGPU = replace(WEBGPU, name="webgpu:software", cores=4, software=True)


def cuda(capability: int = 90) -> Target:
    if capability < min(_CUDA):
        raise Error(f"sm_{capability} is too old. CUDA targets start at 'cuda:sm_{min(_CUDA)}'.")
    # An architecture that is not listed gets limits that every one since sm_80 meets.
    cores, warps, blocks, shared_kib, clock, bandwidth = _CUDA.get(capability, _CUDA[86])
    reserved, granule = (1024, 128) if capability >= 80 else (0, 256)
    budget = cores * _ISSUED_A_CLOCK * clock / (bandwidth * _COPY_SHARE)
    sm = Multiprocessor(warps, blocks, shared_kib * 1024, reserved, granule, budget)
    name, max_shared_bytes = f"cuda:sm_{capability}", sm.shared_bytes - reserved
    return Target(name, "cuda", cores, 1024, max_shared_bytes, 256, 2**31 - 1, multiprocessor=sm)


def named(name: object) -> Target:
    """The description that a name stands for when no device is asked."""
    described = {"cuda": cuda(), "webgpu": WEBGPU, "webgpu:gpu": WEBGPU}
    described[SOFTWARE_WEBGPU.name] = SOFTWARE_WEBGPU
    if isinstance(name, str):
        if name in described:
            return described[name]
        if match := re.fullmatch(r"cuda:sm_(\d{2,3})", name):
            return cuda(int(match[1]))
    raise unknown("target", name, [*described, "cuda:sm_75", "cuda:sm_90"])
