"""The standard suite, which `kernel-lab bench` runs."""

from __future__ import annotations

import functools
import importlib.util
import re
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from kernel_lab import runtime
from kernel_lab.bench import costs, workloads
from kernel_lab.bench.comparison import progress_bar
from kernel_lab.bench.contenders import Contender, strategy_of
from kernel_lab.bench.contest import Case, Contest, best_device, described
from kernel_lab.bench.records import Cost, Counts, Machine
from kernel_lab.bench.results import Results
from kernel_lab.bench.workloads import Workload
from kernel_lab.compiling import compile
from kernel_lab.errors import Error
from kernel_lab.passes.context import STRATEGIES

PARTS = ("scans", "rope", "counts", "costs")
# Forced on fewer lines than this, `serial` takes seconds a call and teaches nothing new.
FEWEST_SERIAL_LINES = 32
# Scales for the scans and for RoPE. A GPU must get more than its cache holds: 256 MiB of input on
# CUDA, and on WebGPU what fits one binding. A CPU that plays GPU would take too long over those.
SCALES = {"cuda": (16, 1), "webgpu": (4, 1 / 4), "software": (1, 1 / 16)}
COUNTED_SCALES = (1, 1 / 32)


def run(
    parts: Collection[str] = PARTS,
    target: str | None = None,
    scale: float = 1,
    progress: bool = True,
) -> Results:
    """`scale` multiplies the standard sizes. With no device, scans and RoPE are only counted."""
    device = runtime.require_device(target.partition(":")[0]) if target else best_device()
    contest = Contest({"target": target}, count=False, copy=True)
    counts: list[Counts] = []
    spent: list[Cost] = []
    steps: list[tuple[str, Callable[[], object]]] = []
    if device:
        scans, rope = SCALES["software" if device.software else device.kind]
        timed = [*workloads.scans(scans * scale)] if "scans" in parts else []
        timed += workloads.ropes(rope * scale) if "rope" in parts else []
        steps += [(w.name, functools.partial(_time, contest, w, device.kind)) for w in timed]
    elif not {"counts", "costs"} & set(parts):
        raise Error("There is no device to time on. Run `kernel-lab doctor` to see what adds one.")
    if "counts" in parts:
        scans, rope = COUNTED_SCALES
        for each in (*workloads.scans(scans * scale), *workloads.ropes(rope * scale)):
            steps.append((each.name, functools.partial(lambda w: counts.append(count(w)), each)))
    for measure in costs.MEASUREMENTS if "costs" in parts else ():
        steps.append((measure.__name__, functools.partial(lambda m: spent.extend(m()), measure)))
    with progress_bar(len(steps), "bench", progress) as advance:
        for name, step in steps:
            step()
            advance(name)
    return Results(Machine.here(contest.device), "", (*contest.rows,), (*counts,), (*spent,))


def _time(contest: Contest, workload: Workload, kind: str) -> None:
    args = workload.arguments()
    entries = contest.lineup(workload.fn, args)
    if workload.axis is not None:
        lines = args[0].size // args[0].shape[workload.axis]
        for scan in STRATEGIES:
            if scan != "serial" or lines >= FEWEST_SERIAL_LINES:
                forced = functools.partial(contest.compiled, workload.fn, scan=scan)
                entries.append(Contender(scan, "strategy", forced))
        entries += _libraries(workload.axis) if kind == "cuda" else []
    contest.run(Case(workload.name, args, exact=True), entries)


def _libraries(axis: int) -> list[Contender]:
    import cupy

    def with_cupy(x: Any) -> Any:
        return cupy.cumsum(x, axis if x.ndim > 1 else None)  # Only without an axis does CUB run.

    def with_torch(x: Any) -> Any:
        import torch

        if not isinstance(x, cupy.ndarray):
            raise TypeError("The array must be on the device.")
        return torch.cumsum(torch.from_dlpack(x), axis)

    made = [Contender("cupy.cumsum", "library", lambda *_: with_cupy)]
    if importlib.util.find_spec("torch"):
        made.append(Contender("torch.cumsum", "library", lambda *_: with_torch))
    return made


def count(workload: Workload) -> Counts:
    """The CUDA program for an H100, which takes no GPU to count."""
    args = workload.arguments()
    prog = compile(workload.fn, *args, target="cuda:sm_90")
    profile = prog.profile(*args)
    counts = Counts(
        workload.name,
        described(args[:1]),
        prog.target,
        strategy_of(prog),
        int(profile.launches),
        float(profile.dram_bytes / profile.floor_bytes),
        float(profile.coalescing),
        float(profile.bank_conflicts),
        int(profile.threads),
    )
    try:
        kernels = prog.resources()
        loads = [load for kernel in kernels for load in re.findall(r"\bLDG\S*", kernel.sass)]
    except Error:
        return counts  # NVRTC is an extra.
    return replace(
        counts,
        load_bytes=max(map(_load_bytes, loads), default=None),
        registers=max(kernel.registers for kernel in kernels),
        spill_bytes=sum(kernel.spill_bytes for kernel in kernels),
    )


def _load_bytes(instruction: str) -> int:
    """SASS names the bits of a load, as in LDG.E.128 or LDG.E.U16, unless they are 32."""
    bits = re.search(r"\.[US]?(8|16|64|128)\b", instruction)
    return int(bits[1]) // 8 if bits else 4
