"""What NVIDIA's compiler makes of the emitted CUDA. This needs its wheels, and no GPU."""

from __future__ import annotations

import re
from collections.abc import Iterator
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
    """The registers of each thread."""
    spill_bytes: int
    """A thread's local memory: spilled registers, and arrays that could not stay in registers."""
    shared_bytes: int
    """A block's shared memory, leaving out any whose size depends on the call."""
    threads: int
    """The threads of one block."""
    blocks_per_sm: int
    """The blocks that a multiprocessor holds at once."""
    _ptx: str = field(repr=False)
    _cubin: bytes = field(repr=False)
    _occupancy: Occupancy = field(repr=False)

    @property
    def ptx(self) -> str:
        return _joined(assembly_of(self, "ptx"))

    @property
    def sass(self) -> str:
        """The machine code."""
        return _joined(assembly_of(self, "sass"))


Located = tuple[str, int]
"""A line of assembly, and the number of the line of CUDA that it came from, or 0."""


def _joined(lines: list[Located]) -> str:
    return "".join(f"{text}\n" for text, _ in lines)


def assembly_of(kernel: Resources, kind: str) -> list[Located]:
    """An instruction from an inlined function is credited to the kernel's line that calls it."""
    if kind == "ptx":
        return list(_ptx_lines(kernel._ptx))
    sections = re.split(r"(?m)^(?=//-+ \.text\.)", nvrtc.disassembled(kernel._cubin))
    own = next(text for text in sections if re.match(rf"//-+ \.text\.{kernel.name} ", text))
    return list(_sass_lines(own.partition("\n//---")[0].strip()))


def _ptx_lines(ptx: str) -> Iterator[Located]:
    outermost: dict[str, int] = {}
    number = 0
    for text in re.split(r"(?m)^\t\.file\t", ptx)[0].rstrip().splitlines():
        if found := re.match(r"\t\.loc\t(\d+ (\d+) \d+)(?:.*inlined_at (\d+ (\d+) \d+))?", text):
            place, line, call, calls_line = found.groups()
            number = outermost.get(call, int(calls_line)) if call else int(line)
            outermost[place] = number
        else:
            yield text, number if re.match(r"\t[@a-z]", text) else 0


def _sass_lines(sass: str) -> Iterator[Located]:
    """nvdisasm lists a chain of inlined calls from the innermost, so the last line counts."""
    number = 0
    for text in sass.splitlines():
        if found := re.match(r"\s*//## File .*line (\d+)", text):
            number = int(found[1])
        else:
            yield text, number if re.match(r"\s*/\*[0-9a-f]+\*/\s+(?!NOP)", text) else 0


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
