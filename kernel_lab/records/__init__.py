"""What a benchmark finds out. These are also the records of a results file, field for field."""

from __future__ import annotations

import os
import platform
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from kernel_lab import runtime
from kernel_lab.driver.program import Program
from kernel_lab.records.storage import OPTIONAL, Record
from kernel_lab.support.installation import installed_version

# The upper bounds are far beyond any measurement, and keep a ratio of two numbers finite.
Count = Annotated[int, Meta(ge=0, le=2**62)]
Amount = Annotated[float, Meta(ge=0, le=1e30)]
Role = Literal["kernel", "strategy", "library", "baseline", "copy"]
LIBRARIES = ("kernel-lab", "numpy", "ml-dtypes", "wgpu", "cupy-cuda12x", "cupy-cuda13x", "torch")


@dataclass(frozen=True)
class Row(Record):
    """One contender on one case. What was not measured is `None`."""

    case: str
    arguments: str
    contender: str
    role: Role
    floor_bytes: Count
    status: Literal["ok", "wrong", "refused"] = "ok"
    note: str = ""
    size: Count | None = None
    """The value of the swept extent."""
    device: str | None = None
    median: Amount | None = None
    spread: Amount | None = None
    dram_bytes: Count | None = None
    """Counted by the simulator, as `launches` and `memsets` are."""
    launches: Count | None = None
    memsets: Count | None = field(default=None, metadata=OPTIONAL)
    settings: dict[str, Any] = field(default_factory=dict, hash=False, metadata=OPTIONAL)
    """The row's constants and options, if they were swept."""
    target: str = field(default="", metadata=OPTIONAL)
    is_disputed: bool = field(default=False, metadata=OPTIONAL)
    """Whether variants gave different answers, and nothing said which is right."""
    unwritten: Count = field(default=0, metadata=OPTIONAL)
    """The elements of its outputs that a tile kernel leaves as they were."""
    parent: Count | None = field(default=None, metadata=OPTIONAL)
    knob: str = field(default="", metadata=OPTIONAL)
    """The tuner came here by turning this knob, from the row at the position `parent`."""
    program: Program | None = field(default=None, compare=False, repr=False)
    """The program that was timed. A file holds none."""

    @property
    def bandwidth(self) -> float | None:
        """Floor bytes a second. Bytes that are moved beyond the floor do not count."""
        return self.floor_bytes / self.median if self.median else None

    @property
    def traffic(self) -> float | None:
        """The bytes moved, as a multiple of the floor."""
        if self.dram_bytes is None or not self.floor_bytes:
            return None
        return self.dram_bytes / self.floor_bytes


@dataclass(frozen=True)
class Counts(Record):
    """A CUDA program as the simulator counts it, and as NVRTC compiles it if that is installed."""

    case: str
    arguments: str
    target: str
    strategy: str
    launches: Count
    traffic: Amount
    coalescing: Amount
    bank_conflicts: Amount
    threads: Count
    load_bytes: Count | None = None
    """The widest global load in the machine code."""
    registers: Count | None = None
    spill_bytes: Count | None = None
    memsets: Count | None = field(default=None, metadata=OPTIONAL)
    occupancy: Amount | None = field(default=None, metadata=OPTIONAL)
    """This and the next two describe the kernel with the most registers."""
    resident_bytes: Count | None = field(default=None, metadata=OPTIONAL)
    limited_by: str | None = field(default=None, metadata=OPTIONAL)
    barriers: Count | None = field(default=None, metadata=OPTIONAL)


@dataclass(frozen=True)
class Cost(Record):
    """Time that the host spends in kernel_lab itself."""

    what: str
    seconds: Amount
    peak_bytes: Count | None = field(default=None, metadata=OPTIONAL)
    """The most memory that Python and NumPy had allocated for it."""


@dataclass(frozen=True)
class Failure(Record):
    """A step of the suite that raised, crashed or hung."""

    step: str
    cause: str


@dataclass(frozen=True)
class Device(Record):
    name: str
    kind: str
    software: bool
    driver: str

    @staticmethod
    def of(device: runtime.Device) -> Device:
        return Device(device.name, device.kind, device.software, device.driver)


@dataclass(frozen=True)
class Machine(Record):
    """Where and when something was measured."""

    date: str
    host: str
    device: Device | None
    libraries: dict[str, str]

    @staticmethod
    def here(device: Device | None) -> Machine:
        host = f"{_processor()}, {os.cpu_count()} cores, {platform.system()}"
        libraries = {"python": platform.python_version()}
        libraries |= {name: found for name in LIBRARIES if (found := installed_version(name))}
        return Machine(datetime.now(UTC).date().isoformat(), host, device, libraries)


@dataclass(frozen=True)
class Run(Record):
    """A whole results file."""

    machine: Machine
    sweep: str = ""
    """The name of the extent that was swept, if one was."""
    rows: tuple[Row, ...] = ()
    counts: tuple[Counts, ...] = ()
    costs: tuple[Cost, ...] = ()
    failures: tuple[Failure, ...] = field(default=(), metadata=OPTIONAL)
    pending: tuple[str, ...] = field(default=(), metadata=OPTIONAL)
    """The steps that the run had yet to take when it was stopped."""
    plan: str = field(default="", metadata=OPTIONAL)
    """A digest of what it measures, and with what."""
    subject: str = field(default="", metadata=OPTIONAL)
    """The name of the function that was compared, if there was one."""


def with_notes(row: Row, *notes: str) -> Row:
    """`row`, with these after its own note. Empty ones are left out."""
    return replace(row, note="; ".join(filter(None, [row.note, *notes])))


def _processor() -> str:
    # On Linux, `platform` knows only the architecture.
    description = Path("/proc/cpuinfo")
    for line in description.read_text().splitlines() if description.exists() else ():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
