import itertools
import shutil
import subprocess

import numpy as np
import pytest
from helpers import needs_nvrtc

import kernel_lab as kl
from kernel_lab import runtime, target
from kernel_lab.analysis.occupancy import input_bytes, occupancy
from kernel_lab.bench import suite, tables, workloads
from kernel_lab.frontend.text import parse
from kernel_lab.ir.traversal import grids
from kernel_lab.views.stepper.parts import Parts

# From CUDA's programming guide: a multiprocessor's threads, and its KiB of shared memory.
GUIDE = {
    **dict.fromkeys([86, 89, 120, 121], (1536, 100)),
    **dict.fromkeys([90, 100, 103], (2048, 228)),
    **{75: (1024, 64), 80: (2048, 164), 87: (1536, 164), 110: (1536, 228)},
}
CALCULATOR = """
#include <cstdio>
#include <cuda_occupancy.h>
int main() {
    for (int cc, most, kib, threads, registers, shared;
         scanf("%d %d %d %d %d %d", &cc, &most, &kib, &threads, &registers, &shared) == 6;) {
        cudaOccDeviceProp sm;
        sm.computeMajor = cc / 10, sm.computeMinor = cc % 10, sm.warpSize = 32, sm.numSms = 1;
        sm.maxThreadsPerBlock = 1024, sm.maxThreadsPerMultiprocessor = most;
        sm.regsPerBlock = sm.regsPerMultiprocessor = 65536;
        sm.sharedMemPerBlock = 48 << 10, sm.sharedMemPerMultiprocessor = kib << 10;
        sm.reservedSharedMemPerBlock = cc >= 80 ? 1024 : 0;
        cudaOccFuncAttributes kernel;
        kernel.maxThreadsPerBlock = 1024, kernel.numRegs = registers;
        kernel.sharedSizeBytes = shared;
        cudaOccDeviceState state;
        cudaOccResult result;
        if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &sm, &kernel, &state, threads, 0)) {
            return 1;
        }
        printf("%d\\n", result.activeBlocksPerMultiprocessor);
    }
}
"""


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_resident_blocks_are_those_of_cudas_calculator(tmp_path):
    (tmp_path / "main.cpp").write_text(CALCULATOR)
    subprocess.run(["nvcc", "main.cpp", "-o", "main"], cwd=tmp_path, check=True)
    sizes = [1, 32, 96, 200, 288, 1024], [8, 33, 64, 100, 255], [0, 100, 3100, 9000, 48 << 10]
    cases = list(itertools.product(GUIDE, *sizes))
    lines = (" ".join(map(str, [cc, *GUIDE[cc], *rest])) for cc, *rest in cases)
    theirs = subprocess.check_output(tmp_path / "main", input="\n".join(lines), text=True)
    ours = [occupancy(*rest, 0, target.cuda(cc)).blocks for cc, *rest in cases]
    assert ours == list(map(int, theirs.split()))


@pytest.mark.parametrize(
    "threads, registers, shared_bytes, wanted",
    [
        (256, 64, 0, (4, 0.5, 400, "registers")),
        (256, 32, 100_000, (2, 0.25, 200, "shared memory")),
        (512, 16, 0, (4, 1, 400, "threads")),
        (32, 16, 0, (32, 0.5, 3200, "blocks")),
        (256, 32, 0, (8, 1, 800, "registers, threads")),
    ],
)
def test_what_limits_an_h100(threads, registers, shared_bytes, wanted):
    assert occupancy(threads, registers, shared_bytes, 100, target.cuda(90)) == wanted


@pytest.mark.parametrize(
    "lines, elements",
    [
        ("for u in T.unroll(3):|    y[t] = x[u * 64 + t]", 192),
        ("for u in T.unroll(3):|    if u * 64 + t < 150:|        y[t] = x[u * 64 + t]", 150),
        ("for i in range(3):|    y[t] = x[i * 64 + t]", 64),
        ("y[t] = x[t] if t < 5 else 0", 5),
        ("if b > 0:|    y[t] = x[t] + x[t + 1]|else:|    y[t] = x[t]", 128),
        ("y[t] = T.atomic_load(y[0])", 0),
    ],
)
def test_the_input_of_a_block(lines, elements):
    body = "".join(f"\n        {line}" for line in lines.split("|"))
    module = parse(f"""
@T.kernel
def f(x: T.In["int32", (999,)], y: T.InOut["int32", (64,)]):
    for b in T.grid(2, threads=64, sync="explicit"):
        t = T.thread_id(){body}
""")
    assert input_bytes(*grids(module)) == elements * 4


@needs_nvrtc
def test_the_suite_and_the_stepper_show_it():
    workload = workloads.scan("one line", (1 << 17,), 0, "float32")
    prog = kl.compile(workload.fn, *workload.arguments(), target="cuda:sm_90")
    (kernel,), profile = prog.resources(), prog.profile()
    blocks = profile.threads // kernel.threads
    resident = kernel.blocks_per_sm * (4 << 17) // blocks
    counts = suite.count(workload)
    assert counts.occupancy == kernel.blocks_per_sm * kernel.threads / 2048
    assert counts.resident_bytes == resident
    assert counts.limited_by == runtime.occupancy_of(kernel).limited_by
    assert f"{resident >> 10} KiB" in repr(tables.counted([counts], ""))
    (shown,) = Parts(prog)["ptx"]["kernels"]
    assert ("resident input", f"{resident >> 10} KiB") in [total[:2] for total in shown["totals"]]


@needs_nvrtc
@pytest.mark.parametrize(
    "fn, limit", [(lambda x: x + x, "memory"), (lambda x: np.sin(x) ** x, "instructions")]
)
def test_the_stepper_says_which_limit_comes_first(fn, limit):
    prog = kl.compile(fn, kl.spec(1 << 24, "float16"), target="cuda:sm_90")
    (shown,) = Parts(prog)["sass"]["kernels"]
    assert shown["limit"].startswith(f"Bound by {limit}") and "about 10" in shown["limit"]
