"""The `kernel-lab` command: opens the notebooks, examines the machine, and runs the benchmarks."""

from __future__ import annotations

import argparse
import io
import sys
from collections.abc import Sequence
from pathlib import Path

from kernel_lab.bench import suite
from kernel_lab.cli.bench import bench
from kernel_lab.cli.doctor import doctor
from kernel_lab.cli.lab import WORKING_FOLDER, open_lab
from kernel_lab.driver.tuning import SECONDS
from kernel_lab.errors import Error
from kernel_lab.support.installation import installed_version


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    lab, commands = _parsers()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Tables have µ and ±, and a terminal may not.
    notebooks = [Path(word) for word in words if word.endswith(".ipynb") and word[0] != "-"]
    others = [word for word in words if Path(word) not in notebooks]
    try:
        if others and (not others[0].startswith("-") or {"-h", "--help", "--version"} & {*words}):
            options = commands.parse_args(words)
            return doctor() if options.command == "doctor" else bench(options)
        options, for_jupyter = lab.parse_known_args(others)
        if len(notebooks) > 1:
            raise Error("Name one notebook. The others are in JupyterLab's file browser.")
        return open_lab(options.folder, next(iter(notebooks), None), for_jupyter)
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
        help=f"copy the notebooks here and open the copies (default: ./{WORKING_FOLDER}, or the "
        "one that you are in; a checkout opens its own). A notebook that you changed is never "
        "overwritten",
    )
    parser = argparse.ArgumentParser(
        "kernel-lab",
        parents=[lab],
        description="With no command, opens JupyterLab on the tour, or on the notebook that you "
        "name: kernel-lab some.ipynb. Other options, such as --no-browser or --port 8899, go to "
        "JupyterLab.",
    )
    version = installed_version("kernel-lab") or "(not installed)"
    parser.add_argument("--version", action="version", version=f"kernel-lab {version}")
    commands = parser.add_subparsers(dest="command", title="commands", required=False)
    commands.add_parser("doctor", help="list the devices found, and how to add what is missing")
    add = commands.add_parser("bench", help="run the standard suite of benchmarks").add_argument
    add("--only", nargs="+", choices=suite.PARTS, default=suite.PARTS, help="run just these parts")
    add("--target", help="cuda or webgpu (default: the best device present)")
    add("--scale", type=_positive, default=1.0, help="multiply the standard sizes by this")
    add(
        "--tune",
        type=_positive,
        nargs="?",
        const=SECONDS,
        metavar="SECONDS",
        help="also tune each timed case",
    )
    add("--out", type=Path, default=Path(), help="the results file, or a folder to name one in")
    add("--tests", action="store_true", help="first run the tests that need an NVIDIA GPU")
    add("--minutes", type=_positive, help="stop after this long; the same command then goes on")
    add("--sanitize", action="store_true", help="only run each strategy under compute-sanitizer")
    add("--show", type=Path, metavar="FILE", help="run nothing; print a results file's tables")
    add("--into", type=Path, metavar="PAGE", help="also put the tables into this Markdown page")
    return lab, parser


def _positive(text: str) -> float:
    if not 0 < (number := float(text)) < float("inf"):
        raise argparse.ArgumentTypeError("must be a number above 0")
    return number
