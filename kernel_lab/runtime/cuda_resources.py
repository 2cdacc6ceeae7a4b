"""What NVIDIA's compiler makes of the emitted CUDA. This needs its wheels, and no GPU."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from kernel_lab.analysis.occupancy import Occupancy, input_bytes, occupancy
from kernel_lab.codegen import emit
from kernel_lab.codegen.cuda.printer import aligned
from kernel_lab.errors import Error
from kernel_lab.ir.expr import static
from kernel_lab.ir.kernel import Module
from kernel_lab.ir.traversal import grids
from kernel_lab.runtime import nvrtc
from kernel_lab.target import Target


@dataclass(frozen=True)
class Resources:
    """What one kernel takes of a multiprocessor."""

    name: str
    registers: int
    """For each thread."""
    spill_bytes: int
    """Of a thread's local memory: spilled registers, and arrays that could not stay in any."""
    shared_bytes: int
    """For each block, leaving out any whose size depends on the call."""
    threads: int
    """Of one block."""
    blocks_per_sm: int
    """The blocks that a multiprocessor holds at once."""
    ptx: str = field(repr=False)
    _cubin: bytes = field(repr=False)
    _occupancy: Occupancy = field(repr=False)

    @property
    def sass(self) -> str:
        """The machine code."""
        sections = re.split(r"(?m)^(?=//-+ \.text\.)", nvrtc.disassembled(self._cubin))
        own = next(text for text in sections if re.match(rf"//-+ \.text\.{self.name} ", text))
        return own.partition("\n//---")[0].strip() + "\n"


def occupancy_of(kernel: Resources) -> Occupancy:
    """For the views and the benchmarks, so that `Resources` needs no more public names."""
    return kernel._occupancy


def resources(module: Module, target: Target) -> list[Resources]:
    if target.kind != "cuda":
        raise Error("Only CUDA kernels report their resources. Compile with target='cuda'.")
    source = emit(module, target)
    log, ptx, cubin = nvrtc.compiled(source.text, target.arch)
    found = []
    for kernel, grid in zip(source.kernels, grids(module), strict=True):
        report = log.partition(f"Compiling entry function '{kernel.name}'")[2]
        report = report.partition("Compiling entry function")[0]
        shared = _figure(r"(\d+) bytes smem", report)
        shared += sum(aligned((static(b.length) or 0) * b.itemsize) for b in kernel.dynamic)
        registers = _figure(r"Used (\d+) registers", report)
        local = _figure(r"(\d+) bytes stack frame", report)
        entry = _entry(ptx, kernel.name)
        held = occupancy(grid.threads, registers, shared, input_bytes(grid), target)
        figures = registers, local, shared, grid.threads, held.blocks
        found.append(Resources(kernel.name, *figures, entry, cubin, held))
    return found


def _figure(pattern: str, report: str) -> int:
    match = re.search(pattern, report)
    return int(match[1]) if match else 0


def _entry(ptx: str, name: str) -> str:
    """The module's PTX without the other kernels."""
    ptx = re.sub(r"(?m)^\t// \.globl\t.*\n", "", ptx)
    return re.sub(rf"(?ms)^\.visible \.entry (?!{name}\().*?^}}\n", "", ptx)
