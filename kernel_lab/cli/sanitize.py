"""`kernel-lab bench --sanitize`: runs each strategy once under NVIDIA's compute-sanitizer."""

from __future__ import annotations

import math
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from kernel_lab import runtime
from kernel_lab.errors import Error
from kernel_lab.runtime import toolkit
from kernel_lab.support import installation

TOOLS = ("memcheck", "racecheck", "synccheck")


def sanitize(folder: Path, deadline: float) -> bool:
    """Whether all tools found nothing. Each leaves its log in `folder`."""
    runtime.require_device("cuda")
    if not (sanitizer := toolkit.program("compute-sanitizer")):
        raise Error(
            "compute-sanitizer is missing. It comes with the CUDA Toolkit, and for CUDA 13 with: "
            "pip install nvidia-cuda-sanitizer-api"
        )
    verdicts = []
    for tool in TOOLS:
        log = folder / f"{tool}.log"
        command = [sanitizer, f"--tool={tool}", "--error-exitcode=1", "--report-api-errors=no"]
        command += [sys.executable, "-m", "kernel_lab.bench.trials"]
        with log.open("wb") as file:
            code = run_until(deadline, command, stdout=file, stderr=subprocess.STDOUT)
        verdicts.append("out of time" if code is None else "FAILED" if code else "clean")
        print(f"{tool}: {verdicts[-1]}, see {log}")
    return set(verdicts) == {"clean"}


def run_until(deadline: float, command: list[str], **streams: Any) -> int | None:
    """The exit code, or `None` after a timeout. The child imports this same copy of the package."""
    seconds = None if deadline == math.inf else max(deadline - time.monotonic(), 0)
    try:
        return subprocess.call(command, cwd=installation.PACKAGE.parent, timeout=seconds, **streams)
    except subprocess.TimeoutExpired:
        return None
