"""Catches the two ways in which an adapter leaves work undone and reports nothing.

Metal may skip a dispatch whose workgroup is too large for the compiled pipeline. Mesa's software
adapters end a thread's loops after a number of trips. A launch that is at risk runs with a few more
lines at the end of its kernel, which report to a buffer of their own.
"""

from __future__ import annotations

from collections.abc import Sequence

from kernel_lab.codegen.wgsl.printer import WgslPrinter
from kernel_lab.errors import Error
from kernel_lab.ir import kernel as k
from kernel_lab.ir.listing import Line
from kernel_lab.runtime.loop_limit import too_many_trips
from kernel_lab.target import Target

_RAN, _CUT_SHORT = 0, 1


class ProbedPrinter(WgslPrinter):
    def __init__(self, module: k.Module, target: Target, limits_loops: bool) -> None:
        super().__init__(module, target)
        self._probe, self._limits_loops = self.names.fresh("probe"), limits_loops
        binding = f"@group(1) @binding(0) var<storage, read_write> {self._probe}: array<u32>;"
        self.lines.append(Line(binding))

    def epilogue(self) -> None:
        is_first = f"({self._lane} | {self._group}.x | {self._group}.y) == 0u"
        self.draft.add(f"if {is_first} {{ {self._probe}[{_RAN}] = 1u; }}")
        if self._limits_loops:
            # Past the limit, a loop of a few trips makes only the first.
            trips, wanted = self.names.local("trips"), f"arrayLength(&{self._probe})"
            self.draft.add(f"var {trips} = 0u;")
            self.draft.add(f"loop {{ {trips}++; continuing {{ break if {trips} >= {wanted}; }} }}")
            self.draft.add(f"if {trips} < {wanted} {{ {self._probe}[{_CUT_SHORT}] = 1u; }}")


def check_report(words: Sequence[int], grid: k.Grid, device: str) -> None:
    if words[_CUT_SHORT]:
        raise too_many_trips(grid, "needed more")
    if not words[_RAN]:
        raise Error(
            f"{device} skipped a launch of blocks of {grid.threads:,} threads. That happens when "
            "their registers do not fit. Use fewer threads in T.grid, or smaller tiles.",
            grid.origin,
        )
