"""A GPU kernel compiler that you step through in a notebook."""

from kernel_lab import ir
from kernel_lab.bench import Results, compare, tune
from kernel_lab.driver.compile import compile
from kernel_lab.driver.for_torch import for_torch
from kernel_lab.driver.jit import jit
from kernel_lab.driver.program import Program
from kernel_lab.driver.stage import PassError
from kernel_lab.errors import Error
from kernel_lab.frontend.specs import spec
from kernel_lab.frontend.text import parse
from kernel_lab.frontend.tracing.associative import reduce, scan
from kernel_lab.frontend.tracing.indexing import materialize
from kernel_lab.frontend.tracing.loops import loop
from kernel_lab.passes.pipeline import Pipeline
from kernel_lab.runtime import devices, synchronize
from kernel_lab.views.difference import diff
from kernel_lab.workbench import explore

__all__ = [
    "Error",
    "PassError",
    "Pipeline",
    "Program",
    "Results",
    "compare",
    "compile",
    "devices",
    "diff",
    "explore",
    "for_torch",
    "ir",
    "jit",
    "loop",
    "materialize",
    "parse",
    "reduce",
    "scan",
    "spec",
    "synchronize",
    "tune",
]
