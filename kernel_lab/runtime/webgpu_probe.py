"""Catches the two ways in which an adapter leaves work undone and reports nothing.

Metal may skip a dispatch whose workgroup is too large for the compiled pipeline. Mesa's software
adapters end a thread's loops after a number of trips. A launch that is at risk runs with a few more
lines at the end of its kernel, which set two spare words of the assertions' report.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from kernel_lab.codegen.wgsl.printer import WgslPrinter
from kernel_lab.errors import Error
from kernel_lab.ir import kernel as k
from kernel_lab.runtime.loop_limit import too_many_trips
from kernel_lab.target import Target

_RAN, _CUT_SHORT = 0, 1


class ProbedPrinter(WgslPrinter):
    spare_words = 2

    def __init__(self, module: k.Module, target: Target, limits_loops: bool) -> None:
        super().__init__(module, target)
        # Whether the adapter has a binding left for the report is checked before each launch.
        self.target = replace(target, max_buffers=target.max_buffers + 1)
        self._limits_loops = limits_loops

    def epilogue(self) -> None:
        first_spare = len(self.report.assertions)
        with self.braces(f"if ({self._lane} | {self.group}.x | {self.group}.y) == 0u"):
            self.set_flag(first_spare + _RAN)
        if self._limits_loops:
            # Past the limit, a loop of a few trips makes only the first.
            trips = self.names.local("trips")
            wanted = f"arrayLength(&{self.places[self.report.buffer].name})"
            self.draft.add(f"var {trips} = 0u;")
            self.draft.add(f"loop {{ {trips}++; continuing {{ break if {trips} >= {wanted}; }} }}")
            with self.braces(f"if {trips} < {wanted}"):
                self.set_flag(first_spare + _CUT_SHORT)


def check_probe(words: Sequence[int], grid: k.Grid, device: str) -> None:
    """`words` are the report's spare ones."""
    if words[_CUT_SHORT]:
        raise too_many_trips(grid, "needed more")
    if not words[_RAN]:
        raise Error(
            f"{device} skipped a launch of blocks of {grid.threads:,} threads. That happens when "
            "their registers do not fit. Use fewer threads in T.grid, or smaller tiles.",
            grid.origin,
        )
