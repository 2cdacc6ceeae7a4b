"""`kernel-lab bench`: runs the standard suite, and records or shows its results."""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from kernel_lab import installation, runtime
from kernel_lab.bench import Results, suite
from kernel_lab.errors import Error


def bench(options: argparse.Namespace) -> int:
    failed = False
    if options.show:
        results = Results.load(options.show)
    else:
        folder = options.out if options.out.is_dir() else options.out.parent
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise Error(f"Cannot write into {folder}. Choose another --out.")
        failed = options.tests and not _device_tests_pass()
        results = suite.run(options.only, options.target, options.scale)
        path = folder / _file_name(results) if options.out.is_dir() else options.out
        results.save(path)
        print(f"Saved {path}", file=sys.stderr)
    print(results)
    if options.into:
        _insert(repr(replace(results, recorded=True)), options.into)
    for row in results.rows:
        if row.status == "wrong" or (row.status == "refused" and row.role == "kernel"):
            print(f"{row.case}: {row.contender} {row.status}: {row.note}", file=sys.stderr)
            failed |= row.role != "library"
    return int(failed and not options.show)


def _device_tests_pass() -> bool:
    runtime.require_device("cuda")
    if not installation.IS_CHECKOUT:
        raise Error("The tests come only with a checkout of the repository. Leave out --tests.")
    command = [sys.executable, "-m", "pytest", "-p", "tests.only_cuda"]
    return subprocess.run(command, cwd=installation.ROOT, check=False).returncode == 0


def _file_name(results: Results) -> str:
    name = results.machine.device.name if results.machine.device else "no device"
    return "-".join(re.findall(r"[a-z0-9.]+", name.lower())) + ".json"


def _insert(tables: str, page: Path) -> None:
    start, end = "<!-- tables -->", "<!-- end of tables -->"
    before, found, rest = page.read_text(encoding="utf-8").partition(start)
    if not found or end not in rest:
        raise Error(f"{page} needs the lines {start} and {end}, for the tables to go between.")
    page.write_text(f"{before}{start}\n\n{tables}\n\n{rest[rest.index(end) :]}", encoding="utf-8")
