"""Measure every figure of docs/performance.md in one run, and write it into that page.

uv run --with triton python scripts/record_figures.py
"""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "performance.md"
BLOCK = re.compile(r"(?s)(<!-- (benchmarks/\w+\.py) -->).*?(<!-- end -->)")


def output_of(*arguments):
    print(*arguments, file=sys.stderr)
    return subprocess.check_output([sys.executable, *arguments], cwd=ROOT, text=True).strip()


def measured(block):
    start, benchmark, end = block.groups()
    return f"{start}\n\n{output_of(benchmark)}\n\n{end}"


if __name__ == "__main__":
    output_of("-m", "kernel_lab", "bench", "--out", "data/runs", "--into", PAGE)
    PAGE.write_text(BLOCK.sub(measured, PAGE.read_text("utf-8")), "utf-8")
