"""The `kernel-lab` command: opens the notebooks, examines the machine, and runs the benchmarks."""

from __future__ import annotations

import argparse
import hashlib
import importlib.util
import io
import os
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from kernel_lab import runtime
from kernel_lab.bench import Results, bundled, suite
from kernel_lab.bench.records import Machine, installed_version
from kernel_lab.errors import Error
from kernel_lab.frontend.specs import spec
from kernel_lab.program import compile

TOUR = "01_tour.ipynb"
WORKING_FOLDER = Path("kernel-lab-notebooks")
COPIED = ".copied"
"""In a working folder: the checksum of each notebook that was ever put there."""


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    lab, commands = _parsers()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Tables have µ and ±, and a terminal may not.
    try:
        if words and (not words[0].startswith("-") or {"-h", "--help", "--version"} & {*words}):
            options = commands.parse_args(words)
            return doctor() if options.command == "doctor" else bench(options)
        options, for_jupyter = lab.parse_known_args(words)
        return open_lab(options.folder, for_jupyter)
    except (Error, OSError) as error:
        print(f"kernel-lab: {getattr(error, 'cause', error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _parsers() -> tuple[argparse.ArgumentParser, argparse.ArgumentParser]:
    """One for opening the notebooks, which passes unknown options on, and one for the rest."""
    lab = argparse.ArgumentParser("kernel-lab", add_help=False, allow_abbrev=False)
    lab.add_argument(
        "--folder",
        type=Path,
        help=f"copy the notebooks here and open the copies (default: ./{WORKING_FOLDER}; "
        "a checkout opens its own). A notebook that you changed is never overwritten",
    )
    parser = argparse.ArgumentParser(
        "kernel-lab",
        parents=[lab],
        description="With no command, opens JupyterLab on the tour. Other options, such as "
        "--no-browser or --port 8899, go to JupyterLab.",
    )
    version = installed_version("kernel-lab") or "(not installed)"
    parser.add_argument("--version", action="version", version=f"kernel-lab {version}")
    commands = parser.add_subparsers(dest="command", title="commands", required=False)
    commands.add_parser("doctor", help="list the devices found, and how to add what is missing")
    add = commands.add_parser("bench", help="run the standard suite of scans and RoPE").add_argument
    add("--only", nargs="+", choices=suite.PARTS, default=suite.PARTS, help="run just these parts")
    add("--target", help="cuda or webgpu (default: the best device present)")
    add("--scale", type=_positive, default=1.0, help="multiply the standard sizes by this")
    add("--out", type=Path, default=Path(), help="the results file, or a folder to name one in")
    add("--tests", action="store_true", help="first run the tests that need an NVIDIA GPU")
    add("--show", type=Path, metavar="FILE", help="run nothing; print a results file's tables")
    add("--into", type=Path, metavar="PAGE", help="also put the tables into this Markdown page")
    return lab, parser


def _positive(text: str) -> float:
    if not 0 < (number := float(text)) < float("inf"):
        raise argparse.ArgumentTypeError("must be a number above 0")
    return number


def open_lab(folder: Path | None, for_jupyter: Sequence[str]) -> int:
    if not importlib.util.find_spec("jupyterlab"):
        raise Error("JupyterLab is not installed. Run: pip install jupyterlab")
    if folder is None and bundled.IS_CHECKOUT:
        folder = bundled.NOTEBOOKS
    else:
        folder = folder or WORKING_FOLDER
        for name in copy_notebooks(bundled.NOTEBOOKS, folder):
            print(f"Kept your {name}. For a fresh one, rename it and start again.")
    from jupyterlab.labapp import LabApp

    where = [f"--ServerApp.root_dir={folder.resolve()}", f"--LabApp.default_url=/lab/tree/{TOUR}"]
    LabApp.launch_instance([*where, *for_jupyter])  # type: ignore[no-untyped-call]
    return 0


def copy_notebooks(source: Path, folder: Path) -> list[str]:
    """Bring `folder` up to date, but for the notebooks that the user changed. Returns those."""
    folder.mkdir(parents=True, exist_ok=True)
    record = folder / COPIED
    ours = set(record.read_bytes().split()) if record.exists() else set()
    kept = []
    for original in sorted(source.glob("*.ipynb")):
        copy = folder / original.name
        ours.add(_checksum(original))
        if copy.exists() and _checksum(copy) not in ours:
            kept.append(copy.name)
        elif not copy.exists() or _checksum(copy) != _checksum(original):
            copy.write_bytes(original.read_bytes())
    record.write_bytes(b"\n".join(sorted(ours)))
    return kept


def _checksum(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).hexdigest().encode()


def doctor() -> int:
    """Tries each part for real, so that the advice is that of the part's own refusal."""
    machine = Machine.here(None)
    print(", ".join(f"{name} {version}" for name, version in machine.libraries.items()))
    print(f"{machine.host}\n")
    prog = compile(lambda x: x.cumsum(0), spec((64, 64), "float32"), target="cuda")

    def device(kind: str) -> str:
        found = runtime.require_device(kind)
        return f"{found.name}, {found.driver}" + " (a software adapter)" * found.software

    def jupyter() -> str:
        needed = ("jupyterlab", "anywidget", "matplotlib")
        if missing := [name for name in needed if not importlib.util.find_spec(name)]:
            raise Error(f"Run: pip install {' '.join(missing)}")
        return f"JupyterLab {installed_version('jupyterlab')}"

    probes: dict[str, Callable[[], str]] = {
        "simulator": lambda: "runs and checks every stage, with no device",
        "CUDA": lambda: device("cuda"),
        "WebGPU": lambda: device("webgpu"),
        "NVRTC": lambda: prog.resources()[0].sass and "registers, PTX and SASS, with no GPU",
        "Graphviz": lambda: prog.domains().svg and "draws graphs",
        "notebooks": jupyter,
    }
    for name, probe in probes.items():
        try:
            status, detail = "ok", probe()
        except Error as error:
            status, detail = "missing", error.cause
        print(f"{name:<11}{status:<9}" + detail.replace("\n", "\n" + " " * 20))
    if bundled.IS_CHECKOUT:
        print("\nIn this checkout, uv adds an extra by its name: uv sync --extra cuda13")
    return 0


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
    if not bundled.IS_CHECKOUT:
        raise Error("The tests come only with a checkout of the repository. Leave out --tests.")
    command = [sys.executable, "-m", "pytest", "-p", "tests.only_cuda"]
    return subprocess.run(command, cwd=bundled.ROOT, check=False).returncode == 0


def _file_name(results: Results) -> str:
    name = results.machine.device.name if results.machine.device else "no device"
    return "-".join(re.findall(r"[a-z0-9.]+", name.lower())) + ".json"


def _insert(tables: str, page: Path) -> None:
    start, end = "<!-- tables -->", "<!-- end of tables -->"
    before, found, rest = page.read_text(encoding="utf-8").partition(start)
    if not found or end not in rest:
        raise Error(f"{page} needs the lines {start} and {end}, for the tables to go between.")
    page.write_text(f"{before}{start}\n\n{tables}\n\n{rest[rest.index(end) :]}", encoding="utf-8")
