"""The standard suite, which `kernel-lab bench` runs."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial

from kernel_lab import runtime
from kernel_lab.bench import libraries, workloads
from kernel_lab.bench.benchmark import Benchmark, Case, described, machine_of
from kernel_lab.bench.contenders import Contender
from kernel_lab.bench.results import Results
from kernel_lab.bench.trials import try_device
from kernel_lab.bench.tune import tune
from kernel_lab.bench.workloads import Workload
from kernel_lab.driver.compile import compile
from kernel_lab.errors import Error
from kernel_lab.passes.context import STRATEGIES
from kernel_lab.records import Counts, Device, Machine
from kernel_lab.runtime.sass import access_bytes
from kernel_lab.views.subject import strategies_of

PARTS = ("scans", "rope", "models", "counts")
# Forced on fewer lines than this, `serial` takes seconds a call and teaches nothing new.
FEWEST_SERIAL_LINES = 32
# One scale for scans and models, one for RoPE. A GPU must get more than its cache holds: 256 MiB of
# input on CUDA, and on WebGPU what fits one binding. A software adapter is too slow for those.
SCALES = {"cuda": (16, 1), "webgpu": (4, 1 / 4), "software": (1, 1 / 16)}
COUNTED_SCALES = (1, 1 / 32)
H100 = "cuda:sm_90"
# These go first, in case a run is cut short: each kind of kernel, and the riskiest cases.
MOST_TELLING = (
    *("middle axis", "one line", "Llama-3-8B forward", "rows", "columns"),
    *("many odd columns", "float16 rows", "tiny inner", "odd columns"),
)


@dataclass(frozen=True)
class Step:
    """One part of the suite. Its functions are pickled, and sent to another process."""

    name: str
    work: Callable[[], Results]
    health_check: Callable[[], object] | None = None
    """Raises if the work has left the device unusable."""
    seconds: float = 0
    """The time that the step may take beyond the usual limit."""


@dataclass(frozen=True)
class Suite:
    machine: Machine
    settings: object
    steps: list[Step]


def plan(
    parts: Collection[str] = PARTS, target: str | None = None, scale: float = 1, seconds: float = 0
) -> Suite:
    """`scale` multiplies the standard sizes. With no device, the kernels are only counted.

    Each timed case is also tuned for so many `seconds`, if any.
    """
    device = runtime.require_device(target.partition(":")[0]) if target else runtime.best_device()
    steps: list[Step] = []
    if device:
        timed = _workloads(parts, scale, SCALES["software" if device.software else device.kind])
        check = partial(try_device, device.kind)
        for each in sorted(timed, key=_rank):
            work = partial(_time, each, target or device.kind, seconds)
            steps.append(Step(f"time {each.name}", work, check, seconds))
    elif seconds or "counts" not in parts:
        raise Error("There is no device to time on. Run `kernel-lab doctor` to see what adds one.")
    machine = Machine.here(Device.of(device) if device and steps else None)
    if "counts" in parts:
        for each in _workloads(PARTS, scale, COUNTED_SCALES):
            steps.append(Step(f"count {each.name}", partial(_count, each, H100)))
        for each in _workloads(["scans"], scale, COUNTED_SCALES):
            steps.append(Step(f"count {each.name} for WebGPU", partial(_count, each, "webgpu:gpu")))
    return Suite(machine, (sorted(parts), target, scale, seconds), steps)


def _workloads(parts: Collection[str], scale: float, scales: tuple[float, float]) -> list[Workload]:
    rest, rope = scales
    by_part = {
        "scans": workloads.scans(rest * scale),
        "rope": workloads.ropes(rope * scale),
        "models": workloads.model_kernels(rest * scale),
    }
    return [each for part in by_part if part in parts for each in by_part[part]]


def _rank(workload: Workload) -> int:
    return (*MOST_TELLING, workload.name).index(workload.name)


def _count(workload: Workload, target: str) -> Results:
    return Results(Machine.here(None), counts=(count(workload, target),))


def _time(workload: Workload, target: str, seconds_to_tune: float) -> Results:
    benchmark = Benchmark({"target": target}, count=False, copy=True)
    args = workload.arguments()
    entries = benchmark.lineup(workload.fn, args)
    if workload.axis is not None:
        lines = args[0].size // args[0].shape[workload.axis]
        for scan in STRATEGIES:
            if scan != "serial" or lines >= FEWEST_SERIAL_LINES:
                forced = partial(benchmark.compiled, workload.fn, scan=scan)
                entries.append(Contender(scan, "strategy", forced))
    elif not workload.is_exact:
        unfused = partial(benchmark.compiled, workload.fn, fuse=False)
        entries[1:] = [Contender("unfused", "baseline", unfused)]
    entries += libraries.contenders_for(workload) if target.startswith("cuda") else []
    settings = {}
    if seconds_to_tune:
        best = tune(workload.fn, *args, seconds=seconds_to_tune, progress=False, target=target).best
        settings["tuned"] = best.settings
        tuned = partial(benchmark.compiled, workload.fn, **best.settings)
        entries.append(Contender("tuned", "kernel", tuned))
    benchmark.run(Case(workload.name, args, exact=workload.is_exact), entries)
    # Rows go to another process, and their programs cannot.
    rows = (
        replace(r, program=None, settings=settings.get(r.contender, {})) for r in benchmark.rows
    )
    return Results(machine_of(benchmark.rows), rows=tuple(rows))


def count(workload: Workload, target: str = H100) -> Counts:
    """Count a workload's traffic in the simulator, which needs no GPU."""
    args = workload.arguments()
    prog = compile(workload.fn, *args, target=target)
    profile = prog.profile(*args)
    counts = Counts(
        workload.name,
        described(args[:1]),
        prog.target,
        strategies_of(prog.stages),
        int(profile.launches),
        float(profile.dram_bytes / profile.floor_bytes),
        float(profile.coalescing),
        float(profile.bank_conflicts),
        int(profile.threads),
        memsets=profile.memsets,
        barriers=profile.barriers,
    )
    try:
        kernels = prog.resources()
        loads = [load for kernel in kernels for load in re.findall(r"\bLDG\S*", kernel.sass)]
    except Error:
        return counts  # NVRTC is an extra, and knows only CUDA.
    heaviest = max(kernels, key=lambda kernel: kernel.registers)
    held = runtime.occupancy_of(heaviest)
    return replace(
        counts,
        load_bytes=max(map(access_bytes, loads), default=None),
        registers=heaviest.registers,
        spill_bytes=sum(kernel.spill_bytes for kernel in kernels),
        occupancy=held.share,
        resident_bytes=held.resident_bytes,
        limited_by=held.limited_by,
    )
