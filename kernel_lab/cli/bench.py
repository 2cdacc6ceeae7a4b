"""`kernel-lab bench`: runs the standard suite, and records or shows its results."""

from __future__ import annotations

import argparse
import math
import os
import re
import sys
import time
from dataclasses import replace
from pathlib import Path

from kernel_lab import runtime
from kernel_lab.bench import Results, suite
from kernel_lab.bench.recording import record
from kernel_lab.cli.sanitize import run_until, sanitize
from kernel_lab.errors import Error
from kernel_lab.records import Machine
from kernel_lab.support import installation


def bench(options: argparse.Namespace) -> int:
    if options.show:
        _report(Results.load(options.show), options.into)
        return 0
    deadline = time.monotonic() + 60 * (options.minutes or math.inf)
    folder = options.out if options.out.is_dir() else options.out.parent
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise Error(f"Cannot write into {folder}. Choose another --out.")
    if options.sanitize:
        return int(not sanitize(folder, deadline))
    planned = suite.plan(options.only, options.target, options.scale, options.tune or 0)
    tests_pass = not options.tests or _device_tests_pass(deadline)
    path = folder / _file_name(planned.machine) if options.out.is_dir() else options.out
    results = record(planned, path, deadline)
    is_sound = _report(results, options.into)
    going_on = " The time is up: run the same command again to go on." if results.pending else ""
    print(f"Saved {path}.{going_on}", file=sys.stderr)
    return int(not (tests_pass and is_sound))


def _report(results: Results, page: Path | None) -> bool:
    """Whether nothing of ours went wrong."""
    print(results)
    if page:
        _insert(repr(replace(results, recorded=True)), page)
    is_sound = not results.failures
    for row in results.rows:
        if row.status == "wrong" or (row.status == "refused" and row.role == "kernel"):
            print(f"{row.case}: {row.contender} {row.status}: {row.note}", file=sys.stderr)
            is_sound &= row.role == "library"
    return is_sound


def _device_tests_pass(deadline: float) -> bool:
    runtime.require_device("cuda")
    if not installation.IS_CHECKOUT:
        raise Error("The tests come only with a checkout of the repository. Leave out --tests.")
    code = run_until(deadline, [sys.executable, "-m", "pytest", "-p", "tests.only_cuda"])
    if code is None:
        print("The time was up before the tests had finished.", file=sys.stderr)
    return code == 0


def _file_name(machine: Machine) -> str:
    name = machine.device.name if machine.device else "no device"
    return "-".join(re.findall(r"[a-z0-9.]+", name.lower())) + ".json"


def _insert(tables: str, page: Path) -> None:
    start, end = "<!-- tables -->", "<!-- end of tables -->"
    before, found, rest = page.read_text(encoding="utf-8").partition(start)
    if not found or end not in rest:
        raise Error(f"{page} needs the lines {start} and {end}, for the tables to go between.")
    page.write_text(f"{before}{start}\n\n{tables}\n\n{rest[rest.index(end) :]}", encoding="utf-8")
