"""Runs the suite into a results file, in such a way that nothing measured is ever lost."""

from __future__ import annotations

import contextlib
import hashlib
import math
import sys
import time
from dataclasses import replace
from pathlib import Path

from kernel_lab.bench.comparison import progress_bar
from kernel_lab.bench.results import Results
from kernel_lab.bench.suite import Step, Suite
from kernel_lab.bench.worker import Worker
from kernel_lab.errors import Error
from kernel_lab.records import Failure
from kernel_lab.support.installation import PACKAGE

MAX_STEP_SECONDS = 600
"""A step that takes longer counts as hung."""


def record(suite: Suite, path: Path, deadline: float = math.inf, progress: bool = True) -> Results:
    """Save after each step, until all are done or `time.monotonic()` reaches the deadline.

    An unfinished run of the same suite in `path` is continued. Any other file there is kept
    beside it until this run is finished.
    """
    results, worker = _start(suite, path), Worker()
    steps = [step for step in suite.steps if step.name in results.pending]
    try:
        with progress_bar(len(steps), "bench", progress) as advance:
            for step in steps:
                if (found := _attempt(step, suite, worker, deadline)) is None:
                    return results
                results = _extended(results, found, step)
                results.save(path)
                advance(step.name)
    finally:
        worker.stop()
    _set_aside(path).unlink(missing_ok=True)
    return results


def _start(suite: Suite, path: Path) -> Results:
    plan = _fingerprint(suite)
    with contextlib.suppress(Error):
        earlier = Results.load(path)
        if earlier.pending and earlier.plan == plan:
            print(f"Going on from {path}: {len(earlier.pending)} steps are left.", file=sys.stderr)
            return replace(earlier, recorded=False)
    if path.is_file() and not _set_aside(path).exists():
        _set_aside(path).write_bytes(path.read_bytes())
    fresh = Results(suite.machine, pending=tuple(step.name for step in suite.steps), plan=plan)
    fresh.save(path)
    return fresh


def _set_aside(path: Path) -> Path:
    return path.with_name(f"{path.name}.old")


def _fingerprint(suite: Suite) -> str:
    """Two halves of a run belong together if the steps, the machine and the compiler agree."""
    machine = replace(suite.machine, date="")
    digest = hashlib.sha256(repr((machine, suite.settings)).encode())
    for source in sorted(PACKAGE.rglob("*")):
        if source.suffix in (".py", ".cuh", ".wgsl"):
            digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def _attempt(step: Step, suite: Suite, worker: Worker, deadline: float) -> Results | None:
    """What a step found, its failure included. `None` if the deadline came first."""
    found = Results(suite.machine)
    if (left := deadline - time.monotonic()) <= 0:
        return None
    try:
        found = worker.call(step.work, min(left, MAX_STEP_SECONDS + step.seconds))
        if step.health_check:
            worker.call(step.health_check, MAX_STEP_SECONDS)
        return found
    except TimeoutError:
        if time.monotonic() >= deadline:
            return None
        cause = f"it was still running after {MAX_STEP_SECONDS} s"
    except Error as error:
        cause = error.cause
    return replace(found, failures=(Failure(step.name, cause),))


def _extended(results: Results, found: Results, step: Step) -> Results:
    return replace(
        results,
        rows=results.rows + found.rows,
        counts=results.counts + found.counts,
        costs=results.costs + found.costs,
        failures=results.failures + found.failures,
        pending=tuple(name for name in results.pending if name != step.name),
    )
