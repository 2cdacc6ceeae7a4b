"""Prints fully lowered kernel IR as CUDA C++ or WGSL, one kernel for each grid."""

from __future__ import annotations

from kernel_lab.codegen.cuda.printer import CudaPrinter
from kernel_lab.codegen.source import Source
from kernel_lab.codegen.wgsl.printer import WgslPrinter
from kernel_lab.ir.kernel import Module
from kernel_lab.target import Target


def emit(module: Module, target: Target) -> Source:
    printer = CudaPrinter if target.kind == "cuda" else WgslPrinter
    return printer(module, target).source()
