"""Runs either IR with NumPy. The checker and the profiler observe such runs."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing
from typing import Any

from kernel_lab.ir.dtypes import Array
from kernel_lab.ir.graph import Graph
from kernel_lab.ir.kernel import Module
from kernel_lab.simulator.check.checker import check
from kernel_lab.simulator.check.watches import find_races
from kernel_lab.simulator.console import Console
from kernel_lab.simulator.findings import Finding, Report
from kernel_lab.simulator.graphs import GraphRun
from kernel_lab.simulator.launches import Simulation
from kernel_lab.simulator.profiler import Profile, Site, profile
from kernel_lab.simulator.progress import Progress
from kernel_lab.simulator.trace import record
from kernel_lab.simulator.trace.trace import Trace
from kernel_lab.target import Target


def run(
    ir: Graph | Module, arrays: Mapping[str, Array], scalars: Mapping[str, Any], target: Target
) -> tuple[Array, ...]:
    """A graph's results, or the arrays that a module writes. `arrays` is left as it is."""
    # What was printed before a fault is shown too, as it may explain the fault.
    with closing(Console()) as console, Progress(f"Simulating {ir.name}") as progress:
        if isinstance(ir, Graph):
            return GraphRun(ir, arrays, scalars).run(progress)
        return Simulation(ir, arrays, scalars, target).run(progress, console)
